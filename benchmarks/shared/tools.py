"""How cellqtl and its peers are run on a job."""

import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from benchmarks.shared.jobs import MAF, PERMUTATIONS, SEED, WINDOW, Job
from benchmarks.shared.measure import Cost, measure

REQUIREMENTS = {
    "tensorqtl": ("tensorqtl==1.0.10", "torch", "pandas_plink", "pandas<3", "pyarrow<21"),
    "localqtl": ("localqtl==0.4.2",),
    "jaxqtl": ("jaxqtl==0.3.1",),
    "pymatrixeqtl": ("pymatrixeqtl==0.1.0",),
    "scanpy": ("scanpy",),
    "cellregmap": ("cellregmap==0.0.3",),
}
TENSORQTL_PREFIX = "result"
# tensorQTL takes phenotypes as given, and cellqtl would rank-normalise them again with another offset.
LIKE_TENSORQTL = ("--model", "lm", "--gene-test", "min-p", "--hwe", "0", "--transform", "none")


def install(peer: str, work: Path) -> Path:
    """The Python of a virtual environment with the peer, whose pins need not suit cellqtl's own. Made once."""
    folder = work.absolute() / f"{peer}-environment"
    python = folder / "bin" / "python"
    finished = folder / "installed"
    if not finished.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", *REQUIREMENTS[peer]], stdout=sys.stderr, check=True)
        finished.touch()
    return python


def version_in(python: Path, package: str) -> str:
    script = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.run([python, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def run_tensorqtl(
    job: Job,
    out: Path,
    *,
    python: Path,
    cores: Sequence[int],
    permutations: int = PERMUTATIONS,
    module: str = "tensorqtl",
) -> Cost:
    """`cis` for the gene-level p-values, then `cis_nominal` for all pairs: together they do what `cellqtl map` does.

    The `module` "localqtl" has the same command line and output files.
    """
    _empty(out)
    command = [
        *(python, "-m", module, job.genotypes.with_suffix(""), job.phenotypes(by_donor=True), TENSORQTL_PREFIX),
        *("--covariates", job.covariates(by_donor=True), "--window", WINDOW, "--permutations", permutations),
        *("--seed", SEED, "--output_dir", out),
        *(["--dosages"] if job.genotypes.suffix == ".pgen" else []),
    ]
    genes, pairs = (
        measure([*command, "--mode", mode], cores=cores, log=out / f"{mode}.log") for mode in ("cis", "cis_nominal")
    )
    return genes.followed_by(pairs)


def run_jaxqtl(job: Job, out: Path, *, python: Path, cores: Sequence[int]) -> Cost:
    """`cis`, then `nominal`, each with the test that its help advises. A job has no counts, so the model is linear.

    Its gene-level test is ACAT: with this model, its fit to the permutations stops with "Nonlinear solve diverged".
    """
    _empty(out)
    covariates = out / "covariates.tsv"
    pd.read_table(job.covariates(by_donor=True), index_col=0).T.to_csv(covariates, sep="\t", index_label="iid")
    flags = [
        *("--bfile", job.genotypes.with_suffix(""), "--pheno", job.phenotypes(by_donor=True), "--covar", covariates),
        *("--model", "gaussian", "--window", WINDOW, "--tss-centered", "--seed", SEED, "--out", out / "result"),
    ]
    genes, pairs = (
        measure([python.with_name("jaxqtl"), *mode, *flags], cores=cores, log=out / f"{mode[0]}.log")
        for mode in (("cis", "--test", "score", "--acat"), ("nominal", "--test", "wald"))
    )
    return genes.followed_by(pairs)


def run_matrix_eqtl(job: Job, out: Path, *, python: Path, cores: Sequence[int]) -> Cost:
    files = job.genotypes, job.phenotypes(by_donor=True), job.covariates(by_donor=True)
    script = Path(__file__).with_name("matrix_eqtl.py")
    return measure([python, script, *files, WINDOW, out], cores=cores, log=out.with_suffix(".log"))


def mixed_model_flags(job: Job) -> list[object]:
    """Both random effects, with the job's settings spelled out so that a changed default cannot make it lighter."""
    return [
        *("--model", "lmm", "--kinship", job.kinship, "--samples", job.samples, "--sampling", "cells"),
        *("--window", WINDOW, "--maf", MAF, "--permutations", PERMUTATIONS),
    ]


def cellqtl_arguments(job: Job, out: Path, flags: Sequence[object] = (), command: str = "map") -> list[str]:
    inputs = ("--phenotypes", job.phenotypes(), "--genotypes", job.genotypes, "--covariates", job.covariates())
    return [str(word) for word in (command, *inputs, *flags, "--out", out)]


def run_cellqtl(job: Job, out: Path, flags: Sequence[object], *, cores: Sequence[int], command: str = "map") -> Cost:
    _empty(out)  # cellqtl would resume from an earlier run's files
    _empty(cache := out.with_name("cache"))  # and it would not hash its inputs again
    flags = [*flags, "--cache", cache]
    program = Path(sysconfig.get_path("scripts")) / "cellqtl"
    return measure(
        [program, *cellqtl_arguments(job, out, flags, command)], cores=cores, log=out.with_name(f"{out.name}.log")
    )


def _empty(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
