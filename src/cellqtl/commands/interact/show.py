"""What `interact` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from cellqtl.commands.interact.settings import CELL_TYPE, InteractSettings
from cellqtl.commands.interact.tables import (
    EXPRESSION_BY_COPIES,
    INTERACTION_EFFECTS,
    INTERACTIONS,
    READS,
    Interactions,
    InteractRecord,
)
from cellqtl.reporting.listing import Listing, listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_TITLE = "Interactions"
_SHOWN = ["gene_id", "cell_type", "other_cell_type", "is_interaction", "variant_id", "term", "baseline", "shape"]
_SHOWN += ["difference", "se", "p_interaction", "q", "status"]
_HEADINGS = {"other_cell_type": "against", "is_interaction": "interaction", "p_interaction": "p"}
_SHOWN_OF_EFFECTS = ["gene_id", "cell_type", "variant_id", "level", "baseline", "axis", "position", "beta", "beta_se"]
_SHOWN_OF_EFFECTS += ["difference", "se", *EXPRESSION_BY_COPIES]
_COPIES = ("0 copies", "1 copy", "2 copies")
_EFFECTS = {"log2_afc": "log2 fold change", "phenotype": "effect on the phenotype"}
_CELL_TYPE_METHOD = (
    "Each lead's allelic fold change was compared between cell types with errors clustered by family, conditional on "
    "the lead having been chosen."
)
_PAIR_METHOD = (
    "Genotype by trait was tested on untransformed expression, with both main effects and errors clustered by family."
)
_STATE_METHOD = (
    "Each donor's slope of expression along the cell state was taken from a Poisson model of single cells with an "
    "intercept for each donor and run, for a trend and for peaks, and was regressed on genotype with errors clustered "
    "by family."
)
_WINDOW_METHOD = "Gene-level p-values came from flipping the signs of families' scores."


def summary(outcome: Interactions) -> Iterator[str]:
    yield _headline(outcome.tests, outcome.folder, outcome.record)
    yield from _details(outcome.record)
    if len(outcome.effects):
        yield f"{INTERACTIONS.file} and {INTERACTION_EFFECTS.file} are in {outcome.folder}."
    else:
        yield f"{INTERACTIONS.file} is in {outcome.folder}."


def section(folder: Path, record: InteractRecord) -> Section:
    settings, tests = InteractSettings.as_recorded(record["settings"]), INTERACTIONS.read(folder)
    method = _STATE_METHOD if _is_state(record) else _PAIR_METHOD
    if _is_state(record) or not settings.leads:
        method += f" {_WINDOW_METHOD}"
    text = " ".join([_headline(tests, folder, record), *_details(record)])
    rows = listing(_TITLE, tests, INTERACTIONS, _SHOWN, order="p_interaction", note=_note(record), headings=_HEADINGS)
    content: list[str | Listing] = [tag("p", text), rows, *_effects_of_hits(folder, tests, record)]
    return Section(_TITLE, content, method=_CELL_TYPE_METHOD if settings.with_ == CELL_TYPE else method)


def effects_of_hits(folder: Path, tests: pd.DataFrame) -> pd.DataFrame:
    """The rows of `interaction_effects.tsv` whose gene is an interaction. The first folder format has none."""
    if not (folder / INTERACTION_EFFECTS.file).exists():
        return pd.DataFrame()
    return INTERACTION_EFFECTS.read(folder).merge(tests.loc[tests["is_interaction"], ["cell_type", "gene_id"]])


def effect_name(record: InteractRecord) -> str:
    """What `beta` is."""
    tested = [of_type for of_type in record.get("cell_types", {}).values() if "unit" in of_type]
    return " or ".join(dict.fromkeys(_EFFECTS[of_type["unit"]] for of_type in tested)) or "effect"


def expression_name(record: InteractRecord) -> str:
    """The unit of the fitted expression."""
    return f"reads in {READS:,}" if record["inputs"].get("cells") else "expression"


def _effects_of_hits(folder: Path, tests: pd.DataFrame, record: InteractRecord) -> Iterator[Listing]:
    if len(effects := effects_of_hits(folder, tests)):
        where = "each fifth of the cells along its axis" if _is_state(record) else "each level"
        trait = InteractSettings.as_recorded(record["settings"]).with_
        yield listing(
            "Effects of the interactions",
            effects,
            INTERACTION_EFFECTS,
            _SHOWN_OF_EFFECTS,
            note=f"Each interaction's effect in {where}. {INTERACTION_EFFECTS.file} has these rows.",
            headings={"beta": effect_name(record), "beta_se": "its se", "level": trait}
            | {
                name: f"{expression_name(record)}, {copies}"
                for name, copies in zip(EXPRESSION_BY_COPIES, _COPIES, strict=True)
            },
        )


def _is_state(record: InteractRecord) -> bool:
    return any("axes" in of_type for of_type in record.get("cell_types", {}).values())


def _note(record: InteractRecord) -> str:
    trait = InteractSettings.as_recorded(record["settings"]).with_
    if trait == CELL_TYPE:
        return "The difference is the effect allele's log2 fold change in the cell type, less that in the other one."
    change = f"The difference is the change in the effect allele's {effect_name(record)}"
    if _is_state(record):
        return f"{change} for each unit of the term. An effect whose shape is a peak may have none."
    return f"{change}: for each unit of {trait} if that is a number, or else from the baseline to the term."


def _headline(tests: pd.DataFrame, folder: Path, record: InteractRecord) -> str:
    if tests.empty:
        return f"The run has no {call_noun(folder, record['settings'])}s, so there is no lead to test."
    settings = InteractSettings.as_recorded(record["settings"])
    n_hits, n_tested = tests["is_interaction"].sum(), (tests["status"] == "tested").sum()
    trait = "the cell type" if settings.with_ == CELL_TYPE else settings.with_
    return f"{n_hits:,} of {n_tested:,} tests show an effect that depends on {trait}, at an FDR of {settings.fdr:g}."


def _details(record: InteractRecord) -> Iterator[str]:
    """The baseline or the cells, the cell types that were not tested, and the notes."""
    by_type = record.get("cell_types", {}).values()
    baselines = dict.fromkeys(of_type.get("baseline") for of_type in by_type)
    if levels := [level for level in baselines if isinstance(level, str)]:
        yield f"Differences are from the baseline, {' or '.join(levels)}."
    if _is_state(record):
        n_cells = sum(of_type.get("n_cells", 0) for of_type in by_type)
        n_lacking = sum(of_type.get("n_cells_without_state", 0) for of_type in by_type)
        yield f"The tests used {n_cells:,} cells" + (
            f", and left out {n_lacking:,} without a value." if n_lacking else "."
        )
    for name, of_type in record.get("cell_types", {}).items():
        if "not_tested" in of_type:
            yield f"{name} was not tested: {of_type['not_tested']}."
    yield from record["notes"]
