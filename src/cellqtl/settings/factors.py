"""How latent factors are learnt."""

from typing import Annotated, Literal

from pydantic import Field

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, ReadingSettings, option
from cellqtl.settings.limits import MOST_SAMPLES


class RecipeSettings(ReadingSettings):
    """What `run`, `map` and `factors` share of how factors are learnt."""

    recipe: Literal["auto", "none"] | Annotated[int, Field(ge=1, le=13)] = option(
        Group.FACTORS,
        "learn factors from the transformed genes (auto), the untransformed ones (none), or by a recipe of Xue et al.",
        "auto",
        metavar="auto|none|1..13",
    )
    top_genes: int = option(Group.FACTORS, "how many variable genes recipes 12 and 13 keep", 2000, ge=2)
    pca: Literal["weighted", "plain"] = option(
        Group.FACTORS, "weighted gives samples with more cells or reads more weight in PCA", "weighted"
    )
    keep_redundant: bool = option(Group.FACTORS, "keep factors that hardly vary or repeat earlier ones", False)
    seed: int = option(Group.RUNNING, "the seed of permutations and other random draws", 0, ge=0)

    @property
    def recipe_number(self) -> int | None:
        """The number of one of Xue et al.'s recipes, or None if none of them is asked for."""
        return self.recipe if isinstance(self.recipe, int) else None

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        # An AnnData of cells is refused here, before it is made dense.
        if (n_rows := getattr(getattr(self, "phenotypes", None), "n_obs", 0)) > MOST_SAMPLES:
            raise InputError(
                f"The AnnData has {n_rows:,} rows, and the limit is {MOST_SAMPLES:,} samples. If they are cells, "
                "use `run`, or `pseudobulk` first."
            )
