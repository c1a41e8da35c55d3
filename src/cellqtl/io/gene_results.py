"""A table of gene-level p-values, from cellqtl or from elsewhere."""

from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.tables import Table, read_table, require_unique

_VARIANT_TEXT = ("chrom", "variant_id", "effect_allele", "other_allele")
_TEXT = ("gene_id", "cell_type", "gene_name", *_VARIANT_TEXT)
_P_VALUES = ("p_gene", "p_nominal", "p_reference")
_NUMBERS = (*_P_VALUES, "pos", "tss", "beta")
_OTHER_NAMES = {
    "gene_id": ("phenotype_id", "molecular_trait_id", "feature_id", "phe_id"),
    "p_gene": ("pval_beta", "p_beta", "empirical_feature_p_value", "adj_beta_pval"),
    "chrom": ("gene_chr", "chr", "chromosome", "feature_chromosome", "phe_chr"),
    "variant_id": ("variant", "snp_id", "var_id"),
    "pos": ("variant_pos", "position", "snp_position", "var_from"),
    "p_nominal": ("pval_nominal", "pvalue", "p_value", "nom_pval"),
}
"""The names that GTEx and tensorQTL, the eQTL Catalogue, limix_qtl and QTLtools give these columns."""


def read_gene_results(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables: every column as text under its own name, and the known columns under cellqtl's names and types."""
    names = {name: (name, *_OTHER_NAMES.get(name, ())) for name in (*_TEXT, *_NUMBERS)}
    table = read_table(path, known_columns=tuple(chain(*names.values())))
    columns = table.find_all(names, required=("gene_id", "p_gene"))
    table.require_rows()
    require_unique([name or f"column {number + 1}" for number, name in enumerate(table.header)], "column", path)
    as_written = pd.DataFrame({name: table.text(column) for column, name in enumerate(table.header)})
    genes = pd.DataFrame({"cell_type": "all", "gene_id": table.labels(columns["gene_id"], "gene")})
    for name, column in columns.items():
        try:
            genes[name] = _numbers(table, column, name) if name in _NUMBERS else table.text(column)
        except InputError:
            # Under another tool's name, a column that is not needed may well hold something else.
            if name == "p_gene" or table.find([name]) is not None:
                raise
        if name in _VARIANT_TEXT:
            genes[name] = genes[name].mask(genes[name].isin(["", "NA"]))
    if genes["p_gene"].isna().all():
        raise InputError(f"{path} has no value in its column p_gene. Give every tested gene's gene-level p-value.")
    for _, cell_type_genes in genes.groupby("cell_type"):
        require_unique(cell_type_genes["gene_id"].tolist(), "gene", path)
    return as_written, genes


def _numbers(table: Table, column: int, name: str) -> np.ndarray:
    values = table.numbers([column])[:, 0]
    if name in _P_VALUES:
        table.require(column, ~((values < 0) | (values > 1)), "is no p-value: it is not between 0 and 1.")
    return values
