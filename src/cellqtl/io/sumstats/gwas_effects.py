"""Turns the rows of any GWAS layout into an effect, its standard error and a z-score."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import ndtri_exp

from cellqtl.errors import InputError, examples
from cellqtl.io.sumstats.gwas_layouts import FLAG
from cellqtl.io.sumstats.stream import UNDERFLOWING_P, SummaryTable

_TEXT = ["variant_id", "rsid", "chrom", "effect_allele", "other_allele", "ref", "alt"]
_NUMBERS = ["pos", "beta", "odds_ratio", "se", "z", "p", "neg_log10_p", "frequency", "n"]
_ENOUGH_ROWS = 20
_Z_AT_UNDERFLOW = (-ndtri_exp(np.log(UNDERFLOWING_P)), 38.6)  # from that p-value to the smallest positive float


def effect_batches(table: SummaryTable) -> Iterator[pd.DataFrame]:
    """The additive tests that have a result, with `beta`, `se`, `z` and `statistic` filled in.

    `se` is NaN where rounding hides it, as at an odds ratio of 1. `z` is infinite where p is 0 and nothing else gives
    it. `statistic` is |z| by the columns other than p. A table without effects or standard errors has the sign of its
    z-score for `beta`. The checks of the whole table come after its last batch.
    """
    tests: set[str] = set()
    n_rows = n_weak = n_compared = n_discordant = 0
    for batch in table.batches():
        if "test" in batch.column_names:
            test = pc.ascii_upper(batch["test"])
            tests.update(pc.unique(test).to_pylist())
            batch = batch.filter(pc.equal(test, pa.scalar("ADD")))
        given = batch.to_pandas()
        rows = given.reindex(columns=_TEXT).astype(object).fillna("").join(given.reindex(columns=_NUMBERS))
        with np.errstate(divide="ignore", invalid="ignore"):
            discordance = _add_effects(rows, table)
        n_compared += len(discordance)
        n_discordant += (discordance > 0.3).sum()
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
    if n_compared >= _ENOUGH_ROWS and n_discordant > n_compared / 2:
        raise InputError(
            f"In {table.path}, effect / se or the statistic does not give the p-value in {n_discordant:,} of "
            f"{n_compared:,} rows. Name the right columns with {FLAG}, such as odds_ratio=COLUMN or se=COLUMN."
        )
    if n_rows >= _ENOUGH_ROWS and n_weak < 0.02 * n_rows:
        raise InputError(
            f"Only {n_weak:,} of the {n_rows:,} variants of {table.path} have a p-value above 0.13, so it looks like "
            "a list of hits, which would give false colocalisations. Give the full summary statistics."
        )


def lift_floor(rows: pd.DataFrame, strongest: pd.DataFrame) -> pd.DataFrame:
    """Replace the `z` of rows whose p-value is 0, or is the least that the file's program writes (its floor).

    `strongest` are the `strongest_rows` of the whole file. The other columns give the new `z` if they can. If not, it
    is that of the floor, `floored` is true and `se` is NaN.
    """
    largest = strongest["z"].abs().max()
    effect_sizes = strongest["beta"].abs()
    # A tie for the largest z shows a floor, unless the effects tie too, as they do for variants in perfect LD.
    is_floor = effect_sizes.max() > 1.01 * effect_sizes.min() or _Z_AT_UNDERFLOW[0] <= largest <= _Z_AT_UNDERFLOW[1]
    abs_z = rows["z"].abs()
    at_floor = np.isinf(abs_z) | (is_floor & (abs_z == largest))
    floored = at_floor & ~(rows["has_se"] | (rows["statistic"] > 1.001 * largest))
    abs_z = abs_z.mask(at_floor, np.fmax(rows["statistic"], largest))
    se = rows["se"].mask(at_floor & ~rows["has_se"])
    return rows.assign(z=np.copysign(abs_z, rows["beta"]), se=se, floored=floored)


def strongest_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """`z` and `beta` of the rows with the largest finite |z|."""
    abs_z = rows["z"].abs().where(np.isfinite(rows["z"]))
    return rows.loc[abs_z == abs_z.max(), ["z", "beta"]]


def _add_effects(rows: pd.DataFrame, table: SummaryTable) -> np.ndarray:
    """Fill in the columns of `effect_batches`, and return how far the rows' z-scores are from those of their p-values.

    The gaps are relative, and cover the rows whose p-value is moderate enough for the comparison.
    """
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
    z_of_log_p = -ndtri_exp(-np.log(10) * rows["neg_log10_p"] - np.log(2))
    z_of_p = z_of_log_p.fillna(-ndtri_exp(np.log(rows["p"]) - np.log(2)))
    wald = beta.abs() / se
    statistic = rows["z"].abs().where(np.isfinite(rows["z"])).fillna(wald)
    # A logarithm keeps corrections such as Firth's, and is less often floored than a plain p-value.
    abs_z = z_of_log_p.where(np.isfinite(z_of_log_p)).fillna(statistic).fillna(z_of_p).fillna(rows["z"].abs())
    rows["statistic"] = np.fmax(statistic, wald)
    rows["has_se"] = se.notna()
    implied_se = beta.abs() / abs_z
    rows["beta"], rows["z"] = beta, np.copysign(abs_z, beta)
    rows["se"] = se.fillna(implied_se.where(np.isfinite(implied_se) & (implied_se > 0) & has_effects))
    discordance = np.fmax(abs(wald / z_of_p - 1), abs(rows["z"].abs() / z_of_p - 1))
    return discordance[z_of_p.between(0.1, 8)].dropna().to_numpy()
