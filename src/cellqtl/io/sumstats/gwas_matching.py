"""One pass over a GWAS, which finds our variants in it and refuses another genome build."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.io.chromosomes import chromosome_key
from cellqtl.io.sumstats.gwas_effects import effect_batches, lift_floor, strongest_rows
from cellqtl.io.sumstats.matching import other_build_error, variant_names
from cellqtl.io.sumstats.stream import SummaryTable
from cellqtl.io.sumstats.variants import match_variants, moved_rsids, variant_columns

_LEAST_SHARED = 0.1  # two builds share a few variants in a hundred by chance
_LARGEST_GAP = 200_000  # between two of our variants in one region
_HIT_Z = 4.4  # p = 1e-5


@dataclass(frozen=True)
class VariantsInGwas:
    """Our variants in a GWAS."""

    effects: pd.DataFrame
    """A row per shared variant, indexed by our row number.

    `beta` is per copy of our effect allele, or NaN if the sign is unknown. `effect_size` is |beta| even then. `z` is
    |z|, and only a lower bound where p is `floored`. There are also `se`, `frequency` and `n`.
    """
    hits: pd.Series
    """|z| of the GWAS's strong variants in our regions, shared or not, indexed by site in ascending order."""
    sites: np.ndarray
    """Each of our variants' chromosome and position as one integer."""
    counts: dict[str, int]


def match_gwas(table: SummaryTable, variants: pd.DataFrame, *, plink_codes: bool = True) -> VariantsInGwas:
    """Read the GWAS once, and align its effects to our variants.

    `variants` are distinct, with the columns that `variant_columns` reads and `effect_allele_freq`.
    """
    ours = variant_columns(variants, plink_codes=plink_codes)
    chromosomes = {name: code for code, name in enumerate(ours["chrom"].unique(), start=1)}
    sites = _sites(ours, chromosomes, plink_codes)
    our_sites = np.unique(sites)
    ids = pd.Index(ours["variant_id"][ours["variant_id"] != ""].unique(), dtype=object)
    kept, hits, strongest = [], [], []
    n_rows = n_near = 0
    for rows in effect_batches(table):
        if not n_rows:
            their_first = variant_columns(rows.head())
        placed = rows if "pos" in table.columns.by_role else variant_columns(rows, plink_codes=plink_codes)
        site = _sites(placed, chromosomes, plink_codes)
        following = np.minimum(np.searchsorted(our_sites, site), len(our_sites) - 1)
        before, after = our_sites[np.maximum(following - 1, 0)], our_sites[following]
        is_ours = after == site
        near = is_ours | ((before < site) & (site < after) & (after - before <= _LARGEST_GAP))
        named = (ids.get_indexer(rows["variant_id"]) >= 0) | (ids.get_indexer(rows["rsid"]) >= 0)
        kept.append(rows[is_ours | named])
        hits.append(rows.assign(site=site)[near & (rows["z"].abs() > _HIT_Z).to_numpy()])
        strongest.append(strongest_rows(rows))
        n_rows += len(rows)
        n_near += int((near | named).sum())

    top = strongest_rows(pd.concat(strongest, ignore_index=True))
    rows = lift_floor(pd.concat(kept, ignore_index=True), top)
    strong = lift_floor(pd.concat(hits, ignore_index=True), top)
    theirs = variant_columns(rows, plink_codes=plink_codes)
    if fact := moved_rsids(ours, theirs):
        raise other_build_error(str(table.path), fact)
    pairs = match_variants(ours, theirs)
    same = pairs[pairs["same"]]
    n_same = same["ours"].nunique()
    if not n_same or n_same < _LEAST_SHARED * min(len(ours), n_near):
        raise InputError(
            f"{table.path} has {n_near:,} variants around our eGenes, but only {n_same:,} are among our {len(ours):,}. "
            f"Ours are {variant_names(ours)}; theirs are {variant_names(their_first)}. If it is on another genome "
            "build, lift it over, variant IDs included; else check that it covers these chromosomes."
        )
    effects = rows.iloc[same["theirs"]][["beta", "se", "z", "frequency", "n", "floored"]].reset_index(drop=True)
    sign = same["sign"].to_numpy() if table.columns.signed else np.nan
    effects["effect_size"] = effects["beta"].abs()
    effects = effects.assign(beta=sign * effects["beta"], z=effects["z"].abs())
    effects = effects.assign(ours=same["ours"].to_numpy(), theirs=same["theirs"].to_numpy())
    effects = effects.drop_duplicates(["ours", "beta", "se", "z"])
    # Rows that differ and fit one variant, or one row that fits two, cannot be told apart.
    effects = effects[~(effects["ours"].duplicated(keep=False) | effects["theirs"].duplicated(keep=False))]
    if len(effects) < n_same / 2:
        raise InputError(
            f"{table.path} has several different rows for {n_same - len(effects):,} of {n_same:,} shared variants. "
            "Keep the rows of one trait and one test."
        )
    counts = {"rows": n_rows, "our_variants": len(ours), "shared": len(effects), "ambiguous": n_same - len(effects)}
    counts |= {"other_alleles": pairs["ours"].nunique() - n_same, "without_sign": int(effects["beta"].isna().sum())}
    # A hit with a floored p-value that we do not share may be far stronger than any that we do.
    unshared = strong["floored"] & ~strong["site"].isin(sites[effects["ours"]])
    sizes = strong["z"].abs().mask(unshared, np.inf).set_axis(strong["site"]).sort_index()
    return VariantsInGwas(effects.drop(columns="theirs").set_index("ours"), sizes, sites, counts)


def _sites(variants: pd.DataFrame, chromosomes: dict[str, int], plink_codes: bool) -> np.ndarray:
    """Chromosome and position as one integer that sorts as they do. A chromosome that we lack is number 0."""
    codes, names = pd.factorize(variants["chrom"])
    numbers = np.array([chromosomes.get(chromosome_key(name, plink_codes=plink_codes), 0) for name in names], np.int64)
    return (numbers[codes] << 32) + variants["pos"].fillna(0).to_numpy(np.int64)
