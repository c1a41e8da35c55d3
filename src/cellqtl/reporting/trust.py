"""The page's second part: can the result be trusted?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from cellqtl.errors import InputError
from cellqtl.figures.chart import Chart
from cellqtl.reporting import charts, model_charts
from cellqtl.reporting.found import by_cell_type
from cellqtl.reporting.markup import Html, note, row, searchable, table, tag
from cellqtl.reporting.view import View
from cellqtl.results.files import SWAPS_FILE, read_result_table

_REASONS = {"maf": "rare", "hwe": "out of Hardy-Weinberg equilibrium", "call_rate": "too many missing calls"}
_REASONS |= {"other_donors": "donor missing from an input"}


def trust(view: View) -> Iterator[str | Chart]:
    yield _overview(view)
    yield tag("h3", "Calibration")
    weighted = " This gene test favours leads near the TSS by design." * (view.settings["gene_test"] == "distance")
    shape = (
        "be flat but for a peak at 0" if view.settings["permutations"] else "peak at 0 and, with Bonferroni's p, at 1"
    )
    yield note(f"The histogram should {shape}. Real eQTLs gather near the TSS.{weighted}")
    yield _panels(view, [charts.qq, charts.p_values, charts.tss_distance])
    yield tag("h3", "Sample swaps")
    yield tag("p", view.record["sample_swaps"]["note"])
    if view.record["sample_swaps"]["n_flagged"]:
        shown = {"sample": "sample", "donor": "labelled as", "best_donor": "fits better"}
        swaps = read_result_table(view.folder / SWAPS_FILE, dict.fromkeys(shown, "string") | {"log_lr": "float64"})
        yield searchable(swaps, shown | {"log_lr": "log likelihood ratio"}, SWAPS_FILE)
    yield tag("h3", "What each filter removed")
    yield _losses(view)
    yield tag("h3", "Samples, variance and factors")
    factors = model_charts.factor_choice, model_charts.factor_relevance, model_charts.factor_correlations
    yield _panels(view, [charts.cells_per_sample, charts.variance_shares, *factors])
    if "p_reference" in view.tested:
        yield tag("h3", "Conditional FDR")
        yield note("Where the reference helps, eGenes reach further left at the top than at the bottom.")
        yield _panels(view, [charts.guidance])


def _panels(view: View, plots: Sequence[Callable[[View, str], Chart]]) -> Html:
    def panel(name: str) -> Html:
        drawn = []
        for plot in plots:
            with suppress(InputError):  # the run has no such data
                drawn.append(plot(view, name))
        return row(*drawn)

    return by_cell_type(view, panel)


def _overview(view: View) -> Html:
    header = "cell type", "donors", "samples", "factors", "genes tested", "eGenes", "null share π0 (errs high)"
    estimates_pi0 = view.settings["fdr_method"] in ("adaptive", "storey")  # the other corrections take it as 1
    return table(
        header,
        (
            [name, *map(own.get, ("n_donors", "n_samples", "n_factors")), tested, own["n_egenes"], pi0]
            for name, own in view.cell_types.items()
            for tested in [own["genes"].get("tested", 0)]
            for pi0 in [own.get("pi0") if estimates_pi0 and not own["fdr_note"] else None]
        ),
    )


def _losses(view: View) -> Html:
    samples = view.samples
    used = samples.groupby("cell_type")["n_cells"].sum().to_dict() if "n_cells" in samples else {}

    def panel(name: str) -> Html:
        record, rows = view.cell_types[name], []
        for what, (kept, lost) in _counts(record, used.get(name), view.record["donors"]).items():
            lost = {_REASONS.get(why, why.replace("_", " ")): count for why, count in lost.items() if count}
            if kept is not None:
                rows.append([what, kept, sum(lost.values()), "; ".join(f"{why}: {n:,}" for why, n in lost.items())])
        return table(["", "used", "removed", "why"], rows)

    return by_cell_type(view, panel)


def _counts(
    record: dict[str, Any], n_cells: float | None, donors: dict[str, int]
) -> dict[str, tuple[Any, dict[str, int]]]:
    def removed(prefix: str) -> dict[str, int]:
        return {why.removeprefix(prefix): n for why, n in record["removed"].items() if why.startswith(prefix)}

    genes, variants = dict(record["genes"]), dict(record["variants_in_windows"])
    lost_donors = {
        "missing from an input": donors["given"] - donors["in_all_inputs"],
        "no usable sample of this cell type": donors["in_all_inputs"] - record["n_donors"],
    }
    left_out = {why: len(names) for why, names in record["left_out"].items()}
    return {
        "cells": (n_cells, removed("cells_")),
        "donors": (record["n_donors"], lost_donors),
        "samples": (record["n_samples"], removed("samples_") | left_out),
        "genes": (genes.pop("tested", 0), genes),
        "variants in the windows": (variants.pop("kept", 0), variants),
    }
