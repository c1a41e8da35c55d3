"""Time and peak memory of `cellqtl simulate`."""

import os
import sys

import h5py

from benchmarks.shared import script
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections
from benchmarks.shared.script import scratch_folder

SIZES = {
    "million": "--n-donors 982 --cells-per-sample 900 --n-genes 5000 --n-chromosomes 22 --variants-per-mb 100",
    "onek1k": "--n-donors 982 --cells-per-sample 1135 --n-genes 20000 --n-chromosomes 22 --variants-per-mb 1000",
}


def simulation(size: str = "million") -> Sections:
    core = [min(os.sched_getaffinity(0))]
    with scratch_folder() as folder:
        command = [sys.executable, "-m", "cellqtl", "simulate", "--out", folder / "out", "--cell-types", 4]
        cost = measure([*command, *SIZES[size].split()], cores=core, log=folder / "log")
        with h5py.File(folder / "out/cells.h5ad") as file:
            (n_cells, n_genes), n_stored = file["X"].attrs["shape"], len(file["X/data"])
        with (folder / "out/genotypes.bim").open() as bim:
            n_variants = sum(1 for _ in bim)
    text = (
        f"On one core, {n_cells / 1e6:.2f} million cells of 982 donors, with {n_genes:,} genes "
        f"({n_stored / n_cells:.0f} detected in a cell) and {n_variants:,} variants, take {cost.cpu_seconds:.0f} s of "
        f"CPU time and {cost.peak_bytes / 1e6:.0f} MB at the peak."
    )
    yield "simulation", [text]


if __name__ == "__main__":
    script.main(simulation)
