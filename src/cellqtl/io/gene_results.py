"""A table of gene-level p-values, from cellqtl or from elsewhere."""

from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, missing_name
from cellqtl.io.tables import Table, read_table, require_unique

_TEXT = ("gene_id", "cell_type", "gene_name", "chrom", "variant_id", "effect_allele", "other_allele")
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
"""As GTEx and tensorQTL, the eQTL Catalogue, limix_qtl and QTLtools write them."""


def read_gene_results(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every column as it is written, and those that cellqtl knows under their names and types."""
    names = {name: (name, *_OTHER_NAMES.get(name, ())) for name in (*_TEXT, *_NUMBERS)}
    table = read_table(path, known_columns=tuple(chain(*names.values())))
    places = {name: place for name, spellings in names.items() if (place := table.find(spellings)) is not None}
    for name in ("gene_id", "p_gene"):
        if name not in places:
            raise missing_name(name, "column", str(path), table.header)
    table.require_rows()
    require_unique([name or f"column {number + 1}" for number, name in enumerate(table.header)], "column", path)
    written = pd.DataFrame({name: table.text(place) for place, name in enumerate(table.header)})
    genes = pd.DataFrame({"cell_type": "all", "gene_id": table.labels(places["gene_id"], "gene")})
    for name, place in places.items():
        try:
            genes[name] = _numbers(table, place, name) if name in _NUMBERS else table.text(place)
        except InputError:
            # Under another tool's name, a column that is not needed may well hold something else.
            if name == "p_gene" or table.find([name]) is not None:
                raise
        if name in _TEXT[3:]:
            genes[name] = genes[name].mask(genes[name].isin(["", "NA"]))
    if genes["p_gene"].isna().all():
        raise InputError(f"{path} has no value in its column p_gene. Give every tested gene's gene-level p-value.")
    for _, own in genes.groupby("cell_type"):
        require_unique(own["gene_id"].tolist(), "gene", path)
    return written, genes


def _numbers(table: Table, place: int, name: str) -> np.ndarray:
    values = table.numbers([place])[:, 0]
    if name in _P_VALUES and (wrong := np.flatnonzero((values < 0) | (values > 1))).size:
        raise table.error(wrong[0], place, f"{values[wrong[0]]:g} is no p-value. They lie in 0 to 1.")
    return values
