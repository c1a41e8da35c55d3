"""The 13 ways in which Xue et al. (2023) prepare a pseudobulk matrix for learning factors. Rows are genes."""

from typing import NamedTuple

import numpy as np

from cellqtl.errors import InputError
from cellqtl.expression.transforms import standardised, transform

_LEAST_MEAN = 0.001  # genes with a lower mean are not ranked by Fano factor


class Recipe(NamedTuple):
    """Keep the genes whose share of zeros is below a limit, perhaps only the most variable; then transform them."""

    zero_share_below: float
    log1p: bool = False
    rint: bool = False
    standardise: bool = False
    top_genes_only: bool = False


# As in the authors' code. The paper's table differs for 1, 12 and 13.
RECIPES = {
    1: Recipe(np.inf),
    2: Recipe(1.0),
    3: Recipe(0.9),
    4: Recipe(1.0, log1p=True),
    5: Recipe(0.9, log1p=True),
    6: Recipe(1.0, standardise=True),
    7: Recipe(0.9, standardise=True),
    8: Recipe(1.0, rint=True, standardise=True),
    9: Recipe(0.9, rint=True, standardise=True),
    10: Recipe(1.0, log1p=True, standardise=True),
    11: Recipe(0.9, log1p=True, standardise=True),
    12: Recipe(0.9, log1p=True, standardise=True, top_genes_only=True),
    13: Recipe(0.9, rint=True, standardise=True, top_genes_only=True),
}


def apply_recipe(values: np.ndarray, recipe: int | None, *, top_genes: int = 2000) -> tuple[np.ndarray, np.ndarray]:
    """Filter and transform genes by one of the recipes of Xue et al. (2023).

    Parameters
    ----------
    values : (genes, samples)
    recipe
        A key of `RECIPES`. With None, constant genes are dropped and nothing else is done.
    top_genes
        How many genes recipes 12 and 13 keep, by Fano factor.

    Returns
    -------
    prepared : (kept genes, samples)
    rows : (kept genes,)
        Their rows in `values`.
    """
    if recipe is None:
        rows = np.flatnonzero(varies(values))
        return values[rows], rows
    steps = RECIPES[recipe]
    if (steps.log1p or steps.top_genes_only) and (n_negative := (values < 0).any(axis=1).sum()):
        raise InputError(
            f"Recipe {recipe} {'takes log1p' if steps.log1p else 'ranks genes by Fano factor'}, which needs values of "
            f"0 or more, but {n_negative} genes have negative ones (down to {values.min():.3g}). "
            "Give mean counts, or use recipe 7, 9 or none for values that are already transformed."
        )
    kept = zero_shares(values) < steps.zero_share_below
    if steps.standardise:
        kept &= varies(values)
    if steps.top_genes_only:
        kept &= values.mean(axis=1) >= _LEAST_MEAN
        if kept.sum() > top_genes:
            fano = fano_factors(values)
            # Ties are kept, also those that the order of summing would break.
            kept &= fano >= np.sort(fano[kept])[-top_genes] * (1 - 1e-12)
    prepared = values[kept]
    if steps.log1p:
        prepared = np.log1p(prepared)
    if steps.rint:
        prepared = transform(prepared, "rint")
    return standardised(prepared) if steps.standardise else prepared, np.flatnonzero(kept)


def varies(values: np.ndarray) -> np.ndarray:
    """Whether each gene differs between samples by more than rounding."""
    return np.ptp(values, axis=1) > np.maximum(1e-13 * np.abs(values[:, 0]), 1e-100)


def zero_shares(values: np.ndarray) -> np.ndarray:
    """The share of samples in which each gene is 0."""
    return (values == 0).mean(axis=1)


def fano_factors(values: np.ndarray) -> np.ndarray:
    """Each gene's variance over its mean. It is NaN for a gene that has negative values, or only zeros."""
    means = values.mean(axis=1)
    return values.var(axis=1, ddof=1) / np.where((means > 0) & (values.min(axis=1) >= 0), means, np.nan)
