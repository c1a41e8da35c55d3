"""Map real counts against unrelated genotypes, where every discovery is false, then run `trans`.

`--set` also takes keywords of `cellqtl.run`, such as `model=nb`. Then only the run is checked.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import anndata
import numpy as np
import pyarrow.dataset as ds
from numpy.typing import ArrayLike

import cellqtl
from benchmarks.shared import jobs, script
from benchmarks.shared.null_cohorts import null_cohort
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder

DONORS = (15, 25, 50, 100)
NOMINAL_LEVELS = (1e-4, 1e-5, 1e-6, 1e-7)
GENE_LEVELS = (0.05, 1e-3, 1e-4)
TYPES_PER_RUN = 5
KEPT_READS = (0.01, 0.03, 0.1, 0.3, 1.0)
"""The share of the real reads that a run keeps. The runs take these in turn."""


def count_false(
    public_data: Path, *, n_donors: int, n_cell_types: int, seed: int, n_genes: int | None = None, **options: object
) -> Counter:
    """Counts of tests, such as `genes`, and of those that pass, such as `("genes", 0.05)`. `options` are the run's."""
    counts: Counter = Counter()
    for number in range(n_cell_types // TYPES_PER_RUN):
        with scratch_folder() as folder:
            cohort = null_cohort(
                public_data,
                folder,
                n_donors=n_donors,
                seed=1000 * seed + number,
                kept_reads=KEPT_READS[number % len(KEPT_READS)],
                n_cell_types=TYPES_PER_RUN,
                n_genes=n_genes,
            )
            run = cellqtl.run(**cohort.inputs, out=folder / "run", **options)
            counts += _false_in_run(run)
            if options.keys() <= {"threads"}:
                counts += _false_in_analyses(run, cohort.inputs["cells"], **options)
    return counts


def _false_in_run(run: cellqtl.Result) -> Counter:
    genes = run.genes.query("status == 'tested'")
    pairs = ds.dataset(run.folder / "pairs")
    small = pairs.to_table(columns=["p_nominal"], filter=ds.field("p_nominal") < max(NOMINAL_LEVELS))
    counts = Counter(types=genes["cell_type"].nunique(), with_egene=genes.query("is_egene")["cell_type"].nunique())
    counts += _tally("genes", genes["p_gene"], len(genes), GENE_LEVELS)
    return counts + _tally("pairs", small["p_nominal"].to_numpy(), pairs.count_rows(), NOMINAL_LEVELS)


def _false_in_analyses(run: cellqtl.Result, cells: anndata.AnnData, **options: object) -> Counter:
    trans = cellqtl.trans(run.folder, cells=cells, max_zeros=1, **options)
    n_tests = sum(record["n_tests"] for record in trans.record["cell_types"].values())
    counts = _tally("trans", trans.pairs["p_nominal"], n_tests, NOMINAL_LEVELS[1:])
    counts["with_trans"] = trans.significant["cell_type"].nunique()
    joint = run.table("joint").dropna(subset="p_joint")
    counts += _tally("joint", joint["p_joint"], len(joint), GENE_LEVELS)
    return counts + Counter(runs=1, with_joint=int(joint["is_egene"].any()))


def _tally(name: str, p_values: ArrayLike, n_tests: int, levels: Sequence[float]) -> Counter:
    return Counter({name: n_tests} | {(name, level): int(np.sum(p_values <= level)) for level in levels})


def over_expected(counts: Counter, name: str, level: float) -> float:
    return counts[name, level] / (counts[name] * level)


def describe_ratios(counts: Counter, name: str, levels: Sequence[float]) -> str:
    if not counts[name]:
        return ""
    return ", ".join(f"{over_expected(counts, name, level):.2f}" for level in levels)


def real_counts(
    donors: Sequence[int] = DONORS, n_cell_types: int = 25, n_genes: int = 8000, seed: int = 12, **options: object
) -> Sections:
    rows = []
    for n_donors in donors:
        sizes = {"n_donors": n_donors, "n_cell_types": n_cell_types, "n_genes": n_genes}
        counts = count_false(jobs.public_data(), seed=seed, **sizes, **options)
        rows.append(
            {
                "donors": n_donors,
                "with an eGene": counts["with_egene"],
                "with a trans hit": counts["with_trans"] if counts["runs"] else "",
                "`p_gene` at 0.05, 0.001": describe_ratios(counts, "genes", (0.05, 1e-3)),
                "cis pairs at 1e-4, 1e-5, 1e-6": describe_ratios(counts, "pairs", (1e-4, 1e-5, 1e-6)),
                "trans pairs at 1e-5, 1e-6, 1e-7": describe_ratios(counts, "trans", (1e-5, 1e-6, 1e-7)),
            }
        )
    yield "real-counts", [table(rows)]


if __name__ == "__main__":
    script.main(real_counts)
