"""Joins allele counts and lead variants to phased genotypes, and refuses inputs that do not belong together."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellqtl.commands.ase.statistics import LEAST_HETEROZYGOUS, fit_dispersions, heterozygous_probability
from cellqtl.errors import InputError, examples, require_shared
from cellqtl.io.chromosomes import chromosome_keys
from cellqtl.io.digest import sha256_of
from cellqtl.io.genes.annotation import locate_genes
from cellqtl.io.genotypes.phased import CallType, Match, PhasedGenotypes
from cellqtl.results.result import Result
from cellqtl.running.locations import locate

logger = logging.getLogger(__name__)

_VARIANT = ["chrom", "pos", "ref", "alt", "name"]
_READS = ["ref_reads", "alt_reads"]
# Builds share a few positions in a hundred by chance.
_LEAST_SHARE_FOUND, _FEWEST_TO_JUDGE = 0.1, 5
_TSS_SLACK = 10_000  # bases by which two annotations of one build may differ
# Another person is homozygous at more than half of someone's heterozygous sites.
_MOST_CONTRADICTED, _FEWEST_CLEAR_SITES, _CLEAR_DEPTH = 0.4, 20, 10
_TOLERATED_REFERENCE_BIAS = 0.02


class PhasedCounts(NamedTuple):
    """The allele counts, with the donors' phased calls at the counted sites and at the leads."""

    sites: pd.DataFrame
    """The counts at heterozygous sites, with `donor_number`, `heterozygous`, `dispersion` and `has_own_alleles`."""
    site_calls: np.ndarray
    """(sites,) as `Phases.calls`."""
    lead_match: np.ndarray
    """(leads,) each lead's `Match` in the genotypes."""
    lead_calls: np.ndarray
    """(leads, donors with counts) as `Phases.calls`, with the effect allele as `alt`."""
    record: dict[str, float]


def annotation_of(run: Result) -> Path:
    """The file that the run took its genes from."""
    for path in locate("genes", run.folder, run.record) or []:
        if path.is_file() and sha256_of(path) == run.record["inputs"]["genes"][0]["sha256"]:
            return path
    raise InputError(
        f"The run in {run.folder} had no --genes file, or it has moved or changed. Give --genes the annotation, "
        "best as a GTF with exons."
    )


def annotated_ids(leads: pd.DataFrame, annotation: pd.DataFrame, path: Path, *, plink_codes: bool) -> pd.Series:
    """Each eGene's ID in the annotation; missing if it is not there, or lies elsewhere than in the run."""
    if (annotation["end"] - annotation["start"]).max() <= 1:
        raise InputError(f"{path} has only one position for each gene. Give --genes their exons or bodies.")
    place = ["chrom", "start", "end", "strand", "gene_name"]
    our_ids = leads["gene_id"].unique().tolist()
    located = locate_genes(our_ids, annotation).set_index("gene_id").loc[leads["gene_id"], place]
    # `locate_genes` keeps our spelling of the IDs. The annotation's own is found again by the gene's place.
    located = located.merge(annotation.drop_duplicates(place), how="left", on=place)
    is_known = located["gene_id"].notna()
    if not is_known.any():
        require_shared("eGenes", "the run", our_ids, path, annotation["gene_id"].tolist(), "Give the run's --genes.")
    agrees = is_known & (chromosome_keys(located["chrom"], plink_codes=plink_codes) == leads["chrom_key"])
    agrees &= leads["tss"].astype(float).between(located["start"] - _TSS_SLACK, located["end"] + _TSS_SLACK)
    if agrees.sum() < is_known.sum() / 2:
        raise InputError(
            f"Only {agrees.sum()} of {is_known.sum()} eGenes lie in {path} where the run had them, so it is probably "
            "for another genome build. Give --genes an annotation for the run's build."
        )
    return located["gene_id"].where(agrees)


