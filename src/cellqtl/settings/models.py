"""What each value of `--model` needs, implies and supports. Other code asks for these traits, never for the name.

They stand here because the settings are checked against them before anything numerical is imported. How each model is
fitted is in the package `models`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

ModelName = Literal["lmm", "lm", "pearson", "spearman", "nb", "cell-lmm", "zinb"]
Response = Literal["phenotypes", "summed_counts", "normalised_cells", "cell_counts"]


@dataclass(frozen=True)
class Model:
    name: ModelName
    description: str
    """What the report's methods paragraph calls the model."""
    response: Response = "phenotypes"
    """What it is fitted to. Phenotypes are the samples' normalised and transformed expression."""
    implied_settings: Mapping[str, object] = field(default_factory=dict)
    """The settings in which it leaves no choice."""
    is_mixed: bool = False
    """Whether it allows for repeated and related donors."""
    is_linear: bool = True
    """Whether a variant's effect adds to the response, so that it can be subtracted."""
    is_correlation: bool = False
    """Whether the covariates are taken out of the phenotypes beforehand, and are not in the test."""
    ranks_genotypes: bool = False
    has_sound_nominal_p: bool = True
    """False if its nominal p-values treat cells as independent, and so are too small."""

    @property
    def fits_phenotypes(self) -> bool:
        return self.response == "phenotypes"

    @property
    def fits_cells(self) -> bool:
        return self.response in ("normalised_cells", "cell_counts")


_ROWS = [
    Model("lmm", "a linear mixed model (after Cuomo et al. 2021)", is_mixed=True),
    Model("lm", "a linear model"),
    Model("pearson", "Pearson's correlation with the residuals on the covariates", is_correlation=True),
    Model(
        "spearman",
        "Spearman's correlation with the residuals on the covariates",
        is_correlation=True,
        ranks_genotypes=True,
    ),
    Model(
        "nb",
        "a negative binomial mixed model of summed counts",
        response="summed_counts",
        implied_settings={"aggregate": "sum"},
        is_mixed=True,
        is_linear=False,
    ),
    Model(
        "cell-lmm",
        "a linear mixed model of single cells",
        response="normalised_cells",
        implied_settings={"aggregate": "mean", "sampling": "cells"},
        is_mixed=True,
    ),
    Model(
        "zinb",
        "a zero-inflated negative binomial model of single cells",
        response="cell_counts",
        implied_settings={"aggregate": "sum", "sampling": "cells", "by_run": False},
        is_mixed=True,
        is_linear=False,
        has_sound_nominal_p=False,
    ),
]
MODELS: dict[str, Model] = {model.name: model for model in _ROWS}
