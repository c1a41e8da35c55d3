"""The independent groups of a study's donors, by which standard errors are clustered."""

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.genetics.families import families_of
from cellqtl.models.cell_type import CellType
from cellqtl.study.join import Study

_LEAST_FAMILIES = 20


def study_families(study: Study) -> pd.Series:
    """Each donor's family, as a number below the number of donors. Without a kinship, each donor is a family."""
    kinship = study.relatedness.kinship(study.donors)
    return pd.Series(np.arange(len(study.donors)) if kinship is None else families_of(kinship), study.donors)


def sample_families(cell_type: CellType, family_of_donor: pd.Series) -> np.ndarray:
    """The family of each of a cell type's samples. A cell type whose relatives leave too few families is refused."""
    n_families, n_donors = family_of_donor[cell_type.donors].nunique(), len(cell_type.donors)
    if n_families < min(_LEAST_FAMILIES, n_donors):
        raise InputError(
            f"The run's kinship joins the {n_donors} donors of {cell_type.name!r} into {n_families} families, and "
            f"standard errors clustered by family need {_LEAST_FAMILIES}. If the donors are not so related, map again "
            "with genome-wide genotypes or a --kinship file."
        )
    return family_of_donor[cell_type.samples["donor"]].to_numpy()