def join_phases(
    counts: pd.DataFrame, leads: pd.DataFrame, genotypes: PhasedGenotypes, *, plink_codes: bool
) -> PhasedCounts:
    """Read, in one pass, each count's call at its site and every counted donor's call at each lead."""
    donor_of_count, donors = pd.factorize(counts["donor"], sort=True)
    column_of_donor = pd.Index(genotypes.donors).get_indexer(donors)
    site_of_count, sites = _distinct_variants(counts.assign(pos=counts["anchor"], name=""))
    alleles = {"ref": leads["other_allele"].str.upper(), "alt": leads["effect_allele"].str.upper()}
    variant_of_lead, variants = _distinct_variants(
        leads.assign(chrom=leads["chrom_key"], name=leads["variant_id"], **alleles)
    )
    match, calls = genotypes.read(
        pd.concat([sites, variants]),
        np.concatenate([site_of_count, len(sites) + np.arange(len(variants)).repeat(len(donors))]),
        np.concatenate([column_of_donor[donor_of_count], np.tile(column_of_donor, len(variants))]),
        plink_codes=plink_codes,
    )
    site_match, variant_match = np.split(match, [len(sites)])
    count_calls, variant_calls = np.split(calls, [len(counts)])
    _require_in_genotypes(site_match, "counted sites", sites)
    _require_in_genotypes(variant_match, "lead variants", variants)
    if (calls["kind"] == CallType.UNPHASED).any() and not (calls["kind"] == CallType.PHASED).any():
        raise InputError(
            f"The calls in {examples(genotypes.files)} are not phased: they have / in place of |. Phase them first, "
            "as with SHAPEIT, Eagle or Beagle, or give the phased files that imputation returned."
        )
    _refuse_swapped_donors(counts, count_calls["kind"])
    is_heterozygous = count_calls["kind"] >= CallType.UNPHASED
    if not is_heterozygous.any():
        raise InputError(
            f"None of the {len(counts)} counts is at a site where {examples(genotypes.files)} has that donor "
            "heterozygous in GT. Give the genotypes with which the reads were counted."
        )
    kept = _with_noise(counts.assign(donor_number=donor_of_count)[is_heterozygous].reset_index(drop=True))
    is_in_genotypes = site_match[site_of_count] == Match.FOUND
    record = {
        "n_donors": len(donors),
        "n_counts": len(counts),
        "not_in_genotypes": int((~is_in_genotypes).sum()),
        "not_heterozygous": int((is_in_genotypes & ~is_heterozygous).sum()),
        "unphased": int((count_calls["kind"] == CallType.UNPHASED).sum()),
        "doubtful_genotype": int((kept["heterozygous"] <= LEAST_HETEROZYGOUS).sum()),
    } | _reference_bias(kept)
    lead_calls = variant_calls.reshape(len(variants), len(donors))[variant_of_lead]
    return PhasedCounts(kept, count_calls[is_heterozygous], variant_match[variant_of_lead], lead_calls, record)


