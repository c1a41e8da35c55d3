"""Estimates a study's parameters from real counts, by the method of moments with the Poisson noise taken out."""

from dataclasses import replace
from math import inf

import numpy as np
from scipy import optimize, sparse, stats

from cellqtl.errors import InputError
from cellqtl.simulation.study import CvBin, Study

FEWEST_SAMPLES = 4
FEWEST_GENES = 10
COUNTS_PER_SAMPLE = 3  # the mean that a gene needs for its variances to be estimated
GENES_PER_BIN = 100
MOST_BINS = 10
TYPICAL_VARIANCE = 0.04  # between samples; it only sets the samples' weights


class Moments:
    """Sums over the cells of each sample: of counts and their squares (samples x genes), and of cells."""

    def __init__(self, n_samples: int, n_genes: int) -> None:
        self.counts = np.zeros((n_samples, n_genes))
        self.squares = np.zeros((n_samples, n_genes))
        self.n_cells = np.zeros(n_samples)
        self.size_pairs = np.zeros(n_samples)  # the sum of n (n - 1) for a cell's total n

    def add(self, counts: sparse.csr_array, sample: np.ndarray) -> None:
        """Add a block of cells x genes. `sample` has each cell's sample number, or -1 for a cell to leave out."""
        cells = np.flatnonzero(sample >= 0)
        rows, row_of_cell = np.unique(sample[cells], return_inverse=True)
        membership = sparse.csr_array((np.ones(len(cells)), (row_of_cell, cells)), shape=(len(rows), len(sample)))
        size = counts.sum(axis=1).astype(float)
        self.counts[rows] += (membership @ counts).toarray()
        self.squares[rows] += (membership @ counts.power(2)).toarray()
        self.n_cells[rows] += membership.sum(axis=1)
        self.size_pairs[rows] += membership @ (size * (size - 1))


def estimate_design(base: Study, donor: np.ndarray, run: np.ndarray, n_cells: np.ndarray) -> Study:
    """`base` with the design of a real study, from each sample's donor, run and number of cells."""
    samples_of_donor = np.unique(donor, return_counts=True)[1]
    return replace(
        base,
        n_donors=len(samples_of_donor),
        repeated_share=float(np.mean(samples_of_donor > 1)),
        donors_per_run=round(len(run) / len(np.unique(run))),
        cells_per_sample=float(n_cells.mean()),
        cells_shape=float(stats.gamma.fit(n_cells, floc=0)[0]) if np.ptp(n_cells) else 1e6,
    )


