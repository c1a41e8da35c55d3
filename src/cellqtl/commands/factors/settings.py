"""The settings of `factors`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from cellqtl.settings.base import Group, PathOrData, option
from cellqtl.settings.factors import RecipeSettings


class FactorsSettings(RecipeSettings):
    """Learn latent factors from a table of genes by samples, with diagnostics."""

    phenotypes: PathOrData = option(
        Group.FILES, "genes by samples: a phenotype BED or a plain matrix; or an h5ad of samples"
    )
    covariates: Path | None = option(Group.FILES, "known covariates by sample or by donor, in rows or columns", None)
    samples: Path | None = option(Group.FILES, "a table with each sample's donor, and its cells or reads", None)
    method: Literal["pca", "peer", "mofa", "mofa-dense"] = option(Group.FACTORS, "how factors are learnt", "pca")
    n_factors: Literal["elbow", "be"] | Annotated[int, Field(ge=1)] = option(
        Group.FACTORS, "how many factors: a number, elbow, or be (Buja and Eyuboglu's rule)", "be", metavar="N|elbow|be"
    )
    downsample: list[Annotated[int, Field(ge=3)]] = option(
        Group.FACTORS, "also learn factors from 30 random subsets of this many samples", []
    )
