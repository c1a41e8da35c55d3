"""The settings of `export`."""

from typing import Literal

from cellqtl.errors import InputError
from cellqtl.settings.base import FollowUpSettings, Group, option


class ExportSettings(FollowUpSettings):
    """Write a run's results in another tool's layout."""

    format: Literal["tensorqtl", "eqtl-catalogue", "mashr"] = option(Group.FILES, "the layout")
    effect_is_alt: bool = option(
        Group.VARIANTS, "for eqtl-catalogue: you know that the PLINK or BGEN file's counted allele is ALT", False
    )
    n_random: int = option(Group.VARIANTS, "for mashr: the pairs in the random subset", 200_000, ge=1)
    seed: int = option(Group.RUNNING, "the seed of the random subset", 0, ge=0)

    def refuse_conflicts(self) -> None:
        if self.effect_is_alt and self.format != "eqtl-catalogue":
            raise InputError(f"--effect-is-alt has no effect with --format {self.format}. Leave it out.")
