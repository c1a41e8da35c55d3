"""The page's second part: can the result be trusted?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from cellqtl.errors import InputError
from cellqtl.figures.chart import Chart
from cellqtl.reporting import charts, model_charts
from cellqtl.reporting.listing import Listing, listing
from cellqtl.reporting.markup import Html, note, row, table, tag
from cellqtl.reporting.view import View
from cellqtl.results.tables import SWAPS

_REASONS = {"maf": "rare", "hwe": "out of Hardy-Weinberg equilibrium", "call_rate": "too many missing calls"}
_REASONS |= {"other_donors": "donor missing from an input"}


def trust(view: View) -> Iterator[str | Chart | Listing]:
    yield _overview(view)
    yield tag("h3", "Calibration")
    shape = "be flat but for a peak at 0" if view.settings.permutations else "peak at 0 and, with Bonferroni's p, at 1"
    weighted = " This gene test favours leads near the TSS by design." if view.settings.gene_test == "distance" else ""
    yield note(f"The histogram should {shape}. Real eQTLs gather near the TSS.{weighted}")
    yield _panels(view, [charts.qq, charts.p_values, charts.tss_distance])
    yield tag("h3", "Sample swaps")
    yield tag("p", view.record["sample_swaps"]["note"])
    if view.record["sample_swaps"]["n_flagged"]:
        headings = {"donor": "labelled as", "best_donor": "fits better", "log_lr": "log likelihood ratio"}
        yield listing("Suspected swaps", SWAPS.read(view.folder), SWAPS, ["sample", *headings], headings=headings)
    yield tag("h3", "What each filter removed")
    yield _by_cell_type(view, partial(_losses, view))
    yield tag("h3", "Samples, variance and factors")
    factors = model_charts.factor_choice, model_charts.factor_relevance, model_charts.factor_correlations
    yield _panels(view, [charts.cells_per_sample, charts.variance_shares, *factors])
    if "p_reference" in view.tested:
        yield tag("h3", "Conditional FDR")
        yield note(f"Where the reference helps, {view.noun}s reach further left at the top than at the bottom.")
        yield _panels(view, [charts.guidance])


def _by_cell_type(view: View, content: Callable[[str], str]) -> Html:
    """A panel for each mapped cell type. The page shows one at a time."""
    panels = (tag("div", tag("h4", name), content(name), class_="panel") for name in view.tested_by_type)
    return tag("div", *panels, class_="panels")


def _panels(view: View, plots: Sequence[Callable[[View, str], Chart]]) -> Html:
    def panel(name: str) -> Html:
        drawn = []
        for plot in plots:
            with suppress(InputError):  # the run has no such data
                drawn.append(plot(view, name))
        return row(*drawn)

    return _by_cell_type(view, panel)


def _overview(view: View) -> Html:
    calls = ["own calls", "borrowed calls"] if view.joint else [f"{view.noun}s"]
    header = "cell type", "donors", "samples", "factors", "genes tested", *calls, "null share π0 (errs high)"
    estimates_pi0 = view.settings.fdr_method in ("adaptive", "storey")  # the other corrections take it as 1
    pi0 = [
        record.get("pi0") if estimates_pi0 and not record["fdr_note"] else None for record in view.cell_types.values()
    ]
    # A cell type that is not mapped has no number of factors, not even 0.
    n_factors = [record.get("n_factors") for record in view.cell_types.values()]
    rows = view.summary.assign(n_factors=np.array(n_factors, float), pi0=np.array(pi0, float))
    return table(header, rows.itertuples(index=False))


def _losses(view: View, cell_type: str) -> Html:
    """How many cells, donors, samples, genes and variants a cell type used, and why it lost the others."""
    record, donors = view.cell_types[cell_type], view.record["donors"]

    def removed(prefix: str) -> dict[str, int]:
        return {why.removeprefix(prefix): n for why, n in record["removed"].items() if why.startswith(prefix)}

    genes, variants = dict(record["genes"]), dict(record["variants_in_windows"])
    lost_donors = {
        "missing from an input": donors["given"] - donors["in_all_inputs"],
        "no usable sample of this cell type": donors["in_all_inputs"] - record["n_donors"],
    }
    lost_samples = removed("samples_") | {why: len(names) for why, names in record["left_out"].items()}
    rows = [
        _loss_row("donors", record["n_donors"], lost_donors),
        _loss_row("samples", record["n_samples"], lost_samples),
        _loss_row("genes", genes.pop("tested", 0), genes),
        _loss_row("variants in the windows", variants.pop("kept", 0), variants),
    ]
    if "n_cells" in view.samples:
        n_cells = view.samples["n_cells"][view.samples["cell_type"] == cell_type].sum()
        rows.insert(0, _loss_row("cells", n_cells, removed("cells_")))
    return table(["", "used", "removed", "why"], rows)


def _loss_row(things: str, n_used: float, lost: dict[str, int]) -> tuple[str, float, int, str]:
    reasons = [f"{_REASONS.get(why, why.replace('_', ' '))}: {n:,}" for why, n in lost.items() if n]
    return things, n_used, sum(lost.values()), "; ".join(reasons)
