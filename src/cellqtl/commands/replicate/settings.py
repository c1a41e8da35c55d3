"""The settings of `replicate`."""

from cellqtl.settings.base import EGeneSettings, Group, option
from cellqtl.settings.references import ReferenceSettings


class ReplicateSettings(EGeneSettings, ReferenceSettings):
    """Look a run's eQTLs up in other studies."""

    replication_fdr: float = option(
        Group.SIGNIFICANCE, "the FDR in the other study under which an eQTL replicates", 0.1, gt=0, lt=1
    )
    independent_references: bool = option(
        Group.SIGNIFICANCE, "the pooled references share no donors with each other: test their pooled effect", False
    )
