"""The independent groups of a study's donors, by which errors are clustered."""

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.genetics.families import families_of
from cellqtl.models.cell_type import CellType
from cellqtl.study.join import Study

_LEAST_FAMILIES = 20


def study_families(study: Study) -> pd.Series:
    """By donor, a number below that of donors. It is the same in all cell types."""
    kinship = study.relatedness.kinship(study.donors)
    return pd.Series(np.arange(len(study.donors)) if kinship is None else families_of(kinship), study.donors)


def sample_families(cell_type: CellType, families: pd.Series) -> np.ndarray:
    n_families, n_donors = families[cell_type.donors].nunique(), len(cell_type.donors)
    if n_families < min(_LEAST_FAMILIES, n_donors):
        raise InputError(
            f"The run's kinship joins the {n_donors} donors of {cell_type.name!r} into {n_families} families, and "
            f"errors clustered by family need {_LEAST_FAMILIES}. If the donors are not so related, map again with "
            "genome-wide genotypes or a --kinship file."
        )
    return families[cell_type.samples["donor"]].to_numpy()
