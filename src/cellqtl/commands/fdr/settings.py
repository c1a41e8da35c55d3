"""The settings of `fdr`."""

from pathlib import Path
from typing import Literal

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, WorkSettings, option
from cellqtl.settings.references import ReferenceSettings


def _implied_method(given: dict[str, object]) -> str:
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
    fdr: float = option(Group.SIGNIFICANCE, "the largest q-value of an eGene or a call", 0.05, gt=0, lt=1)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.reference and self.method != "cfdr":
            raise InputError(f"--method {self.method} uses no --reference. Choose --method cfdr.")
        if self.storey_lambda is not None and self.method != "storey":
            raise InputError(f"--method {self.method} uses no --storey-lambda. Leave it out, or use --method storey.")
