"""The time and memory of looking leads up in a large file of all pairs, beside reading it whole with pandas."""

import gzip
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.shared import jobs, script
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder

N_VARIANTS = 5000
LOOK_UP = """
import sys, pandas
from cellqtl.cis.references import ReferenceSettings, open_references
leads = pandas.read_parquet(sys.argv[2])
looked_up = open_references(ReferenceSettings(reference=sys.argv[1]), build="GRCh38").look_up(leads).table
assert (looked_up["status"] == "matched").sum() == leads["is_listed"].sum()
"""
READ_WHOLE = """
import sys, pandas
leads = pandas.read_parquet(sys.argv[2])
pairs = pandas.read_csv(sys.argv[1], sep="\\t")
pairs.groupby("gene_id")["pval_nominal"].min()
assert len(pairs.merge(leads, on=["gene_id", "variant_id"])) == leads["is_listed"].sum()
"""


def write_all_pairs(path: Path, n_genes: int) -> pd.DataFrame:
    """Write a file in GTEx's layout, and return 20,000 leads, of which it lists the first `n_genes`."""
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


def references(n_genes: int = 1200) -> Sections:
    core, rows = [min(os.sched_getaffinity(0))], []
    with scratch_folder() as folder:
        plain, gzipped, leads = folder / "pairs.txt", folder / "pairs.txt.gz", folder / "leads.parquet"
        write_all_pairs(plain, n_genes).to_parquet(leads)
        with plain.open("rb") as source, gzip.open(gzipped, "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target)
        for tool, code in {"cellqtl": LOOK_UP, "`pandas.read_csv` and a merge": READ_WHOLE}.items():
            of_plain, of_gzipped = (
                measure([sys.executable, "-c", code, path, leads], cores=core, log=folder / "log")
                for path in (plain, gzipped)
            )
            rows.append(
                {
                    "tool": tool,
                    "CPU seconds, plain": f"{of_plain.cpu_seconds:.1f}",
                    "gzipped": f"{of_gzipped.cpu_seconds:.1f}",
                    "peak memory, plain": f"{of_plain.peak_bytes / 1e6:,.0f} MB",
                }
            )
    yield "reading-references", [table(rows)]


if __name__ == "__main__":
    script.main(references)
