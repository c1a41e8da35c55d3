"""mashr's matrices of effects and standard errors, pairs by cell types: a strong subset and a random one."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.util import hash_array, hash_pandas_object

from cellqtl.commands.export.context import ExportContext
from cellqtl.io.tables import write_table
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.results.tables import PAIRS

_PAIR = ["gene_id", "variant_id"]
_LABELS = ["gene_id", *VARIANT_NAMES]
_KEPT = pa.schema([*map(PAIRS.schema.field, ["cell_type", *_LABELS, "beta", "se"]), pa.field("hash", pa.uint64())])


def write_mashr(export: ExportContext) -> None:
    """Write the strong subset, which has each eGene's most significant lead, and the random subset.

    The random pairs are those with the smallest hashes, so that every cell type finds the same ones by itself.
    """
    salt = np.random.default_rng(export.settings.seed).integers(2**64, dtype=np.uint64)

    def hashes_of(pairs: pd.DataFrame) -> np.ndarray:
        return hash_array(hash_pandas_object(pairs[_PAIR], index=False).to_numpy() ^ salt)

    genes, files, n_random = export.run.genes, export.run.pair_files, export.settings.n_random
    lead_hashes = hashes_of(genes[genes["is_egene"]].sort_values(["p_gene", "p_nominal"]).drop_duplicates("gene_id"))

    def subsets_of(cell_type: str) -> tuple[pa.Table, pa.Table]:
        strong, random = [], _KEPT.empty_table()
        largest_useful_hash = np.iinfo(np.uint64).max
        for file in files.of(cell_type):
            pairs = export.safe.of_table(file.read())
            hashes = hashes_of(pairs.select(_PAIR).to_pandas())
            pairs = pairs.append_column("hash", pa.array(hashes)).select(_KEPT.names)
            strong.append(pairs.filter(pd.Index(hashes).isin(lead_hashes)).cast(_KEPT))
            random = pa.concat_tables([random, pairs.filter(hashes <= largest_useful_hash).cast(_KEPT)])
            if len(random) > 2 * n_random:
                random = _with_smallest_hashes(random, n_random)
                largest_useful_hash = random["hash"].to_numpy().max()
        return pa.concat_tables(strong), _with_smallest_hashes(random, n_random)

    strong, random = zip(*export.in_parallel(subsets_of, list(export.file_stems)), strict=True)
    _write_subset("strong", pa.concat_tables(strong).to_pandas(), export)
    _write_subset("random", _with_smallest_hashes(pa.concat_tables(random), n_random).to_pandas(), export)


def _with_smallest_hashes(pairs: pa.Table, n_hashes: int) -> pa.Table:
    """The rows that have one of the `n_hashes` smallest hashes. A pair has the same hash in every cell type."""
    hashes = pairs["hash"].to_numpy()
    smallest = np.sort(pd.unique(hashes))[:n_hashes]
    return pairs.filter(hashes <= smallest[-1])


def _write_subset(subset: str, pairs: pd.DataFrame, export: ExportContext) -> None:
    # mashr wants an effect and its standard error to be missing together.
    pairs = pairs[np.isfinite(pairs["beta"]) & np.isfinite(pairs["se"]) & (pairs["se"] > 0)]
    rows = pairs.drop_duplicates("hash").sort_values(_PAIR).set_index("hash")[_LABELS]
    rows.insert(0, "pair", [f"{gene}|{variant}" for gene, variant in rows[_PAIR].to_numpy()])
    write_table(rows, export.folder / f"{subset}_pairs.tsv.gz")
    for name, column in {"Bhat": "beta", "Shat": "se"}.items():
        matrix = pairs.pivot(index="hash", columns="cell_type", values=column)
        matrix = matrix.reindex(rows.index, columns=list(export.file_stems))
        matrix.insert(0, "pair", rows["pair"], allow_duplicates=True)
        write_table(matrix, export.folder / f"{subset}_{name}.tsv.gz")
