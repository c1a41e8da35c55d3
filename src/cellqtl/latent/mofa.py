"""MOFA's factors (Argelaguet et al. 2020), fitted by mofapy2."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import numpy as np
from threadpoolctl import threadpool_limits

from cellqtl.errors import InputError
from cellqtl.extras import require_extra

logger = logging.getLogger(__name__)

_MAX_ITERATIONS = 1000


def require_mofa() -> None:
    """Raise an error that names the extra to install, unless mofapy2 is there."""
    require_extra("mofa", module="mofapy2", purpose="MOFA")


def mofa_factors(values: np.ndarray, n_factors: int, *, sparse: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Fit MOFA to one view with Gaussian noise: centred values = weights x factors + noise (Argelaguet et al. 2020).

    The fit takes over standard output and NumPy's global generator, so call this from one thread at a time.

    Parameters
    ----------
    values : (genes, samples)
        Finite values. Constant genes are left out.
    n_factors
        Fewer than the samples and than the genes.
    sparse
        Whether the weights get spike-and-slab and automatic relevance determination priors.
    seed
        For the starting point.

    Returns
    -------
    scores : (samples, factors)
        Each factor has its largest entry positive.
    shares : (factors,)
        The share of variance that each explains, largest first. A factor that the fit switched off has a share near 0.
    """
    require_mofa()
    values = np.asarray(values, dtype=np.float64)
    if not np.isfinite(values).all():
        raise InputError("The expression values for MOFA include NaN or infinity. Remove those genes.")
    values = values[(values != values[:, :1]).any(axis=1)]
    n_genes, n_samples = values.shape
    most = max(min(n_genes, n_samples) - 1, 0)
    if not 0 <= n_factors <= most:
        raise InputError(
            f"MOFA can fit 0 to {most} factors to {n_samples} samples and {n_genes} varying genes, not {n_factors}. "
            "Choose a number in that range."
        )
    if n_factors == 0:
        return np.empty((n_samples, 0)), np.empty(0)

    # The starting point is random, so samples and genes go in an order that their values alone decide.
    samples = np.lexsort(np.sort(values, axis=0))
    data = values.T[samples]
    data = np.ascontiguousarray(data[:, np.lexsort(data)])
    data -= data.mean(axis=0)
    scores, weights = _fit(data, n_factors, sparse, seed)

    explained = 2 * (scores * (data @ weights)).sum(axis=0) - (scores**2).sum(axis=0) * (weights**2).sum(axis=0)
    order = np.argsort(-explained, kind="stable")
    scores = scores * np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(n_factors)])
    return scores[np.argsort(samples)][:, order], np.maximum(explained[order], 0) / np.square(data).sum()


def _fit(data: np.ndarray, n_factors: int, sparse: bool, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The factors (samples x factors) and weights (genes x factors) of centred `data` (samples x genes)."""
    with _isolated():
        from mofapy2.run.entry_point import entry_point

        with threadpool_limits(1):
            mofa = entry_point()
            mofa.set_data_options(use_float32=False)
            mofa.set_data_matrix([[data.copy()]], likelihoods=["gaussian"])
            mofa.set_model_options(
                n_factors, spikeslab_factors=False, ard_factors=False, spikeslab_weights=sparse, ard_weights=sparse
            )
            mofa.set_train_options(iter=_MAX_ITERATIONS, seed=seed % 2**32, quiet=True)
            mofa.build()
            # entry_point.run would turn any TypeError into a silent exit.
            model = mofa.model
            model.setTrainOptions(mofa.train_opts)
            model.iterate()
    if not model.trained:  # mofapy2 swallows Ctrl-C
        raise KeyboardInterrupt
    scores, weights = model.nodes["Z"].getExpectation(), model.nodes["W"].getExpectation()[0]
    if not (np.isfinite(scores).all() and np.isfinite(weights).all()):
        raise InputError(f"MOFA's fit of {n_factors} factors broke down. Standardise the genes, or use PCA.")
    if len(model.train_stats["elbo"]) > _MAX_ITERATIONS:  # the record is cut short on convergence
        logger.warning("MOFA did not converge in %d iterations. Its last factors are used.", _MAX_ITERATIONS)
    return scores, weights


@contextmanager
def _isolated() -> Iterator[None]:
    """Contain mofapy2, which prints, seeds NumPy's global generator, and exits on input that it refuses."""
    printed = io.StringIO()
    state = np.random.get_state()  # noqa: NPY002
    try:
        with redirect_stdout(printed), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except SystemExit:
        last_line = printed.getvalue().strip().rpartition("\n")[2]
        raise InputError(f"MOFA stopped with {last_line!r}. Check the expression values, or use PCA.") from None
    finally:
        np.random.set_state(state)  # noqa: NPY002
