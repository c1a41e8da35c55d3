"""What is simulated: a study's design, its eQTLs and the distributions of its counts.

The model is splatPop's (Azodi et al. 2021), and the presets follow Cuomo et al. (2021).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Literal

from cellqtl.errors import InputError


@dataclass(frozen=True)
class CvBin:
    """The gamma distribution of the coefficient of variation between donors, for mean counts up to `end`."""

    end: float
    shape: float
    mean: float


def _splatpop_bins(similarity: float) -> tuple[CvBin, ...]:
    """splatPop's default bins, with the variation between donors divided by `similarity`."""
    ends = (0.5, 1, 2, 3.5, 6, 10, 16, 25, 50, inf)
    shapes, rates = (11, 5, 3, 2, 2, 2, 2, 3, 3, 2), (9, 4, 2, 2, 2, 2, 3, 5, 5, 3)
    bins = zip(ends, shapes, rates, strict=True)
    return tuple(CvBin(end, shape, shape / (rate * similarity)) for end, shape, rate in bins)


@dataclass(frozen=True, kw_only=True)
class Study:
    """The parameters of a simulation. The defaults are the 10x preset. Every `_sd` is on the natural-log scale."""

    seed: int = 0

    n_donors: int = 173
    donors_per_run: int = 24
    repeated_share: float = 0.14
    """The share of donors who are in two runs."""
    cells_per_sample: float = 526
    """The mean number of cells of one donor in one run, all cell types together."""
    cells_shape: float = 1.23
    """The shape of the gamma distribution of that number."""
    cell_types: Sequence[float] = (1.0,)
    """Each cell type's share of the cells, in any unit."""
    type_names: Sequence[str] = ()
    bulk: Literal["none", "matched", "independent"] = "none"
    bulk_donors: int | None = None

    n_genes: int = 1255
    n_chromosomes: int = 10
    variants_per_mb: int = 400
    egene_share: float = 0.35
    specific_share: float = 0.2
    """The share of eQTLs that act in one cell type only."""
    lineages: int = 1
    """The cell types, in their order, are divided into this many lineages of about equal size."""
    lineage_share: float = 0.0
    """The share of eQTLs that act in the cell types of one lineage only."""
    opposite_share: float = 0.0
    """Of the eQTLs that act in several cell types, the share that has the opposite sign in some of them."""
    distinct_share: float = 0.0
    """Of the same, the share that has another causal variant in some of them."""
    effect_sd: float = 0.0
    """The SD of the logarithm of an eQTL's size between the cell types in which it acts."""
    mean_effect: float = 0.219
    effect_shape: float = 2.05
    eqtl_distances: Literal["realistic", "uniform"] = "realistic"
    eqtl_window: int | None = None

    states: int = 0
    """The axes of a cell state, each with an SD of 1."""
    conditions: int = 1
    """The levels of a condition, among which each sample's cells are dealt."""
    dynamic_share: float = 0.4
    """With states or conditions: the share of eQTLs whose effect changes with one. Half have no constant part."""
    transient_share: float = 0.0
    """Of those that change along an axis, the share that peaks in mid-course."""
    course_sd: float = 0.15
    """The SD over genes of the slope along an axis."""
    slope_sd: float = 0.05
    """The SD over donors of a gene's slope along an axis, and of its response to the condition."""

    mean_count: float = 0.06
    """The mean count of a gene in a cell, outliers aside."""
    mean_shape: float = 0.34
    outlier_share: float = 0.015
    outlier_log_factor: tuple[float, float] = (5.5, 1.4)
    """The mean and SD of the logarithm of an outlier's mean over the median gene's."""
    mean_quantiles: Sequence[float] = ()
    """Evenly spaced quantiles of real genes' means. They replace the gamma distribution and its outliers."""
    depth: float = 1.0
    """Multiplies every gene's mean count."""

    donor_cv: Sequence[CvBin] = _splatpop_bins(similarity=22)
    run_sd: float = 0.12
    sex_sd: float = 0.02
    cell_type_sd: float = 0.5
    hidden_factors: int = 4
    hidden_sd: float = 0.08
    """The SD of the effect of all hidden factors together."""
    type_correlation: float = 0.5
    """The correlation between two cell types of a donor's deviations, and of the factors' loadings."""

    library_sd: float = 0.35
    bcv_common: float = 0.35
    bcv_trend: float = 0.18
    """Between cells, the coefficient of variation of a mean m is bcv_common + bcv_trend / sqrt(m)."""
    bcv_df: float = 60
    """The degrees of freedom of the chi-square by which genes scatter around that trend."""

    def __post_init__(self) -> None:
        if not min(self.cell_types, default=0) > 0:
            raise InputError(f"cell_types needs shares above 0, but is {list(self.cell_types)}.")

    def changed(self, **changes: object) -> "Study":
        """A copy with these fields replaced. `cell_types` may also be a number of equally common types."""
        cell_types = changes.get("cell_types")
        if isinstance(cell_types, int | Iterable):
            changes.setdefault("type_names", ())
            changes["cell_types"] = (1.0,) * cell_types if isinstance(cell_types, int) else tuple(cell_types)
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def has_contexts(self) -> bool:
        return self.states > 0 or self.conditions > 1

    @property
    def bulk_range(self) -> range:
        """The numbers of the bulk study's donors. The donors with cells are numbered first, from 0."""
        first = self.n_donors if self.bulk == "independent" else 0
        return range(first, first + (self.bulk_donors or self.n_donors)) if self.bulk != "none" else range(0)

    @property
    def n_genotyped(self) -> int:
        """The number of donors with cells, bulk expression or both."""
        return max(self.n_donors, self.bulk_range.stop)

    @property
    def reach(self) -> int:
        """The farthest that a causal variant lies from its gene."""
        return self.eqtl_window or (100_000 if self.eqtl_distances == "uniform" else 1_000_000)


TECHNOLOGIES = {
    "10x": Study(),
    "smart-seq2": Study(
        n_donors=87,
        donors_per_run=5,
        repeated_share=0.28,
        cells_per_sample=71,
        cells_shape=1.91,
        mean_count=42.5,
        outlier_share=0.05,
        outlier_log_factor=(4, 0.5),
        donor_cv=_splatpop_bins(similarity=5),
        library_sd=0.2,
        bcv_common=0.4,
        bcv_trend=1,
    ),
    # Only well-expressed genes, so that a small cohort has something to find.
    "demo": Study(
        n_donors=120,
        donors_per_run=12,
        repeated_share=0.25,
        cells_per_sample=100,
        cells_shape=2.5,
        cell_types=(0.75, 0.25),
        type_names=("T_cell", "B_cell"),
        n_genes=600,
        egene_share=0.4,
        specific_share=0.4,
        mean_effect=0.25,
        effect_shape=4,
        mean_count=1.4,
        mean_shape=1.5,
        outlier_share=0,
        donor_cv=(CvBin(inf, 11, 0.14),),
        run_sd=0.1,
        sex_sd=0.05,
        hidden_sd=0.2,
    ),
}
