"""One pass over a GWAS, which finds our variants in it and refuses another genome build."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.sumstats.gwas_effects import effect_batches, lift_floor, strongest_rows
from cellqtl.io.sumstats.matching import other_build, variant_names
from cellqtl.io.sumstats.stream import SummaryTable
from cellqtl.io.sumstats.variants import describe, match_variants, moved_rsids

_LEAST_SHARED = 0.1  # two builds share a few variants in a hundred by chance
_LARGEST_GAP = 200_000  # between two of our variants in one region
_HIT_Z = 4.4  # p = 1e-5


@dataclass(frozen=True)
class Matched:
    effects: pd.DataFrame
    """Indexed by our row numbers: `beta` (of our effect allele, or NaN), `se`, `z` (its size), `frequency` and `n`.

    Where p is `floored`, `z` is only a lower bound. `effect_size` is that of `beta`, even without a sign.
    """
    hits: pd.Series
    """The size of each strong z-score in our regions, shared or not, by its sorted site."""
    sites: np.ndarray
    """Each of our variants' chromosome and position as one integer."""
    counts: dict[str, int]


def match_gwas(table: SummaryTable, variants: pd.DataFrame, *, plink_codes: bool = True) -> Matched:
    """`variants` are distinct, with the columns that `describe` reads and `effect_allele_freq`."""
    ours = describe(variants, plink_codes=plink_codes)
    chromosomes = {name: code for code, name in enumerate(ours["chrom"].unique(), start=1)}
    sites = _sites(ours, chromosomes, plink_codes)
    known = np.unique(sites)
    ids = pd.Index(ours["variant_id"][ours["variant_id"] != ""].unique(), dtype=object)
    kept, hits, first, strongest = [], [], [], []
    n_rows = n_near = 0
    for rows in effect_batches(table):
        if not n_rows:
            first = [describe(rows.head())]
        placed = rows if "pos" in table.columns.by_role else describe(rows, plink_codes=plink_codes)
        site = _sites(placed, chromosomes, plink_codes)
        after = np.minimum(np.searchsorted(known, site), len(known) - 1)
        before = known[np.maximum(after - 1, 0)]
        is_ours = known[after] == site
        near = is_ours | ((before < site) & (site < known[after]) & (known[after] - before <= _LARGEST_GAP))
        named = (ids.get_indexer(rows["variant_id"]) >= 0) | (ids.get_indexer(rows["rsid"]) >= 0)
        kept.append(rows[is_ours | named])
        hits.append(rows.assign(site=site)[near & (rows["z"].abs() > _HIT_Z).to_numpy()])
        strongest.append(strongest_rows(rows))
        n_rows, n_near = n_rows + len(rows), n_near + int((near | named).sum())

    top = strongest_rows(pd.concat(strongest, ignore_index=True))
    rows, strong = (
        lift_floor(pd.concat(kept, ignore_index=True), top),
        lift_floor(pd.concat(hits, ignore_index=True), top),
    )
    theirs = describe(rows, plink_codes=plink_codes)
    if fact := moved_rsids(ours, theirs):
        raise other_build(str(table.path), fact)
    pairs = match_variants(ours, theirs)
    same = pairs[pairs["same"]]
    n_same = same["ours"].nunique()
    if not n_same or n_same < _LEAST_SHARED * min(len(ours), n_near):
        raise InputError(
            f"{table.path} has {n_near:,} variants around our eGenes, but only {n_same:,} are among our "
            f"{len(ours):,}. Ours are {variant_names(ours)}; its are {variant_names(first[0])}. If it is on another "
            "genome build, lift it over, variant IDs included; else check that it covers these chromosomes."
        )
    found = rows.iloc[same["theirs"]][["beta", "se", "z", "frequency", "n", "floored"]].reset_index(drop=True)
    sign = same["sign"].to_numpy() if table.columns.signed else np.nan
    found["effect_size"] = found["beta"].abs()
    found = found.assign(ours=same["ours"].to_numpy(), beta=sign * found["beta"], z=found["z"].abs())
    found = found.assign(theirs=same["theirs"].to_numpy()).drop_duplicates(["ours", "beta", "se", "z"])
    # Rows that differ and fit one variant, or one row that fits two, cannot be told apart.
    found = found[~(found["ours"].duplicated(keep=False) | found["theirs"].duplicated(keep=False))]
    if len(found) < n_same / 2:
        raise InputError(
            f"{table.path} has several different rows for {n_same - len(found):,} of {n_same:,} shared variants. "
            "Keep the rows of one trait and one test."
        )
    counts = {"rows": n_rows, "our_variants": len(ours), "shared": len(found), "ambiguous": n_same - len(found)}
    counts |= {"other_alleles": pairs["ours"].nunique() - n_same, "without_sign": int(found["beta"].isna().sum())}
    # One that is floored may be far stronger than any that we share.
    unshared = strong["floored"] & ~strong["site"].isin(sites[found["ours"]])
    sizes = strong["z"].abs().mask(unshared, np.inf).set_axis(strong["site"]).sort_index()
    return Matched(found.drop(columns="theirs").set_index("ours"), sizes, sites, counts)


def _sites(variants: pd.DataFrame, chromosomes: dict[str, int], plink_codes: bool) -> np.ndarray:
    codes, names = pd.factorize(variants["chrom"])
    keys = [chromosome_key(name.removesuffix(".0"), plink_codes=plink_codes) for name in names]
    numbers = np.array([chromosomes.get(key, 0) for key in keys], np.int64)
    return (numbers[codes] << 32) + variants["pos"].fillna(0).to_numpy(np.int64)
