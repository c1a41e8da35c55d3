"""What a run's effects mean: their unit, and which allele raises expression."""

import numpy as np
import pandas as pd

from cellqtl.settings.mapping import MappingSettings

_PHENOTYPE_UNITS = {
    "rint": "standard deviations of rank-normalised expression",
    "limix": "normal quantiles of expression",
    "log1p-z": "standard deviations of log(1 + expression)",
    "none": "the units of the samples' expression",
}
_OTHER_UNITS = {
    "summed_counts": "the natural log of expression",
    "normalised_cells": "the cells' normalised expression",
    "cell_counts": "the natural log of expression",
}


def beta_unit(settings: MappingSettings) -> str:
    """The unit of a run's `beta`."""
    if settings.zinb_part == "zeros":
        return "the log odds of an extra zero"
    model = settings.model_traits
    return _PHENOTYPE_UNITS[settings.transform] if model.fits_phenotypes else _OTHER_UNITS[model.response]


def beta_note(settings: MappingSettings) -> str:
    return f"beta is the change for each copy of the effect allele, in {beta_unit(settings)}."


def raising_allele(rows: pd.DataFrame, effects: pd.Series) -> pd.Series:
    """The allele with more expression, given the `effects` of `effect_allele` on it. Missing if there is no effect."""
    return rows["effect_allele"].where(effects > 0, rows["other_allele"]).where(np.abs(effects) > 0)
