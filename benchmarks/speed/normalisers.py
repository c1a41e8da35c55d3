"""Times scran and sctransform in R beside cellqtl's, on the same simulated cells.

Each figure is the CPU time of a whole process on one core. Needs R with scran and sctransform.
"""

import os
import sys
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.shared import script
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder

R_FUNCTIONS = {"scran": "`quickCluster`, `computeSumFactors`", "sctransform": "`vst`"}

# R reads the sparse matrix's own arrays, which takes it next to no time.
R_READ = """
folder <- commandArgs(TRUE)[1]
whole <- function(name) readBin(file.path(folder, name), "integer", file.size(file.path(folder, name)) / 4)
counts <- Matrix::sparseMatrix(i = whole("indices"), p = whole("indptr"), x = as.numeric(whole("data")), index1 = FALSE)
dimnames(counts) <- list(paste0("g", seq_len(nrow(counts))), paste0("c", seq_len(ncol(counts))))
set.seed(1)
"""
R_WORK = {
    "scran": """
cells <- SingleCellExperiment::SingleCellExperiment(list(counts = counts))
cells <- scran::computeSumFactors(cells, clusters = scran::quickCluster(cells))
""",
    "sctransform": "fit <- suppressWarnings(sctransform::vst(counts, verbosity = 0))",
}
OURS = """
import sys
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.pseudobulk import build_pseudobulk
from cellqtl.settings.samples import PseudobulkSettings
cells = open_cells(sys.argv[1])
labels = label_cells(cells, donor="donor", run=None, cell_type=None)
settings = PseudobulkSettings.model_construct(aggregate="mean", normaliser=sys.argv[2], threads=1)
build_pseudobulk(cells, labels, settings)["all"].values_of(slice(None))
"""


def simulate(n_cells: int, n_genes: int) -> sparse.csr_matrix:
    """Negative binomial UMI counts of cells in eight states, cells x genes."""
    rng = np.random.default_rng(0)
    states = rng.lognormal(-2.2, 1.6, n_genes) * rng.lognormal(0, 0.4, (8, n_genes))
    blocks = []
    for start in range(0, n_cells, 1000):
        n = min(1000, n_cells - start)
        means = states[rng.integers(0, 8, n)] * rng.lognormal(0, 0.4, (n, 1))
        blocks.append(sparse.csr_matrix(rng.negative_binomial(4, 4 / (4 + means))))
    return sparse.vstack(blocks, format="csr")


def write_inputs(counts: sparse.csr_matrix, folder: Path) -> None:
    for name in ("indices", "indptr", "data"):
        getattr(counts, name).astype(np.int32).tofile(folder / name)
    cells = np.arange(counts.shape[0])
    obs = pd.DataFrame({"donor": pd.Categorical(cells % 100)}, index=pd.Index(cells.astype(str), dtype=object))
    var = pd.DataFrame(index=pd.Index([f"g{gene}" for gene in range(counts.shape[1])], dtype=object))
    adata = anndata.AnnData(counts.astype(np.float32), obs=obs, var=var)
    adata.write_h5ad(folder / "cells.h5ad")
    adata[:1000].copy().write_h5ad(folder / "few.h5ad")


def normalisers(n_cells: int = 20_000, n_genes: int = 2000) -> Sections:
    rows = []
    with scratch_folder() as folder:
        write_inputs(simulate(n_cells, n_genes), folder)
        timed = partial(measure, cores=[max(os.sched_getaffinity(0))], log=folder / "log.txt")
        for name, r_code in R_WORK.items():
            timed([sys.executable, "-c", OURS, folder / "few.h5ad", name])  # compiles the kernels
            ours = timed([sys.executable, "-c", OURS, folder / "cells.h5ad", name])
            (folder / "job.R").write_text(R_READ + r_code)
            theirs = timed(["Rscript", folder / "job.R", folder])
            rows.append(
                {
                    "normaliser": f"{name} ({R_FUNCTIONS[name]})",
                    "R": f"{theirs.cpu_seconds:.1f} s",
                    "cellqtl": f"{ours.cpu_seconds:.1f} s",
                    "ratio": f"{theirs.cpu_seconds / ours.cpu_seconds:.0f}",
                    "R's peak memory": f"{theirs.peak_bytes / 1e6:,.0f} MB",
                    "cellqtl's": f"{ours.peak_bytes / 1e6:,.0f} MB",
                }
            )
    yield "normalisers", [table(rows)]


if __name__ == "__main__":
    script.main(normalisers)
