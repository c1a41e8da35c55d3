"""mashr's matrices of effects and standard errors, pairs by cell types: a strong subset and a random one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.util import hash_array, hash_pandas_object

from cellqtl.commands.export.settings import ExportSettings
from cellqtl.io.tables import write_table
from cellqtl.results.first_format import SafePairs
from cellqtl.results.pair_files import SCHEMA
from cellqtl.results.result import Result

_PAIR = ["gene_id", "variant_id"]
_ABOUT = [*_PAIR, "chrom", "pos", "effect_allele", "other_allele"]
_KEPT = pa.schema([*map(SCHEMA.field, ["cell_type", *_ABOUT, "beta", "se"]), ("hash", "uint64")])


def write_mashr(
    run: Result, safe: SafePairs, stems: dict[str, str], folder: Path, settings: ExportSettings, each: Callable
) -> None:
    """The random pairs are those with the least hashes, so that every cell type finds the same ones by itself."""
    salt = np.random.default_rng(settings.seed).integers(2**64, dtype=np.uint64)

    def hashes(pairs: pd.DataFrame) -> np.ndarray:
        return hash_array(hash_pandas_object(pairs[_PAIR], index=False).to_numpy() ^ salt)

    leads = run.genes[run.genes["is_egene"]].sort_values(["p_gene", "p_nominal"]).drop_duplicates("gene_id")
    sought, files = hashes(leads), run.pair_files

    def pick(cell_type: str) -> tuple[pa.Table, pa.Table]:
        strong, random = [], _KEPT.empty_table()
        limit = np.iinfo(np.uint64).max
        for file in files.of(cell_type):
            pairs = safe.of_table(file.read())
            own = hashes(pairs.select(_PAIR).to_pandas())
            pairs = pairs.append_column("hash", [own]).select(_KEPT.names)
            strong.append(pairs.filter(pd.Index(own).isin(sought)).cast(_KEPT))
            random = pa.concat_tables([random, pairs.filter(own <= limit).cast(_KEPT)])
            if len(random) > 2 * settings.n_random:
                random = _least(random, settings.n_random)
                limit = random["hash"].to_numpy().max()
        return pa.concat_tables(strong), _least(random, settings.n_random)

    strong, random = map(pa.concat_tables, zip(*each(pick, stems), strict=True))
    for subset, pairs in {"strong": strong, "random": _least(random, settings.n_random)}.items():
        _write_subset(pairs.to_pandas(), list(stems), folder, subset)


def _least(pairs: pa.Table, n: int) -> pa.Table:
    """The rows with the n least distinct hashes."""
    own = pairs["hash"].to_numpy()
    return pairs.filter(own <= np.sort(pd.unique(own))[:n][-1])


def _write_subset(pairs: pd.DataFrame, cell_types: list[str], folder: Path, subset: str) -> None:
    """mashr wants an effect and its standard error to be missing together."""
    pairs = pairs[np.isfinite(pairs["beta"]) & np.isfinite(pairs["se"]) & (pairs["se"] > 0)]
    rows = pairs.drop_duplicates("hash").sort_values(_PAIR).set_index("hash")[_ABOUT]
    rows.insert(0, "pair", [f"{gene}|{variant}" for gene, variant in rows[_PAIR].to_numpy()])
    write_table(rows, folder / f"{subset}_pairs.tsv.gz")
    for name, column in {"Bhat": "beta", "Shat": "se"}.items():
        matrix = pairs.pivot(index="hash", columns="cell_type", values=column).reindex(rows.index, columns=cell_types)
        matrix.insert(0, "pair", rows["pair"], allow_duplicates=True)
        write_table(matrix, folder / f"{subset}_{name}.tsv.gz")
