"""What a reader should know before believing the result, beyond the automatic checks."""

from collections import defaultdict
from collections.abc import Mapping

from cellqtl.errors import examples
from cellqtl.reporting.view import View
from cellqtl.results.record import Record
from cellqtl.results.report_data import DATA_FILE

_CAUSES_OF_NO_FINDINGS = (
    "Donors' labels may not match the genotypes, the genes and the genotypes may be on different genome builds, or "
    "there may be too few donors or cells."
)
_CALLS_WITHOUT_EGENES = (
    "The test of all cell types together confirms none of the calls. Each type has its own FDR, so among several "
    "types a few calls can arise by chance."
)
_ONLY_BORROWED = "there is no own call, so every borrowed call depends on the model of sharing between cell types."


def problems(view: View, follow_ups: Mapping[str, Record]) -> list[str]:
    """The report's warnings, as sentences. A problem that several cell types share is said once, with their names."""
    affected: dict[str, list[str]] = defaultdict(list)
    if not view.settings.shuffle_donors:  # a negative control should find nothing
        affected |= _missing_findings(view)
    for warning in view.record["warnings"]:
        if name := next((name for name in view.cell_types if warning.startswith(f"{name}: ")), None):
            affected[warning.removeprefix(f"{name}: ")].append(name)
        elif not _is_told_by_a_check(warning, view):
            affected.setdefault(warning, [])
    if not view.summaries and view.tested_by_type:
        affected[f"{DATA_FILE} is missing or damaged, so some plots are not shown. Copy the whole folder."] = []
    of_run = [f"{examples(names)}: {text}" if names else text for text, names in affected.items()]
    return of_run + [f"cellqtl {name}: {text}" for name, record in follow_ups.items() for text in record["warnings"]]


def _missing_findings(view: View) -> dict[str, list[str]]:
    if not view.has_findings:
        return {f"No {'eGene' if view.joint else view.noun} was found. {_CAUSES_OF_NO_FINDINGS}": []}
    affected: dict[str, list[str]] = {}
    if view.joint and view.joint.egenes.empty:
        affected[f"{_CALLS_WITHOUT_EGENES} {_CAUSES_OF_NO_FINDINGS}"] = []
    for name, genes in view.tested_by_type.items():
        if not genes["is_egene"].any():
            problem = _ONLY_BORROWED if view.n_borrowed_calls.get(name) else "no gene was called."
            affected.setdefault(problem, []).append(name)
    return affected


def _is_told_by_a_check(warning: str, view: View) -> bool:
    return warning == view.record["sample_swaps"]["note"] or "this is a negative control" in warning
