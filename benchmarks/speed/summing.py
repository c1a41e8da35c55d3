"""Time `cellqtl pseudobulk` beside scanpy's read and aggregate, as whole processes on the same cores.

Needs Linux, 7 GB of disk, 12 GB of memory for scanpy, and a Python that has scanpy.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import anndata
import h5py
import numpy as np
import pandas as pd

from benchmarks.shared.measure import Cost, measure
from benchmarks.shared.pages import table
from benchmarks.shared.tools import version_in
from cellqtl.io.digest import sha256_of

CELLQTL = (sys.executable, "-m", "cellqtl")
N_DONORS, N_GENES = 100, 20_000
TYPE_SHARES = (36, 16, 13, 10, 6.5, 5, 4, 3)
SIZES = (50_000, 500_000)
FORMS = {"plain": "cells.h5ad", "gzip": "cells.gzip.h5ad"}


def prepare(work: Path, n_cells: int) -> Path:
    """The folder of a simulated study. It is made unless an earlier call finished it."""
    folder = work.resolve() / f"summing-{n_cells}"
    finished = folder / "prepared"
    if not finished.exists():
        study = f"--n-donors {N_DONORS} --cells-per-sample {n_cells // N_DONORS} --n-genes {N_GENES}".split()
        rest = ["--cell-types", *map(str, TYPE_SHARES), "--repeated-share", "0", "--variants-per-mb", "20"]
        subprocess.run([*CELLQTL, "simulate", *study, *rest, "--out", folder], stdout=sys.stderr, check=True)
        # Both forms as anndata writes them.
        cells = anndata.read_h5ad(folder / FORMS["plain"])
        cells.write_h5ad(folder / FORMS["plain"])
        cells.write_h5ad(folder / FORMS["gzip"], compression="gzip")
        finished.touch()
    return folder


def run_cellqtl(cells: Path, out: Path, cores: Sequence[int]) -> Cost:
    shutil.rmtree(out, ignore_errors=True)  # cellqtl would find its work done
    flags = ("--cells", cells, "--donor", "donor", "--cell-type", "cell_type", "--min-cells", 1, "--out", out)
    return measure([*CELLQTL, "pseudobulk", *flags], cores=cores, log=out.with_suffix(".log"))


def run_scanpy(cells: Path, out: Path, cores: Sequence[int], python: Path) -> Cost:
    script = Path(__file__).with_name("scanpy_sums.py")
    return measure([python, script, cells, out], cores=cores, log=out.with_suffix(".log"))


def require_same_sums(ours: Path, theirs: Path) -> None:
    sums = anndata.read_h5ad(theirs)
    folders = pd.read_csv(ours / "cell_types.tsv", sep="\t", index_col="cell_type")["folder"]
    for cell_type, rows in sums.obs.groupby("cell_type", observed=True).indices.items():
        expected = sums[rows].to_df("sum").set_axis(sums.obs["donor"].iloc[rows].tolist()).T
        written = pd.read_csv(ours / folders[cell_type] / "counts.tsv.gz", sep="\t", index_col="gene_id")
        if written.shape != expected.shape or not np.array_equal(written.reindex_like(expected), expected):
            raise RuntimeError(f"The sums of {cell_type} differ between {ours} and {theirs}.")


def paragraphs(work: Path, *, python: Path, cores: Sequence[int], repeats: int) -> Iterator[str]:
    """Run the comparison, and yield the paragraphs of its report. `python` has scanpy."""
    folders = [prepare(work, n_cells) for n_cells in SIZES]
    ours, theirs = work / "summing-cellqtl", work / "summing-scanpy.h5ad"
    # Untimed, to fill both tools' compile caches.
    run_cellqtl(folders[0] / FORMS["plain"], ours, cores)
    run_scanpy(folders[0] / FORMS["plain"], theirs, cores, python)

    rows, by_form, sizes, studies = [], {}, [], []
    for folder, n_runs in zip(folders, (repeats, 1), strict=True):
        with h5py.File(folder / FORMS["plain"]) as file:
            n_cells, n_counts = file["X"].attrs["shape"][0], file["X/data"].size
        sizes.append(n_cells)
        studies.append(f"{n_cells:,} cells with a mean of {n_counts / n_cells:,.0f} genes detected")
        for form, name in FORMS.items():
            cells = folder / name
            sha256_of(cells)  # so that neither tool waits for the disk
            turns = [(run_cellqtl(cells, ours, cores), run_scanpy(cells, theirs, cores, python)) for _ in range(n_runs)]
            require_same_sums(ours, theirs)
            (seconds, peak), (their_seconds, their_peak) = map(_seconds_and_peak, zip(*turns, strict=True))
            by_form.setdefault(form, []).append((seconds, peak))
            rows.append(
                {
                    "cells": f"{n_cells:,}",
                    "h5ad": f"{form}, {cells.stat().st_size / 1e9:.2f} GB",
                    "scanpy s": f"{their_seconds:.2f}",
                    "cellqtl s": f"{seconds:.2f}",
                    "speed ratio": f"{their_seconds / seconds:.1f}",
                    "scanpy peak MiB": f"{their_peak:,.0f}",
                    "cellqtl peak MiB": f"{peak:,.0f}",
                    "share of memory": f"{peak / their_peak:.2f}",
                }
            )

    yield (
        f"Simulated studies of {N_DONORS} donors, {len(TYPE_SHARES)} cell types and {N_GENES:,} genes: "
        f"{', and '.join(studies)}. scanpy {version_in(python, 'scanpy')} runs `read_h5ad` and "
        "`get.aggregate`, and saves the sums as h5ad. `cellqtl pseudobulk` also checks every count, takes the input's "
        "SHA-256, normalises the sums, and writes both as compressed text. The two tools' sums are identical. "
        f"Times are medians of {repeats} runs for the small study, and one run for the large."
    )
    yield table(rows)
    growth = (
        f"{large[0] / small[0]:.1f} times the time and {large[1] / small[1]:.2f} times the memory ({form})"
        for form, (small, large) in by_form.items()
    )
    yield f"With {sizes[1] / sizes[0]:.1f} times the cells, cellqtl takes {', and '.join(growth)}."


def _seconds_and_peak(costs: Sequence[Cost]) -> tuple[float, float]:
    return median(cost.wall_seconds for cost in costs), max(cost.peak_bytes for cost in costs) / 2**20
