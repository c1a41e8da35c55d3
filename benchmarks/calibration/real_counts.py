"""Map real counts against unrelated genotypes, where every discovery is false, and follow the run up.

For each number of donors it prints the cell types with an eGene, and the small p-values over their expected number.
"""

import argparse
import logging
import os
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.dataset as ds

import cellqtl
from benchmarks.shared.null_cohorts import null_cohort

DONORS = (15, 25, 50, 100)
NOMINAL_LEVELS = (1e-4, 1e-5, 1e-6, 1e-7)
GENE_LEVELS = (0.05, 1e-3, 1e-4)
TYPES_A_RUN = 5


def count_false(public_data: Path, *, n_donors: int, n_cell_types: int, seed: int, n_genes=None, **options) -> Counter:
    """Counts of tests, such as `genes`, and of those that pass, such as `("genes", 0.05)`. `options` are the run's."""
    counts: Counter = Counter()
    for number in range(n_cell_types // TYPES_A_RUN):
        with tempfile.TemporaryDirectory() as temporary:
            cohort = null_cohort(
                public_data,
                Path(temporary),
                n_donors=n_donors,
                seed=1000 * seed + number,
                kept_reads=(0.01, 0.03, 0.1, 0.3, 1.0)[number % 5],
                n_cell_types=TYPES_A_RUN,
                n_genes=n_genes,
            )
            run = cellqtl.run(**cohort.inputs, out=Path(temporary) / "run", **options)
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


def _false_in_analyses(run: cellqtl.Result, cells, **options) -> Counter:
    trans = cellqtl.trans(run.folder, cells=cells, max_zeros=1, **options)
    n_tests = sum(record["n_tests"] for record in trans.record["cell_types"].values())
    counts = _tally("trans", trans.pairs["p_nominal"], n_tests, NOMINAL_LEVELS[1:])
    counts["with_trans"] = trans.significant["cell_type"].nunique()
    joint = cellqtl.joint(run.folder, cells=cells, **options).genes.dropna(subset="p_joint")
    counts += _tally("joint", joint["p_joint"], len(joint), GENE_LEVELS)
    return counts + Counter(runs=1, with_joint=int(joint["is_egene"].any()))


def _tally(name: str, p_values, n_tests: int, levels) -> Counter:
    return Counter({name: n_tests} | {(name, level): int(np.sum(p_values <= level)) for level in levels})


def over_expected(counts: Counter, name: str, level: float) -> float:
    return counts[name, level] / (counts[name] * level)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--donors", type=int, nargs="+", default=DONORS)
    parser.add_argument("--cell-types", type=int, default=25, help="for each number of donors; default: %(default)s")
    parser.add_argument("--genes", type=int, help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--model")
    parser.add_argument("--preset")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    options = {name: value for name in ("threads", "model", "preset") if (value := getattr(arguments, name))}

    tails = {"genes": GENE_LEVELS, "pairs": NOMINAL_LEVELS, "trans": NOMINAL_LEVELS[1:], "joint": GENE_LEVELS}
    for n_donors in arguments.donors:
        sizes = {"n_donors": n_donors, "n_cell_types": arguments.cell_types, "n_genes": arguments.genes}
        counts = count_false(Path(os.environ["CELLQTL_TEST_DATA"]), seed=arguments.seed, **sizes, **options)
        print(f"{n_donors} donors: {counts['with_egene']} of {counts['types']} cell types have an eGene")
        if counts["runs"]:
            print(f"  {counts['with_trans']} have a significant pair in trans")
            print(f"  {counts['with_joint']} of {counts['runs']} runs have a joint eGene")
        for name, levels in tails.items():
            if counts[name]:
                ratios = ", ".join(f"{over_expected(counts, name, level):.2f} at {level:g}" for level in levels)
                print(f"  {counts[name]:,} {name}: {ratios}", flush=True)


if __name__ == "__main__":
    main()
