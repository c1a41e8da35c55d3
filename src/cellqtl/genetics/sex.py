"""Donors' sex from their genotypes on X, where a male counts 0 or 2 and so is never heterozygous."""

import numpy as np

_MOST_MALE_HETEROZYGOSITY = 0.3
"""The most that a male has of a female's expected heterozygosity, from pseudoautosomal regions and wrong calls."""
_LEAST_EXPECTED_HETS = 5
"""The heterozygous calls that a female must be expected to have. With fewer, many females would have none."""
_LONGEST_HOMOZYGOUS_RUN = 20_000_000
"""Hardly any female is homozygous over this many bases, although many are throughout one locus."""
_UNCLEAR_HETEROZYGOSITY = 0.05, 0.4
"""Genotypes that span fewer bases than such a run are trusted only if no donor's heterozygosity is in this range."""


def infer_males(dosages: np.ndarray, *, span: int, recorded: np.ndarray | None) -> np.ndarray | None:
    """Tell males from females by their heterozygosity on X.

    Parameters
    ----------
    dosages : (variants, donors)
        Common variants on X, with NaN for a missing call.
    span
        The number of bases that the variants cover.
    recorded : (donors,) or None
        Whether the genotype file calls each donor male. It is used if the variants are too few or too close.

    Returns
    -------
    (donors,) True for a male; or None if neither the genotypes nor the record can tell.
    """
    heterozygosity = _relative_heterozygosity(dosages)
    if heterozygosity is not None and span > _LONGEST_HOMOZYGOUS_RUN:
        return heterozygosity < _MOST_MALE_HETEROZYGOSITY
    if recorded is not None:
        return recorded
    lowest, highest = _UNCLEAR_HETEROZYGOSITY
    if heterozygosity is None or ((heterozygosity > lowest) & (heterozygosity < highest)).any():
        return None
    return heterozygosity < _MOST_MALE_HETEROZYGOSITY


def _relative_heterozygosity(dosages: np.ndarray) -> np.ndarray | None:
    """Each donor's heterozygosity over that expected of a female. None if the variants are too few."""
    frequency = np.nanmean(dosages, axis=1) / 2
    expected = 2 * frequency * (1 - frequency) @ np.isfinite(dosages)
    if np.median(expected) < _LEAST_EXPECTED_HETS:
        return None
    n_heterozygous = np.count_nonzero(np.abs(dosages - 1) < 0.25, axis=0)
    # A donor without calls on X is no more likely male than female, and takes no part in its tests.
    return np.divide(n_heterozygous, expected, out=np.ones(len(expected)), where=expected > 0)
