"""tensorQTL's files: those of its modes `cis` and `cis_nominal`."""

from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.commands.export.alleles import allele_numbers
from cellqtl.commands.export.context import ExportContext
from cellqtl.io.tables import write_table
from cellqtl.results.files import plain_names
from cellqtl.results.pair_files import PairFile
from cellqtl.results.thresholds import checked_against_pairs

_TEXT = pa.dictionary(pa.int32(), pa.string())
_PAIR_COLUMNS: dict[str, pa.DataType] = {
    "phenotype_id": _TEXT,
    "variant_id": _TEXT,
    "start_distance": pa.int32(),
    "af": pa.float32(),
    "ma_samples": pa.int32(),
    "ma_count": pa.int32(),
    "pval_nominal": pa.float64(),
    "slope": pa.float32(),
    "slope_se": pa.float32(),
    "effect_allele": _TEXT,
    "other_allele": _TEXT,
}
_GENE_COLUMNS = (
    *("phenotype_id", "num_var", "beta_shape1", "beta_shape2", "true_df", "pval_true_df", "variant_id"),
    *("start_distance", "end_distance", "ma_samples", "ma_count", "af", "pval_nominal", "slope", "slope_se"),
    *("pval_perm", "pval_beta", "qval", "pval_nominal_threshold", "effect_allele", "other_allele"),
)
_THEIR_NAMES = {
    "gene_id": "phenotype_id",
    "effect_allele_freq": "af",
    "p_nominal": "pval_nominal",
    "beta": "slope",
    "se": "slope_se",
    "n_variants": "num_var",
    "p_gene": "pval_beta",
    "q": "qval",
    "p_nominal_threshold": "pval_nominal_threshold",
}


def write_tensorqtl(export: ExportContext) -> None:
    """Write each cell type's table of genes and, if the run kept all pairs, a Parquet file for each chromosome."""
    run, significant = export.run, export.run.significant_pairs
    tested = export.safe.of_frame(run.genes[run.genes["status"] == "tested"])
    jobs = []
    for cell_type, stem in export.file_stems.items():
        genes = tested[tested["cell_type"] == cell_type].set_index("gene_id", drop=False)
        thresholds = checked_against_pairs(run, cell_type, genes, significant[significant["cell_type"] == cell_type])
        table = genes.assign(p_nominal_threshold=thresholds).rename(columns=_THEIR_NAMES)
        # tensorQTL's distances ignore the strand.
        table["start_distance"] = table["end_distance"] = genes["pos"] - genes["tss"]
        table["ma_count"] = _minor_allele_counts(export, cell_type, genes)
        write_table(table.reindex(columns=_GENE_COLUMNS), export.folder / f"{stem}.cis_qtl.txt.gz")
        if run.settings.pairs:
            chromosomes = run.pair_files.chromosomes
            in_file_names = plain_names(list(chromosomes.values()))
            for key, files in groupby(run.pair_files.of(cell_type), key=lambda file: file.chromosome):
                path = export.folder / f"{stem}.cis_qtl_pairs.{in_file_names[chromosomes[key]]}.parquet"
                jobs.append(partial(_write_pairs, export, cell_type, list(files), genes["tss"], path))
    export.in_parallel(lambda write: write(), jobs)


def _write_pairs(export: ExportContext, cell_type: str, files: list[PairFile], tss: pd.Series, path: Path) -> None:
    """Write one chromosome's pairs. `tss` is indexed by gene."""
    schema = pa.schema(_PAIR_COLUMNS)
    repetitive = [name for name, arrow_type in _PAIR_COLUMNS.items() if arrow_type == _TEXT] + ["ma_count"]
    # Without Arrow's own schema, readers get plain text columns.
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive, store_schema=False) as writer:
        for file in files:
            pairs = export.safe.of_table(file.read())
            sites = pairs.select(["gene_id", "chrom", "pos", "effect_allele_freq"]).to_pandas()
            gene = sites["gene_id"].cat
            columns = {_THEIR_NAMES.get(name, name): _nan_as_null(pairs[name]) for name in pairs.column_names}
            columns["start_distance"] = pa.array(sites["pos"] - tss[gene.categories].to_numpy(np.int64)[gene.codes])
            columns["ma_count"] = pa.array(_minor_allele_counts(export, cell_type, sites))
            columns["ma_samples"] = pa.nulls(len(pairs))
            writer.write_table(pa.table({name: columns[name] for name in schema.names}).cast(schema))


def _nan_as_null(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pa.array(column.to_numpy(), from_pandas=True) if pa.types.is_floating(column.type) else column


def _minor_allele_counts(export: ExportContext, cell_type: str, sites: pd.DataFrame) -> pd.Series:
    frequency = sites["effect_allele_freq"]
    copies = allele_numbers(export.run, cell_type, sites) * np.minimum(frequency, 1 - frequency)
    return pd.Series(copies, sites.index).round().astype("Int64")
