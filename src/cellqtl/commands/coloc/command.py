"""`coloc`: whether a finished run's eGenes share their causal variants with a GWAS."""

import logging
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd
import pyarrow.parquet as pq

from cellqtl.commands.coloc.gwas import PRIOR_SD, AlignedGwas, align_gwas, open_checked_gwas
from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.signals import signal_rows
from cellqtl.commands.coloc.statistics import trait_sd
from cellqtl.commands.coloc.tables import SIGNALS, Colocalised, ColocRecord
from cellqtl.commands.coloc.variants import distinct_variants, genes_in, row_groups_of_whole_genes
from cellqtl.commands.finemap.command import finemap
from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.tables import VARIANTS
from cellqtl.errors import InputError
from cellqtl.followup.analysis import Analysis
from cellqtl.io.digest import sha256_of
from cellqtl.io.sumstats.stream import numbers
from cellqtl.results.joint_results import call_noun
from cellqtl.results.lineage import BORROWED_CALLS, RUN, result_id, sources_of
from cellqtl.results.record import Record, build_of_run, had_plink_codes, read_record
from cellqtl.results.tables import GENES
from cellqtl.running.checkpoints import read_checkpoints, run_with_checkpoints
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.settings.reopening import INPUTS, ReopeningSettings

logger = logging.getLogger(__name__)


