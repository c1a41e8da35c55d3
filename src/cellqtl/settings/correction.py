"""The settings of the correction over genes."""

from typing import Any, Literal

from pydantic import model_validator

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, option
from cellqtl.settings.references import ReferenceSettings

Unguided = Literal["adaptive", "storey", "bh", "bonferroni"]
"""The corrections that need only the genes' p-values."""


class CorrectionSettings(ReferenceSettings):
    fdr_method: Literal["adaptive", "storey", "bh", "bonferroni", "cfdr", "local"] = option(
        Group.SIGNIFICANCE,
        "the correction over genes (default: adaptive, or cfdr with a reference); local controls no FDR over genes",
        default_factory=lambda given: "cfdr" if given.get("reference") else "adaptive",
    )
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an eGene or a call", 0.05, gt=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _keep_the_papers_rule(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Use Storey's method under a paper's preset. A preset cannot set it, as `--reference` must override it."""
        return {"fdr_method": "storey"} | given if given.get("preset") and not given.get("reference") else given

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if bool(self.reference) != (self.fdr_method == "cfdr"):
            raise InputError("--reference and --fdr-method cfdr go together: give both, or neither.")

    @property
    def correction_over_genes(self) -> Unguided:
        """`--fdr-method` or, if that needs more than the genes' p-values, the correction that stands in for it."""
        if self.fdr_method == "local":
            return "storey"
        return "bh" if self.fdr_method == "cfdr" else self.fdr_method
