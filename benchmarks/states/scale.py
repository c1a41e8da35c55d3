"""The time and memory of `interact` with five axes, in a large study and with a quarter of its cells."""

import os
import sys
from pathlib import Path

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.jobs import WORK
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.speed import studies
from cellqtl.commands.interact.tables import INTERACTIONS

STUDY = {"technology": "demo", "n_donors": 1000, "n_genes": 10_000, "n_chromosomes": 22, "cell_types": 1, "states": 5}
STUDY |= {"depth": 0.15, "repeated_share": 0}


def prepared_run(work: Path, n_cells: int) -> cellqtl.Result:
    """The study's run. Both are kept, since they take longer than what is timed."""
    study = studies.simulate(work / f"states-{n_cells}", **STUDY, cells_per_sample=n_cells // STUDY["n_donors"])
    out = study.with_name(f"{study.name}-run")
    if not (out / "run.json").exists():
        command = [*studies.command(study, out), "--no-pairs"]
        measure(command, cores=sorted(os.sched_getaffinity(0)), log=work / "states.log")
    return cellqtl.open(out)


def scale(sizes: tuple[int, ...] = (125_000, 500_000), work: str = WORK) -> Sections:
    rows = []
    for n_cells in sizes:
        run = prepared_run(Path(work), n_cells)
        with script.scratch_folder() as out:
            command = [sys.executable, "-m", "cellqtl", "interact", run.folder, "--with", "X_state", "--out", out]
            cost = measure(command, cores=sorted(os.sched_getaffinity(0)), log=Path(work) / "states.log")
            tests = INTERACTIONS.read(out).query("status == 'tested'")
        rows.append(
            {
                "cells": f"{run.record['cells']['n_cells']:,}",
                "genes tested": f"{len(tests):,}",
                "variants a window": f"{tests['n_variants'].mean():,.0f}",
                "hits": f"{tests['is_interaction'].sum():,}",
                "minutes": f"{cost.wall_seconds / 60:.1f}",
                "GB": f"{cost.peak_bytes / 1e9:.1f}",
            }
        )
    yield "states-scale", [table(rows)]


if __name__ == "__main__":
    script.main(scale)
