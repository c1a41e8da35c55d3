"""Times scran and sctransform in R beside cellqtl's, on the same simulated cells.

Each figure is the CPU time of a whole process on one core. Needs R with scran and sctransform.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.shared.measure import measure

TARGET = 5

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
cells = open_cells(sys.argv[1])
labels = label_cells(cells, donor="donor", run=None, cell_type=None)
build_pseudobulk(cells, labels, aggregate="mean", normaliser=sys.argv[2])["all"].values_of()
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--genes", type=int, default=2000)
    options = parser.parse_args()
    cores = [max(os.sched_getaffinity(0))]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        counts = simulate(options.cells, options.genes)
        write_inputs(counts, folder)
        print(f"{options.cells:,} cells x {options.genes:,} genes, {counts.nnz:,} positive counts; target {TARGET}x\n")
        print("| normaliser | R, CPU s | cellqtl, CPU s | ratio | R, peak MB | cellqtl, peak MB |\n" + "|---" * 6 + "|")
        log = folder / "log.txt"
        for name, work in R_WORK.items():
            measure([sys.executable, "-c", OURS, folder / "few.h5ad", name], cores=cores, log=log)  # compiles kernels
            ours = measure([sys.executable, "-c", OURS, folder / "cells.h5ad", name], cores=cores, log=log)
            (folder / "job.R").write_text(R_READ + work)
            theirs = measure(["Rscript", folder / "job.R", folder], cores=cores, log=log)
            print(
                f"| {name} | {theirs.cpu_seconds:.1f} | {ours.cpu_seconds:.1f} "
                f"| {theirs.cpu_seconds / ours.cpu_seconds:.1f} "
                f"| {theirs.peak_bytes / 1e6:,.0f} | {ours.peak_bytes / 1e6:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
