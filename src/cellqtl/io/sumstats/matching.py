"""Finds our leads among what a scan kept of one study, and refuses a study on another genome build."""

import logging
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from scipy.special import ndtr, ndtri

from cellqtl.errors import InputError, examples
from cellqtl.io.genes.annotation import without_version
from cellqtl.io.sumstats.layouts import Columns
from cellqtl.io.sumstats.scan import Scan
from cellqtl.io.sumstats.stream import UNDERFLOWING_P
from cellqtl.io.sumstats.variants import match_variants, moved_rsids, variant_columns
from cellqtl.precision import SMALLEST_P

logger = logging.getLogger(__name__)

STATUSES = ("matched", "ambiguous", "not_tested", "allele_mismatch", "variant_absent", "gene_ambiguous", "gene_absent")
"""What can become of a lead in another study, from a full match to none."""
_ABSENT, _AMBIGUOUS = -1, -2
_ENOUGH_GENES = 10
_ROUNDS_TO_ZERO = 2.8  # the z of p = 0.005, which two decimals show as 0


@dataclass(frozen=True)
class LeadsInStudy:
    """Our leads in one other study."""

    table: pd.DataFrame
    """A row per lead: `status`, `p`, `z`, `beta`, `se` and `best_p`, the least p-value of its gene."""
    selected: bool
    """Whether the study lists only rows that were chosen by their p-values."""


def prepare_leads(leads: pd.DataFrame) -> pd.DataFrame:
    """Rows of `genes.tsv` with every column that matching reads, left empty where the table lacks it."""
    leads = leads.reset_index(drop=True)
    names = leads.reindex(columns=["cell_type", "gene_id", "gene_name"]).astype("string").fillna("").astype(object)
    numbers = leads.reindex(columns=["tss", "effect_allele_freq"]).astype("float64")
    return pd.concat([names, numbers, variant_columns(leads)], axis=1)


def find_leads(leads: pd.DataFrame, scan: Scan, cell_type: str, columns: Columns, name: str) -> LeadsInStudy:
    """Each lead's result in one cell type of a scanned table, with its effect aligned to our effect allele.

    `leads` come from `prepare_leads`. `cell_type` is empty for a table that has no such column. `name` is how messages
    refer to the study.
    """
    genes = scan.genes[scan.genes["cell_type"] == cell_type]
    genes = genes[genes["least_p"].notna() | genes["least_p_gene"].notna()]
    leads = leads.reset_index(drop=True)
    leads["entry"] = entry = _match_genes(leads, genes)
    status = np.select([entry == _ABSENT, entry == _AMBIGUOUS], ["gene_absent", "gene_ambiguous"], "variant_absent")
    table = pd.DataFrame({"status": status.astype(object)} | dict.fromkeys(("p", "z", "beta", "se"), np.nan))
    best_p = genes["least_p_gene" if genes["least_p_gene"].notna().any() else "least_p"]
    table["best_p"] = best_p.reindex(entry).clip(SMALLEST_P).to_numpy()
    if not (columns.has_variants and "p" in genes):
        _refuse_moved_genes(leads, genes, name)
        return LeadsInStudy(table, selected=True)

    rows = scan.rows.filter(pc.field("entry").isin(genes.index.to_numpy(np.int64))).to_pandas()
    theirs = variant_columns(rows).assign(entry=rows["entry"])
    if fact := moved_rsids(leads, theirs):
        raise other_build_error(name, fact)
    # Each step raises the status of the leads that pass it.
    pairs = match_variants(leads, theirs, within=["entry"])
    table.loc[pairs["ours"], "status"] = "allele_mismatch"
    pairs = pairs[pairs["same"]]
    table.loc[pairs["ours"], "status"] = "not_tested"
    effects = _aligned_effects(leads, rows, pairs, columns, name)
    # The eQTL Catalogue repeats a row for each of a variant's rsIDs. Rows that differ are other variants or traits.
    effects = effects[effects["p"].notna()].drop_duplicates()
    table.loc[effects["ours"], "status"] = "ambiguous"
    effects = effects.drop_duplicates("ours", keep=False).set_index("ours")
    table.loc[effects.index, "status"] = "matched"
    table.loc[effects.index, effects.columns] = effects

    n_shared = pairs["ours"].nunique()
    comparable = leads[(entry >= 0) & (leads["pos"].notna() | (leads["variant_id"] != ""))]
    selected = _is_selected(genes, n_matched=pairs["theirs"].nunique())
    if n_shared < 0.2 * len(comparable) or not len(comparable):
        _refuse_moved_genes(leads, genes, name)
    # Even two lists of leads share a few.
    shares_none = n_shared == 0 and len(comparable) >= 100
    shares_few = not selected and len(comparable) >= _ENOUGH_GENES and n_shared < 0.05 * len(comparable)
    if shares_none or shares_few:
        raise InputError(
            f"{name} has the genes of {len(comparable):,} of our leads, but only {n_shared} of their variants. Ours "
            f"are {variant_names(comparable)}; theirs are {variant_names(variant_columns(genes.head()))}. If it is on "
            "another genome build, lift it over; else give both sides positions, or both rsIDs."
        )
    return LeadsInStudy(table, selected)


