"""Time and peak memory of `cellqtl simulate`."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import h5py

from benchmarks.shared.measure import measure

SIZES = {
    "million": "--n-donors 982 --cells-per-sample 900 --n-genes 5000 --n-chromosomes 22 --variants-per-mb 100",
    "onek1k": "--n-donors 982 --cells-per-sample 1135 --n-genes 20000 --n-chromosomes 22 --variants-per-mb 1000",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="million")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: arguments.threads]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [sys.executable, "-m", "cellqtl", "simulate", "--out", folder / "out", "--cell-types", 4]
        cost = measure([*command, *SIZES[arguments.size].split()], cores=cores, log=folder / "log")
        with h5py.File(folder / "out/cells.h5ad") as file:
            (n_cells, n_genes), n_stored = file["X"].attrs["shape"], len(file["X/data"])
        with (folder / "out/genotypes.bim").open() as bim:
            n_variants = sum(1 for _ in bim)
    print(f"{n_cells:,} cells, {n_genes:,} genes ({n_stored / n_cells:.0f} detected a cell), {n_variants:,} variants")
    print(f"{cost.wall_seconds:.0f} s, {cost.cpu_seconds:.0f} s of CPU, {cost.peak_bytes / 1e6:.0f} MB at the peak")


if __name__ == "__main__":
    main()
