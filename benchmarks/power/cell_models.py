"""The true eGenes and the time of the models of cells and of counts, beside the default model's."""

import tempfile
import time
from pathlib import Path

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.simulation.files import CohortFiles
from cellqtl.simulation.scoring import score

OPTIONS = {
    "lmm": {},
    "nb": {"model": "nb"},
    "cell-lmm": {"model": "cell-lmm"},
    "cell-lmm, 20 cells a donor": {"model": "cell-lmm", "cells_per_donor": 20},
    **{f"zinb, {part}": {"model": "zinb", "zinb_part": part} for part in ("mean", "zeros", "both")},
}


def timed_run(files: CohortFiles, **options: object) -> tuple[cellqtl.Result, float]:
    """A run on one thread that writes every pair, and its wall time in seconds."""
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "donor": "donor", "threads": 1}
    out = Path(tempfile.mkdtemp(dir=files.cells.parent))
    start = time.perf_counter()
    result = cellqtl.run(files.cells, **inputs, **options, out=out)
    return result, time.perf_counter() - start


def compile_kernels() -> None:
    """Run every model on a tiny cohort, so that no timing includes compiling."""
    with scratch_folder() as folder:
        files = write_cohort(simulate_cohort(n_donors=30, n_genes=40, variants_per_mb=50), folder)
        for options in OPTIONS.values():
            timed_run(files, **options)


def cell_models(n_genes: int = 1000, seed: int = 0) -> Sections:
    compile_kernels()
    cohort = simulate_cohort(n_genes=n_genes, variants_per_mb=200, seed=seed)
    rows = []
    with scratch_folder() as folder:
        files = write_cohort(cohort, folder)
        for name, options in OPTIONS.items():
            result, seconds = timed_run(files, run="run", cell_type="cell_type", **options)
            n_true, n_false = score(result.genes, cohort.truth)[["found", "false_discoveries"]].sum()
            false_share = n_false / max(n_true + n_false, 1)
            rows.append(
                {"model": name, "seconds": f"{seconds:.1f}", "true eGenes": n_true, "false share": f"{false_share:.3f}"}
            )
    yield "cell-models", [table(rows)]


if __name__ == "__main__":
    script.main(cell_models)
