"""The linearly decoded variational autoencoder (Svensson et al. 2020), trained by scvi-tools."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cellqtl.errors import InputError
from cellqtl.extras import require_extra

_BATCH = 128
_LEARNING_RATE = 5e-3
_WARM_UP_SHARE = 0.4


def require_ldvae() -> None:
    """Raise an error that names the extra to install, unless scvi-tools is there."""
    require_extra("ldvae", module="scvi", purpose="LDVAE")


@dataclass(frozen=True, eq=False)
class Ldvae:
    """A trained model."""

    loadings: np.ndarray
    """Genes x factors: the change in a gene's log share of a cell's counts, up to a constant for all genes."""
    _network: Any

    def encode(self, counts: np.ndarray) -> np.ndarray:
        """The posterior mean of each cell's factors (cells x factors), given its counts (cells x genes)."""
        import torch

        with _one_thread(), torch.no_grad():
            batch = torch.zeros((len(counts), 1), dtype=torch.int64)
            posterior = self._network.inference(torch.from_numpy(counts.astype(np.float32)), batch)["qz"]
        return posterior.loc.numpy().astype(np.float64)


def train_ldvae(counts: np.ndarray, n_factors: int, *, epochs: int, seed: int) -> Ldvae:
    """Train a linearly decoded variational autoencoder on single cells (Svensson et al. 2020).

    A count is negative binomial. Its mean is the cell's library size times softmax(loadings x the cell's factors), and
    the factors have a standard normal prior. Training runs on one thread, so that the seed decides the result.

    Parameters
    ----------
    counts : (cells, genes)
        Raw counts. Cells without reads are left out, and so are the last few, so that all minibatches are of one size.
    n_factors
        Fewer than the cells and than the genes.
    epochs
        The number of passes over the cells.
    seed
        For the starting weights and the minibatches.

    Returns
    -------
    The loadings, and an encoder for any cells.
    """
    require_ldvae()
    counts = counts[counts.any(axis=1)]
    if epochs < 1:
        raise InputError(f"LDVAE needs at least 1 epoch, not {epochs}.")
    if not 0 < n_factors < min(counts.shape) or len(counts) < 3:
        raise InputError(
            f"LDVAE cannot fit {n_factors} factors to {len(counts)} cells and {counts.shape[1]} expressed genes. "
            "It needs 3 cells or more, and fewer factors than cells and than genes."
        )
    n_batches = math.ceil(len(counts) / _BATCH)
    batch_size = len(counts) // n_batches

    with _quiet(), redirect_stdout(io.StringIO()), TemporaryDirectory() as logs:
        import torch
        from anndata import AnnData
        from scvi.model import LinearSCVI

        with _one_thread(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            cells = AnnData(counts[: n_batches * batch_size].astype(np.float32, copy=False))
            LinearSCVI.setup_anndata(cells)
            # With a latent library size, which is the default, training can overflow within the first epochs.
            model = LinearSCVI(cells, n_latent=n_factors, use_observed_lib_size=True)
            try:
                model.train(
                    max_epochs=epochs,
                    accelerator="cpu",
                    train_size=1.0,
                    shuffle_set_split=False,
                    batch_size=batch_size,
                    plan_kwargs={"lr": _LEARNING_RATE, "n_epochs_kl_warmup": max(round(_WARM_UP_SHARE * epochs), 1)},
                    enable_progress_bar=False,
                    default_root_dir=logs,
                )
            except SystemExit:  # Lightning's answer to Ctrl-C and SIGTERM
                raise KeyboardInterrupt from None
            except ValueError as error:  # torch refuses a distribution with NaN parameters
                raise InputError("LDVAE's training broke down. Try another seed, or use PCA.") from error
            loadings = model.get_loadings().to_numpy(np.float64)
            del cells.X  # scvi-tools holds on to every data set that it has seen
    return Ldvae(loadings, model.module.eval())


def by_variance_explained(scores: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Sort the columns of `scores` (samples x factors) by the variance that each gives the genes' log shares.

    `loadings` are genes x factors. The factor with the most variance comes first.
    """
    return scores[:, np.argsort(-scores.var(axis=0) * loadings.var(axis=0), kind="stable")]


@contextmanager
def _one_thread() -> Iterator[None]:
    """Limit torch to one thread: training amplifies rounding, which differs with the number of threads."""
    import torch

    before = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence scvi-tools and Lightning, which attach log handlers of their own when they are imported."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
