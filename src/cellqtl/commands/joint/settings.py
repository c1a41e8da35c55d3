"""The settings of `joint`."""

from cellqtl.settings.base import Group, option
from cellqtl.settings.correction import Unguided
from cellqtl.settings.reopening import ReopeningSettings


class JointSettings(ReopeningSettings):
    """Test each gene of a finished run in all cell types together."""

    fdr_method: Unguided = option(Group.SIGNIFICANCE, "the correction over genes", "adaptive")
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an eGene", 0.05, gt=0, lt=1)
