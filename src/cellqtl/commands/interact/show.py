"""What `interact` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.commands.interact.tables import INTERACTIONS, Interactions, InteractRecord
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_TITLE = "Interactions"
_SHOWN = ["gene_id", "cell_type", "other_cell_type", "is_interaction", "variant_id", "term", "difference", "se"]
_SHOWN += ["p_interaction", "q", "status"]
_HEADINGS = {"other_cell_type": "against", "is_interaction": "interaction", "p_interaction": "p"}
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
    trait_method = _PAIR_METHOD if settings.leads else _WINDOW_METHOD
    method = _CELL_TYPE_METHOD if settings.with_ == CELL_TYPE else trait_method
    rows = listing(_TITLE, tests, INTERACTIONS, _SHOWN, order="p_interaction", note=_note(record), headings=_HEADINGS)
    return Section(_TITLE, [tag("p", _headline(tests, folder, record)), rows], method=method)


def _note(record: InteractRecord) -> str:
    trait = InteractSettings.as_recorded(record["settings"]).with_
    if trait == CELL_TYPE:
        return "The difference is the effect allele's log2 fold change in the cell type, less that in the other one."
    tested = [of_type for of_type in record.get("cell_types", {}).values() if "unit" in of_type]
    units = {"log2_afc": "log2 fold change", "phenotype": "effect on the phenotype"}
    effect = " or ".join(dict.fromkeys(units[of_type["unit"]] for of_type in tested)) or "effect"
    return (
        f"The difference is the change in the effect allele's {effect}: for each unit of {trait} if that is a number, "
        "or else from its first level to the term."
    )


def _headline(tests: pd.DataFrame, folder: Path, record: InteractRecord) -> str:
    if tests.empty:
        return f"The run has no {call_noun(folder, record['settings'])}s, so there is no lead to test."
    settings = InteractSettings.as_recorded(record["settings"])
    n_hits, n_tested = tests["is_interaction"].sum(), (tests["status"] == "tested").sum()
    trait = "the cell type" if settings.with_ == CELL_TYPE else settings.with_
    return f"{n_hits:,} of {n_tested:,} tests show an effect that depends on {trait}, at an FDR of {settings.fdr:g}."
