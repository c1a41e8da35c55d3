"""What a reader should know before believing the result, in plain words."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from cellqtl.errors import examples
from cellqtl.reporting.view import View
from cellqtl.results.record import Record

_FEW_DONORS = 40
_CALLS_WITHOUT_EGENES = (
    "The test of all cell types together confirms none of the calls. Each type has its own FDR, so among several "
    "types a few calls can arise by chance."
)
_ONLY_BORROWED = "there is no own call, so every borrowed call depends on the model of sharing between cell types."


def problems(view: View, follow_ups: Mapping[str, Record]) -> list[str]:
    """The report's warnings, as sentences. A problem that several cell types share is said once, with their names."""
    affected: dict[str, list[str]] = defaultdict(list)
    if not view.has_findings:
        nothing = "eGene" if view.joint else view.noun
        affected[f"No {nothing} was found. Check the donors' labels, and the numbers of donors and cells below."] = []
    elif view.joint and view.joint.egenes.empty:
        affected[_CALLS_WITHOUT_EGENES] = []
    for warning in view.record["warnings"]:
        if name := next((name for name in view.cell_types if warning.startswith(f"{name}: ")), None):
            affected[warning.removeprefix(f"{name}: ")].append(name)
        else:
            affected.setdefault(warning, [])
    for name, genes in view.tested_by_type.items():
        if view.has_findings and not genes["is_egene"].any():
            has_borrowed_calls = view.n_borrowed_calls.get(name, 0) > 0
            affected[_ONLY_BORROWED if has_borrowed_calls else "no gene was called."].append(name)
        if view.cell_types[name]["n_donors"] < _FEW_DONORS:
            affected[f"with fewer than {_FEW_DONORS} donors, only very strong eQTLs can be found."].append(name)
        if fault := _histogram_fault(genes["p_gene"].to_numpy(float)):
            affected[fault].append(name)
    of_run = [f"{examples(names)}: {text}" if names else text for text, names in affected.items()]
    return of_run + [f"cellqtl {name}: {text}" for name, record in follow_ups.items() for text in record["warnings"]]


def _histogram_fault(p: np.ndarray) -> str | None:
    """What is wrong with the shape of these gene-level p-values, if anything.

    Genes without an eQTL spread evenly from 0 to 1, and those with one rarely pass 0.5. A departure from that counts
    only beyond 5 standard deviations.
    """
    n_upper_half, n_top_quarter = np.count_nonzero(p > 0.5), np.count_nonzero(p > 0.75)
    if n_upper_half - len(p) / 2 > max(2.5 * len(p) ** 0.5, 0.05 * len(p)):
        return "there are more large p-values than chance gives, so the test may be missing eQTLs."
    keeps_falling = n_upper_half / 2 - n_top_quarter > max(2.5 * n_upper_half**0.5, 0.15 * n_upper_half)
    if keeps_falling or (len(p) >= 200 and n_upper_half < 0.05 * len(p)):
        return (
            "large p-values are scarce. Either nearly every gene has an eQTL, or the p-values are too small. "
            "A run with --shuffle-donors should find no eGenes."
        )
    return None
