"""`cellqtl trans` beside tensorQTL's, on job A's genotypes and noisy copies of its genes on other chromosomes."""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.shared import script
from benchmarks.shared.jobs import SEED, WORK, Job, prepare
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.shared.tools import LIKE_TENSORQTL, install, mixed_model_flags

COPIES = 5
CELLQTL = (sys.executable, "-m", "cellqtl")
COMMANDS = {"lm": "`cellqtl trans`, linear model", "lmm": "`cellqtl trans`, kinship and sampling effect"}


def write_genes(job: Job, path: Path) -> None:
    bed, rng = pd.read_csv(job.phenotypes(), sep="\t"), np.random.default_rng(SEED)
    copies = [
        bed.assign(**{"#chr": f"chr{number}", "gene_id": bed["gene_id"] + f"_{number}"}) for number in range(1, COPIES)
    ]
    for copy in copies:
        copy.iloc[:, 4:] += rng.normal(0, 0.5, copy.iloc[:, 4:].shape)
    pd.concat([*copies, bed]).to_csv(path, sep="\t", index=False, float_format="%.5f")


def describe_agreement(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    theirs = theirs.rename(columns={"phenotype_id": "gene_id"})
    hits = ours.merge(theirs, how="outer", on=["gene_id", "variant_id"])
    ratios = hits["pval"] / hits["p_nominal"]
    return (
        f"With `--model lm`, the two tools share {ratios.count():,} hits, and {ratios.isna().sum():,} are found by "
        f"only one. The p-values agree to {(ratios - 1).abs().max():.2%}."
    )


def trans(work: str = WORK, tensorqtl_python: str | None = None) -> Sections:
    """Without a Python that has tensorQTL, it is installed in the work folder."""
    job, core = prepare("A", work), [min(os.sched_getaffinity(0))]
    python = tensorqtl_python or install("tensorqtl", Path(work))
    with scratch_folder() as out:
        timed, costs = partial(measure, cores=core, log=out / "log"), {}
        genes = out / "genes.bed"
        write_genes(job, genes)
        inputs = ("--phenotypes", genes, "--genotypes", job.genotypes, "--covariates", job.covariates())
        for model, flags in {"lm": LIKE_TENSORQTL, "lmm": mixed_model_flags(job)}.items():
            timed([*CELLQTL, "map", *inputs, *flags, "--window", 10_000, "--no-pairs", "--out", out / model])
            costs[COMMANDS[model]] = timed([*CELLQTL, "trans", out / model, "--max-zeros", 1])
        inputs = (job.genotypes.with_suffix(""), genes, "result", "--covariates", job.covariates())
        command = [python, "-m", "tensorqtl", *inputs, "--output_dir", out, "--mode", "trans"]
        costs["tensorQTL, linear model"] = timed(command)
        ours = pd.read_csv(out / "lm" / "trans_pairs.tsv.gz", sep="\t")
        theirs = pd.read_parquet(out / "result.trans_qtl_pairs.parquet")
    rows = [
        {
            "whole process, one core": name,
            "CPU seconds": f"{cost.cpu_seconds:.1f}",
            "peak memory": f"{cost.peak_bytes / 1e9:.1f} GB",
        }
        for name, cost in costs.items()
    ]
    yield "trans-tensorqtl", [describe_agreement(ours, theirs), table(rows)]


if __name__ == "__main__":
    script.main(trans)
