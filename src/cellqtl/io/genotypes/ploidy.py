"""Haploid and diploid calls: who is haploid where, and how many copies of an allele a call counts as.

Imputation servers and PLINK write a haploid call's DS from 0 to 1. Here it counts from 0 to 2.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from cellqtl.io.chromosomes import chromosome_key

ROUNDING = 0.02
"""How far rounding in the file may take a dosage or a sum of probabilities past its limit."""
ABSENT = -2
"""cyvcf2's second allele of a haploid call; a missing allele is -1."""

CARRIER = 0.9
"""The least dosage that shows a copy of the allele."""

# Where the first pseudoautosomal region ends in GRCh37 and in GRCh38, and where the second begins.
_PAR_EDGES = (2_699_521, 2_781_480, 154_931_044, 155_701_383)
OUTSIDE_PAR = 2
"""The region of X in which males are haploid in both builds."""

_cached_chromosome_key = cache(chromosome_key)


def region_of_x(positions: np.ndarray | int) -> np.ndarray:
    """The region of X that each position is in. In either build, a male has one ploidy throughout a region.

    0 and 4 are pseudoautosomal in both builds, 1 only in GRCh38, 3 only in GRCh37, and 2 (`OUTSIDE_PAR`) in neither.
    """
    return np.searchsorted(_PAR_EDGES, np.asarray(positions), side="right")


class Sexes(NamedTuple):
    """The donors whom a file records as male and as female, by column."""

    males: Sequence[int] = ()
    females: Sequence[int] = ()

    @classmethod
    def from_codes(cls, codes: Sequence[str]) -> Self:
        """Read a column of sexes: 1, M or male, and 2, F or female. Any other code means unknown."""
        males = [column for column, code in enumerate(codes) if code.lower() in ("1", "m", "male")]
        females = [column for column, code in enumerate(codes) if code.lower() in ("2", "f", "female")]
        return cls(males, females)


class DosageScale:
    """Follows the records of one VCF in order, to tell which calls' DS run from 0 to 1."""

    def __init__(self, *, written_by_plink: bool) -> None:
        self.halved_calls: dict[int, set[int]] = defaultdict(set)
        """For each region of X, the donors who have a call of 1/1 with a DS of 1."""
        self._written_by_plink = written_by_plink
        self._last_ploidy: dict[str, np.ndarray] = {}

    def is_haploid(self, chrom: str, alleles: np.ndarray) -> np.ndarray:
        """Whether each donor's call is haploid, from the alleles of GT (donors x ploidy).

        A lone "." is haploid in PLINK's files, which write a missing diploid call as "./.". In other files it takes the
        ploidy that its donor last showed on this chromosome, in a record with a called haploid. If the donor has shown
        none, it is haploid in such a record and diploid in any other.
        """
        has_one_allele = alleles[:, 1] == ABSENT if alleles.shape[1] == 2 else np.ones(len(alleles), dtype=bool)
        if self._written_by_plink or not has_one_allele.any():
            return has_one_allele
        ploidy = self._last_ploidy.setdefault(chrom, np.zeros(len(alleles), dtype=np.int8))
        is_called_haploid = has_one_allele & (alleles[:, 0] >= 0)
        if not is_called_haploid.any():
            return has_one_allele & (ploidy == 1)
        ploidy[is_called_haploid] = 1
        ploidy[~has_one_allele] = 2
        return has_one_allele & (ploidy != 2)

    def note_halved_calls(self, chrom: str, pos: int, alleles: np.ndarray, dosages: np.ndarray) -> None:
        """Note who on X is homozygous in GT but has one copy in DS. Haploid calls must have been doubled already."""
        if _cached_chromosome_key(chrom) == "X":
            is_homozygous = (alleles[:, 0] > 0) & (alleles[:, 0] == alleles[:, -1])
            copies = dosages.sum(axis=1)
            is_halved = is_homozygous & (copies >= CARRIER) & (copies <= 1 + ROUNDING)
            if is_halved.any():
                self.halved_calls[int(region_of_x(pos))].update(np.flatnonzero(is_halved).tolist())


@cache
def copies_by_call(n_alts: int) -> np.ndarray:
    """A table of the copies of each ALT allele, first allele x second allele x ALT alleles.

    Two rows and columns are added, so that cyvcf2's codes for absent (-2) and missing (-1) alleles index it too.
    """
    copies_in_allele = np.vstack([np.eye(n_alts + 1)[:, 1:], np.full((2, n_alts), np.nan)]).astype(np.float32)
    table = copies_in_allele[:, None] + copies_in_allele[None, :]
    table[:, ABSENT] = 2 * copies_in_allele
    return table


def expected_copies(probabilities: np.ndarray, n_alts: int) -> np.ndarray:
    """Turn genotype probabilities into dosages.

    Parameters
    ----------
    probabilities : (donors, genotypes) float
        In the order of VCF and BGEN: 0/0, 0/1, 1/1, 0/2, ... A haploid donor's row is shorter, and padded with NaN.

    Returns
    -------
    (donors, ALT alleles) float32
        NaN for a donor whose probabilities are missing or all zero.
    """
    n_values = np.count_nonzero(~np.isnan(probabilities), axis=1)
    dosages = np.full((len(probabilities), n_alts), np.nan, dtype=np.float32)
    for copies in _copies_by_genotype(n_alts):
        has_ploidy = n_values == len(copies)
        if has_ploidy.any():
            weights = probabilities[has_ploidy, : len(copies)]
            dosages[has_ploidy] = weights @ copies / weights.sum(axis=1, keepdims=True)
    return dosages


@cache
def _copies_by_genotype(n_alts: int) -> tuple[np.ndarray, np.ndarray]:
    """Genotypes x ALT alleles, for diploid and for haploid donors."""
    second, first = np.tril_indices(n_alts + 1)
    return copies_by_call(n_alts)[first, second], copies_by_call(n_alts)[: n_alts + 1, ABSENT]
