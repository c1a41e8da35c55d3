"""`ase`: whether a run's eQTLs show as imbalance between the haplotypes of heterozygous donors."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.commands.ase.inputs import Joined, annotated_ids, annotation_of, join_phases
from cellqtl.commands.ase.settings import AseSettings
from cellqtl.commands.ase.statistics import LEAST_HETEROZYGOUS, Sites, allelic_imbalance
from cellqtl.errors import InputError, require_shared
from cellqtl.followup.legacy import LEAD, stage_table
from cellqtl.io.allele_counts import read_allele_counts
from cellqtl.io.alleles import other_strand
from cellqtl.io.chromosomes import chromosome_keys, had_plink_codes
from cellqtl.io.genes.annotation import read_annotation
from cellqtl.io.genes.exons import exons_or_bodies, genes_at
from cellqtl.io.genotypes.phased import Kind, Match, PhasedGenotypes, orientation
from cellqtl.results.files import GENES_FILE, read_result_table
from cellqtl.results.legacy_columns import GENES
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.significance.fdr import q_values
from cellqtl.study.positions import matching_builds

logger = logging.getLogger(__name__)

ASE_FILE = "ase.tsv"
_FROM_RUN = ("cell_type", *LEAD, "beta")
COLUMNS = (
    {name: GENES[name] for name in _FROM_RUN}
    | {"status": "string"}
    | dict.fromkeys(["n_heterozygous", "n_donors", "n_sites", "effect_reads", "other_reads"], "int64")
    | dict.fromkeys(["effect_share", "p_ase", "p_lrt", "q"], "float64")
    | dict.fromkeys(["same_sign", "replicates"], "bool")
)


def ase(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> pd.DataFrame:
    """Test each eGene's lead variant for allele-specific expression. The keywords are the flags of `cellqtl ase`.

    Returns the table of `ase.tsv`; its `attrs` hold the file's `path` and the `fdr`.
    """
    settings = AseSettings.resolve(folder=folder, **options)
    with Launch("ase", settings, progress) as launch:
        run = open_result(settings.folder)
        genes = settings.genes or annotation_of(run)
        genotypes = PhasedGenotypes(settings.genotypes, threads=settings.threads)
        inputs = {"allele_counts": settings.allele_counts, "genotypes": genotypes.files, "genes": genes}
        launch.write(
            lambda session: _work(session, settings, run, genes, genotypes),
            inputs=inputs | {"run": run.folder / GENES_FILE},
            outputs=[ASE_FILE],
        )
    table = read_result_table(settings.out / ASE_FILE, COLUMNS)
    table.attrs = {"path": str(settings.out / ASE_FILE), "fdr": settings.fdr}
    return table


def _work(session: Session, settings: AseSettings, run: Result, genes: Path, genotypes: PhasedGenotypes) -> None:
    leads = run.genes[run.genes["is_egene"]].reset_index(drop=True)
    if leads.empty:
        raise InputError(f"The run in {run.folder} found no eGenes, so there is nothing to replicate.")
    plink_codes = had_plink_codes(run.record)
    leads["chromosome"] = chromosome_keys(leads["chrom"], plink_codes=plink_codes)
    with session.stage("reading"):
        annotation = read_annotation(genes)
        builds = matching_builds(annotation, genes, genotypes.unphased, read_variants=False)
        _require_build_of_run(run, builds)
        leads["annotated"] = annotated_ids(leads, annotation, genes, plink_codes=plink_codes)
        counts = read_allele_counts(settings.allele_counts, dict.fromkeys(genotypes.donors), plink_codes=plink_codes)
        leads["counted_as"] = _counted_cell_types(leads, counts, run)
        regions = exons_or_bodies(genes, annotation) if settings.regions == "exons" else annotation
        regions = regions.assign(chrom=chromosome_keys(regions["chrom"], plink_codes=plink_codes))
    with session.stage("phasing"):
        joined = join_phases(counts, leads, genotypes, plink_codes=plink_codes)
        pairs = _gene_sites(leads, joined, regions)
    with session.stage("testing"):
        table = _test(leads, joined, pairs, settings)
        table.loc[~leads["counted_as"].isin(counts["cell_type"].unique()), "status"] = "no_counts_for_cell_type"
    stage_table(session, table[list(COLUMNS)], ASE_FILE)
    session.record |= {"builds": builds, "counts": joined.notes}


def _require_build_of_run(run: Result, builds: dict[str, str | None]) -> None:
    for ours in filter(None, run.record.get("builds", {}).values()):
        for side, build in builds.items():
            if build not in (None, ours):
                raise InputError(f"The run is on {ours}, but --{side} is on {build}. Give files for {ours}.")


def _counted_cell_types(leads: pd.DataFrame, counts: pd.DataFrame, run: Result) -> pd.Series | str:
    counted, mapped = counts["cell_type"].unique().tolist(), run.genes["cell_type"].unique().tolist()
    if counted != [""]:
        require_shared("cell types", "the allele counts", counted, "the run", mapped, "Spell them alike.")
        return leads["cell_type"]
    if len(mapped) > 1:
        logger.warning("The allele counts have no cell_type column, so every cell type is tested on the same reads.")
    return ""


def _gene_sites(leads: pd.DataFrame, joined: Joined, regions: pd.DataFrame) -> pd.DataFrame:
    """A row per lead and count in its gene, with the reads by the lead's haplotypes wherever they can be told."""
    sites = joined.sites.rename_axis("row").reset_index()
    genes = pd.DataFrame(
        {"gene_id": leads["annotated"], "cell_type": leads["counted_as"], "lead": leads.index, "lead_pos": leads["pos"]}
    ).assign(chrom=leads["chromosome"])
    placed = genes_at(sites, regions).astype({"gene_id": str}).merge(genes.dropna().astype({"gene_id": str}))
    pairs = placed.merge(sites, on=["cell_type", "chrom", "pos"])
    lead_calls = joined.lead_calls[pairs["lead"], pairs["donor_number"]]
    pairs["side"] = orientation(lead_calls, joined.site_calls[pairs["row"]])
    pairs["effect"] = np.where(pairs["side"] > 0, pairs["alt_reads"], pairs["ref_reads"])
    pairs["other"] = pairs["ref_reads"] + pairs["alt_reads"] - pairs["effect"]
    # A row of a CHT file serves only the variant that it was made for.
    return pairs[
        (lead_calls["kind"] >= Kind.UNPHASED) & (pairs["has_own_alleles"] | (pairs["anchor"] == pairs["lead_pos"]))
    ]