def _distinct_variants(rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's number among the distinct variants, and those variants as `PhasedGenotypes.read` takes them."""
    variants = rows[_VARIANT]
    return variants.groupby(_VARIANT, sort=False).ngroup().to_numpy(), variants.drop_duplicates()


def _require_in_genotypes(match: np.ndarray, what: str, variants: pd.DataFrame) -> None:
    n_sought, n_found = np.count_nonzero(match != Match.NO_CHROMOSOME), np.count_nonzero(match == Match.FOUND)
    if n_sought == 0:
        raise InputError(
            f"The phased genotypes have none of the chromosomes of the {what} ({examples(variants['chrom'].unique())})."
            " Give the files of those chromosomes."
        )
    if n_sought >= _FEWEST_TO_JUDGE and n_found < _LEAST_SHARE_FOUND * n_sought:
        raise InputError(
            f"Only {n_found} of {n_sought} {what} are in the phased genotypes with their position and alleles. The "
            "run, the counts and the genotypes must be on one genome build, and the genotypes must hold both the leads "
            "and the counted sites."
        )


def _refuse_swapped_donors(counts: pd.DataFrame, call_types: np.ndarray) -> None:
    """Refuse a donor whose reads are another person's: they show one allele where the donor has two, or vice versa."""
    # Summed over cell types, since a few cells often express one allele only.
    by_site = counts.assign(call=call_types).groupby(["donor", "chrom", "pos", "anchor", "call"], as_index=False)
    sites = by_site[_READS].sum()
    call, depth = sites["call"], sites["ref_reads"] + sites["alt_reads"]
    minor_share = sites[_READS].min(axis=1) / depth
    is_clear = (depth >= _CLEAR_DEPTH) & (sites["anchor"] == sites["pos"]) & ~sites["chrom"].isin(["X", "Y", "MT"])
    shows_both_alleles = is_clear & (minor_share >= 0.25) & (call != CallType.UNKNOWN)
    has_both_alleles = is_clear & (call >= CallType.UNPHASED)
    for contradicts in ((call == CallType.HOMOZYGOUS)[shows_both_alleles], (minor_share <= 0.02)[has_both_alleles]):
        by_donor = contradicts.groupby(sites["donor"]).agg(["size", "mean"])
        swapped = by_donor[(by_donor["size"] >= _FEWEST_CLEAR_SITES) & (by_donor["mean"] > _MOST_CONTRADICTED)]
        if len(swapped):
            raise InputError(
                f"The reads of {examples(swapped.index)} contradict their genotypes at {swapped['mean'].mean():.0%} of "
                "well-covered sites, as another person's would. Correct the donors' names, or leave their counts out."
            )


def _with_noise(sites: pd.DataFrame) -> pd.DataFrame:
    """Add each site's probability of being `heterozygous`, and its `dispersion`.

    A genotype is judged on the reads of all cell types. The dispersion is fitted per donor and cell type.
    """
    by_site = sites.groupby(["donor_number", "chrom", "pos", "anchor", "ref", "alt"])
    pooled_ref, pooled_alt = by_site[_READS].transform("sum").to_numpy().T
    heterozygous = heterozygous_probability(pooled_ref, pooled_alt, sites["prior"].to_numpy())
    sample = sites.groupby(["cell_type", "donor_number"]).ngroup().to_numpy()
    is_first = ~sites.duplicated(["cell_type", "donor_number", "chrom", "pos"])  # CHT files repeat sites
    ref_reads, alt_reads = sites[_READS][is_first].to_numpy().T
    dispersion = fit_dispersions(sample[is_first], ref_reads, alt_reads, heterozygous[is_first])
    # In a CHT file, `ref` and `alt` are the tested variant's alleles and not the site's.
    has_own_alleles = sites["anchor"] == sites["pos"]
    return sites.assign(heterozygous=heterozygous, dispersion=dispersion[sample], has_own_alleles=has_own_alleles)


def _reference_bias(sites: pd.DataFrame) -> dict[str, float]:
    """The reference allele's share of the reads, for the record, with a warning if it is uneven.

    Reads with that allele map more easily, which looks like an eQTL wherever a site is in LD with the lead.
    """
    sites = sites[sites["has_own_alleles"] & (sites["heterozygous"] > LEAST_HETEROZYGOUS)]
    shares = sites["ref_reads"] / (sites["ref_reads"] + sites["alt_reads"])
    by_site = shares.groupby([sites["chrom"], sites["pos"]]).mean()
    if len(by_site) < 2:
        return {}
    if abs(by_site.mean() - 0.5) > max(_TOLERATED_REFERENCE_BIAS, 4 * by_site.std() / len(by_site) ** 0.5):
        logger.warning(
            "The reference allele has %.1f%% of the reads at heterozygous sites. Mapping bias can pass for an eQTL: "
            "count only the reads that WASP's mapping filter has kept.",
            100 * by_site.mean(),
        )
    return {"reference_share": float(by_site.mean())}
