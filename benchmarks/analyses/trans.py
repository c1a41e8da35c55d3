"""`cellqtl trans` beside tensorQTL's, on job A's genotypes and noisy copies of its genes on other chromosomes.

Usage: python -m benchmarks.analyses.trans JOBS_FOLDER OUT TENSORQTL_PYTHON [CORE]
"""

import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.shared.jobs import SEED, Job, prepare
from benchmarks.shared.measure import measure
from benchmarks.shared.tools import LIKE_TENSORQTL, mixed_model_flags

COPIES = 5
PROGRAM = Path(sysconfig.get_path("scripts")) / "cellqtl"


def write_genes(job: Job, path: Path) -> None:
    bed, rng = pd.read_csv(job.phenotypes(), sep="\t"), np.random.default_rng(SEED)
    copies = [
        bed.assign(**{"#chr": f"chr{number}", "gene_id": bed["gene_id"] + f"_{number}"}) for number in range(1, COPIES)
    ]
    for copy in copies:
        copy.iloc[:, 4:] += rng.normal(0, 0.5, copy.iloc[:, 4:].shape)
    pd.concat([*copies, bed]).to_csv(path, sep="\t", index=False, float_format="%.5f")


def main(jobs: str, folder: str, tensorqtl: str, core: str = "0") -> None:
    job, out = prepare("A", Path(jobs)), Path(folder)
    out.mkdir(parents=True, exist_ok=True)
    write_genes(job, genes := out / "genes.bed")

    def timed(name: str, *command: object) -> None:
        cost = measure(command, cores=[int(core)], log=out / f"{name}.log")
        print(f"{name}: {cost.cpu_seconds:.1f} CPU s, {cost.peak_bytes / 1e6:.0f} MB", flush=True)

    inputs = ("--phenotypes", genes, "--genotypes", job.genotypes, "--covariates", job.covariates())
    for name, flags in {"lm": LIKE_TENSORQTL, "lmm": mixed_model_flags(job)}.items():
        command = (PROGRAM, "map", *inputs, *flags, "--window", 10_000, "--no-pairs", "--out", out / name)
        timed(f"map-{name}", *command)
        timed(f"trans-{name}", PROGRAM, "trans", out / name, "--max-zeros", 1, "--overwrite")
    arguments = (job.genotypes.with_suffix(""), genes, "result", "--covariates", job.covariates(), "--output_dir", out)
    timed("tensorqtl", tensorqtl, "-m", "tensorqtl", *arguments, "--mode", "trans")

    theirs = pd.read_parquet(out / "result.trans_qtl_pairs.parquet").rename(columns={"phenotype_id": "gene_id"})
    both = pd.read_csv(out / "lm" / "trans_pairs.tsv.gz", sep="\t").merge(theirs, "outer", ["gene_id", "variant_id"])
    print(f"{len(both)} hits; ours alone: {both['pval'].isna().sum()}; theirs alone: {both['p_nominal'].isna().sum()}")
    print(f"largest difference in log p: {np.log(both['pval'] / both['p_nominal']).abs().max():.2g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
