"""Simulated studies with the human genome's density of genes, and their runs with the defaults."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared.measure import Cost, measure
from cellqtl.simulation.genome import genes_at

GENES_PER_MB = 7
COLUMNS = ("--donor", "donor", "--run", "run", "--cell-type", "cell_type")


@dataclass(frozen=True)
class Outcome:
    cost: Cost
    record: dict[str, Any]
    genes: pd.DataFrame
    """The rows of the genes that were tested."""
    pair_bytes: int
    output_bytes: int
    analyses: dict[str, Cost]


def simulate(folder: Path, *, n_genes: int, n_chromosomes: int, **design: Any) -> Path:
    """Simulate a study in `folder`, unless it is there already. `design` has keywords of `cellqtl.simulate`."""
    if not (folder / "run.json").exists():
        rng, annotation = np.random.default_rng(0), folder.with_name(f"{folder.name}-genes.tsv")
        chrom = 1 + np.sort(np.arange(n_genes) % n_chromosomes)
        tss = rng.integers(1, n_genes * 10**6 // n_chromosomes // GENES_PER_MB, n_genes)
        folder.parent.mkdir(parents=True, exist_ok=True)
        genes_at(rng, chrom, tss[np.lexsort([tss, chrom])]).drop(columns="tss").to_csv(
            annotation, sep="\t", index=False
        )
        cellqtl.simulate(out=folder, genes=annotation, n_genes=n_genes, **design)
    return folder


def command(study: Path, out: Path) -> list[object]:
    """`cellqtl run` on the study, with the defaults."""
    files = "--cells", study / "cells.h5ad", "--genotypes", study / "genotypes.bed", "--genes", study / "genes.gtf"
    return [sys.executable, "-m", "cellqtl", "run", *files, *COLUMNS, "--out", out]


def run(study: Path, cores: Sequence[int], analyses: Sequence[str] = ()) -> Outcome:
    """Time `cellqtl run` on the study with an empty cache, and then these analyses. The result is removed."""
    out, cache = study.with_name(f"{study.name}-result"), study.with_name("cache")
    for folder in (out, cache):
        shutil.rmtree(folder, ignore_errors=True)
    timed = partial(measure, cores=cores, log=out.with_name(f"{out.name}.log"))
    outcome = Outcome(
        timed([*command(study, out), "--cache", cache]),
        json.loads((out / "run.json").read_text()),
        cellqtl.open(out).genes.query("status == 'tested'"),
        _bytes_in(out / "pairs"),
        _bytes_in(out),
        {name: timed([sys.executable, "-m", "cellqtl", name, out, "--cache", cache]) for name in analyses},
    )
    shutil.rmtree(out)
    return outcome


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def estimates_over_truth(study: Path, outcome: Outcome, cores: Sequence[int]) -> str:
    """`check`'s estimates of the memory and the disk, over what the run took."""
    files = {"genotypes": study / "genotypes.bed", "genes": study / "genes.gtf"}
    columns = {"donor": "donor", "run": "run", "cell_type": "cell_type"}
    check = cellqtl.check(study / "cells.h5ad", **files, **columns, threads=len(cores))
    return f"{check.memory_bytes / outcome.cost.peak_bytes:.2f}, {check.output_bytes / outcome.output_bytes:.2f}"
