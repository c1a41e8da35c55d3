"""The time of the models of cells and of counts, beside R's. Needs R with lme4, MASS and statmod."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.power.cell_models import compile_kernels, timed_run
from benchmarks.shared import script
from benchmarks.shared.cohorts import Cohort, simulate_cohort, write_cohort
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder

R_GENES = 5
# Each R script prints the seconds for a gene's null model, and for one more variant.
LMER = """
fit <- function(y, terms) lme4::lmer(reformulate(c(terms, "(1 | donor)"), "log2(1e6 * y / size + 1)"), cbind(d, y))
invisible(fit(d$y0, "1"))
cat(seconds(function(y) fit(y, "1")), seconds(function(y) fit(y, "genotype")))
"""
GLM_NB = """
d <- aggregate(. ~ donor + genotype, d, sum)
fit <- function(y) MASS::glm.nb(y ~ offset(log(size)), cbind(d, y))
null <- fit(d$y0)
variants <- replicate(1000, sample(d$genotype))
invisible(statmod::glm.scoretest(null, variants))
cat(seconds(fit), seconds(function(y) statmod::glm.scoretest(null, variants)) / 1000)
"""
R_START = """
d <- read.delim(commandArgs(TRUE))
seconds <- function(f) mean(sapply(grep("^y", names(d)), function(gene) system.time(f(d[[gene]]))[["elapsed"]]))
"""
IN_R = {
    "cell-lmm": (LMER, "`lmer` for each pair"),
    "nb": (GLM_NB, "`glm.nb` for each gene, then `glm.scoretest`"),
}
DESIGNS = [("cell-lmm", 50), ("cell-lmm", 200), ("cell-lmm", 800), ("nb", 200)]
"""The model, and the cells in a sample."""


def r_seconds(cohort: Cohort, r_code: str, folder: Path) -> tuple[float, float]:
    """R's time for a gene's null model, and for each further variant."""
    donor = pd.Index(cohort.donors).get_indexer(cohort.cells["donor"])
    cells = pd.DataFrame(cohort.counts[:, :R_GENES].toarray()).add_prefix("y")
    genotype = cohort.calls[cohort.calls.std(axis=1).argmax(), donor]
    cells = cells.assign(donor=donor, genotype=genotype, size=np.ravel(cohort.counts.sum(axis=1)))
    cells.to_csv(folder / "cells.tsv", sep="\t", index=False)
    (folder / "time.R").write_text(R_START + r_code)
    printed = subprocess.run(["Rscript", folder / "time.R", folder / "cells.tsv"], capture_output=True, check=True)
    per_gene, per_variant = map(float, printed.stdout.split())
    return per_gene, per_variant


def models_against_r(seed: int = 0) -> Sections:
    compile_kernels()
    rows = []
    for model, n_cells in DESIGNS:
        cohort = simulate_cohort(
            n_genes=300, variants_per_mb=200, cells_per_sample=n_cells, repeated_share=0, seed=seed
        )
        r_code, description = IN_R[model]
        with scratch_folder() as folder:
            result, seconds = timed_run(write_cohort(cohort, folder), model=model, kinship="none", n_factors=0)
            n_genes, n_pairs = (result.genes["status"] == "tested").sum(), result.genes["n_variants"].sum()
            per_gene, per_pair = r_seconds(cohort, r_code, folder)
        rows.append(
            {
                "model": model,
                "cells": f"{len(cohort.cells):,}",
                "cellqtl, s": f"{seconds:.1f}",
                "in R": description,
                "R, s": f"{n_genes * per_gene + n_pairs * per_pair:,.1f}",
            }
        )
    yield "models-against-r", [table(rows)]


if __name__ == "__main__":
    script.main(models_against_r)
