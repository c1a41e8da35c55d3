"""What `factors` writes. A factor has the same name in every table, so `factors.tsv` may skip numbers."""

from typing import TypedDict

from cellqtl.results import columns
from cellqtl.results.record import Record
from cellqtl.results.table import Column, Table

_SAMPLE = Column("sample", "text", "the sample's name, in the input's order")
_FACTOR = Column("factor", "text", "`factor_1`, `factor_2` and so on, in the method's own order")
_CORRELATION = Column("factor_N", "number", "Pearson's r with the factor; 0 if either is exactly constant")

FACTORS = Table("factors.tsv", "sample", [_SAMPLE], Column("factor_N", "number", "its value of each kept factor"))
ALL_FACTORS = Table("all_factors.tsv", "sample", [_SAMPLE], Column("factor_N", "number", "its value of every factor"))
FACTOR_SUMMARY = Table(
    "factor_summary.tsv",
    "factor",
    [
        _FACTOR,
        Column("status", "text", "`ok`; `dead` if it hardly varies; `duplicate` if the kept ones before it explain it"),
        Column("kept", "boolean", "whether it is in `factors.tsv`"),
        Column("relevance", "number", "for PCA, its share of the variance; for PEER, 1 / alpha"),
        Column("sd", "number", "its standard deviation over the samples"),
        Column("samples_per_factor", "number", "the samples for each factor, if all factors up to this one are used"),
    ],
)
FACTOR_CORRELATIONS = Table("factor_correlations.tsv", "factor", [_FACTOR], _CORRELATION)
_COVARIATE = Column("covariate", "text", "its name, or `name=level`")
COVARIATE_CORRELATIONS = Table("covariate_correlations.tsv", "known covariate or level", [_COVARIATE], _CORRELATION)
GENE_DIAGNOSTICS = Table(
    "gene_diagnostics.tsv",
    "gene",
    [
        columns.GENE_ID,
        Column("used", "boolean", "whether the factors were learnt from it"),
        Column("zero_share", "number", "the share of samples in which the input has 0"),
        Column("mean", "number", "its mean in the input"),
        Column("fano_factor", "number", "its variance over its mean in the input; `NA` for negative values"),
        Column("skewness", "number", "its skewness in the input; `NA` if it is constant"),
        Column("skewness_prepared", "number", "its skewness after the recipe; `NA` if it was not used"),
    ],
)
DOWNSAMPLING = Table(
    "downsampling.tsv",
    "fit to a random subset of the samples, with the recipe applied afresh",
    [
        Column("n_samples", "integer", "the subset's size, from `--downsample`"),
        Column("repeat", "integer", "the fit's number, from 1 to 30 for each size"),
        Column("n_factors", "integer", "the factors learnt; as many are asked for as were learnt from all samples"),
        Column("n_redundant", "integer", "how many of them are dead or duplicates"),
        Column("mean_abs_correlation", "number", "the mean absolute correlation over all pairs of them"),
        Column("converged", "boolean", "whether the fit converged; `NA` for MOFA", can_be_missing=True),
    ],
)

TABLES = [FACTORS, ALL_FACTORS, FACTOR_SUMMARY, FACTOR_CORRELATIONS, COVARIATE_CORRELATIONS]
TABLES += [GENE_DIAGNOSTICS, DOWNSAMPLING]


class FactorCounts(TypedDict):
    n_samples: int
    n_genes: int
    n_factors: int
    """The number of factors that were kept."""
    n_learnt: int
    dropped: dict[str, str]
    """By the factor's number: `dead` or `duplicate`."""
    mean_abs_correlation: float
    mean_abs_correlation_kept: float
    samples_per_factor: float | None
    converged: bool | None
    n_iterations: int | None
    left_out: dict[str, list[str]]
    """The names of the samples that were not used, by reason."""


class FactorsRecord(Record):
    """The `run.json` of `factors`."""

    factors: FactorCounts
