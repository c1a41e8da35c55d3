"""What `compare` prints."""

import math
from collections.abc import Iterator

from cellqtl.commands.compare.command import Comparison
from cellqtl.commands.compare.tables import MEASURES, PLOT_FILE, SUMMARY
from cellqtl.reporting.text import text_table
from cellqtl.results.joint_results import own_call_noun

_COUNTS = {"found": "true", "gain": "gain"}
_SHARES = {"power": "power", "false_share": "false share"}


def summary(outcome: Comparison) -> Iterator[str]:
    noun = own_call_noun(outcome.summary["cell_type"].nunique())
    measures = {"n_egenes": f"{noun}s", **_COUNTS, **_SHARES}
    headings = {name: heading for name, heading in measures.items() if name in outcome.summary}
    for labels, workflows in outcome.summary.groupby(["comparison", "design", "cell_type"], sort=False):
        comparison, design, cell_type = labels
        yield f"\n{design}, {cell_type}" if comparison == "grid" else f"\n{comparison}, {design}, {cell_type}"
        rows = []
        for row in workflows.to_dict("records"):
            estimates = [_estimate(row[name], row[f"{name}_se"], is_share=name in _SHARES) for name in headings]
            rows.append([row["workflow"], row["n_replicates"], *estimates])
        yield text_table(["workflow", "replicates", *headings.values()], rows)
    yield "\nStandard errors are in brackets. The gain is over the first workflow, on the same cohorts."
    if "found" not in outcome.summary:
        yield f"Without a truth, a gain may be one of false {noun}s. --shuffle-donors gives a negative control."
    yield f"{MEASURES.file}, {SUMMARY.file} and {PLOT_FILE} are in {outcome.folder}."


def _estimate(mean: float, error: float, *, is_share: bool) -> str:
    if math.isnan(error):  # a single replicate
        return f"{mean:.3f}" if is_share else f"{mean:,.0f}"
    return f"{mean:.3f} ({error:.3f})" if is_share else f"{mean:,.1f} ({error:.1f})"
