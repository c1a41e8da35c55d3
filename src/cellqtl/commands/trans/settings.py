"""The settings of `trans`."""

from pathlib import Path
from typing import Literal

from cellqtl.errors import InputError
from cellqtl.settings.base import EGeneSettings, Group, option
from cellqtl.settings.mapping import LARGEST_WINDOW
from cellqtl.settings.reopening import ReopeningSettings


class TransSettings(ReopeningSettings, EGeneSettings):
    """Test variants against the genes outside their cis window."""

    variants: Path | None = option(Group.FILES, "test only these variants: one ID a line", None)
    leads: bool = option(Group.VARIANTS, "test only the lead variants of each cell type's calls", False)
    distance: int | None = option(
        Group.VARIANTS,
        "bases each way that count as cis (default: 5000000, or the run's window if wider)",
        None,
        ge=0,
        le=LARGEST_WINDOW,
    )
    maf: float = option(Group.VARIANTS, "the least minor allele frequency, if above the run's", 0.05, ge=0, le=0.5)
    max_zeros: float = option(
        Group.MODEL, "skip genes with a larger share of samples at one value, such as zero", 0.5, gt=0, le=1
    )
    threshold: float = option(Group.SIGNIFICANCE, "the largest nominal p-value that is written", 1e-5, gt=0, le=1)
    correction: Literal["bonferroni", "bh"] = option(Group.SIGNIFICANCE, "over a cell type's tests", "bonferroni")
    alpha: float = option(Group.SIGNIFICANCE, "the largest corrected p-value of a significant pair", 0.05, gt=0, lt=1)

    def refuse_conflicts(self) -> None:
        if self.leads and self.variants is not None:
            raise InputError("--leads and --variants both choose the variants. Give one of them.")
        if self.borrowed and not self.leads:
            raise InputError("--borrowed chooses the variants of --leads. Give both, or leave --borrowed out.")
