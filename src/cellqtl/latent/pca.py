"""Principal components of samples, plain or weighted by each sample's precision."""

import numpy as np


def principal_components(
    values: np.ndarray, n_components: int, *, weights: np.ndarray | None = None, centre: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Principal components of the samples. Genes are not scaled.

    Parameters
    ----------
    values : (genes, samples)
    n_components
        The most to return. Components without variance are left out.
    weights : (samples,), optional
        The axes are then those of the weighted covariance, so noisy samples do not get components of their own.
    centre
        Whether to subtract each gene's weighted mean.

    Returns
    -------
    scores : (samples, components)
        Each component has its largest entry positive.
    shares
        The share of variance of every component, returned or not, largest first.
    """
    weights = np.ones(values.shape[1]) if weights is None else weights / weights.mean()
    weighted = values - (values @ weights / len(weights))[:, None] if centre else values.astype(np.float64)
    weighted *= np.sqrt(weights)
    variances, vectors = np.linalg.eigh(_smaller_gram(weighted))
    leading = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1][:n_components]
    axes = vectors[:, leading]
    scores = axes * np.sqrt(variances[leading]) if len(axes) == len(weights) else weighted.T @ axes
    scores /= np.sqrt(weights)[:, None]
    signs = np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(len(leading))])
    return scores * signs, _shares(variances)


def variance_shares(values: np.ndarray) -> np.ndarray:
    """The share of variance of every component of `values`, largest first, without centring or scores."""
    return _shares(np.linalg.eigvalsh(_smaller_gram(values)))


def _smaller_gram(values: np.ndarray) -> np.ndarray:
    """Samples x samples or genes x genes, whichever is smaller. Their non-zero eigenvalues are the same."""
    return values.T @ values if values.shape[1] <= len(values) else values @ values.T


def _shares(rising_variances: np.ndarray) -> np.ndarray:
    variances = np.maximum(rising_variances[::-1], 0)
    return variances / (variances.sum() or 1)


def sample_precisions(values: np.ndarray, sampling_variance: np.ndarray) -> np.ndarray:
    """Each sample's precision, 1 / (a + b x sampling variance), with a and b fitted to its variance over genes.

    Parameters
    ----------
    values : (genes, samples)
    sampling_variance : (samples,)
        On any scale, such as 1 / reads or 1 / cells.

    Returns
    -------
    (samples,) precisions.
    """
    variances = np.square(values - values.mean(axis=1, keepdims=True)).mean(axis=0)
    predictors = np.column_stack([np.ones(len(variances)), sampling_variance / sampling_variance.mean()])
    precisions = np.ones(len(variances))
    # A variance's own error grows with it, so the fit is weighted by its last result.
    for _ in range(5):
        coefficients = np.linalg.lstsq(predictors * precisions[:, None], variances * precisions)[0]
        precisions = 1 / (predictors @ np.maximum(coefficients, 1e-6 * variances.mean()))
    return precisions