def estimate_expression(base: Study, moments: Moments, run: np.ndarray) -> Study:
    """`base` with real cells' gene means, library sizes, and variation between cells, donors and runs.

    `run` has each sample's run. Variances are estimated in bins of genes with similar means.
    """
    samples = (moments.n_cells > 1) & (moments.counts.sum(axis=1) > 1)
    means = moments.counts.sum(axis=0) / moments.n_cells.sum()
    genes = np.flatnonzero(moments.counts.sum(axis=0) >= COUNTS_PER_SAMPLE * samples.sum())
    if samples.sum() < FEWEST_SAMPLES or len(genes) < FEWEST_GENES:
        raise InputError(
            f"Estimating needs {FEWEST_SAMPLES} samples with two cells or more, and {FEWEST_GENES} genes with "
            f"{COUNTS_PER_SAMPLE} counts a sample, but there are {samples.sum()} and {len(genes)}. Use a preset."
        )
    genes = genes[np.argsort(means[genes])]
    bins = np.array_split(np.arange(len(genes)), min(max(len(genes) // GENES_PER_BIN, 3), MOST_BINS))
    counts, squares = moments.counts[np.ix_(samples, genes)], moments.squares[np.ix_(samples, genes)]
    totals, size_pairs = moments.counts.sum(axis=1)[samples], moments.size_pairs[samples]
    same_cell = size_pairs / (totals * (totals - 1))  # the chance that two of a sample's counts are from one cell

    # Two counts of a gene share a cell 1 + dispersion times as often as any two counts do.
    odds = same_cell / np.maximum(1 - same_cell, 1e-9)
    dispersion = (squares - counts).sum(axis=0) / np.maximum(odds @ (counts**2 - squares), 1e-9) - 1
    bcv = [np.sqrt(max(np.median(dispersion[in_bin]), 0)) for in_bin in bins]
    common, trend = optimize.nnls([[1, np.median(means[genes[in_bin]]) ** -0.5] for in_bin in bins], bcv)[0]

    expected = np.outer(totals, counts.sum(axis=0) / totals.sum())
    noise = 1 / expected + np.outer(same_cell, np.maximum(dispersion, 0))
    between_runs, between_donors, error = _variances(counts / expected - 1, noise, run[samples])
    cv_by_bin = [_cv_distribution(between_donors[in_bin], error[in_bin]) for in_bin in bins]
    hidden_variance = min(base.hidden_sd**2, min(variance for variance, _ in cv_by_bin) / 2)
    ends = [*(float(means[genes[in_bin[-1]]]) for in_bin in bins[:-1]), inf]
    n_cells = moments.n_cells[samples]
    size_spread = (same_cell * n_cells - 1) @ n_cells / (n_cells - 1).sum()
    library_variance = np.log1p(max(size_spread, 0))
    return replace(
        base,
        n_genes=int(np.count_nonzero(means)),
        mean_quantiles=tuple(np.quantile(means[means > 0], np.linspace(0, 1, 1001)).tolist()),
        library_sd=float(np.sqrt(library_variance)),
        bcv_common=float(common),
        # Pairs of counts come mostly from large cells, where the trend is smaller by E[size^1.5] / E[size^2].
        bcv_trend=float(trend * np.exp(0.625 * library_variance)),
        run_sd=float(np.sqrt(np.log1p(max(np.average(between_runs, weights=1 / error), 0)))),
        hidden_sd=float(np.sqrt(hidden_variance)),
        donor_cv=tuple(
            CvBin(end, shape, float(np.sqrt((variance - hidden_variance) * shape / (shape + 1))))
            for end, (variance, shape) in zip(ends, cv_by_bin, strict=True)
        ),
    )


def _variances(deviation: np.ndarray, noise: np.ndarray, run: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each gene: the variance between runs, the remaining variance, and the squared standard error of that.

    `deviation` is observed / expected - 1, and `noise` its variance from counting. Both are samples x genes.
    """
    weight = 1 / (noise + TYPICAL_VARIANCE)
    weight /= weight.sum(axis=0)
    deviation = deviation - (weight * deviation).sum(axis=0)
    total = (weight * (deviation**2 - noise)).sum(axis=0)
    error = 2 * ((weight * (noise + np.maximum(np.median(total), 1e-4))) ** 2).sum(axis=0)
    variance_of_mean = (weight**2 * deviation**2).sum(axis=0)  # centring took this from every (co)variance
    in_run = np.unique(run)[:, None] == run
    if not 1 < len(in_run) < len(run):
        return np.zeros_like(total), total + variance_of_mean, error
    run_weights = ((in_run @ weight) ** 2).sum(axis=0)
    products = ((in_run @ (weight * deviation)) ** 2).sum(axis=0) - variance_of_mean
    shared = products / (run_weights - (weight**2).sum(axis=0))
    return (shared + variance_of_mean) / (1 - run_weights), total - shared, error


def _cv_distribution(variance: np.ndarray, error: np.ndarray) -> tuple[float, float]:
    """The mean of these noisy variances, and the shape of the gamma distribution of their square roots."""
    mean = max(float(variance.mean()), 1e-6)
    shapes = np.geomspace(20, 1, 50)
    fourth_moments = (shapes + 2) * (shapes + 3) / (shapes * (shapes + 1))
    return mean, float(np.interp(np.mean(variance**2 - error) / mean**2, fourth_moments, shapes))
