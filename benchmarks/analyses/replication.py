"""Replicate one half of job A's donors in the other half, and time the reading of a large all-pairs file.

The control gives the second half's donors each other's genotypes. The exit status is 1 if over 5% replicate in it.
"""

import argparse
import gzip
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import cellqtl
from benchmarks.shared import jobs
from benchmarks.shared.measure import measure

N_VARIANTS = 5000
LOOK_UP = """
import sys, pandas
from cellqtl.cis.references import ReferenceSettings, open_references
leads = pandas.read_parquet(sys.argv[2])
found = open_references(ReferenceSettings(reference=sys.argv[1]), build="GRCh38").look_up(leads).table
assert (found["status"] == "matched").sum() == leads["is_listed"].sum()
"""
READ_WHOLE = """
import sys, pandas
leads = pandas.read_parquet(sys.argv[2])
pairs = pandas.read_csv(sys.argv[1], sep="\\t")
pairs.groupby("gene_id")["pval_nominal"].min()
assert len(pairs.merge(leads, on=["gene_id", "variant_id"])) == leads["is_listed"].sum()
"""


def split_donors(job: jobs.Job, scratch: Path) -> pd.DataFrame:
    donors = np.random.default_rng(jobs.SEED).permutation(pd.read_csv(job.samples, sep="\t")["donor"])
    bed = pd.read_csv(job.phenotypes(), sep="\t")

    def map_half(name: str, half: np.ndarray, **options: bool) -> Path:
        bed[[*bed.columns[:4], *half]].to_csv(scratch / f"{name}.bed", sep="\t", index=False)
        files = {"genotypes": job.genotypes, "covariates": job.covariates(), "out": scratch / name}
        return cellqtl.map(scratch / f"{name}.bed", model="lm", threads=1, **files, **options).folder

    first, second = map_half("first", donors[::2]), map_half("second", donors[1::2])
    shuffled = map_half("shuffled", donors[1::2], shuffle_donors=True)
    references = {
        "the other half": second,
        "the other half, shuffled": shuffled,
        "its significant pairs only": second / "significant_pairs.tsv.gz",
        "its leads only": second / "genes.tsv",
    }
    results = {
        name: cellqtl.replicate(first, reference=path, threads=1, overwrite=True) for name, path in references.items()
    }
    print(results["the other half"].by_rank.round(3).to_string(index=False))
    return pd.concat({name: result.summary.set_index("cell_type") for name, result in results.items()}).droplevel(1)


def write_all_pairs(path: Path, n_genes: int) -> pd.DataFrame:
    """A file in GTEx's layout, and 20,000 leads, of which it lists the first `n_genes`."""
    rng = np.random.default_rng(jobs.SEED)

    def variant(position: int) -> str:
        return f"chr1_{position}_A_G_b38"

    genes = [f"ENSG{number:011}.1" for number in range(max(n_genes, 20_000))]
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with path.open("wb") as file:
        file.write(b"gene_id\tvariant_id\ttss_distance\tma_samples\tma_count\tmaf\tpval_nominal\tslope\tslope_se\n")
        for number, gene in enumerate(genes[:n_genes]):
            positions = 10_000 * number + 400 * np.arange(1, N_VARIANTS + 1)
            columns = [[gene] * N_VARIANTS, list(map(variant, positions.tolist())), positions - positions[2500]]
            columns += [*rng.integers(10, 300, (2, N_VARIANTS)), *rng.random((4, N_VARIANTS)).round(6)]
            csv.write_csv(pa.table(columns, names=list("abcdefghi")), file, options)
    positions = 10_000 * np.arange(len(genes)) + 400 * rng.integers(1, N_VARIANTS, len(genes))
    return pd.DataFrame(
        {"gene_id": genes, "variant_id": list(map(variant, positions)), "chrom": "1", "pos": positions}
        | {"effect_allele": "G", "other_allele": "A", "is_listed": np.arange(len(genes)) < n_genes}
    )


def time_reading(scratch: Path, n_genes: int) -> None:
    plain, packed, leads = scratch / "pairs.txt", scratch / "pairs.txt.gz", scratch / "leads.parquet"
    write_all_pairs(plain, n_genes).to_parquet(leads)
    with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    megabytes = plain.stat().st_size / 1e6
    print(f"{n_genes * N_VARIANTS:,} rows, {megabytes:,.0f} MB as text; whole processes on one core")
    core = [min(os.sched_getaffinity(0))]
    for path in (plain, packed):
        for tool, code in {"cellqtl": LOOK_UP, "pandas.read_csv": READ_WHOLE}.items():
            cost = measure([sys.executable, "-c", code, path, leads], cores=core, log=scratch / "log")
            print(
                f"{path.name:13}{tool:16}{cost.wall_seconds:6.1f} s wall{cost.cpu_seconds:6.1f} s CPU"
                f"{megabytes / cost.cpu_seconds:6.0f} MB per CPU second{cost.peak_bytes / 1e6:7.0f} MB peak"
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="the folder that keeps job A between calls")
    parser.add_argument("--genes", type=int, default=2000, help="in the file that is timed; 0 skips the timing")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger().handlers[0].setLevel(logging.ERROR)
    job = jobs.prepare("A", arguments.work)
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch:
        summary = split_donors(job, Path(scratch))
        print(summary.round(3).T.to_string())
        if arguments.genes:
            time_reading(Path(scratch), arguments.genes)
    return int(summary.loc["the other half, shuffled", "replication_rate"] > 0.05)


if __name__ == "__main__":
    sys.exit(main())
