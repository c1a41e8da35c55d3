"""Finds males whose dosages on X, Y or MT run from 0 to 1 although their calls are not marked as haploid.

Imputation gives a male a dosage of 0 to 1, and later steps often drop his ploidy. Left so, he would count half.
"""

from dataclasses import dataclass

import numpy as np

from cellqtl.io.genotypes.ploidy import CARRIER, OUTSIDE_PAR, ROUNDING, part_of_x
from cellqtl.io.genotypes.source import Contents

_MOST_VARIANTS_READ = 4000
_MOST_VARIANTS_AS_EVIDENCE = 500
_LINKED_R2 = 0.2
_LEAST_SHARE_OF_MALES = 0.1
# Surprise is minus the log of the chance that a diploid donor carries so many alleles and has none of them twice.
_SURPRISING_IN_A_DONOR = -np.log(1e-3)
_SURPRISING_IN_ALL_MALES = -np.log(1e-6)


@dataclass(frozen=True)
class Halved:
    """Dosages of one file that are to be doubled."""

    rows: np.ndarray
    donors: np.ndarray
    """True for each of the file's donors who is concerned."""


def halved_on_x(contents: Contents, rows: np.ndarray) -> tuple[list[Halved], bool]:
    """Among a file's `rows` on X; and whether more donors may be halved than the file can show.

    Males are diploid in the pseudoautosomal regions, so each part of X has to show it for itself.
    """
    parts = part_of_x(contents.variants["pos"].to_numpy()[rows])
    found, is_doubtful = [], False
    donors = np.arange(contents.matrix.n_donors)
    males, females = np.isin(donors, contents.sexes.males), np.isin(donors, contents.sexes.females)
    for part in sorted(np.unique(parts), key=lambda part: part != OUTSIDE_PAR):
        dosages = _some_dosages(contents, rows[parts == part])
        at_most_one = dosages.max(axis=0) <= 1 + ROUNDING
        suspects = at_most_one & ~females & (dosages >= CARRIER).any(axis=0)
        if not suspects.any():
            continue
        surprise = _surprise(dosages)
        contradicted = np.isin(donors, contents.halved_calls.get(str(part), []))
        males |= contradicted
        halved = np.zeros(len(males), bool)
        fewest = max(2, _LEAST_SHARE_OF_MALES * len(males))
        has_dosages = "DS" in contents.records_by_field or bool((dosages % 1 > 0).any())
        if np.count_nonzero(suspects & (surprise >= _SURPRISING_IN_A_DONOR)) >= fewest:
            # Hard calls without homozygotes may be what they say, as in the females of a backcross.
            halved = at_most_one & (~females if has_dosages else males)
            is_doubtful |= part == OUTSIDE_PAR and bool((suspects & ~halved).sum() >= fewest)
        elif (contradicted & at_most_one).any() or _only_males_lack_two(males, at_most_one, surprise):
            halved = males & at_most_one
        elif part == OUTSIDE_PAR and suspects.sum() >= fewest:
            is_doubtful = has_dosages
        if halved.any():
            found.append(Halved(rows[parts == part], halved))
            males |= halved
    return found, is_doubtful


def halved_in_everyone(contents: Contents, rows: np.ndarray) -> list[Halved]:
    """Among a file's `rows` on Y or on MT, where nobody is diploid."""
    highest = _some_dosages(contents, rows).max()
    return [Halved(rows, np.ones(contents.matrix.n_donors, bool))] if CARRIER <= highest <= 1 + ROUNDING else []


def _some_dosages(contents: Contents, rows: np.ndarray) -> np.ndarray:
    rows = rows[:: -(-len(rows) // _MOST_VARIANTS_READ)]
    dosages = np.empty((len(rows), contents.matrix.n_donors), np.float32)
    contents.matrix.read_into(dosages, np.arange(len(rows)), rows, np.arange(contents.matrix.n_donors))
    return np.nan_to_num(dosages)


def _only_males_lack_two(males: np.ndarray, at_most_one: np.ndarray, surprise: np.ndarray) -> bool:
    """If females lack two copies as well, a paralogue may be why."""
    if surprise[males & at_most_one].sum() < _SURPRISING_IN_ALL_MALES:
        return False
    # A recorded sex can be wrong, so a tenth of those who would have two copies if diploid may have them.
    n_expected = -np.expm1(-surprise[males]).sum()
    is_rare = np.count_nonzero(males & ~at_most_one) <= n_expected / 10
    return bool(is_rare and (males.all() or not at_most_one[~males].all()))


def _surprise(dosages: np.ndarray) -> np.ndarray:
    """Of each donor. Linked variants repeat one another's evidence, so only the commonest of them counts."""
    spread = dosages.std(axis=1)
    common = np.argsort(-spread, kind="stable")[: min(_MOST_VARIANTS_AS_EVIDENCE, np.count_nonzero(spread > 0.01))]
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
