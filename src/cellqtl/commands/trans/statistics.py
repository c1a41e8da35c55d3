"""Tests every variant against every distant gene, and keeps the pairs whose p-value passes a threshold."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special

from cellqtl.association.null_model import NullModel
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.screen import Pairs, PairScreen
from cellqtl.association.tails.score_shape import permutation_z2
from cellqtl.precision import SMALLEST_P
from cellqtl.significance.gene_level import chi_square_tail

_NO_HITS: dict[str, np.ndarray] = {"variant": np.empty(0, np.intp), "gene": np.empty(0, np.intp)}
_NO_HITS |= dict.fromkeys(("beta", "se", "p_nominal", "p_robust"), np.empty(0))


class TransScan:
    """The t tests of the cis scan, for all pairs of a variant and a gene.

    Parameters
    ----------
    models
        The null models of one cell type's genes, which are numbered in this order. There is at least one.
    threshold
        The largest p-value to keep.
    """

    def __init__(self, models: Iterable[NullModel], *, threshold: float) -> None:
        self.screen, self.threshold = PairScreen(models), threshold
        self.residual_norms = np.array([fit.residual_norm for fit in self.screen.fits])
        self.normal = np.array([fit.normal for fit in self.screen.fits])
        n_samples, n_covariates = self.screen.design.covariates.shape
        self.degrees_of_freedom = n_samples - n_covariates - 1
        self.least_r2 = special.betainccinv(0.5, self.degrees_of_freedom / 2, threshold)
        """The squared partial correlation that reaches the threshold."""

    def hits(
        self,
        region: RegionGenotypes,
        cis_first: np.ndarray,
        cis_stop: np.ndarray,
        donor_groups: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """The trans pairs of one region's variants that pass the threshold.

        Parameters
        ----------
        region
            The genotypes, variants x donors.
        cis_first, cis_stop : (genes,)
            A gene is not tested against the region's variants from `cis_first` up to `cis_stop`.
        donor_groups : (donors,), optional
            A label for each donor. For `p_robust`, genotypes are permuted within labels.

        Returns
        -------
        A row per pair, sorted by the numbers `variant` and `gene`, with `beta`, `se`, `p_nominal` and `p_robust`.
        """
        variants_by_row = np.argsort(region.row_of_variant, kind="stable")
        n_variants_of_row = np.bincount(region.row_of_variant)
        row_starts = np.cumsum(n_variants_of_row) - n_variants_of_row
        batches = [_NO_HITS]
        for pairs in self.screen.strong_pairs(region, self.least_r2):
            # Variants with equal genotypes share a row, so a pair is repeated for each variant of its row.
            n_copies = n_variants_of_row[pairs.rows]
            pair = np.repeat(np.arange(len(n_copies)), n_copies)
            copy = np.arange(len(pair)) - (np.cumsum(n_copies) - n_copies)[pair]
            variant, gene = variants_by_row[row_starts[pairs.rows[pair]] + copy], pairs.genes[pair]
            distant = (variant < cis_first[gene]) | (variant >= cis_stop[gene])
            if distant.any():
                tests = self._tests(region, pairs, donor_groups)
                tests = {name: values[pair[distant]] for name, values in tests.items()}
                tests["beta"] *= region.sign[variant[distant]]
                batches.append({"variant": variant[distant], "gene": gene[distant]} | tests)
        hits = pd.DataFrame({name: np.concatenate([batch[name] for batch in batches]) for name in _NO_HITS})
        return hits[hits["p_nominal"] <= self.threshold].sort_values(["variant", "gene"], ignore_index=True)

    def _tests(self, region: RegionGenotypes, pairs: Pairs, groups: np.ndarray | None) -> dict[str, np.ndarray]:
        """Each pair's effect of the minor allele, with its standard error and p-values."""
        unexplained = np.maximum(1 - pairs.score**2 / pairs.information, 1e-12)
        p = np.maximum(special.betainc(self.degrees_of_freedom / 2, 0.5, unexplained), SMALLEST_P)

        # For a gene that is not normal, the robust p-value is at least that from permuting the genotypes.
        z2, variants = special.ndtri(p / 2) ** 2, region.variant_of_row[pairs.rows]
        permuted_z2 = np.full(len(p), np.inf)
        for gene in np.unique(pairs.genes[~self.normal[pairs.genes]]):
            of_gene, scores = pairs.genes == gene, self.screen.fits[gene].scores
            permuted_z2[of_gene] = permutation_z2(scores, region.dosages, variants[of_gene], z2[of_gene], groups)
        p_robust = np.maximum(p, chi_square_tail(permuted_z2))

        norms = self.residual_norms[pairs.genes]
        beta = norms * pairs.score / pairs.information
        se = norms * np.sqrt(unexplained / (self.degrees_of_freedom * pairs.information))
        # As in cis, the mixed model reports the robust test, and the linear model keeps tensorQTL's values.
        if self.screen.design.donor_effect:
            raised = (p_robust > p) & (p_robust <= self.threshold)
            se[raised] = np.abs(beta[raised] / special.stdtrit(self.degrees_of_freedom, p_robust[raised] / 2))
            p = p_robust
        return {"beta": beta, "se": se, "p_nominal": p, "p_robust": p_robust}


def largest_tied_shares(phenotypes: np.ndarray) -> np.ndarray:
    """For each row of genes x samples, the share of samples with its commonest value. In a sparse gene that is zero."""
    return np.array([np.unique(values, return_counts=True)[1].max() / len(values) for values in phenotypes])
