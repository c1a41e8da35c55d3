"""Simulated studies with the human genome's density of genes, and their runs with the defaults."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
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


def run(study: Path, cores: Sequence[int]) -> Outcome:
    """Time `cellqtl run` on the study. Its result is removed afterwards, since the pairs are large."""
    out = study.with_name(f"{study.name}-result")
    shutil.rmtree(out, ignore_errors=True)
    cost = measure(command(study, out), cores=cores, log=out.with_name(f"{out.name}.log"))
    outcome = Outcome(
        cost,
        json.loads((out / "run.json").read_text()),
        cellqtl.open(out).genes.query("status == 'tested'"),
        sum(path.stat().st_size for path in (out / "pairs").iterdir()),
    )
    shutil.rmtree(out)
    return outcome
