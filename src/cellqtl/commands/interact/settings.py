"""The settings of `interact`."""

from pathlib import Path

from cellqtl.commands.effects.settings import EffectsSettings
from cellqtl.errors import InputError
from cellqtl.settings.base import Group, option
from cellqtl.settings.correction import Unguided

CELL_TYPE = "cell-type"


class InteractSettings(EffectsSettings):
    """Test whether eQTLs depend on a trait or on the cell type."""

    with_: str = option(Group.MODEL, f"a covariate of the run, a column of --traits, or {CELL_TYPE}", metavar="COLUMN")
    traits: Path | None = option(Group.FILES, "a table of traits by sample or donor, laid out like covariates", None)
    leads: bool = option(Group.VARIANTS, "test only the calls' leads, not every gene's window", False)
    fdr_method: Unguided = option(Group.SIGNIFICANCE, "the correction over a cell type's tests", "bh")
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an interaction", 0.05, gt=0, lt=1)

    def refuse_conflicts(self) -> None:
        if self.with_ == CELL_TYPE and self.traits:
            raise InputError(
                f"--traits has no effect with --with {CELL_TYPE}. Leave it out, or name one of its columns."
            )
        if self.borrowed and self.with_ == CELL_TYPE:
            raise InputError(
                f"--with {CELL_TYPE} cannot start from --borrowed calls: both of the compared cell types helped to "
                "choose them, which its test cannot allow for. Leave --borrowed out, or see `sharing` in joint.tsv."
            )
        if self.borrowed and not self.leads:
            raise InputError("--borrowed chooses the variants of --leads. Give both, or leave --borrowed out.")
