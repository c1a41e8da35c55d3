"""`--model zinb`: a zero-inflated negative binomial model of single cells' counts, with each donor as one sample.

The nominal tests are that model's. The gene-level test is of a linear mixed model of the donors' scores under it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cellqtl.association.region import RegionGenotypes
from cellqtl.association.scan import Scan
from cellqtl.association.zinb.model import Histograms, Part, count_histograms, donor_scores, fit_variants
from cellqtl.expression.transforms import transform
from cellqtl.models.gene_models import ModelInput
from cellqtl.models.linear import LinearModels


@dataclass(frozen=True, kw_only=True)
class ZinbModels(LinearModels):
    """The responses are the normal quantiles of the donors' mean scores. A gene without scores has zeros.

    The scores themselves are so skewed in sparse genes that their smallest gene-level p-values would be too small.
    """

    histograms_of: Callable[[int], Histograms | None]
    """For a row of `responses`, how many of each donor's cells have each count."""
    part: Part
    """What is tested: `--zinb-part`."""
    nominal_note = (
        "The nominal p-values and standard errors of --model zinb treat cells as independent, and are too small. "
        "Judge genes by p_gene and pairs by p_adjusted."
    )

    @classmethod
    def build(cls, data: ModelInput) -> Self:
        genes, samples, part = data.genes, data.samples, data.settings.zinb_part
        counts = data.expression.cell_counts
        assert counts is not None
        n_cells = data.expression.samples["n_cells"].to_numpy()[samples]

        def histograms_of(row: int) -> Histograms | None:
            return count_histograms(*counts.of(genes[row], samples), n_cells)

        responses = np.zeros((len(genes), len(samples)))
        for row in range(len(genes)):
            if (histograms := histograms_of(row)) is None:
                continue
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = donor_scores(histograms, part) / n_cells
            # Where all non-zero counts are equal, they say nothing of the mean.
            if np.isfinite(scores).all() and (part != "mean" or len(histograms.values) > 2):
                responses[row] = transform(scores[None].round(10), "rint")
        return cls(responses, histograms_of=histograms_of, part=part)

    def reported(self, row: int, scan: Scan, region: RegionGenotypes, wanted: np.ndarray | slice) -> Scan:
        """The model is fitted to the cells for each wanted variant. The other variants get NaN."""
        histograms = self.histograms_of(row)
        assert histograms is not None
        variants = scan.variants[wanted]
        fits = fit_variants(histograms, region.dosages[variants], self.part)
        beta, se, p_nominal = np.full((3, len(scan.variants)), np.nan)
        beta[wanted] = fits.beta * region.sign[variants]
        se[wanted] = fits.se
        p_nominal[wanted] = fits.p
        return replace(scan, beta=beta, se=se, p_nominal=p_nominal)
