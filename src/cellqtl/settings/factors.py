"""How latent factors are learnt."""

from typing import Annotated, Literal

from pydantic import Field

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, ReadingSettings, option
from cellqtl.settings.limits import MOST_SAMPLES


class RecipeSettings(ReadingSettings):
    """How factors are learnt."""

    recipe: Literal["auto", "none"] | Annotated[int, Field(ge=1, le=13)] = option(
        Group.FACTORS,
        "what factors are learnt from: the transformed genes, the matrix as given, or one of Xue et al.'s recipes",
        "auto",
        metavar="auto|none|1..13",
    )
    top_genes: int = option(Group.FACTORS, "the most variable genes that recipes 12 and 13 keep", 2000, ge=2)
    pca: Literal["weighted", "plain"] = option(
        Group.FACTORS, "whether PCA weighs samples by their cells or reads", "weighted"
    )
    keep_redundant: bool = option(Group.FACTORS, "keep dead and duplicate factors", False)
    seed: int = option(Group.RUNNING, "the seed of permutations and other random draws", 0, ge=0)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        # Before it is made dense.
        if (n_rows := getattr(getattr(self, "phenotypes", None), "n_obs", 0)) > MOST_SAMPLES:
            raise InputError(
                f"The AnnData has {n_rows:,} rows, and the limit is {MOST_SAMPLES:,} samples. If they are cells, "
                "use `run`, or `pseudobulk` first."
            )
