"""The inputs of the benchmarks that compare tools.

A job is a folder of files that cellqtl and tensorQTL both read as they are. Jobs A and A-dosage are real, and B is
simulated.
"""

import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import norm, rankdata

from benchmarks.shared.cohorts import write_plink
from cellqtl.simulation.genome import name_variants

WINDOW = 1_000_000
PERMUTATIONS = 1000
MAF = 0.05
SEED = 0
WORK = "build/benchmarks"
"""Where jobs, simulated studies and other tools are kept between calls."""
QTLTOOLS_EXAMPLE = Path("/usr/share/doc/qtltools/examples/examples.tar.xz")
FASTQTL_EXAMPLE = Path("/usr/share/doc/fastqtl/examples/examples.tar.xz")


class MissingRequirementError(RuntimeError):
    """A program or data set that a job is made from is not installed. The message says how to get it."""


def public_data() -> Path:
    """The folder of public test data."""
    if not os.environ.get("CELLQTL_TEST_DATA"):
        raise MissingRequirementError("This needs real counts. Set CELLQTL_TEST_DATA to the folder of public data.")
    return Path(os.environ["CELLQTL_TEST_DATA"])


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path

    @property
    def description(self) -> str:
        return str(MAKERS[self.name].__doc__)

    @property
    def genotypes(self) -> Path:
        """A PLINK 2 file if the job has dosages, else a PLINK 1 file."""
        pgen = self.folder / "genotypes.pgen"
        return pgen if pgen.exists() else pgen.with_suffix(".bed")

    @property
    def kinship(self) -> Path:
        return self.folder / "kinship.rel"

    @property
    def samples(self) -> Path:
        return self.folder / "samples.tsv"

    @property
    def repeats_donors(self) -> bool:
        return bool(pd.read_csv(self.samples, sep="\t")["donor"].duplicated().any())

    def phenotypes(self, *, by_donor: bool = False) -> Path:
        return self._table("phenotypes.bed.gz", by_donor)

    def covariates(self, *, by_donor: bool = False) -> Path:
        return self._table("covariates.tsv", by_donor)

    def _table(self, name: str, by_donor: bool) -> Path:
        """`by_donor` asks for one sample a donor, under the donor's name, which is all that tensorQTL can take."""
        return self.folder / (f"by_donor.{name}" if by_donor and self.repeats_donors else name)


def prepare(name: str, work: Path | str) -> Job:
    """The job in the folder `work / name`. It is made unless an earlier call finished it."""
    job = Job(name, Path(work).resolve() / name)
    finished = job.folder / "prepared"
    if not finished.exists():
        job.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
            MAKERS[name](job, Path(scratch))
            _write_kinship(job, Path(scratch))
        finished.touch()
    return job


def _make_job_a(job: Job, scratch: Path) -> None:
    """GEUVADIS chromosome 22 from QTLtools' example: 358 donors, 608 genes, hard calls, 20 covariates."""
    _unpack(QTLTOOLS_EXAMPLE, scratch, package="qtltools-example")
    vcf = scratch / "genotypes.chr22.vcf.gz"
    _plink("--vcf", vcf, "--maf", MAF, "--output-chr", "chrM", "--make-bed", "--out", job.folder / "genotypes")
    bed = pd.read_csv(scratch / "genes.50percent.chr22.bed.gz", sep="\t")
    covariates = pd.read_csv(scratch / "genes.covariates.pc50.txt.gz", sep=" ", index_col=0).iloc[:20]
    # The names are paths such as .../genes_1_1_svd_PC1.
    covariates.index = covariates.index.str.replace(r".*/|_1_1_svd", "", regex=True)
    _write_bulk_study(job, bed.iloc[:, :4], bed.iloc[:, 6:], covariates)


def _make_job_a_dosage(job: Job, scratch: Path) -> None:
    """GEUVADIS chromosome 22 from FastQTL's example: 373 donors, 364 genes, imputed dosages, 4 covariates."""
    _unpack(FASTQTL_EXAMPLE, scratch, package="fastqtl-doc")
    _plink(
        "--vcf",
        scratch / "genotypes.vcf.gz",
        "dosage=DS",
        "--maf",
        MAF,
        "--make-pgen",
        "--out",
        job.folder / "genotypes",
    )
    bed = pd.read_csv(scratch / "phenotypes.bed.gz", sep="\t")
    covariates = pd.read_csv(scratch / "covariates.txt.gz", sep="\t", index_col=0)
    _write_bulk_study(job, bed.iloc[:, :4], bed.iloc[:, 4:], covariates)