def _test(leads: pd.DataFrame, joined: Joined, pairs: pd.DataFrame, settings: AseSettings) -> pd.DataFrame:
    own = pairs[~pairs["is_shared"]]
    phased = own[own["side"] != 0]
    used = phased[phased["heterozygous"] > LEAST_HETEROZYGOUS].drop_duplicates(["lead", "donor_number", "pos"])
    tally = used.groupby("lead").agg(
        n_donors=("donor_number", "nunique"),
        n_sites=("pos", "nunique"),
        effect_reads=("effect", "sum"),
        other_reads=("other", "sum"),
    )
    table = leads[list(_FROM_RUN)].join(tally.reindex(leads.index, fill_value=0))
    table["n_heterozygous"] = (joined.lead_calls["kind"] >= Kind.UNPHASED).sum(axis=1)
    # If some leads are on the other strand, an A/T or C/G lead may be too, and its letters would not show it.
    is_palindrome = leads["effect_allele"].str.upper().map(other_strand) == leads["other_allele"].str.upper()
    reasons = {
        "not_in_annotation": leads["annotated"].isna(),
        "lead_not_in_genotypes": joined.lead_match <= Match.NO_POSITION,
        "lead_alleles_differ": joined.lead_match != Match.FOUND,
        "ambiguous_strand": is_palindrome & (joined.lead_match == Match.OTHER_STRAND).any(),
        "no_heterozygous_donors": table["n_heterozygous"] == 0,
        "no_reads": ~leads.index.isin(pairs["lead"]),
        "only_shared_sites": ~leads.index.isin(own["lead"]),
        "no_phased_sites": ~leads.index.isin(phased["lead"]),
        "only_doubtful_sites": table["n_donors"] == 0,
        "too_few_donors": table["n_donors"] < settings.min_donors,
    }
    table["status"] = np.select([np.asarray(is_so, bool) for is_so in reasons.values()], list(reasons), "tested")
    is_tested = table["status"] == "tested"
    used = used[is_tested.to_numpy()[used["lead"]]]
    columns = ("lead", "donor_number", "effect", "other", "heterozygous", "dispersion")
    fit = allelic_imbalance(Sites(*(used[name].to_numpy() for name in columns)), len(leads))
    table = table.assign(effect_share=fit.share, p_lrt=fit.p_lrt, q=np.nan)
    table["p_ase"] = fit.p_swap if settings.test == "swap" else fit.p_lrt
    for _, p in table.groupby("cell_type")["p_ase"]:
        table.loc[p.index, "q"] = q_values(p.to_numpy(), method="adaptive").q
    agrees = (fit.share - 0.5) * leads["beta"] > 0
    table["same_sign"] = agrees.astype("boolean").where(is_tested)
    # Where the donors and the pooled reads point in different directions, the p-value is not for this sign.
    is_clear = (fit.score * leads["beta"] > 0) | (settings.test == "lrt")
    table["replicates"] = agrees & is_clear & (table["q"] < settings.fdr)
    # Beside `n_heterozygous`, this count would show the genotype of a donor whom the cell type lacks.
    n_counted = joined.sites.groupby("cell_type")["donor_number"].nunique()
    lacks_donors = leads["counted_as"].map(n_counted) < joined.sites["donor_number"].nunique()
    table["n_donors"] = table["n_donors"].astype("Int64").mask(lacks_donors)
    return table
