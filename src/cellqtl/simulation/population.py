"""splatPop's population level: each gene's mean count in a donor, a run and a cell type.

Means are not rescaled to a fixed total, so a gene without an eQTL does not depend on any genotype.
"""

import numpy as np

from cellqtl.simulation.design import Pools, type_shares
from cellqtl.simulation.eqtls import Eqtls
from cellqtl.simulation.streams import stream
from cellqtl.simulation.study import Study

LARGEST_GENE_SHARE = 0.05  # of a cell's counts
BULK_READS_PER_GENE = 3000
BULK_NOISE_SD = 0.05


def draw_gene_means(study: Study) -> np.ndarray:
    """Each gene's mean count in a cell: from real genes' quantiles, or else from a gamma with outliers."""
    rng, n = stream(study.seed, "gene means"), study.n_genes
    if study.mean_quantiles:
        grid = np.linspace(0, 1, len(study.mean_quantiles))
        means = np.exp(np.interp(rng.random(n), grid, np.log(study.mean_quantiles)))
    else:
        means = rng.gamma(study.mean_shape, study.mean_count / study.mean_shape, n) + 1e-12
        outliers = np.median(means) * np.exp(np.abs(rng.normal(*study.outlier_log_factor, n)))
        means = np.where(rng.random(n) < study.outlier_share, outliers, means)
    # Among few genes, one outlier would otherwise be most of the cell. Each cut lowers the sum, hence the rounds.
    for _ in range(10):
        means = np.minimum(means, max(LARGEST_GENE_SHARE, 10 / n) * means.sum())
    return means


class Population:
    """The genes' effects of donor, run, sex, cell type and hidden factors.

    A sample's means are computed on demand, so that samples x genes x cell types are never in memory.
    """

    def __init__(self, study: Study, pools: Pools, means: np.ndarray, eqtls: Eqtls) -> None:
        self.study, self.pools, self.eqtls = study, pools, eqtls
        rng, n_genes, n_types = stream(study.seed, "population"), len(means), len(study.cell_types)
        ends, shapes, cv_means = np.array([(cv.end, cv.shape, cv.mean) for cv in study.donor_cv]).T
        bins = np.searchsorted(ends, means)
        self.donor_sd = np.sqrt(np.log1p(rng.gamma(shapes[bins], cv_means[bins] / shapes[bins]) ** 2))
        self.bcv_scale = np.sqrt(study.bcv_df / rng.chisquare(study.bcv_df, n_genes))
        self.sex_effect = rng.normal(0, study.sex_sd, n_genes)
        type_sd = study.cell_type_sd if n_types > 1 else 0
        self.type_means = study.depth * means * np.exp(rng.normal(-(type_sd**2) / 2, type_sd, (n_types, n_genes)))
        shape = (study.hidden_factors, n_genes)
        self.loadings = self._correlated(rng.standard_normal(shape), rng.standard_normal((n_types, *shape)))
        self.loadings *= study.hidden_sd / np.sqrt(max(study.hidden_factors, 1))
        self.mean_calls = eqtls.calls.mean(axis=1)

    def sample_means(self, sample: int, cell_type: int) -> np.ndarray:
        """Each gene's mean count in a cell of average size."""
        study = self.study
        run = stream(study.seed, "run", self.pools.run[sample]).normal(0, study.run_sd, len(self.donor_sd))
        factors = stream(study.seed, "factors", sample).standard_normal(study.hidden_factors)
        return self._donor_means(self.pools.donor[sample], cell_type) * np.exp(run + factors @ self.loadings[cell_type])

    def bulk_expression(self) -> np.ndarray:
        """log2(1 + counts per million) of a mixture of the cell types: genes x bulk donors."""
        study, shares = self.study, type_shares(self.study)
        reads_per_count = BULK_READS_PER_GENE / (shares @ self.type_means).mean()
        expression = np.empty((len(self.donor_sd), len(study.bulk_range)), np.float32)
        for column, donor in enumerate(study.bulk_range):
            rng = stream(study.seed, "bulk", donor)
            hidden = np.exp(rng.standard_normal(study.hidden_factors) @ self.loadings)
            mixture = shares @ (hidden * [self._donor_means(donor, cell_type) for cell_type in range(len(shares))])
            reads = rng.poisson(reads_per_count * mixture * rng.lognormal(0, BULK_NOISE_SD, len(mixture)))
            expression[:, column] = np.log2(1 + 1e6 * reads / max(reads.sum(), 1))
        return expression

    def _donor_means(self, donor: int, cell_type: int) -> np.ndarray:
        """Each gene's mean count in a donor's cells of one type, before the effects of run and hidden factors."""
        seed, n_genes = self.study.seed, len(self.donor_sd)
        deviation = self._correlated(
            stream(seed, "donor", donor).standard_normal(n_genes),
            stream(seed, "donor in type", donor, cell_type).standard_normal(n_genes),
        )
        log_factor = self.donor_sd * (deviation - self.donor_sd / 2) + self.sex_effect * self.pools.is_male[donor]
        means = self.type_means[cell_type] * np.exp(log_factor)
        # splatPop's 1 + w G, with a w that cannot make a mean negative, and keeping the gene's overall mean.
        w = np.expm1(2 * self.eqtls.effects[cell_type]) / 2
        factors = (1 + w * self.eqtls.calls[:, donor]) / (1 + w * self.mean_calls)
        np.multiply.at(means, self.eqtls.genes, factors)  # a gene with a second variant is listed twice
        return means

    def _correlated(self, shared: np.ndarray, specific: np.ndarray) -> np.ndarray:
        """Mix standard normal values that all cell types share with specific ones, to the study's correlation."""
        return np.sqrt(self.study.type_correlation) * shared + np.sqrt(1 - self.study.type_correlation) * specific
