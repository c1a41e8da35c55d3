"""What `replicate` prints, and its section of the report."""

import math
from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.replicate.settings import ReplicateSettings
from cellqtl.commands.replicate.tables import BY_RANK, LEADS, SUMMARY, WHY_NOT_TESTABLE, ReplicateRecord, Replication
from cellqtl.figures.chart import bars
from cellqtl.reporting.listing import Listing, listing
from cellqtl.reporting.markup import Section, note, row, table
from cellqtl.reporting.text import text_table
from cellqtl.results.joint_results import call_noun, sentence_case

_SHOWN = ["gene_id", "cell_type", "variant_id", "beta", "beta_reference", "p_reference", "outcome", "status"]
_HEADINGS = {
    "n_testable": "testable",
    "n_replicated": "replicated",
    "n_opposite": "opposite sign",
    "same_sign_rate": "share with the same sign",
    "pi1": "pi1",
    "effect_correlation": "correlation of effects",
}


def summary(outcome: Replication) -> Iterator[str]:
    noun = call_noun(outcome.folder, outcome.record["settings"])
    if outcome.pairs.empty:
        yield f"The run has no {noun}s, so there is nothing to replicate. The tables in {outcome.folder} list none."
        return
    shown = outcome.summary[["cell_type", "n_egenes", "n_testable", "n_replicated"]].assign(
        rate=[_number(rate, ".1%") for rate in outcome.summary["replication_rate"]],
        opposite=outcome.summary["n_opposite"],
        pi1=[_number(pi1, ".2f") for pi1 in outcome.summary["pi1"]],
        correlation=[_number(r, ".2f") for r in outcome.summary["effect_correlation"]],
    )
    header = ["cell type", f"{noun}s", "testable", "replicated", "rate", "opposite", "pi1", "effect r"]
    yield text_table(header, shown.to_numpy(object).tolist())
    yield _rule(ReplicateSettings.as_recorded(outcome.record["settings"]), noun)
    for name, reason in WHY_NOT_TESTABLE.items():
        if n_egenes := outcome.summary[f"n_{name}"].sum():
            yield f"For {n_egenes:,} of the {noun}s, {reason}."
    if outcome.summary["n_no_sign"].any():
        yield "Leads without a sign still count for pi1. Name the reference's effect allele with --reference-columns."
    yield from outcome.record["notes"]
    yield f"{LEADS.file}, {SUMMARY.file} and {BY_RANK.file} are in {outcome.folder}."


def section(folder: Path, record: ReplicateRecord) -> Section:
    settings, rates = ReplicateSettings.as_recorded(record["settings"]), SUMMARY.read(folder)
    noun = call_noun(folder, record["settings"])
    headings = {"cell_type": "cell type", "n_egenes": f"{noun}s", **_HEADINGS}
    percent = 100 * rates["replication_rate"]
    labels = ["none testable" if math.isnan(value) else f"{value:.0f}%" for value in percent]
    title = sentence_case(f"{noun}s that replicate")
    chart = bars(title, "% of those testable", list(rates["cell_type"]), {"": percent}, labels)
    references = ", ".join(Path(path).name for path in settings.reference)
    content: list[str | Listing] = [
        note(f"The reference is {references}. {_rule(settings, noun)}"),
        *map(note, record["notes"]),
        row(chart),
        table(headings.values(), rates[list(headings)].itertuples(index=False)),
        listing("Replication of each lead", LEADS.read(folder), LEADS, _SHOWN, order="p_reference"),
    ]
    return Section("Replication", content, is_check=True)


def _rule(settings: ReplicateSettings, noun: str) -> str:
    fdr = settings.replication_fdr
    return sentence_case(
        f"{noun}s replicate if their lead has an FDR under {fdr:g} in the reference, and the same sign."
    )


def _number(value: float, style: str) -> str:
    return "NA" if math.isnan(value) else format(value, style)
