"""The settings of `conditional`."""

from cellqtl.settings.base import EGeneSettings, Group, option
from cellqtl.settings.reopening import ReopeningSettings


class ConditionalSettings(ReopeningSettings, EGeneSettings):
    """Find the independent eQTLs of each called gene."""

    signal_p: float | None = option(
        Group.SIGNIFICANCE,
        "the largest gene-level p-value of a further signal; by default the run's threshold, but at most its --fdr",
        None,
        gt=0,
        le=0.25,
    )
    max_signals: int = option(Group.SIGNIFICANCE, "the most signals to look for in a gene", 20, ge=1)
