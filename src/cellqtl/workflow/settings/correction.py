"""The settings of the correction over genes."""

from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from cellqtl.errors import InputError
from cellqtl.workflow.settings.base import Group, WorkSettings, option
from cellqtl.workflow.settings.references import ReferenceSettings

Unguided = Literal["adaptive", "storey", "bh", "bonferroni"]


class CorrectionSettings(ReferenceSettings):
    fdr_method: Literal["adaptive", "storey", "bh", "bonferroni", "cfdr", "local"] = option(
        Group.SIGNIFICANCE,
        "the correction over genes (default: adaptive, or cfdr with a reference); local controls no FDR over genes",
        default_factory=lambda given: "cfdr" if given.get("reference") else "adaptive",
    )
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an eGene", 0.05, gt=0, lt=1)

    @model_validator(mode="before")
    @classmethod
    def _keep_the_papers_rule(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A preset cannot name Storey's method itself, since a reference takes its place."""
        return {"fdr_method": "storey"} | given if given.get("preset") and not given.get("reference") else given

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if bool(self.reference) != (self.fdr_method == "cfdr"):
            raise InputError("--reference and --fdr-method cfdr go together: give both, or neither.")

    @property
    def correction_over_genes(self) -> Unguided:
        """What stands in for the methods that need more than the genes' p-values."""
        if self.fdr_method == "local":
            return "storey"
        return "bh" if self.fdr_method == "cfdr" else self.fdr_method


def _implied_method(given: dict[str, Any]) -> str:
    if given.get("reference"):
        return "cfdr"
    return "adaptive" if given.get("storey_lambda") is None else "storey"


class FdrSettings(WorkSettings, ReferenceSettings):
    """Correct a finished run, or a table of gene-level p-values, over genes."""

    table: Path = option(
        Group.FILES, "a run's folder, or a table with gene_id, chrom and p_gene", metavar="TABLE|DIR", positional=True
    )
    out: Path = option(Group.FILES, "a file for a table; a folder for a run", metavar="FILE|DIR")
    storey_lambda: float | None = option(
        Group.SIGNIFICANCE, "use Storey's q-values at this fixed lambda; GTEx's is 0.85", None, ge=0, lt=1
    )
    method: Literal["adaptive", "storey", "bh", "bonferroni", "cfdr"] = option(
        Group.SIGNIFICANCE,
        "the correction (default: adaptive, or cfdr with a reference)",
        default_factory=_implied_method,
    )
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an eGene", 0.05, gt=0, lt=1)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.reference and self.method != "cfdr":
            raise InputError(f"--method {self.method} uses no --reference. Choose --method cfdr.")
        if self.storey_lambda is not None and self.method != "storey":
            raise InputError(f"--method {self.method} uses no --storey-lambda. Leave it out, or use --method storey.")