def other_build_error(name: str, fact: str) -> InputError:
    """The error for a study on another genome build. `fact` is the evidence."""
    return InputError(
        f"{name} is on another genome build than our variants ({fact}). "
        "Use its release for our build, or lift it over, variant IDs included."
    )


def variant_names(variants: pd.DataFrame) -> str:
    """The first few of the variants from `variant_columns`, with their positions, for a message."""
    rows = variants.head(4)[["variant_id", "rsid", "chrom", "pos"]].to_numpy(object)
    return examples(
        (f"{name or rsid} at {chrom}:{pos:.0f}".strip() if pos > 0 else name for name, rsid, chrom, pos in rows), 3
    )


def _match_genes(leads: pd.DataFrame, genes: pd.DataFrame) -> np.ndarray:
    """Each lead's row in `genes`: by ID, by ID without version, then by symbol unless both sides have Ensembl IDs."""
    by_id, by_stable_id, by_symbol, without_ensembl_id = (defaultdict(list) for _ in range(4))
    for entry, gene, symbol in zip(genes.index, genes["gene"], genes["gene_name"], strict=True):
        by_id[gene].append(entry)
        by_stable_id[without_version(gene)].append(entry)
        by_symbol[symbol].append(entry)
        if not gene.startswith("ENS"):
            for name in {gene, symbol}:
                without_ensembl_id[name].append(entry)
    ours = leads[["gene_id", "gene_name"]].drop_duplicates()
    shared_symbols = set(ours["gene_name"][ours["gene_name"].duplicated()])

    def entry_of(gene: str, symbol: str) -> int:
        entries = by_id.get(gene) or by_stable_id.get(without_version(gene)) or by_symbol.get(gene)
        if not entries and symbol:
            entries = without_ensembl_id.get(symbol) or (None if gene.startswith("ENS") else by_symbol.get(symbol))
            if entries and symbol in shared_symbols:
                return _AMBIGUOUS
        if not (entries and gene):
            return _ABSENT
        return entries[0] if len(entries) == 1 else _AMBIGUOUS

    ours["entry"] = [entry_of(*names) for names in zip(ours["gene_id"], ours["gene_name"], strict=True)]
    return leads[["gene_id", "gene_name"]].merge(ours, how="left")["entry"].to_numpy(np.int64)


