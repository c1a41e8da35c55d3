"""`coloc`: whether a finished run's eGenes share their causal variants with a GWAS."""

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from cellqtl.cis.references import build_of_run
from cellqtl.commands.coloc.settings import ColocSettings
from cellqtl.commands.coloc.signals import COLUMNS, distinct_variants, genes_in, signal_rows, whole_gene_groups
from cellqtl.commands.coloc.statistics import trait_sd
from cellqtl.commands.finemap.command import finemap
from cellqtl.commands.finemap.settings import FinemapSettings
from cellqtl.commands.finemap.tables import VARIANTS
from cellqtl.errors import InputError
from cellqtl.followup.legacy import FollowUp, is_of_run, run_files, stage_table
from cellqtl.io.chromosomes import had_plink_codes
from cellqtl.io.sumstats.gwas_layouts import Gwas, open_gwas
from cellqtl.io.sumstats.gwas_matching import match_gwas
from cellqtl.io.sumstats.matching import other_build
from cellqtl.io.sumstats.stream import numbers
from cellqtl.results.files import read_result_table
from cellqtl.results.record import read_record
from cellqtl.results.result import Result, open_result
from cellqtl.running.checkpoints import read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.reopening import INPUTS, ReopeningSettings

logger = logging.getLogger(__name__)

_FILE = "coloc.tsv"
_PRIOR_SD, _PRIOR_SD_OF_LOG_ODDS = 0.15, 0.2
"""Of a causal variant's effect: in standard deviations of a quantitative trait, and in log odds."""
_SD_OF_BALANCED_STUDY = 2.0
"""With as many cases as controls, log odds have the standard errors of a quantitative trait with this spread."""


@dataclass(frozen=True)
class Colocalised(FollowUp):
    signals: pd.DataFrame = field(repr=False)
    """A row per cell type and eGene, and one for each of its credible sets."""


