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
from cellqtl.io.genotypes.phased import Kind, Match, PhasedGenotypes
from cellqtl.results.result import Result
from cellqtl.running.locations import locate

logger = logging.getLogger(__name__)

_VARIANT = ["chrom", "pos", "ref", "alt", "name"]
# Builds share a few positions in a hundred by chance.
_LEAST_SHARE_FOUND, _FEWEST_TO_JUDGE = 0.1, 5
_TSS_SLACK = 10_000
# Another person is homozygous at more than half of someone's heterozygous sites.
_MOST_CONTRADICTED, _FEWEST_CLEAR_SITES, _CLEAR_DEPTH = 0.4, 20, 10
_EVEN_REFERENCE_SHARE = 0.02


class Joined(NamedTuple):
    sites: pd.DataFrame
    """The counts at heterozygous sites, with `donor_number`, `heterozygous` and `dispersion`."""
    site_calls: np.ndarray
    lead_match: np.ndarray
    lead_calls: np.ndarray
    """Leads by donors with counts; `alt` is the effect allele."""
    notes: dict[str, int | float]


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
    genes = leads["gene_id"].drop_duplicates()
    located = locate_genes(genes.tolist(), annotation).set_index("gene_id").loc[leads["gene_id"], place]
    located = located.merge(annotation.drop_duplicates(place), how="left", on=place)
    if (is_known := located["gene_id"].notna()).sum() == 0:
        require_shared("eGenes", "the run", genes.tolist(), path, annotation["gene_id"].tolist(), "Give its --genes.")
    agrees = is_known & (chromosome_keys(located["chrom"], plink_codes=plink_codes) == leads["chromosome"])
    agrees &= leads["tss"].astype(float).between(located["start"] - _TSS_SLACK, located["end"] + _TSS_SLACK)
    if agrees.sum() < is_known.sum() / 2:
        raise InputError(
            f"Only {agrees.sum()} of {is_known.sum()} eGenes lie in {path} where the run had them, so it is probably "
            "for another genome build. Give --genes an annotation for the run's."
        )
    return located["gene_id"].where(agrees)


def join_phases(counts: pd.DataFrame, leads: pd.DataFrame, genotypes: PhasedGenotypes, *, plink_codes: bool) -> Joined:
    donor_number, donors = pd.factorize(counts["donor"], sort=True)
    column = pd.Index(genotypes.donors).get_indexer(donors)
    site, counted = _distinct(counts[["chrom", "anchor", "ref", "alt"]].rename(columns={"anchor": "pos"}), name="")
    alleles = {"ref": leads["other_allele"].str.upper(), "alt": leads["effect_allele"].str.upper()}
    lead, tested = _distinct(leads, chrom=leads["chromosome"], name=leads["variant_id"], **alleles)
    match, calls = genotypes.read(
        pd.concat([counted, tested]),
        np.concatenate([site, len(counted) + np.arange(len(tested)).repeat(len(donors))]),
        np.concatenate([column[donor_number], np.tile(column, len(tested))]),
        plink_codes=plink_codes,
    )
    _require_found(match[: len(counted)], "counted sites", counted)
    _require_found(match[len(counted) :], "lead variants", tested)
    if (calls["kind"] == Kind.UNPHASED).any() and not (calls["kind"] == Kind.PHASED).any():
        raise InputError(
            f"The calls in {examples(genotypes.files)} are not phased: they have / for |. Phase them first, as "
            "with SHAPEIT, Eagle or Beagle, or give the phased files that imputation returned."
        )
    site_calls, lead_calls = calls[: len(counts)], calls[len(counts) :].reshape(len(tested), len(donors))
    counts = counts.assign(donor_number=donor_number)
    _require_own_reads(counts, site_calls["kind"])
    kept = site_calls["kind"] >= Kind.UNPHASED
    if not kept.any():
        raise InputError(
            f"None of the {len(counts)} counts is at a site where {examples(genotypes.files)} has that donor "
            "heterozygous in GT. Give the genotypes with which the reads were counted."
        )
    sites = _with_noise(counts[kept].reset_index(drop=True))
    notes = {
        "n_donors": len(donors),
        "n_counts": len(counts),
        "not_in_genotypes": int((match[site] != Match.FOUND).sum()),
        "not_heterozygous": int((~kept & (match[site] == Match.FOUND)).sum()),
        "unphased": int((site_calls["kind"] == Kind.UNPHASED).sum()),
        "doubtful_genotype": int((sites["heterozygous"] <= LEAST_HETEROZYGOUS).sum()),
    }
    return Joined(sites, site_calls[kept], match[len(counted) :][lead], lead_calls[lead], notes | _bias(sites))


