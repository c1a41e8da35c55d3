"""Single variants of a study's genotypes: found by their IDs, or sampled from all."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellqtl.genetics.filters import filter_variants
from cellqtl.study.join import Study

_VARIANTS_SAMPLED = 1000


def rows_named(study: Study, variant_ids: Iterable[str]) -> np.ndarray:
    """The rows of the genotypes that have one of these IDs, ascending."""
    is_named = pc.is_in(study.genotypes.variants["variant_id"], pa.array(list(variant_ids), pa.string()))
    return np.flatnonzero(is_named.to_numpy())


def variant_rows(study: Study, variant_ids: pd.Series) -> np.ndarray:
    """The row of each ID, in the order of the IDs. They may repeat, and the genotypes must have them all."""
    rows = rows_named(study, variant_ids)
    row_of_id = pd.Series(rows, study.genotypes.variants["variant_id"].take(rows).to_numpy())
    return row_of_id[variant_ids].to_numpy()


def dosages_of(study: Study, rows: np.ndarray, donors: list[str]) -> np.ndarray:
    """Rows x donors. A missing call gets the mean; a variant that does not vary or has too few calls gets zeros."""
    distinct_rows, place_of_row = np.unique(rows, return_inverse=True)
    calls = study.genotypes.read(distinct_rows, study.columns_of(donors))
    filtered = filter_variants(calls, maf=0, hwe=0, call_rate=study.settings.call_rate)
    dosages = np.zeros(calls.shape)
    dosages[filtered.kept] = filtered.dosages
    return dosages[place_of_row]


def sampled_dosages(study: Study) -> np.ndarray:
    """The dosages of evenly spaced variants, by the study's donors, for estimates about all variants."""
    rows = np.unique(np.linspace(0, len(study.genotypes.variants) - 1, _VARIANTS_SAMPLED).astype(int))
    return study.genotypes.read(rows, study.columns_of(study.donors))