def coloc(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Colocalised:
    """Test whether eGenes share a causal variant with a GWAS. The keywords are the flags of `cellqtl coloc`."""
    settings = ColocSettings.resolve(folder=folder, **options)
    run, gwas = open_result(settings.folder), open_gwas(settings.gwas, settings.gwas_columns)
    if gwas.build and (ours := build_of_run(run.record)) and gwas.build != ours:
        raise other_build(str(settings.gwas), f"it is on {gwas.build}, and ours are on {ours}")
    gwas = replace(gwas, n=settings.gwas_n or gwas.n)
    gwas = replace(gwas, trait=_trait(gwas, settings))
    fine_mapped = _fine_mapped(settings, progress)
    inputs: dict[str, Any] = {name: [] for name in INPUTS}  # not read here, so their paths do not tell runs apart
    inputs |= {"gwas": gwas.table.files + ([gwas.metadata] if gwas.metadata else []), "finemap": fine_mapped}
    with Launch("coloc", settings, progress) as launch:
        work = partial(_write, run=run, gwas=gwas, fine_mapped=fine_mapped, settings=settings)
        launch.write(work, inputs=inputs | {"run": run_files(settings.folder)}, outputs=[_FILE])
    return Colocalised.of(launch, read_result_table(settings.out / _FILE, COLUMNS))


def _trait(gwas: Gwas, settings: ColocSettings) -> str:
    given = "quantitative" if settings.gwas_sd else None if settings.gwas_trait == "auto" else settings.gwas_trait
    if given and gwas.trait and given != gwas.trait:
        raise InputError(
            f"The columns of {settings.gwas} are those of a {gwas.trait} trait, not a {given} one. Leave out "
            "--gwas-trait and --gwas-sd. A case-control study that was fitted by linear regression is quantitative."
        )
    if (trait := given or gwas.trait or (None if gwas.has_effects else "quantitative")) is None:
        raise InputError(
            f"{settings.gwas} does not show the scale of its effects, on which their prior depends. Give "
            "--gwas-trait binary if they are log odds or log hazards, or else --gwas-trait quantitative."
        )
    needs_n = not gwas.has_effects or (trait == "quantitative" and not settings.gwas_sd)
    if needs_n and not gwas.n and "n" not in gwas.table.columns.by_role:
        raise _unknown_scale(gwas)
    return trait


def _unknown_scale(gwas: Gwas) -> InputError:
    instead = ", or the trait's standard deviation with --gwas-sd (1 if it was standardised)" * gwas.has_effects
    return InputError(
        f"{gwas.table.path} has no sample sizes, so the trait's scale is unknown. Give --gwas-n{instead}."
    )


def _fine_mapped(settings: ColocSettings, progress: Progress | None) -> Path:
    """This run's table of fine-mapped variants. One that was deleted is made again with its own settings."""
    run = open_result(settings.folder)
    own: dict[str, Any] = {}
    for folder in (settings.folder, settings.out):
        record = read_record(folder / "finemap.json")
        if record and is_of_run(record, run):
            if (folder / VARIANTS.file).exists():
                return folder / VARIANTS.file
            names = FinemapSettings.model_fields.keys() - ReopeningSettings.model_fields.keys()
            own = {name: record["settings"].get(name) for name in names}
    logger.info("Fine-mapping first, since %s has no current result of `cellqtl finemap`.", settings.folder)
    passed = {name: getattr(settings, name) for name in ReopeningSettings.model_fields}
    passed["overwrite"] = settings.overwrite or bool(own)
    return finemap(**passed | own, progress=progress).folder / VARIANTS.file


def _write(session: Session, *, run: Result, gwas: Gwas, fine_mapped: Path, settings: ColocSettings) -> None:
    has_egenes = pq.read_metadata(fine_mapped).num_rows > 0
    signals = read_checkpoints(_test(session, run, gwas, fine_mapped, settings) if has_egenes else [], COLUMNS)
    signals = signals.astype({name: "Int64" for name, kind in COLUMNS.items() if kind == "int64"})
    session.record["summary"] = (
        _summary(signals, session.record["gwas"], settings) if has_egenes else ["The run has no eGenes to colocalise."]
    )
    stage_table(session, signals, _FILE)


def _test(session: Session, run: Result, gwas: Gwas, fine_mapped: Path, settings: ColocSettings) -> list[Path]:
    with session.stage("matching"):
        session.progress("Reading the GWAS", 0)
        variants = distinct_variants(fine_mapped)
        matched = match_gwas(gwas.table, variants.reset_index(drop=True), plink_codes=had_plink_codes(run.record))
        session.progress("Reading the GWAS", 1)
    effects = _completed(matched.effects, variants["effect_allele_freq"].to_numpy(), gwas, settings)
    prior_sd, scale = _gwas_prior(effects, gwas, settings)
    columns = gwas.table.columns
    session.record["gwas"] = matched.counts | {"layout": columns.layout, "columns": columns.by_role}
    session.record["gwas"] |= {"build": gwas.build, "trait": gwas.trait, "prior_sd": prior_sd, "scale": scale}
    test = partial(signal_rows, gwas=replace(matched, effects=effects), gwas_prior_sd=prior_sd, settings=settings)

    egenes = run.genes[run.genes["is_egene"]].set_index(["cell_type", "gene_id"])

    def work(groups: list[int]) -> pd.DataFrame:
        rows = []
        for (cell_type, gene_id), gene in genes_in(fine_mapped, groups):
            about, sd = egenes.loc[cell_type, gene_id], 1.0
            if run.record["settings"]["transform"] == "none":  # the others standardise
                sd = trait_sd(numbers(gene["se"]), numbers(gene["effect_allele_freq"]), about["n_donors"])
            names = {"cell_type": cell_type, "gene_id": gene_id, "gene_name": about["gene_name"]}
            rows += [
                names | row for row in test(gene, str(about["variant_id"]), variants, eqtl_prior_sd=_PRIOR_SD * sd)
            ]
        return pd.DataFrame(rows)

    # The work is pandas' look-ups, which threads cannot share safely.
    return run_with_checkpoints(session, "Colocalising", whole_gene_groups(fine_mapped), lambda _: work, threads=1)


def _completed(effects: pd.DataFrame, our_frequencies: np.ndarray, gwas: Gwas, settings: ColocSettings) -> pd.DataFrame:
    """Our donors' frequencies stand in for missing ones, and frequencies give the standard errors that are missing."""
    frequency = effects["frequency"].where(effects["frequency"].between(0, 1, inclusive="neither"))
    frequency = frequency.fillna(pd.Series(our_frequencies[effects.index], effects.index))
    spread = np.sqrt(2 * frequency * (1 - frequency))
    n = effects["n"].where((effects["n"] > 0) & (settings.gwas_n is None))
    n = n.fillna(gwas.n or n.dropna().median())
    beta, z = effects["beta"], effects["z"]
    if gwas.has_effects or effects["se"].notna().any():
        se = effects["se"].fillna((effects["se"] * spread).dropna().median() / spread)
        z = z.mask(effects["floored"], np.fmax(z, effects["effect_size"] / se))
    elif n.isna().all():
        raise _unknown_scale(gwas)
    else:
        sd = _SD_OF_BALANCED_STUDY if gwas.trait == "binary" else settings.gwas_sd or 1.0
        se = sd / (spread * np.sqrt(n))
        beta = beta * z * se
    return effects.assign(frequency=frequency, beta=beta, se=se, z=z, n=n).dropna(subset="se")


def _gwas_prior(effects: pd.DataFrame, gwas: Gwas, settings: ColocSettings) -> tuple[float, str]:
    """The prior standard deviation of an effect, and its reason in words."""
    if gwas.trait == "binary":
        return _PRIOR_SD_OF_LOG_ODDS, "in log odds"
    sd = settings.gwas_sd or trait_sd(*effects[["se", "frequency", "n"]].to_numpy(np.float64).T)
    if np.isnan(sd):
        raise _unknown_scale(gwas)
    source = "as given" if settings.gwas_sd else "estimated from its standard errors"
    return _PRIOR_SD * sd, f"or {_PRIOR_SD} times the trait's ({sd:.3g}, {source})"


def _summary(signals: pd.DataFrame, gwas: dict[str, Any], settings: ColocSettings) -> list[str]:
    genes, sets = (signals[signals["signal"] == kind] for kind in ("gene", "credible_set"))
    cautious_p12 = min(settings.p12, settings.cautious_p12)
    sentences = [
        f"{genes['colocalised'].sum():,} of {len(genes):,} eGenes and {sets['colocalised'].sum():,} of {len(sets):,} "
        f"credible sets colocalise (H4 of at least {settings.min_h4:g}, even at p12 = {cautious_p12:g}).",
        f"The GWAS has {gwas['shared']:,} of their {gwas['our_variants']:,} variants.",
        f"Its trait is {gwas['trait']}: effects have a prior standard deviation of {gwas['prior_sd']:.3g}, "
        f"{gwas['scale']}.",
        "It is taken to have at most one causal variant per region, since it comes without LD.",
    ]
    if n_flagged := (signals["flag"] != "ok").sum():
        sentences.append(f"{n_flagged:,} rows lack important variants or exact p-values: see the column flag.")
    if gwas["without_sign"]:
        sentences.append(f"{gwas['without_sign']:,} shared variants have no sure effect allele, and so no direction.")
    return sentences
