"""Turns the rows of any GWAS layout into an effect, its standard error and a z-score."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.special import ndtri_exp

from cellqtl.errors import InputError, examples
from cellqtl.io.sumstats.gwas_layouts import FLAG
from cellqtl.io.sumstats.stream import UNDERFLOWING_P, SummaryTable

_TEXT = ["variant_id", "rsid", "chrom", "effect_allele", "other_allele", "ref", "alt"]
_NUMBERS = ["pos", "beta", "odds_ratio", "se", "z", "p", "neg_log10_p", "frequency", "n"]
_ENOUGH = 20
_FLOATING_POINT_Z = (-ndtri_exp(np.log(UNDERFLOWING_P)), 38.6)  # the latter is past the smallest number there is


def effect_batches(table: SummaryTable) -> Iterator[pd.DataFrame]:
    """The additive tests that have a result. `se` is NaN where rounding hides it, as at an odds ratio of 1.

    `z` is infinite where p is 0 and nothing else gives it. `statistic` is its size by the other columns than p. A table
    without effects has the z-score's sign for `beta`, unless it has standard errors.
    """
    tests: set[str] = set()
    n_rows = n_weak = n_compared = n_discordant = 0
    for read in table.batches():
        batch = read
        if "test" in batch.column_names:
            tests.update(pc.unique(pc.ascii_upper(batch["test"])).to_pylist())
            batch = batch.filter(pc.equal(pc.ascii_upper(batch["test"]), "ADD"))
        given = batch.to_pandas()
        rows = given.reindex(columns=_TEXT).astype(object).fillna("").join(given.reindex(columns=_NUMBERS))
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = _add_effects(rows, table)
        n_compared += len(errors)
        n_discordant += (errors > 0.3).sum()
        rows = rows[np.isfinite(rows["beta"]) & rows["z"].notna()]
        n_rows += len(rows)
        n_weak += (rows["z"].abs() < 1.5).sum()
        if "other_allele" not in given:  # PLINK 2 tests A1, which may be REF or ALT
            rows = rows.assign(other_allele=rows["ref"].mask(rows["ref"] == rows["effect_allele"], rows["alt"]))
        yield rows
    if tests and "ADD" not in tests:
        raise InputError(f"{table.path} has the tests {examples(sorted(tests))} but not ADD. Give an additive test.")
    if not n_rows:
        raise InputError(f"{table.path} has no row with both an effect and its test. Check the step that wrote it.")
    if n_compared >= _ENOUGH and n_discordant > n_compared / 2:
        raise InputError(
            f"In {table.path}, effect / se or the statistic does not give the p-value in {n_discordant:,} of "
            f"{n_compared:,} rows. Name the right columns with {FLAG}, such as odds_ratio=COLUMN or se=COLUMN."
        )
    if n_rows >= _ENOUGH and n_weak < 0.02 * n_rows:
        raise InputError(
            f"Only {n_weak:,} of the {n_rows:,} variants of {table.path} have a p-value above 0.13, so it looks like "
            "a list of hits, which would feign colocalisation. Give the full summary statistics."
        )


def lift_floor(rows: pd.DataFrame, strongest: pd.DataFrame) -> pd.DataFrame:
    """Mends the rows whose p-value is 0 or at the file's floor. `strongest` are its rows with the largest finite `z`.

    Other columns give their `z` if they can. If not, it is the floor's, and they are `floored` and have no `se`.
    """
    largest = strongest["z"].abs().max()
    sizes = strongest["beta"].abs()
    # Variants in perfect LD tie too, but with one effect.
    is_floor = sizes.max() > 1.01 * sizes.min() or _FLOATING_POINT_Z[0] <= largest <= _FLOATING_POINT_Z[1]
    size = rows["z"].abs()
    at_floor = np.isinf(size) | (is_floor & (size == largest))
    floored = at_floor & ~(rows["has_se"] | (rows["statistic"] > 1.001 * largest))
    size = size.mask(at_floor, np.fmax(rows["statistic"], largest))
    se = rows["se"].mask(at_floor & ~rows["has_se"])
    return rows.assign(z=np.copysign(size, rows["beta"]), se=se, floored=floored)


def strongest_rows(rows: pd.DataFrame) -> pd.DataFrame:
    size = rows["z"].abs().where(np.isfinite(rows["z"]))
    return rows.loc[size == size.max(), ["z", "beta"]]


def _add_effects(rows: pd.DataFrame, table: SummaryTable) -> np.ndarray:
    """Fills `beta`, `se` and `z`. Returns how far effect / se or the statistic is from the p-value's z, as a share."""
    for role in ("odds_ratio", "neg_log10_p", "se"):
        if (rows[role] < 0).any():
            raise InputError(
                f"{table.path} has {rows[role].min():g} in {table.columns.by_role[role]!r}, but {role} cannot be "
                f"negative. Name the right column with {FLAG} {role}=COLUMN."
            )
    beta = rows["beta"].fillna(np.log(rows["odds_ratio"]))
    se = rows["se"].where(rows["se"] > 0)
    has_effects = table.columns.has_effects
    if not has_effects:
        beta = (rows["z"] * se).fillna(np.sign(rows["z"]))
    of_log_p = -ndtri_exp(-np.log(10) * rows["neg_log10_p"] - np.log(2))
    of_p = of_log_p.fillna(-ndtri_exp(np.log(rows["p"]) - np.log(2)))
    wald = beta.abs() / se
    statistic = rows["z"].abs().where(np.isfinite(rows["z"])).fillna(wald)
    # A logarithm keeps corrections such as Firth's, and is less often floored than a plain p-value.
    size = of_log_p.where(np.isfinite(of_log_p)).fillna(statistic).fillna(of_p).fillna(rows["z"].abs())
    rows["statistic"] = np.fmax(statistic, wald)
    rows["has_se"] = se.notna()
    implied = beta.abs() / size
    rows["beta"], rows["z"] = beta, np.copysign(size, beta)
    rows["se"] = se.fillna(implied.where(np.isfinite(implied) & (implied > 0) & has_effects))
    errors = np.fmax(abs(wald / of_p - 1), abs(rows["z"].abs() / of_p - 1))
    return errors[of_p.between(0.1, 8)].dropna().to_numpy()
