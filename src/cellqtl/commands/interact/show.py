"""What `interact` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.commands.interact.tables import INTERACTIONS, Interactions, InteractRecord
from cellqtl.followup.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_PAIR = ["cell_type", "gene", "variant_id", "effect_allele"]
_SHOWN = [*_PAIR, "other_cell_type", "term", "difference", "p_interaction", "q"]
_HEADINGS = {"variant_id": "variant", "other_cell_type": "against", "p_interaction": "p"}
_CELL_TYPE_METHOD = (
    "Each lead's allelic fold change was compared between cell types with errors clustered by family, conditional on "
    "the lead having been chosen."
)
_PAIR_METHOD = (
    "Genotype by trait was tested on untransformed expression, with both main effects and errors clustered by family."
)
_WINDOW_METHOD = f"{_PAIR_METHOD} Gene-level p-values came from flipping the signs of families' scores."


def summary(outcome: Interactions) -> Iterator[str]:
    yield _headline(outcome.tests, outcome.folder, outcome.record)
    yield from outcome.record["notes"]
    yield f"{INTERACTIONS.file} is in {outcome.folder}."


def section(folder: Path, record: InteractRecord) -> Section:
    settings, tests = InteractSettings.as_recorded(record["settings"]), INTERACTIONS.read(folder)
    hits = tests.query("is_interaction").sort_values("p_interaction")
    trait_method = _PAIR_METHOD if settings.leads else _WINDOW_METHOD
    method = _CELL_TYPE_METHOD if settings.with_ == CELL_TYPE else trait_method
    content = [tag("p", _headline(tests, folder, record)), listing(hits, INTERACTIONS, _SHOWN, **_HEADINGS)]
    return Section("Interactions", content, method=method)


def _headline(tests: pd.DataFrame, folder: Path, record: InteractRecord) -> str:
    if tests.empty:
        return f"The run has no {call_noun(folder, record['settings'])}s, so there is no lead to test."
    settings = InteractSettings.as_recorded(record["settings"])
    n_hits, n_tested = tests["is_interaction"].sum(), (tests["status"] == "tested").sum()
    trait = "the cell type" if settings.with_ == CELL_TYPE else settings.with_
    return f"{n_hits:,} of {n_tested:,} tests show an effect that depends on {trait}, at an FDR of {settings.fdr:g}."
