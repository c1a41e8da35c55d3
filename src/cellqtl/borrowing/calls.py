"""From posterior probabilities to calls and labels."""

import numpy as np

_WORST_CALL = 4
"""No call is more likely to be wrong than this multiple of the FDR."""
SURE_OF_SHARED, SURE_OF_SPECIFIC = 0.8, 0.95


def call_active(lfsr: np.ndarray, is_own_call: np.ndarray, fdr: float) -> np.ndarray:
    """Which of one cell type's genes to call, so that the mean of their local false sign rates is at most `fdr`."""
    order = np.argsort(lfsr, kind="stable")
    ascending = lfsr[order]
    passes = (np.cumsum(ascending) <= fdr * np.arange(1, len(lfsr) + 1)) & (ascending <= _WORST_CALL * fdr)
    is_called = np.zeros(len(lfsr), bool)
    is_called[order] = passes
    return is_called
