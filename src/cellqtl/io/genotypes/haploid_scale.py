"""Finds males whose dosages on X, Y or MT run from 0 to 1 although their calls are not marked as haploid.

Imputation gives a male a dosage of 0 to 1, and later steps often drop his ploidy. Such dosages are called halved here:
elsewhere a haploid allele counts twice, so they have to be doubled.

The evidence is that a donor carries many alleles and has none of them twice. It is measured as the surprisal: minus the
log of the chance of that in a diploid donor, under Hardy-Weinberg equilibrium.
"""

import logging
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np

from cellqtl.io.genotypes.ploidy import CARRIER, OUTSIDE_PAR, ROUNDING, region_of_x
from cellqtl.io.genotypes.source import Contents

logger = logging.getLogger(__name__)

_MAX_VARIANTS_READ = 4000
_MAX_VARIANTS_AS_EVIDENCE = 500
_LINKED_R2 = 0.2
_MIN_FRACTION_OF_MALES = 0.1
_SURPRISING_IN_A_DONOR = -np.log(1e-3)
_SURPRISING_IN_ALL_MALES = -np.log(1e-6)


@dataclass(frozen=True)
class Halved:
    """Dosages of one file that are to be doubled."""

    rows: np.ndarray
    """The variants' rows in the file."""
    donors: np.ndarray
    """For each of the file's donors, whether the dosages in those rows are halved."""


def find_halved(contents: Contents, chromosome: str, rows: np.ndarray, path: Path) -> list[Halved]:
    """Find the halved dosages among a file's `rows` on X, Y or MT, and warn of them."""
    halved: list[Halved] = []
    is_doubtful = False
    if chromosome == "X":
        halved, is_doubtful = _halved_on_x(contents, rows)
    elif CARRIER <= _sample_of_dosages(contents, rows).max() <= 1 + ROUNDING:  # Nobody is diploid on Y or MT.
        halved = [Halved(rows, np.ones(contents.matrix.n_donors, bool))]
    if halved:
        message = "On %s in %s, the dosages of %d donors run from 0 to 1. They are haploid, and are doubled."
        logger.warning(message, chromosome, path, max(region.donors.sum() for region in halved))
    elif is_doubtful:
        logger.warning(
            f"On X in {path}, many donors' dosages never exceed 1, but the file does not show whether they are males "
            "on a scale of 0 to 1. The dosages are used as they are. Record the donors' sex in the .fam, .psam or "
            ".sample file, or give haploid calls in GT."
        )
    return halved


def _halved_on_x(contents: Contents, rows: np.ndarray) -> tuple[list[Halved], bool]:
    """The halved dosages, and whether more donors may be halved than the file can show.

    Males are diploid in the pseudoautosomal regions, so each region of X needs evidence of its own. The region outside
    them goes first, as the donors who are halved there count as males in the others.
    """
    region_of_row = region_of_x(contents.variants["pos"].to_numpy()[rows])
    donors = np.arange(contents.matrix.n_donors)
    is_male, is_female = np.isin(donors, contents.sexes.males), np.isin(donors, contents.sexes.females)
    min_males = max(2, _MIN_FRACTION_OF_MALES * len(donors))
    halved, is_doubtful = [], False
    for region in sorted(np.unique(region_of_row), key=lambda region: region != OUTSIDE_PAR):
        region_rows = rows[region_of_row == region]
        dosages = _sample_of_dosages(contents, region_rows)
        at_most_one = dosages.max(axis=0) <= 1 + ROUNDING
        is_suspect = at_most_one & ~is_female & (dosages >= CARRIER).any(axis=0)
        if not is_suspect.any():
            continue
        surprisal = _surprisal(dosages)
        has_halved_call = np.isin(donors, contents.halved_calls.get(str(region), []))
        is_male |= has_halved_call
        is_halved = np.zeros(len(donors), bool)
        is_imputed = "DS" in contents.records_by_field or bool((dosages % 1 > 0).any())
        if np.count_nonzero(is_suspect & (surprisal >= _SURPRISING_IN_A_DONOR)) >= min_males:
            # Hard calls without homozygotes may be what they say, as in the females of a backcross.
            is_halved = at_most_one & (~is_female if is_imputed else is_male)
            is_doubtful |= region == OUTSIDE_PAR and bool((is_suspect & ~is_halved).sum() >= min_males)
        elif (has_halved_call & at_most_one).any() or _only_males_lack_two(is_male, at_most_one, surprisal):
            is_halved = is_male & at_most_one
        elif region == OUTSIDE_PAR and is_suspect.sum() >= min_males:
            is_doubtful = is_imputed
        if is_halved.any():
            halved.append(Halved(region_rows, is_halved))
            is_male |= is_halved
    return halved, is_doubtful


def _sample_of_dosages(contents: Contents, rows: np.ndarray) -> np.ndarray:
    """Variants x donors, at evenly spaced rows, with 0 for a missing call."""
    rows = rows[:: ceil(len(rows) / _MAX_VARIANTS_READ)]
    dosages = np.empty((len(rows), contents.matrix.n_donors), np.float32)
    contents.matrix.read_into(dosages, np.arange(len(rows)), rows, np.arange(contents.matrix.n_donors))
    return np.nan_to_num(dosages)


def _only_males_lack_two(is_male: np.ndarray, at_most_one: np.ndarray, surprisal: np.ndarray) -> bool:
    """Whether males lack dosages of 2 beyond chance, and females do not. If both do, a paralogue may be why."""
    if surprisal[is_male & at_most_one].sum() < _SURPRISING_IN_ALL_MALES:
        return False
    # A recorded sex can be wrong, so a tenth of those who would have two copies if diploid may have them.
    n_expected_with_two = -np.expm1(-surprisal[is_male]).sum()
    males_lack_two = np.count_nonzero(is_male & ~at_most_one) <= n_expected_with_two / 10
    return bool(males_lack_two and (is_male.all() or not at_most_one[~is_male].all()))


def _surprisal(dosages: np.ndarray) -> np.ndarray:
    """Each donor's surprisal, from variants x donors. Of variants in LD, only the most variable one counts."""
    sd = dosages.std(axis=1)
    common = np.argsort(-sd, kind="stable")[: min(_MAX_VARIANTS_AS_EVIDENCE, np.count_nonzero(sd > 0.01))]
    if not len(common):
        return np.zeros(dosages.shape[1])
    linked = np.atleast_2d(np.corrcoef(dosages[common])) ** 2 > _LINKED_R2
    kept: list[int] = []
    for variant in range(len(common)):
        if not linked[variant, kept].any():
            kept.append(variant)
    independent = dosages[common[kept]]
    # Under Hardy-Weinberg equilibrium, a diploid carrier has two copies with probability f / (2 - f).
    frequency = np.minimum(independent.mean(axis=1) / 2, 0.5)
    return -np.log1p(-frequency / (2 - frequency)) @ (independent >= CARRIER)
