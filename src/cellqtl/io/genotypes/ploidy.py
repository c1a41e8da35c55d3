"""The scale of a VCF's DS: imputation servers and PLINK write a haploid call from 0 to 1, and we count it 0 to 2."""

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
"""The part of X in which males are haploid in both builds."""

_key = cache(chromosome_key)


def part_of_x(positions: np.ndarray | int) -> np.ndarray:
    """Numbers the stretches of X, within each of which a male has one ploidy."""
    return np.searchsorted(_PAR_EDGES, np.asarray(positions), side="right")


class Sexes(NamedTuple):
    """The donors whom a file records as male and as female, by column."""

    males: Sequence[int] = ()
    females: Sequence[int] = ()

    @classmethod
    def of(cls, codes: Sequence[str]) -> Self:
        males = [column for column, code in enumerate(codes) if code.lower() in ("1", "m", "male")]
        females = [column for column, code in enumerate(codes) if code.lower() in ("2", "f", "female")]
        return cls(males, females)


class DosageScale:
    """Follows the records of one file. PLINK writes a missing diploid call as "./."; others may write "."."""

    def __init__(self, *, written_by_plink: bool) -> None:
        self.halved_calls: dict[int, set[int]] = defaultdict(set)
        """For each part of X, the donors who have a call of 1/1 with a DS of 1."""
        self._written_by_plink = written_by_plink
        self._ploidy: dict[str, np.ndarray] = {}

    def is_haploid(self, chrom: str, alleles: np.ndarray) -> np.ndarray:
        """By GT. A lone "." has the ploidy that its donor last showed on this chromosome in a record with haploids."""
        single = alleles[:, 1] == ABSENT if alleles.shape[1] == 2 else np.ones(len(alleles), dtype=bool)
        if self._written_by_plink or not single.any():
            return single
        ploidy = self._ploidy.setdefault(chrom, np.zeros(len(single), dtype=np.int8))
        called = single & (alleles[:, 0] >= 0)
        if not called.any():
            return single & (ploidy == 1)
        ploidy[called], ploidy[~single] = 1, 2
        return single & (ploidy != 2)

    def watch(self, chrom: str, pos: int, alleles: np.ndarray, dosages: np.ndarray) -> None:
        """Notes who is homozygous in GT but has one copy in DS, after haploid calls were doubled."""
        if _key(chrom) == "X":
            is_homozygous = (alleles[:, 0] > 0) & (alleles[:, 0] == alleles[:, -1])
            copies = dosages.sum(axis=1)
            if (halved := is_homozygous & (copies >= CARRIER) & (copies <= 1 + ROUNDING)).any():
                self.halved_calls[int(part_of_x(pos))].update(np.flatnonzero(halved).tolist())
