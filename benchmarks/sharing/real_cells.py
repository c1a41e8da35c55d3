"""The cell types together on real cells of OneK1K, with unrelated genotypes and with eQTLs planted by thinning."""

from collections import Counter
from pathlib import Path

import anndata
import numpy as np

import cellqtl
from benchmarks.shared import jobs, script
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.sharing import scoring
from benchmarks.sharing.designs import genotype_file, run_on
from cellqtl.commands.simulate.command import Simulation

NULL_DESIGNS = {
    "40 donors": {},
    "40 donors, a tenth of the reads": {"kept_reads": 0.1},
    "20 donors": {"n_donors": 20},
}
PLANTED_DESIGNS = {
    "mostly shared": {"lineages": 2, "lineage_share": 0.2, "specific_share": 0.15},
    "mostly in a lineage": {"lineages": 2, "lineage_share": 0.7, "specific_share": 0.15},
    "mostly specific": {"lineages": 2, "lineage_share": 0.3, "specific_share": 0.6},
}


def real_study(
    public_data: Path, folder: Path, *, seed: int, n_donors: int = 40, kept_reads: float = 1, **eqtls: object
) -> Simulation:
    """The cells of some donors, with a share of their reads and simulated genotypes. `eqtls` go to `simulate`."""
    rng = np.random.default_rng(seed)
    cells = anndata.read_h5ad(public_data / "onek1k_cells" / "onek1k_40donors.h5ad")
    donors = rng.choice(sorted(set(cells.obs["indiv"])), n_donors, replace=False)
    cells = cells[cells.obs["indiv"].isin(donors)].copy()
    cells.X.data[:] = rng.binomial(cells.X.data.astype(int), kept_reads)
    cells.X.eliminate_zeros()
    cells.write_h5ad(folder / "real.h5ad")
    real = {"thin": folder / "real.h5ad", "donor": "indiv", "cell_type": "cell_type"}
    return cellqtl.simulate(**real, variants_per_mb=200, seed=seed, out=folder / "study", **eqtls)


def count_false(public_data: Path, *, seed: int, **design: float) -> Counter:
    with scratch_folder() as folder:
        files = real_study(public_data, folder, seed=seed, egene_share=0, **design)
        return scoring.count_null(run_on(files, folder / "run", pairs=False))


def score_planted(public_data: Path, design: str, *, seed: int) -> Counter:
    with scratch_folder() as folder:
        files = real_study(public_data, folder, seed=seed, egene_share=0.45, mean_effect=0.4, **PLANTED_DESIGNS[design])
        run = run_on(files, folder / "run", pairs=False)
        return scoring.score(files.truth, genotype_file(files), run.folder)


def null(replicates: int = 10, seed: int = 100) -> Sections:
    rows = []
    for number, (name, design) in enumerate(NULL_DESIGNS.items()):
        counts = Counter()
        for replicate in range(replicates):
            counts.update(count_false(jobs.public_data(), seed=seed + number * replicates + replicate, **design))
        rows.append({"cells": name} | scoring.describe_null(counts))
    yield "sharing-real-null", [table(rows)]


def planted(replicates: int = 3, seed: int = 100) -> Sections:
    scores = {name: Counter() for name in PLANTED_DESIGNS}
    for name, counts in scores.items():
        for replicate in range(replicates):
            counts.update(score_planted(jobs.public_data(), name, seed=seed + replicate))
    tables = [
        table({"design": name} | describe(counts) for name, counts in scores.items())
        for describe in scoring.DESCRIPTIONS.values()
    ]
    yield "sharing-real-planted", tables


if __name__ == "__main__":
    script.main(null, planted)
