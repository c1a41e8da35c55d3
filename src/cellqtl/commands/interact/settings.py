"""The settings of `interact`."""

from pathlib import Path

from cellqtl.commands.effects.settings import EffectsSettings
from cellqtl.errors import InputError
from cellqtl.settings.base import Group, Level, Names, option
from cellqtl.settings.correction import Unguided
from cellqtl.settings.limits import MOST_AXES

CELL_TYPE = "cell-type"


class InteractSettings(EffectsSettings):
    """Test whether eQTLs depend on a condition, a trait, a cell state or the cell type."""

    with_: str = option(
        Group.MODEL,
        f"a column of the cells, of the covariates or of --traits; an embedding in obsm; or {CELL_TYPE}",
        metavar="NAME",
    )
    baseline: Level = option(
        Group.MODEL,
        "the level that the others are compared with (default: the run's baseline, or the first)",
        None,
        metavar="LEVEL",
    )
    axes: int | None = option(
        Group.MODEL, "the leading axes of an embedding to test (default: 5)", None, ge=1, le=MOST_AXES
    )
    pool: Names = option(Group.MODEL, "test these cell types as one, as along a continuum", [], metavar="TYPE")
    traits: Path | None = option(Group.FILES, "a table of traits by sample or donor, laid out like covariates", None)
    leads: bool = option(Group.VARIANTS, "test only the calls' leads, not every gene's window", False)
    fdr_method: Unguided = option(Group.SIGNIFICANCE, "the correction over a cell type's tests", "bh")
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an interaction", 0.05, gt=0, lt=1)

    def refuse_conflicts(self) -> None:
        for name in ("traits", "baseline", "axes", "pool"):
            if self.with_ == CELL_TYPE and getattr(self, name) not in (None, []):
                raise InputError(f"--{name} has no effect with --with {CELL_TYPE}. Leave it out, or name a column.")
        if len(set(self.pool)) == 1:
            raise InputError("--pool needs two cell types or more. Without it, each is tested alone.")
        if self.pool and self.leads:
            raise InputError("The run has no leads for pooled cell types. Leave --leads or --pool out.")
        if self.borrowed and self.with_ == CELL_TYPE:
            raise InputError(
                f"--with {CELL_TYPE} cannot start from --borrowed calls: both of the compared cell types helped to "
                "choose them, which its test cannot allow for. Leave --borrowed out, or see `sharing` in joint.tsv."
            )
        if self.borrowed and not self.leads:
            raise InputError("--borrowed chooses the variants of --leads. Give both, or leave --borrowed out.")
