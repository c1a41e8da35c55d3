"""`ase`: whether a run's eQTLs show as imbalance between the haplotypes of heterozygous donors."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.commands.ase.inputs import PhasedCounts, annotated_ids, annotation_of, join_phases
from cellqtl.commands.ase.settings import AseSettings
from cellqtl.commands.ase.statistics import LEAST_HETEROZYGOUS, Sites, allelic_imbalance
from cellqtl.commands.ase.tables import IMBALANCE, AseRecord
from cellqtl.errors import InputError, require_shared
from cellqtl.followup.analysis import Analysis
from cellqtl.followup.borrowed import signs_of_calls
from cellqtl.followup.outcome import FollowUp
from cellqtl.io.allele_counts import read_allele_counts
from cellqtl.io.alleles import other_strand
from cellqtl.io.chromosomes import chromosome_keys
from cellqtl.io.genes.annotation import read_annotation
from cellqtl.io.genes.exons import exons_or_bodies, genes_at
from cellqtl.io.genotypes.phased import CallType, Match, PhasedGenotypes, orientation
from cellqtl.results.columns import BORROWED_EFFECT, GENE_AND_VARIANT_NAMES
from cellqtl.results.record import had_plink_codes
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.significance.fdr import q_values
from cellqtl.study.positions import matching_builds

logger = logging.getLogger(__name__)


def ase(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> pd.DataFrame:
    """Test each eGene's lead variant for allele-specific expression.

    In a donor who is heterozygous at the lead, a true cis-eQTL gives more reads from one haplotype. The reads at each
    heterozygous site are beta-binomial, as in the allele-specific part of WASP's combined haplotype test (van de Geijn
    et al. 2015). By default the p-value is exact, over all ways of swapping whole donors' haplotypes.

    Returns
    -------
    pandas.DataFrame
        The table of `ase.tsv`, with a row per cell type and eGene. Its `attrs` hold the file's `path` and the `fdr`.
    """
    settings = AseSettings.resolve(folder=folder, **options)
    AlleleSpecificExpression(settings).launch(progress, returning=FollowUp)
    table = IMBALANCE.read(settings.out)
    table.attrs = {"path": str(settings.out / IMBALANCE.file), "fdr": settings.fdr}
    return table


class AlleleSpecificExpression(Analysis[AseSettings, AseRecord]):
    name = "ase"

    def open_inputs(self) -> InputFiles:
        self.genes_file = self.settings.genes or annotation_of(self.run)
        self.genotypes = PhasedGenotypes(self.settings.genotypes, threads=self.settings.threads)
        counts_files = self.settings.allele_counts
        return {"allele_counts": counts_files, "genotypes": self.genotypes.files, "genes": self.genes_file}

    def work(self, session: Session) -> None:
        leads = self.calls.reset_index(drop=True)
        if leads.empty:
            raise InputError(f"The run in {self.run.folder} found no eGenes, so there is nothing to replicate.")
        plink_codes = had_plink_codes(self.run.record)
        leads["chrom_key"] = chromosome_keys(leads["chrom"], plink_codes=plink_codes)
        with session.stage("reading", task="Reading allele counts"):
            annotation = read_annotation(self.genes_file)
            builds = matching_builds(annotation, self.genes_file, self.genotypes.unphased, read_variants=False)
            self._require_build_of_run(builds)
            self.record["builds"] = builds
            leads["annotated_id"] = annotated_ids(leads, annotation, self.genes_file, plink_codes=plink_codes)
            donors = dict.fromkeys(self.genotypes.donors)
            counts = read_allele_counts(self.settings.allele_counts, donors, plink_codes=plink_codes)
            leads["counted_cell_type"] = self._counted_cell_types(leads, counts)
            regions = exons_or_bodies(self.genes_file, annotation) if self.settings.regions == "exons" else annotation
            regions = regions.assign(chrom=chromosome_keys(regions["chrom"], plink_codes=plink_codes))
        with session.stage("phasing", task="Reading phased genotypes"):
            phased = join_phases(counts, leads, self.genotypes, plink_codes=plink_codes)
            reads = _reads_by_haplotype(leads, phased, regions)
        with session.stage("testing"):
            table, usable_reads = _choose_sites(leads, phased, reads, self.settings.min_donors)
            table.loc[~leads["counted_cell_type"].isin(counts["cell_type"]), "status"] = "no_counts_for_cell_type"
            table = _test(table, usable_reads, self.settings)
        IMBALANCE.write(table, session.folder.staged)
        self.record["counts"] = phased.record

    def _require_build_of_run(self, builds: dict[str, str | None]) -> None:
        for our_build in self.run.record.get("builds", {}).values():
            for setting, build in builds.items():
                if our_build and build and build != our_build:
                    raise InputError(
                        f"The run is on {our_build}, but --{setting} is on {build}. Give {our_build} files."
                    )

    def _counted_cell_types(self, leads: pd.DataFrame, counts: pd.DataFrame) -> pd.Series | str:
        """The cell type whose counts test each lead. Counts without cell types all have the empty name."""
        counted, mapped = counts["cell_type"].unique().tolist(), self.run.genes["cell_type"].unique().tolist()
        if counted != [""]:
            require_shared("cell types", "the allele counts", counted, "the run", mapped, "Spell them alike.")
            return leads["cell_type"]
        if len(mapped) > 1:
            logger.warning(
                "The allele counts have no cell_type column, so all cell types are tested on the same reads."
            )
        return ""


def _reads_by_haplotype(leads: pd.DataFrame, phased: PhasedCounts, regions: pd.DataFrame) -> pd.DataFrame:
    """A row per lead, donor who is heterozygous for it, and that donor's counted site in the gene.

    `effect` and `other` are the reads from the haplotypes with the lead's two alleles. They mean nothing where `side`
    is 0, since the site then has no phase with the lead.
    """
    sites = phased.sites.rename_axis("site").reset_index()
    keys = {"annotated_id": "gene_id", "counted_cell_type": "cell_type", "chrom_key": "chrom", "pos": "lead_pos"}
    genes = leads[list(keys)].rename(columns=keys).assign(lead=leads.index).dropna()
    positions_in_genes = genes_at(sites, regions).astype({"gene_id": str}).merge(genes.astype({"gene_id": str}))
    reads = positions_in_genes.merge(sites, on=["cell_type", "chrom", "pos"])
    lead_calls = phased.lead_calls[reads["lead"], reads["donor_number"]]
    reads["side"] = orientation(lead_calls, phased.site_calls[reads["site"]])
    reads["effect"] = np.where(reads["side"] > 0, reads["alt_reads"], reads["ref_reads"])
    reads["other"] = reads["ref_reads"] + reads["alt_reads"] - reads["effect"]
    # A row of a CHT file serves only the variant that it was made for.
    serves_lead = reads["has_own_alleles"] | (reads["anchor"] == reads["lead_pos"])
    return reads[(lead_calls["kind"] >= CallType.UNPHASED) & serves_lead]


def _choose_sites(
    leads: pd.DataFrame, phased: PhasedCounts, reads: pd.DataFrame, min_donors: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The leads with their counts and their `status`, and the rows of `reads` on which they are to be tested."""
    in_one_gene = reads[~reads["is_shared"]]
    with_phase = in_one_gene[in_one_gene["side"] != 0]
    usable = with_phase[with_phase["heterozygous"] > LEAST_HETEROZYGOUS]
    usable = usable.drop_duplicates(["lead", "donor_number", "pos"])
    totals = usable.groupby("lead").agg(
        n_donors=("donor_number", "nunique"),
        n_sites=("pos", "nunique"),
        effect_reads=("effect", "sum"),
        other_reads=("other", "sum"),
    )
    table = leads.filter(["cell_type", *GENE_AND_VARIANT_NAMES, "beta", BORROWED_EFFECT.name])
    table = table.join(totals.reindex(leads.index, fill_value=0))
    table["n_heterozygous"] = (phased.lead_calls["kind"] >= CallType.UNPHASED).sum(axis=1)
    # If some leads are on the other strand, an A/T or C/G lead may be too, and its letters would not show it.
    is_palindrome = leads["effect_allele"].str.upper().map(other_strand) == leads["other_allele"].str.upper()
    reasons = {  # the first that applies
        "not_in_annotation": leads["annotated_id"].isna(),
        "lead_not_in_genotypes": phased.lead_match <= Match.NO_POSITION,
        "lead_alleles_differ": phased.lead_match != Match.FOUND,
        "ambiguous_strand": is_palindrome & (phased.lead_match == Match.OTHER_STRAND).any(),
        "no_heterozygous_donors": table["n_heterozygous"] == 0,
        "no_reads": ~leads.index.isin(reads["lead"]),
        "only_shared_sites": ~leads.index.isin(in_one_gene["lead"]),
        "no_phased_sites": ~leads.index.isin(with_phase["lead"]),
        "only_doubtful_sites": table["n_donors"] == 0,
        "too_few_donors": table["n_donors"] < min_donors,
    }
    table["status"] = np.select([np.asarray(applies, bool) for applies in reasons.values()], list(reasons), "tested")
    # Beside `n_heterozygous`, `n_donors` would show the genotype of a donor whom the cell type lacks.
    n_counted = phased.sites.groupby("cell_type")["donor_number"].nunique()
    lacks_donors = leads["counted_cell_type"].map(n_counted) < phased.sites["donor_number"].nunique()
    table["n_donors"] = table["n_donors"].astype("Int64").mask(lacks_donors)
    return table, usable[usable["lead"].isin(table.index[table["status"] == "tested"])]


def _test(table: pd.DataFrame, reads: pd.DataFrame, settings: AseSettings) -> pd.DataFrame:
    """Add each lead's estimate, p-values and verdict to the table."""
    columns = ("lead", "donor_number", "effect", "other", "heterozygous", "dispersion")
    fit = allelic_imbalance(Sites(*(reads[name].to_numpy() for name in columns)), len(table))
    table = table.assign(effect_share=fit.share, p_lrt=fit.p_lrt)
    table["p_ase"] = fit.p_swap if settings.test == "swap" else fit.p_lrt
    table["q"] = table.groupby("cell_type")["p_ase"].transform(lambda p: q_values(p.to_numpy(), method="adaptive").q)
    signs = signs_of_calls(table)
    share_agrees = (table["effect_share"] - 0.5) * signs > 0
    table["same_sign"] = share_agrees.astype("boolean").where(table["status"] == "tested")
    table["replicates"] = share_agrees & (table["q"] < settings.fdr)
    if settings.test == "swap":
        # Where the donors and the pooled reads point in different directions, the p-value is not for this sign.
        table["replicates"] &= signs * fit.score > 0
    return table