def _make_job_b(job: Job, scratch: Path) -> None:
    """Simulated: 1,000 donors in 1,250 samples, 30 covariates, 500 genes at 7 per Mb, about 5,000 variants a window."""
    n_donors, n_samples, n_covariates, n_genes = 1000, 1250, 30, 500
    rng = np.random.default_rng(SEED)
    tss = WINDOW + np.sort(rng.integers(n_genes * 10**6 // 7, size=n_genes))
    positions, calls = _coalescent_genotypes(n_donors, length=tss[-1] + WINDOW)
    donors = np.array([f"donor{number:04}" for number in range(n_donors)])
    write_plink(job.genotypes, calls, variants=name_variants(rng, "1", positions), donors=donors.tolist())

    donor = np.arange(n_samples) % n_donors
    names = [f"{donors[sample % n_donors]}_run{1 + sample // n_donors}" for sample in range(n_samples)]
    n_cells = _draw_cell_numbers(rng, n_samples)
    _write_samples(job, names, donors[donor], n_cells)

    causal = np.searchsorted(positions, tss + rng.laplace(0, 50_000, n_genes))
    effects = rng.normal(0, 0.4, (n_genes, 1))
    effects[rng.random(n_genes) >= 0.4] = 0
    covariates = pd.DataFrame(rng.standard_normal((n_covariates, n_samples)), columns=names).rename("factor{}".format)
    expression = pd.DataFrame(
        (effects * calls[causal] + rng.normal(0, 0.5, (n_genes, n_donors)))[:, donor]
        + rng.normal(0, 0.15, (n_genes, n_covariates)) @ covariates.to_numpy()
        + rng.normal(0, np.sqrt(0.3 + 50 / n_cells), (n_genes, n_samples)),
        columns=names,
    )
    genes = pd.DataFrame({"chrom": 1, "start": tss - 1, "end": tss, "id": [f"gene{n:03}" for n in range(n_genes)]})
    _write_tables(job, genes, expression, covariates)
    first_samples = (table.iloc[:, :n_donors].set_axis(donors, axis=1) for table in (expression, covariates))
    _write_tables(job, genes, *first_samples, by_donor=True)


def _coalescent_genotypes(n_donors: int, *, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions and calls of common variants, joined from independent pieces, which msprime makes much faster."""
    try:
        import msprime
    except ModuleNotFoundError as error:
        raise MissingRequirementError("Job B is simulated with msprime: pip install msprime") from error
    piece = 5_000_000
    positions, calls = [], []
    for seed, start in enumerate(range(0, length, piece), start=SEED + 1):
        # The rates give 2,500 common variants per Mb, and LD like job A's: on average, a variant differs from the
        # nearest of the previous 128 in about 5% of donors.
        trees = msprime.sim_ancestry(
            n_donors, sequence_length=piece, population_size=10_000, recombination_rate=7e-9, random_seed=seed
        )
        trees = msprime.sim_mutations(trees, rate=2.15e-8, model=msprime.BinaryMutationModel(), random_seed=seed)
        piece_calls = trees.genotype_matrix().reshape(-1, n_donors, 2).sum(axis=2, dtype=np.int8)
        common = np.abs(piece_calls.mean(axis=1) / 2 - 0.5) < 0.5 - MAF
        positions.append(start + 1 + trees.sites_position[common].astype(int))
        calls.append(piece_calls[common])
    return np.concatenate(positions), np.concatenate(calls)


def _write_samples(job: Job, samples: ArrayLike, donors: ArrayLike, n_cells: ArrayLike) -> None:
    pd.DataFrame({"sample": samples, "donor": donors, "n_cells": n_cells}).to_csv(job.samples, sep="\t", index=False)


def _write_bulk_study(job: Job, genes: pd.DataFrame, expression: pd.DataFrame, covariates: pd.DataFrame) -> None:
    """One sample a donor. Bulk samples have no cell numbers; made-up ones give the mixed model its second effect."""
    _write_tables(job, genes, expression, covariates)
    donors = expression.columns
    _write_samples(job, donors, donors, _draw_cell_numbers(np.random.default_rng(SEED), len(donors)))


def _draw_cell_numbers(rng: np.random.Generator, n_samples: int) -> np.ndarray:
    return 5 + rng.gamma(2, 100, n_samples).astype(int)


def _write_tables(
    job: Job, genes: pd.DataFrame, expression: pd.DataFrame, covariates: pd.DataFrame, *, by_donor: bool = False
) -> None:
    """Write rank-normalised expression as a BED of one-base intervals, and the covariates in the same order."""
    scores = norm.ppf(rankdata(expression, axis=1) / (expression.shape[1] + 1))
    bed = genes.set_axis(["#chr", "start", "end", "gene_id"], axis=1).join(
        pd.DataFrame(scores, columns=expression.columns)
    )
    bed.to_csv(job.phenotypes(by_donor=by_donor), sep="\t", index=False, float_format="%.8g")
    covariates[expression.columns].to_csv(job.covariates(by_donor=by_donor), sep="\t", index_label="id")


def _write_kinship(job: Job, scratch: Path) -> None:
    source = ("--pfile" if job.genotypes.suffix == ".pgen" else "--bfile", job.genotypes.with_suffix(""))
    _plink(*source, "--indep-pairwise", 200, 50, 0.2, "--out", scratch / "pruned")
    _plink(
        *source, "--extract", scratch / "pruned.prune.in", "--make-rel", "square", "--out", job.kinship.with_suffix("")
    )


def _unpack(archive: Path, folder: Path, *, package: str) -> None:
    if not archive.exists():
        raise MissingRequirementError(f"There is no {archive}. On Debian or Ubuntu: apt-get install {package}")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")


def _plink(*arguments: object) -> None:
    if not shutil.which("plink2"):
        raise MissingRequirementError("plink2 is not on the PATH. On Debian or Ubuntu: apt-get install plink2")
    subprocess.run(["plink2", "--silent", "--threads", "1", "--memory", "2000", *map(str, arguments)], check=True)


MAKERS: dict[str, Callable[[Job, Path], None]] = {"A": _make_job_a, "A-dosage": _make_job_a_dosage, "B": _make_job_b}
