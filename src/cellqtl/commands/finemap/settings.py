"""The settings of `finemap`."""

from cellqtl.settings.base import EGeneSettings, Group, option
from cellqtl.settings.reopening import ReopeningSettings


class FinemapSettings(ReopeningSettings, EGeneSettings):
    """Find each called gene's credible sets of causal variants."""

    max_effects: int = option(Group.MODEL, "the most causal variants of a gene", 10, ge=1, le=100)
    coverage: float = option(Group.SIGNIFICANCE, "the probability that a set holds a causal variant", 0.95, gt=0, lt=1)
    min_purity: float = option(Group.SIGNIFICANCE, "the least correlation within a reported set", 0.5, ge=0, le=1)