def coloc(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Colocalised:
    """Test whether eGenes share a causal variant with a GWAS.

    The variants' Bayes factors in both studies give the probabilities of the five hypotheses of Giambartolomei et al.
    (2014). Each eGene is tested as a single signal, and again for each of its credible sets (Wallace 2021). The GWAS is
    taken to have at most one causal variant per region. `finemap` is run first if the folder lacks its result.

    Returns
    -------
    Colocalised
        `signals` is the table of `coloc.tsv`.
    """
    settings = ColocSettings.resolve(folder=folder, **options)
    return Colocalisation(settings, progress).launch(progress, returning=Colocalised)


class Colocalisation(Analysis[ColocSettings, ColocRecord]):
    name = "coloc"

    def __init__(self, settings: ColocSettings, progress: Progress | None) -> None:
        super().__init__(settings)
        # A fault in the GWAS should show before the slow fine-mapping, which is a command with a record of its own.
        self.gwas = open_checked_gwas(settings, our_build=build_of_run(self.run.record))
        self._noun = call_noun(self.run.folder, settings.model_dump())
        self.variants_file = self._fine_mapped_folder(progress) / VARIANTS.file

    def open_inputs(self) -> InputFiles:
        # Only fine-mapping reads the run's inputs, so naming them does not make this another result.
        unread: InputFiles = {name: [] for name in INPUTS}
        metadata = [self.gwas.metadata] if self.gwas.metadata else []
        return {**unread, "gwas": self.gwas.table.files + metadata, "finemap": self.variants_file}

    def work(self, session: Session) -> None:
        if not pq.read_metadata(self.variants_file).num_rows:
            SIGNALS.write(pd.DataFrame(), session.folder.staged)
            self.record["summary"] = [f"The run has no {self._noun}s, so there is nothing to colocalise."]
            return
        with session.stage("matching", task="Reading the GWAS"):
            variants = distinct_variants(self.variants_file)
            gwas = align_gwas(self.gwas, variants, self.settings, plink_codes=had_plink_codes(self.run.record))
        egenes = self.calls.set_index(["cell_type", "gene_id"])
        test_genes = partial(self._test_genes, gwas, egenes)
        jobs = row_groups_of_whole_genes(self.variants_file)
        # The work is pandas' look-ups, which threads cannot share safely.
        checkpoints = run_with_checkpoints(session, "Colocalising", jobs, lambda _: test_genes, threads=1)
        signals = read_checkpoints(checkpoints, SIGNALS.names)
        SIGNALS.write(signals, session.folder.staged)
        self.record["gwas"] = gwas.record
        self.record["summary"] = self._summary(signals, gwas)

    def _fine_mapped_folder(self, progress: Progress | None) -> Path:
        """Find this run's fine-mapping, or make it. If only its table was deleted, its settings are used again."""
        shared_names = {*ReopeningSettings.model_fields, "borrowed"}
        options = {name: getattr(self.settings, name) for name in shared_names}
        for folder in (self.settings.folder, self.settings.out):
            record = read_record(folder / "finemap.json")
            if not record or not self._is_of_this_run(record):
                continue
            if self._has_same_calls(record):
                if (folder / VARIANTS.file).exists():
                    return folder
                options |= {
                    name: record["settings"].get(name) for name in FinemapSettings.model_fields.keys() - shared_names
                }
                options["overwrite"] = True
            elif folder.resolve() == self.settings.out.resolve():
                flag = "with --borrowed" if self.settings.borrowed else "without --borrowed"
                raise InputError(
                    f"The fine-mapping in {folder} started from other calls. Run `cellqtl finemap --overwrite` {flag}, "
                    "or choose another --out."
                )
        logger.info("Fine-mapping first, since %s has no current result of `cellqtl finemap`.", self.run.folder)
        return finemap(**options, progress=progress).folder

    def _is_of_this_run(self, record: Record) -> bool:
        """Whether an analysis was made from the run, and from its `genes.tsv` as that is now."""
        has_same_genes = record["inputs"][RUN][0]["sha256"] == sha256_of(self.run.folder / GENES.file)
        return has_same_genes and sources_of(record["identity"])[RUN] == result_id(self.run.folder, self.run.record)

    def _has_same_calls(self, record: Record) -> bool:
        """Whether an analysis of this run started from the calls that this one starts from."""
        calls_id = sha256_of(self.sharing_file) if self.sharing_file else None
        return sources_of(record["identity"]).get(BORROWED_CALLS) == calls_id

    def _test_genes(self, gwas: AlignedGwas, egenes: pd.DataFrame, row_groups: list[int]) -> pd.DataFrame:
        rows = []
        for (cell_type, gene_id), variants in genes_in(self.variants_file, row_groups):
            egene = cast(pd.Series, egenes.loc[cell_type, gene_id])
            expression_sd = 1.0
            if self.run.settings.transform == "none":  # every other transform standardises
                frequency = numbers(variants["effect_allele_freq"])
                expression_sd = trait_sd(numbers(variants["se"]), frequency, egene["n_donors"])
            labels = {"cell_type": cell_type, "gene_id": gene_id, "gene_name": egene["gene_name"]}
            signals = signal_rows(variants, str(egene["variant_id"]), gwas, PRIOR_SD * expression_sd, self.settings)
            rows += [labels | signal for signal in signals]
        return pd.DataFrame(rows)

    def _summary(self, signals: pd.DataFrame, gwas: AlignedGwas) -> list[str]:
        genes = signals["colocalised"][signals["signal"] == "gene"]
        sets = signals["colocalised"][signals["signal"] == "credible_set"]
        counts = gwas.matched.counts
        sentences = [
            f"{genes.sum():,} of {len(genes):,} {self._noun}s and {sets.sum():,} of {len(sets):,} credible sets "
            f"colocalise: their H4 is at least {self.settings.min_h4:g}, even at "
            f"p12 = {self.settings.cautious_priors[2]:g}.",
            f"The GWAS has {counts['shared']:,} of the {counts['our_variants']:,} variants tested for these "
            f"{self._noun}s.",
            f"Its trait is {self.gwas.trait}. A causal effect on it has a prior standard deviation of "
            f"{gwas.prior_sd:.3g}, {gwas.record['scale']}.",
            "The GWAS comes without LD, so it is taken to have at most one causal variant per region.",
        ]
        if n_flagged := (signals["flag"] != "ok").sum():
            sentences.append(f"{n_flagged:,} rows lack important variants or exact p-values: see the column flag.")
        if n_unsigned := counts["without_sign"]:
            sentences.append(f"For {n_unsigned:,} shared variants the GWAS's effect allele, and direction, is unknown.")
        return sentences
