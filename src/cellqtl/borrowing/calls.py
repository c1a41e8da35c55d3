"""From posterior probabilities to calls and labels."""

import numpy as np

_WORST_CALL = 6
"""No borrowed call is more likely to be wrong than this multiple of the FDR, or than right."""
_GAINED_PER_LOST = 2
"""A doubtful own call may still be true, so dropping it must gain more than this many others."""
SURE_OF_SHARED, SURE_OF_SPECIFIC = 0.8, 0.95


def call_active(lfsr: np.ndarray, is_own_call: np.ndarray, fdr: float) -> np.ndarray:
    """Which of one cell type's genes to call, given their local false sign rates and the type's own calls at `fdr`.

    Genes are added to the own calls for as long as the mean rate of all calls is at most `fdr`. Own calls that are
    more likely wrong than right are dropped, but only if that makes room for over twice as many others.
    """
    with_own = _add_calls(is_own_call, lfsr, fdr)
    afresh = _add_calls(is_own_call & (lfsr <= 0.5), lfsr, fdr)
    n_gained, n_lost = np.count_nonzero(afresh & ~is_own_call), np.count_nonzero(is_own_call & ~afresh)
    return afresh if n_gained > _GAINED_PER_LOST * n_lost else with_own


def _add_calls(is_called: np.ndarray, lfsr: np.ndarray, fdr: float) -> np.ndarray:
    others = np.flatnonzero(~is_called & (lfsr <= min(_WORST_CALL * fdr, 0.5)))
    others = others[np.argsort(lfsr[others], kind="stable")]
    excess = np.sum(lfsr[is_called] - fdr) + np.cumsum(lfsr[others] - fdr)
    n_added = np.flatnonzero(excess <= 0).max(initial=-1) + 1
    return is_called | np.isin(np.arange(len(lfsr)), others[:n_added])
