"""Times calls of the Python API inside a process of their own: `python command_calls.py JOB.json SECONDS.json`.

A job is a list of calls, each a name and its keywords. Importing cellqtl is not timed, nor is reading an AnnData.
"""

import io
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cellqtl

CELL_TYPE = "type1"
READERS: dict[str, Callable[[Any, Any], Any]] = {
    "Result.genes": lambda result, lead: result.genes,
    "Result.significant_pairs": lambda result, lead: result.significant_pairs,
    "Result.summary": lambda result, lead: result.summary,
    "Result.settings": lambda result, lead: result.settings,
    "Result.model": lambda result, lead: result.model,
    "Result.pairs(gene)": lambda result, lead: result.pairs(lead["gene_id"]),
    "Result.pairs(region)": lambda result, lead: result.pairs(region=f"{lead['chrom']}:1-2,000,000"),
    "Result.pair_files": lambda result, lead: result.pair_files,
    "Result.tables": lambda result, lead: result.tables,
    "Result.table": lambda result, lead: [result.table(name) for name in result.tables],
}
PLOTS = dict.fromkeys(["egenes", "sharing"], 0) | dict.fromkeys(["locus", "expression_by_genotype"], 2)
PLOTS |= dict.fromkeys(["qq", "p_values", "tss_distance", "variance_shares", "cells_per_sample", "guidance"], 1)
PLOTS |= dict.fromkeys(["factor_choice", "factor_relevance", "factor_correlations"], 1)
"""How many arguments each plot takes after the result: a cell type comes first, then a gene."""
PLOTS_OF_A_GENE = ["forest", "gene_figure"]
"""These take only a gene."""
PLOTS |= dict.fromkeys(PLOTS_OF_A_GENE, 1)


def prepare_call(name: str, options: dict[str, Any]) -> Callable[[], Any]:
    """The call to time. Its result is opened, or its AnnData read, beforehand."""
    if name == "Pseudobulks[cell type]":
        return partial(cellqtl.Pseudobulks(Path(options["folder"])).__getitem__, CELL_TYPE)
    if name == "interaction":
        from matplotlib.figure import Figure

        result = cellqtl.open(options["folder"])
        hit = result.table("interaction_effects").iloc[0]
        plot = partial(cellqtl.plots.interaction, result, hit["cell_type"], hit["gene_id"])
        return lambda: plot(ax=Figure().add_subplot()).figure.savefig(io.BytesIO())
    if name in READERS or name in PLOTS:
        genes = cellqtl.open(options["folder"]).genes
        lead = genes[genes["cell_type"] == CELL_TYPE].sort_values(["p_gene", "p_nominal", "gene_id"]).iloc[0]
        result = cellqtl.open(options["folder"])  # with nothing read yet
        if name in READERS:
            return partial(READERS[name], result, lead)
        from matplotlib.figure import Figure

        arguments = [lead["gene_id"]] if name in PLOTS_OF_A_GENE else [CELL_TYPE, lead["gene_id"]]
        plot = partial(getattr(cellqtl.plots, name), result, *arguments[: PLOTS[name]])
        if name == "gene_figure":
            return lambda: plot().savefig(io.BytesIO())
        return lambda: plot(ax=Figure().add_subplot()).figure.savefig(io.BytesIO())
    if options.pop("in_memory", False):
        import anndata

        options["cells"] = anndata.read_h5ad(options["cells"])
    return partial(getattr(cellqtl, name), **options)


if __name__ == "__main__":
    seconds = {}
    for name, options in json.loads(Path(sys.argv[1]).read_text()):
        call = prepare_call(name, options)
        start = time.perf_counter()
        call()
        seconds[name] = time.perf_counter() - start
    Path(sys.argv[2]).write_text(json.dumps(seconds))
