"""The settings of `effects`."""

from typing import Literal

from cellqtl.settings.base import EGeneSettings, Group, option
from cellqtl.settings.reopening import ReopeningSettings


class EffectsSettings(ReopeningSettings, EGeneSettings):
    """Give each eQTL's allelic fold change in every cell type."""

    scale: Literal["linear", "log2", "ln", "log2p1", "log1p"] | None = option(
        Group.MODEL, "what the phenotypes of a `map` are: normalised abundances x, log(x), or log(x + 1)", None
    )
