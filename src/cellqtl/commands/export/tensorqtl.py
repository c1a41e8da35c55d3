"""tensorQTL's files: those of its modes `cis` and `cis_nominal`."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.commands.export.alleles import allele_numbers
from cellqtl.commands.export.settings import ExportSettings
from cellqtl.io.tables import write_table
from cellqtl.results.file_names import plain_names
from cellqtl.results.first_format import SafePairs
from cellqtl.results.pair_files import PairFile
from cellqtl.results.result import Result
from cellqtl.results.thresholds import checked_against_pairs

_TEXT = pa.dictionary(pa.int32(), pa.string())
_PAIRS = pa.schema(
    [
        *[("phenotype_id", _TEXT), ("variant_id", _TEXT), ("start_distance", "int32"), ("af", "float32")],
        *[("ma_samples", "int32"), ("ma_count", "int32"), ("pval_nominal", "float64"), ("slope", "float32")],
        *[("slope_se", "float32"), ("effect_allele", _TEXT), ("other_allele", _TEXT)],
    ]
)
_GENES = (
    *("phenotype_id", "num_var", "beta_shape1", "beta_shape2", "true_df", "pval_true_df", "variant_id"),
    *("start_distance", "end_distance", "ma_samples", "ma_count", "af", "pval_nominal", "slope", "slope_se"),
    *("pval_perm", "pval_beta", "qval", "pval_nominal_threshold", "effect_allele", "other_allele"),
)
_NAMES = {"gene_id": "phenotype_id", "effect_allele_freq": "af", "p_nominal": "pval_nominal", "beta": "slope"}
_NAMES |= {"se": "slope_se", "n_variants": "num_var", "p_gene": "pval_beta", "q": "qval"}
_NAMES |= {"p_nominal_threshold": "pval_nominal_threshold"}


def write_tensorqtl(
    run: Result, safe: SafePairs, stems: dict[str, str], folder: Path, settings: ExportSettings, each: Callable
) -> None:
    tested, significant = safe.of_frame(run.genes[run.genes["status"] == "tested"]), run.significant_pairs
    jobs = []
    for cell_type, stem in stems.items():
        genes = tested[tested["cell_type"] == cell_type].set_index("gene_id", drop=False)
        own_pairs = significant[significant["cell_type"] == cell_type]
        genes["p_nominal_threshold"] = checked_against_pairs(run, cell_type, genes, own_pairs)
        count_alleles = partial(allele_numbers, run, cell_type)
        derived = _derived(genes, genes["tss"], count_alleles(genes))
        table = genes.rename(columns=_NAMES).assign(**derived).reindex(columns=_GENES)
        write_table(table, folder / f"{stem}.cis_qtl.txt.gz")
        if run.record["settings"]["pairs"]:
            files = run.pair_files
            spelling = plain_names(list(files.chromosomes.values()))
            for chromosome, own in groupby(files.of(cell_type), key=lambda file: file.chromosome):
                path = folder / f"{stem}.cis_qtl_pairs.{spelling[files.chromosomes[chromosome]]}.parquet"
                jobs.append((list(own), safe, genes, count_alleles, path))
    each(lambda job: _write_pairs(*job), jobs)


def _write_pairs(
    files: list[PairFile], safe: SafePairs, genes: pd.DataFrame, count_alleles: Callable, path: Path
) -> None:
    text = [column.name for column in _PAIRS if column.type == _TEXT]
    # Without Arrow's own schema, readers get plain text columns.
    with pq.ParquetWriter(path, _PAIRS, use_dictionary=[*text, "ma_count"], store_schema=False) as writer:
        for file in files:
            pairs = safe.of_table(file.read())
            gene = pairs["gene_id"].chunk(0)
            tss = genes["tss"][gene.dictionary.to_pylist()].to_numpy(np.int64)[gene.indices.to_numpy()]
            columns = {_NAMES.get(name, name): pairs[name] for name in pairs.column_names}
            sites = pairs.select(["chrom", "pos", "effect_allele_freq"]).to_pandas()
            columns |= _derived(sites, tss, count_alleles(sites))
            columns["ma_samples"] = pa.nulls(len(pairs))
            writer.write_table(pa.table({name: _nan_as_null(columns[name]) for name in _PAIRS.names}).cast(_PAIRS))


def _nan_as_null(column: Any) -> Any:
    is_float = isinstance(column, pa.ChunkedArray) and pa.types.is_floating(column.type)
    return pa.array(column.to_numpy(), from_pandas=True) if is_float else column


def _derived(sites: pd.DataFrame, tss: Any, n_alleles: np.ndarray) -> dict[str, Any]:
    """tensorQTL's distances ignore the strand."""
    distances, frequencies = sites["pos"] - tss, sites["effect_allele_freq"]
    copies = (n_alleles * np.minimum(frequencies, 1 - frequencies)).round().astype("Int64")
    return {"start_distance": distances, "end_distance": distances, "ma_count": copies}