def _distinct(rows: pd.DataFrame, **columns: pd.Series | str) -> tuple[np.ndarray, pd.DataFrame]:
    variants = rows.assign(**columns)[_VARIANT]
    return variants.groupby(_VARIANT, sort=False).ngroup().to_numpy(), variants.drop_duplicates()


def _require_found(match: np.ndarray, what: str, variants: pd.DataFrame) -> None:
    n, found = np.count_nonzero(match != Match.NO_CHROMOSOME), np.count_nonzero(match == Match.FOUND)
    if n == 0:
        raise InputError(
            f"The phased genotypes have none of the chromosomes of the {what} ({examples(variants['chrom'].unique())})."
            " Give the files of those chromosomes."
        )
    if n >= _FEWEST_TO_JUDGE and found < _LEAST_SHARE_FOUND * n:
        raise InputError(
            f"Only {found} of {n} {what} are in the phased genotypes with their position and alleles. The run, the "
            "counts and the genotypes must be on one genome build, and the genotypes hold both leads and counted sites."
        )


def _require_own_reads(counts: pd.DataFrame, kinds: np.ndarray) -> None:
    """Another person's reads show both alleles where a donor has one, and one where the donor has both."""
    # Over all cell types: a few cells often express one allele only.
    by_site = counts.assign(kind=kinds).groupby(["donor", "chrom", "pos", "anchor", "kind"], as_index=False)
    counts = by_site[["ref_reads", "alt_reads"]].sum()
    kind, reads = counts["kind"], counts["ref_reads"] + counts["alt_reads"]
    minor = np.minimum(counts["ref_reads"], counts["alt_reads"]) / reads
    clear = (reads >= _CLEAR_DEPTH) & (counts["anchor"] == counts["pos"]) & ~counts["chrom"].isin(["X", "Y", "MT"])
    for judged, contradicts in (
        (clear & (minor >= 0.25) & (kind != Kind.UNKNOWN), kind == Kind.HOMOZYGOUS),
        (clear & (kind >= Kind.UNPHASED), minor <= 0.02),
    ):
        tally = counts[["donor"]].assign(wrong=contradicts)[judged].groupby("donor")["wrong"].agg(["size", "mean"])
        wrong = tally[(tally["size"] >= _FEWEST_CLEAR_SITES) & (tally["mean"] > _MOST_CONTRADICTED)]
        if len(wrong):
            raise InputError(
                f"The reads of {examples(wrong.index)} contradict their genotypes at {wrong['mean'].mean():.0%} of "
                "well-covered sites, as another person's would. Correct the donors' names, or leave their counts out."
            )


def _with_noise(sites: pd.DataFrame) -> pd.DataFrame:
    """A genotype is judged on the reads of all cell types; dispersion is per donor and cell type."""
    is_first = ~sites.duplicated(["cell_type", "donor_number", "chrom", "pos"])  # CHT files repeat sites
    own = sites["anchor"] == sites["pos"]
    reads = sites[["ref_reads", "alt_reads"]]
    by_site = sites.groupby(["donor_number", "chrom", "pos", "anchor", "ref", "alt"])
    pooled = by_site[["ref_reads", "alt_reads"]].transform("sum").to_numpy()
    heterozygous = heterozygous_probability(pooled[:, 0], pooled[:, 1], sites["prior"].to_numpy())
    sample = sites.groupby(["cell_type", "donor_number"]).ngroup().to_numpy()
    first, second = reads[is_first].to_numpy().T
    dispersion = fit_dispersions(sample[is_first], first, second, heterozygous[is_first])
    return sites.assign(heterozygous=heterozygous, dispersion=dispersion[sample], has_own_alleles=own)


def _bias(sites: pd.DataFrame) -> dict[str, float]:
    """Reads with the reference allele map more easily, which looks like an eQTL wherever a site is in LD with it."""
    sites = sites[sites["has_own_alleles"] & (sites["heterozygous"] > LEAST_HETEROZYGOUS)]
    shares = sites["ref_reads"] / (sites["ref_reads"] + sites["alt_reads"])
    by_site = shares.groupby([sites["chrom"], sites["pos"]]).mean()
    if len(by_site) < 2:
        return {}
    if abs(by_site.mean() - 0.5) > max(_EVEN_REFERENCE_SHARE, 4 * by_site.std() / len(by_site) ** 0.5):
        logger.warning(
            "The reference allele has %.1f%% of the reads at heterozygous sites. Mapping bias can pass for an eQTL: "
            "count reads that WASP's mapping filter has kept.",
            100 * by_site.mean(),
        )
    return {"reference_share": float(by_site.mean())}
