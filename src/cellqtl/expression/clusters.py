"""A rough clustering of one cell type, so that size factors are estimated among cells that are alike."""

import math

import numpy as np

from cellqtl.expression.mapper import Mapper
from cellqtl.io.counts.cell_store import BATCH, CellStore

MIN_CLUSTER_SIZE = 100  # pooling needs about this many cells
MAX_CLUSTERS = 20
N_GENES = 500
N_COMPONENTS = 10
MAX_TRAINING_CELLS = 4000


def rough_clusters(store: CellStore, cells: np.ndarray, gene_totals: np.ndarray, *, mapper: Mapper = map) -> np.ndarray:
    """A cluster number for each cell: k-means on principal components of the most expressed genes.

    Components and centres are fitted on evenly spaced cells, so time is linear in cells. Nothing is random.
    A cluster with too few cells for pooling is dissolved into its neighbours.
    """
    genes = _most_expressed(gene_totals, store.gene_ids)
    if len(cells) < 2 * MIN_CLUSTER_SIZE or len(genes) == 0:
        return np.zeros(len(cells), int)
    typical_size = np.median(store.library_sizes[cells])

    def log_expression(batch: np.ndarray) -> np.ndarray:
        return np.log1p(store.dense(batch, genes) * (typical_size / store.library_sizes[batch])[:, None])

    spacing = math.ceil(len(cells) / MAX_TRAINING_CELLS)
    axes = _principal_axes(log_expression(cells[::spacing]), N_COMPONENTS)
    batches = np.array_split(cells, math.ceil(len(cells) / BATCH))
    scores = np.concatenate(list(mapper(lambda batch: log_expression(batch) @ axes, batches)))
    n_clusters = min(math.ceil(math.sqrt(len(cells) / MIN_CLUSTER_SIZE)), MAX_CLUSTERS)
    centres = _k_means(scores[::spacing], n_clusters)

    clusters = _nearest(scores, centres)
    while (sizes := np.bincount(clusters, minlength=len(centres))).min() < MIN_CLUSTER_SIZE:
        centres = np.delete(centres, sizes.argmin(), axis=0)
        clusters = _nearest(scores, centres)
    return clusters


def _most_expressed(totals: np.ndarray, gene_ids: np.ndarray) -> np.ndarray:
    """The top genes by total count, less any tied at the cut. Their order does not depend on that in the input."""
    cut = np.sort(totals)[-N_GENES - 1] if len(totals) > N_GENES else 0
    genes = np.flatnonzero(totals > cut)
    return genes[np.lexsort((gene_ids[genes].astype(str), totals[genes]))]


def _principal_axes(points: np.ndarray, n_axes: int) -> np.ndarray:
    """The leading eigenvectors of the covariance, each with its largest entry positive."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :n_axes]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def _k_means(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """The centres, by Lloyd's algorithm. It starts from repeated splits of the widest cluster along its main axis."""
    groups = [points]
    while len(groups) < n_clusters:
        widest = int(np.argmax([group.var(axis=0).sum() * len(group) for group in groups]))
        scores = groups[widest] @ _principal_axes(groups[widest], 1)[:, 0]
        upper = scores > scores.mean()
        if upper.all() or not upper.any():
            break
        groups[widest : widest + 1] = [groups[widest][upper], groups[widest][~upper]]
    centres = np.array([group.mean(axis=0) for group in groups])
    for _ in range(20):
        clusters = _nearest(points, centres)
        centres = np.array([points[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)])
    return centres


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each point's nearest centre. The squared distance is |point|^2 - 2 x closeness."""
    closeness = points @ centres.T
    closeness -= (centres**2).sum(axis=1) / 2
    return closeness.argmax(axis=1)
