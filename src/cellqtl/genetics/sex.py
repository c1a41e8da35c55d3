"""Donors' sex from their genotypes on X, where a male counts 0 or 2 and so is never heterozygous."""

import numpy as np

_MOST_MALE_HETEROZYGOSITY = 0.3
"""Over that expected of a female. A male has some, from the pseudoautosomal regions and from wrong calls."""
_LEAST_EXPECTED = 5
"""With fewer expected heterozygous calls, many females would have none."""


def looks_male(dosages: np.ndarray) -> np.ndarray | None:
    """For each donor, from common variants x donors with NaN for a missing call. None if the variants are too few."""
    frequency = np.nanmean(dosages, axis=1) / 2
    expected = 2 * frequency * (1 - frequency) @ np.isfinite(dosages)
    if np.median(expected) < _LEAST_EXPECTED:
        return None
    heterozygous = np.count_nonzero(np.abs(dosages - 1) < 0.25, axis=0)
    return heterozygous < _MOST_MALE_HETEROZYGOSITY * expected