def _aligned_effects(
    leads: pd.DataFrame, rows: pd.DataFrame, pairs: pd.DataFrame, columns: Columns, name: str
) -> pd.DataFrame:
    """Their `p`, `z`, `beta` and `se` for each pair, per copy of our effect allele. An unknown sign gives NaN."""
    wanted = ["p", "z", "beta", "se", "direction", "frequency"]
    p, z, beta, se, direction, frequency = rows.reindex(columns=wanted).to_numpy(np.float64)[pairs["theirs"]].T
    sign = pairs["sign"].to_numpy() if columns.signed else np.full(len(pairs), np.nan)
    if "effect_allele" not in columns.by_role:
        ours = leads["effect_allele_freq"].to_numpy()[pairs["ours"]] - 0.5
        theirs = sign * (frequency - 0.5)
        is_informative = (np.abs(ours) > 0.15) & ~np.isnan(theirs)
        n_mirrored = (is_informative & (np.abs(ours + theirs) < 0.1)).sum()
        if n_mirrored > max(2, 0.1 * is_informative.sum()):
            logger.warning(
                "%s: by their frequencies, %d of %d variants count the first allele of their ID, not the second, as "
                "after PLINK has reordered alleles. Its signs are not used. Add a column effect_allele.",
                *(name, n_mirrored, is_informative.sum()),
            )
            sign = np.full(len(pairs), np.nan)
    # A p-value of 0, or at the end of floating point, is only a bound. The statistic says how strong the effect is.
    wald = beta / np.where(se > 0, se, np.nan)
    least_z = np.where(p == 0, _ROUNDS_TO_ZERO, -ndtri(p / 2))
    z = np.where(np.isnan(z) & (p <= UNDERFLOWING_P) & (np.abs(wald) > least_z), wald, z)
    p = np.where((p == 0) & (np.abs(z) > _ROUNDS_TO_ZERO), 2 * ndtr(-np.abs(z)), p)
    is_untested = ("se" in rows) & (p == 1) & np.isnan(se)  # as FastQTL writes it
    p = np.where(is_untested, np.nan, np.maximum(p, SMALLEST_P))
    # z comes from p, since beta / se of a small study is a t statistic, which overstates the evidence when read as z.
    z = np.where(np.isnan(z), -ndtri(p / 2) * np.sign(np.where(np.isnan(beta), direction, beta)), z)
    se = np.where((se > 0) & ~np.isnan(sign), se, np.nan)
    return pd.DataFrame({"ours": pairs["ours"].to_numpy(), "p": p, "z": sign * z, "beta": sign * beta, "se": se})


def _is_selected(genes: pd.DataFrame, *, n_matched: int) -> bool:
    """Whether rows were chosen by their p-values: large ones are lacking, or each gene has only a lead of its own."""
    n_rows = genes["n_rows"].sum()
    cut_off = n_rows >= 1000 and genes["largest_p"].max() < 0.95
    only_leads = n_rows < 1.5 * len(genes) and (genes["least_p_gene"].notna().any() or n_matched < 0.9 * n_rows)
    return bool(genes["n_above_half"].sum() < 0.1 * n_rows or cut_off or only_leads)


def _refuse_moved_genes(leads: pd.DataFrame, genes: pd.DataFrame, name: str) -> None:
    """Refuse a study whose TSSs are far from ours. On one build, most agree to within a kilobase."""
    ours = leads[(leads["entry"] >= 0) & leads["tss"].notna()].drop_duplicates("entry")
    theirs = genes.loc[ours["entry"]]
    if "tss" in theirs:
        places = [theirs["tss"].to_numpy()]
    elif "tss_distance" in theirs:  # some programs count it along the gene's strand
        pos = variant_columns(theirs)["pos"]
        places = [(pos + direction * theirs["tss_distance"]).to_numpy() for direction in (-1, 1)]
    else:
        return
    gaps = np.abs(np.array(places) - ours["tss"].to_numpy()).min(axis=0)
    gaps = gaps[~np.isnan(gaps)]
    if len(gaps) >= _ENOUGH_GENES and np.mean(gaps < 1000) < 0.2 and np.median(gaps) > 10_000:
        raise other_build_error(
            name, f"the TSSs of {len(gaps):,} shared genes are a median of {np.median(gaps):,.0f} bases off"
        )
