"""How a gene's null model is fitted, and what its nominal tests are: all that differs between the values of --model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cellqtl.association.covariance import Basis
from cellqtl.association.negative_binomial import fit_count_models, log_fold_factors
from cellqtl.association.null_model import NullModel, fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan
from cellqtl.association.zinb.model import Histograms, Part, count_histograms, donor_scores, fit_variants
from cellqtl.expression.tmm import tmm_factors
from cellqtl.expression.transforms import transform
from cellqtl.settings.mapping import MappingSettings
from cellqtl.study.join import Expression


@dataclass(frozen=True)
class GeneModels:
    """A linear mixed model of `responses`, whose rows are those of the cell type's phenotypes."""

    responses: np.ndarray
    restricted: bool = True
    scatter: np.ndarray | None = None
    """In a model of cells, each gene's sum of squares within samples."""
    donor_level: bool = False
    """Whether nominal tests are held to the donors' scale."""

    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        scatter = None if self.scatter is None else self.scatter[rows]
        return fit_null_models(bases, self.responses[rows], restricted=self.restricted, scatter=scatter)

    def reported(self, row: int, scan: Scan, region: RegionGenotypes, wanted: np.ndarray | slice) -> Scan | None:
        """The scan with other tests of the `wanted` variants, if those to report are not the scan's own."""
        return None


@dataclass(frozen=True, kw_only=True)
class CountModels(GeneModels):
    """The responses are summed counts."""

    library_sizes: np.ndarray

    def fit(self, bases: Sequence[Basis], rows: np.ndarray) -> list[NullModel]:
        return fit_count_models(bases[0].design, self.responses[rows].astype(np.float64), self.library_sizes)

    def reported(self, row: int, scan: Scan, region: RegionGenotypes, wanted: np.ndarray | slice) -> Scan:
        stretching = log_fold_factors(scan.beta * region.sign[scan.variants], region.dosages[scan.variants])
        return replace(scan, beta=scan.beta * stretching, se=scan.se * stretching)


@dataclass(frozen=True, kw_only=True)
class ZinbModels(GeneModels):
    """The responses are the normal quantiles of the donors' mean scores; a gene without scores has zeros.

    The scores themselves are so skewed in sparse genes that their smallest gene-level p-values would be too small.
    """

    histograms_of: Callable[[int], Histograms | None]
    part: Part

    def reported(self, row: int, scan: Scan, region: RegionGenotypes, wanted: np.ndarray | slice) -> Scan:
        histograms, variants = self.histograms_of(row), scan.variants[wanted]
        assert histograms is not None
        fits = fit_variants(histograms, region.dosages[variants], self.part)
        columns = np.full((3, len(scan.variants)), np.nan)
        columns[:, wanted] = fits.beta * region.sign[variants], fits.se, fits.p
        return replace(scan, beta=columns[0], se=columns[1], p_nominal=columns[2])


def holds_nominal_tests(settings: MappingSettings) -> bool:
    """Whether they go through `supported_scan`. The likelihood ratio and the linear models keep other tools' values."""
    return settings.model_traits.is_mixed and settings.test == "t"


def gene_models(
    expression: Expression, genes: np.ndarray, samples: np.ndarray, settings: MappingSettings
) -> GeneModels | None:
    """For these genes and samples of the expression. None if the model is of the transformed phenotypes."""
    if settings.model == "cell-lmm":
        assert expression.scatter_of is not None
        scatter = expression.scatter_of(genes)[:, samples].sum(axis=1)
        return GeneModels(expression.values_of(genes)[:, samples], scatter=scatter)
    if settings.model == "nb":
        assert expression.counts is not None
        library_sizes = expression.counts.sum(axis=0) * tmm_factors(expression.counts)
        return CountModels(
            expression.counts[np.ix_(genes, samples)], donor_level=True, library_sizes=library_sizes[samples]
        )
    if settings.model == "zinb":
        return _zinb_models(expression, genes, samples, settings.zinb_part)
    return None


def _zinb_models(expression: Expression, genes: np.ndarray, samples: np.ndarray, part: Part) -> ZinbModels:
    """Each donor is one sample."""
    counts, n_cells = expression.cell_counts, expression.samples["n_cells"].to_numpy()[samples]
    assert counts is not None

    def histograms_of(row: int) -> Histograms | None:
        return count_histograms(*counts.of(genes[row], samples), len(samples), n_cells)

    responses = np.zeros((len(genes), len(samples)))
    for row in range(len(genes)):
        if (histograms := histograms_of(row)) is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = donor_scores(histograms, part) / n_cells
            # Where all non-zero counts are equal, they say nothing of the mean.
            if np.isfinite(scores).all() and (part != "mean" or len(histograms.values) > 2):
                responses[row] = transform(scores[None].round(10), "rint")
    return ZinbModels(responses, histograms_of=histograms_of, part=part)
