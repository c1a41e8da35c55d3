"""The models of cells and of counts beside the default, and beside R (which needs lme4, MASS and statmod).

Each run goes from files to results on one thread, with every pair written.
"""

import argparse
import logging
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.simulation.cohort import Cohort, simulate_cohort
from cellqtl.simulation.files import CohortFiles, write_cohort
from cellqtl.simulation.scoring import score

OPTIONS = {
    "lmm": {},
    "nb": {"model": "nb"},
    "cell-lmm": {"model": "cell-lmm"},
    "cell-lmm, 20 cells a donor": {"model": "cell-lmm", "cells_per_donor": 20},
    **{f"zinb, {part}": {"model": "zinb", "zinb_part": part} for part in ("mean", "zeros", "both")},
}
R_GENES = 5
# Each prints the seconds for a gene's null model, and for one more variant.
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


def timed_run(files: CohortFiles, **options: object) -> tuple[cellqtl.Result, float]:
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "donor": "donor", "threads": 1}
    out = Path(tempfile.mkdtemp(dir=files.cells.parent))
    start = time.perf_counter()
    result = cellqtl.run(files.cells, **inputs, **options, out=out)
    return result, time.perf_counter() - start


def r_seconds(cohort: Cohort, script: str, folder: Path) -> tuple[float, float]:
    donor = pd.Index(cohort.donors).get_indexer(cohort.cells["donor"])
    table = pd.DataFrame(cohort.counts[:, :R_GENES].toarray()).add_prefix("y")
    genotype = cohort.calls[cohort.calls.std(axis=1).argmax(), donor]
    table = table.assign(donor=donor, genotype=genotype, size=np.ravel(cohort.counts.sum(axis=1)))
    table.to_csv(folder / "cells.tsv", sep="\t", index=False)
    (folder / "time.R").write_text(R_START + script)
    printed = subprocess.run(["Rscript", folder / "time.R", folder / "cells.tsv"], capture_output=True, check=True)
    per_gene, per_variant = map(float, printed.stdout.split())
    return per_gene, per_variant


def compare_models(folder: Path, n_genes: int, seed: int) -> None:
    cohort = simulate_cohort(n_genes=n_genes, variants_per_mb=200, seed=seed)
    files = write_cohort(cohort, folder)
    print(f"{len(cohort.donors)} donors, {len(cohort.cells):,} cells, {len(cohort.truth)} planted eQTLs\n")
    print("| model | seconds | true eGenes | false share |\n|---|---:|---:|---:|")
    for name, options in OPTIONS.items():
        result, seconds = timed_run(files, run="run", cell_type="cell_type", **options)
        found, false = score(result.genes, cohort.truth)[["found", "false_discoveries"]].sum()
        print(f"| {name} | {seconds:.1f} | {found} | {false / max(found + false, 1):.3f} |", flush=True)


def compare_with_r(folder: Path, seed: int) -> None:
    print("\n| model | cells | pairs | seconds | R, ms a gene | R, ms a pair | R, extrapolated seconds |")
    print("|---|" + "---:|" * 6)
    for model, script, size in [*(("cell-lmm", LMER, size) for size in (50, 200, 800)), ("nb", GLM_NB, 200)]:
        cohort = simulate_cohort(n_genes=300, variants_per_mb=200, cells_per_sample=size, repeated_share=0, seed=seed)
        result, seconds = timed_run(write_cohort(cohort, folder), model=model, kinship="none", n_factors=0)
        n_genes, n_pairs = (result.genes["status"] == "tested").sum(), result.genes["n_variants"].sum()
        per_gene, per_pair = r_seconds(cohort, script, folder)
        in_r = f"{1000 * per_gene:.0f} | {1000 * per_pair:.3g} | {n_genes * per_gene + n_pairs * per_pair:,.1f}"
        print(f"| {model} | {len(cohort.cells):,} | {n_pairs:,} | {seconds:.1f} | {in_r} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=1000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        small = write_cohort(simulate_cohort(n_donors=30, n_genes=40, variants_per_mb=50), folder / "warm-up")
        for options in OPTIONS.values():  # so that no timing includes compiling
            timed_run(small, **options)
        compare_models(folder, arguments.genes, arguments.seed)
        compare_with_r(folder, arguments.seed)


if __name__ == "__main__":
    main()
