"""The output columns, each declared once with its type."""

PAIRS = {
    "cell_type": "string",
    "gene_id": "string",
    "variant_id": "string",
    "chrom": "string",
    "pos": "int64",
    "effect_allele": "string",
    "other_allele": "string",
    "effect_allele_freq": "float64",
    "tss_distance": "int64",
    "beta": "float64",
    "se": "float64",
    "p_nominal": "float64",
}
SIGNIFICANT_PAIRS = PAIRS | {"p_adjusted": "float64"}
TESTS = {
    "n_variants": "int64",
    "p_gene": "float64",
    "var_donor": "float64",
    "var_sampling": "float64",
    "var_residual": "float64",
    "effective_donors": "float64",
}
GENES = (
    PAIRS
    | {"gene_name": "string", "status": "string", "n_donors": "int64", "n_samples": "int64"}
    | {"n_variants": "int64", "p_gene": "float64", "q": "float64", "is_egene": "bool", "p_nominal_threshold": "float64"}
    | TESTS
    | {"tss": "int64", "strand": "string"}
)
GUIDANCE = {"p_reference": "float64", "p_guided": "float64"}
"""Further columns of the genes under the conditional FDR."""
