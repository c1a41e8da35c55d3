"""The settings of `coloc`."""

from pathlib import Path
from typing import Literal

from cellqtl.errors import InputError
from cellqtl.settings.base import EGeneSettings, Group, Names, option
from cellqtl.settings.reopening import ReopeningSettings

GWAS_HELP = "full summary statistics of one trait: GWAS-SSF, PLINK, REGENIE, SAIGE or the like"
GWAS_COLUMNS = option(Group.FILES, "columns of --gwas with unusual names, such as se=SEBETA", [], metavar="ROLE=COLUMN")
_PRIOR = "a variant's prior probability of being causal for"


class ColocSettings(ReopeningSettings, EGeneSettings):
    """Test whether eQTLs share a causal variant with a GWAS."""

    gwas: Path = option(Group.FILES, GWAS_HELP)
    gwas_columns: Names = GWAS_COLUMNS
    gwas_trait: Literal["auto", "quantitative", "binary"] = option(
        Group.MODEL, "binary if effects are log odds; auto stops unless the columns tell", "auto"
    )
    gwas_sd: float | None = option(
        Group.MODEL, "a quantitative trait's standard deviation (default: from the standard errors)", None, gt=0
    )
    gwas_n: int | None = option(Group.MODEL, "the GWAS's sample size, if its table has none", None, gt=1)
    p1: float = option(Group.SIGNIFICANCE, f"{_PRIOR} expression alone", 1e-4, gt=0, lt=1)
    p2: float = option(Group.SIGNIFICANCE, f"{_PRIOR} the trait alone", 1e-4, gt=0, lt=1)
    p12: float = option(Group.SIGNIFICANCE, f"{_PRIOR} both", 1e-5, gt=0, lt=1)
    cautious_p12: float = option(
        Group.SIGNIFICANCE, "a smaller --p12, which a colocalised signal must survive too", 1e-6, gt=0, lt=1
    )
    min_h4: float = option(Group.SIGNIFICANCE, "the smallest H4 of a colocalised signal", 0.8, gt=0, lt=1)

    @property
    def priors(self) -> tuple[float, float, float]:
        return self.p1, self.p2, self.p12

    @property
    def cautious_priors(self) -> tuple[float, float, float]:
        return self.p1, self.p2, min(self.p12, self.cautious_p12)

    def refuse_conflicts(self) -> None:
        if self.gwas_trait == "binary" and self.gwas_sd:
            raise InputError("--gwas-sd scales a quantitative trait, but --gwas-trait is binary. Leave one out.")
