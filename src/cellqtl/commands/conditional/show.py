"""What `conditional` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.conditional.tables import SIGNALS, Conditional, ConditionalRecord
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_TITLE = "Independent signals"
_NO_CALLS = "The run has no {noun}s, so there are no signals."
_SHOWN = ["gene_id", "cell_type", "rank", "n_signals", "variant_id", "beta", "se", "p_gene"]
_HEADINGS = {"n_signals": "of signals", "variant_id": "lead variant"}
_NOTE = "beta is the effect in one model with the gene's other leads."
_METHOD = (
    "Each {noun}'s independent signals were found by forward and backward selection, repeating the gene-level "
    "test with the other leads as covariates and the variance components refitted without their effects."
)


def summary(outcome: Conditional) -> Iterator[str]:
    noun = call_noun(outcome.folder, outcome.record["settings"])
    if outcome.signals.empty:
        yield _NO_CALLS.format(noun=noun)
    for name, ranks in outcome.signals.groupby("cell_type")["rank"]:
        yield (
            f"{name}: {len(ranks):,} signals in {(ranks == 1).sum():,} {noun}s, of which {(ranks == 2).sum():,} have "
            f"more than one. A signal needed a gene-level p of at most {outcome.record['thresholds'][str(name)]:.2g}."
        )
    yield f"{SIGNALS.file} is in {outcome.folder}."


def section(folder: Path, record: ConditionalRecord) -> Section:
    signals, noun = SIGNALS.read(folder), call_noun(folder, record["settings"])
    if signals.empty:
        return Section(_TITLE, [tag("p", _NO_CALLS.format(noun=noun))])
    n_calls, n_with_several = (signals["rank"] == 1).sum(), (signals["rank"] == 2).sum()
    content = (
        tag("p", f"{n_with_several:,} of {n_calls:,} {noun}s have several signals."),
        listing(_TITLE, signals, SIGNALS, _SHOWN, order="n_signals", descending=True, note=_NOTE, headings=_HEADINGS),
    )
    return Section(_TITLE, content, method=_METHOD.format(noun=noun))
