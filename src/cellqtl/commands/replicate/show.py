"""What `replicate` prints, and its section of the report."""

import math
from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.replicate.settings import ReplicateSettings
from cellqtl.commands.replicate.tables import BY_RANK, LEADS, SUMMARY, WHY_NOT_TESTABLE, ReplicateRecord, Replication
from cellqtl.figures.chart import bars
from cellqtl.reporting.markup import Section, note, row, table
from cellqtl.reporting.text import text_table

_HEADINGS = {
    "cell_type": "cell type",
    "n_egenes": "eGenes",
    "n_testable": "testable",
    "n_replicated": "replicated",
    "n_opposite": "opposite sign",
    "same_sign_rate": "share with the same sign",
    "pi1": "pi1",
    "effect_correlation": "correlation of effects",
}


def summary(outcome: Replication) -> Iterator[str]:
    if outcome.pairs.empty:
        yield f"The run has no eGenes, so there is nothing to replicate. The tables in {outcome.folder} list none."
        return
    shown = outcome.summary[["cell_type", "n_egenes", "n_testable", "n_replicated"]].assign(
        rate=[_number(rate, ".1%") for rate in outcome.summary["replication_rate"]],
        opposite=outcome.summary["n_opposite"],
        pi1=[_number(pi1, ".2f") for pi1 in outcome.summary["pi1"]],
        correlation=[_number(r, ".2f") for r in outcome.summary["effect_correlation"]],
    )
    header = ["cell type", "eGenes", "testable", "replicated", "rate", "opposite", "pi1", "effect r"]
    yield text_table(header, shown.to_numpy(object).tolist())
    yield _rule(ReplicateSettings.as_recorded(outcome.record["settings"]))
    for name, reason in WHY_NOT_TESTABLE.items():
        if n_egenes := outcome.summary[f"n_{name}"].sum():
            yield f"For {n_egenes:,} of the eGenes, {reason}."
    if outcome.summary["n_no_sign"].any():
        yield "Leads without a sign still count for pi1. Name the reference's effect allele with --reference-columns."
    yield from outcome.record["notes"]
    yield f"{LEADS.file}, {SUMMARY.file} and {BY_RANK.file} are in {outcome.folder}."


def section(folder: Path, record: ReplicateRecord) -> Section:
    settings, rates = ReplicateSettings.as_recorded(record["settings"]), SUMMARY.read(folder)
    percent = 100 * rates["replication_rate"]
    labels = ["none testable" if math.isnan(value) else f"{value:.0f}%" for value in percent]
    chart = bars("eGenes that replicate", "% of those testable", list(rates["cell_type"]), {"": percent}, labels)
    references = ", ".join(Path(path).name for path in settings.reference)
    content = [
        note(f"The reference is {references}. {_rule(settings)}"),
        *map(note, record["notes"]),
        row(chart),
        table(_HEADINGS.values(), rates[list(_HEADINGS)].itertuples(index=False)),
    ]
    return Section("Replication", content, is_check=True)


def _rule(settings: ReplicateSettings) -> str:
    fdr = settings.replication_fdr
    return f"An eGene replicates if its lead has an FDR under {fdr:g} in the reference, and the same sign."


def _number(value: float, style: str) -> str:
    return "NA" if math.isnan(value) else format(value, style)
