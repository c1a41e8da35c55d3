"""The cost of a PEER iteration, and how PEER's factors correlate under the 13 recipes on the OneK1K pseudobulk."""

import argparse
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from cellqtl.io.covariates import read_covariates
from cellqtl.io.phenotypes import read_phenotypes
from cellqtl.latent.diagnostics import mean_abs_correlation
from cellqtl.latent.learn import learn_factors
from cellqtl.latent.peer import Peer
from cellqtl.latent.recipes import RECIPES

PAPER = dict.fromkeys(range(1, 6), "high") | {7: "low", 11: "low"}


def cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def iteration_cost(n_known: int) -> None:
    rng = np.random.default_rng(0)
    values = 0.2 * rng.normal(size=(2000, 30)) @ rng.normal(size=(30, 980)) + rng.normal(size=(2000, 980))
    peer = Peer(values, 50, known=rng.normal(size=(980, n_known)))
    factors = rng.normal(size=(980, 50))
    timings = [(cpu_seconds(peer.iterate), cpu_seconds(lambda: values @ factors)) for _ in range(100)]
    iteration, product = np.median(timings, axis=0)
    print(
        f"980 x 2,000, 50 factors, {n_known} known covariates: an iteration takes {1000 * iteration:.1f} ms of CPU "
        f"and a product {1000 * product:.1f} ms, so {iteration / product:.1f} products (target: at most 5)"
    )


def recipe_correlations(folder: Path, *, n_factors: int, depth: float) -> None:
    table = read_phenotypes(folder / "CD4_NC.N100.bed.gz")
    known = read_covariates(folder / "donor_sex_age.tsv", names=table.samples).loc[table.samples].to_numpy()
    # The paper averages cells that were corrected to one depth. The file has sums, and no numbers of cells.
    means = table.values / table.values.sum(axis=0) * depth
    print("| recipe | genes | mean absolute r | dead or duplicate | iterations | paper |\n" + "|---" * 6 + "|")
    for recipe in RECIPES:
        factors = learn_factors(means, method="peer", recipe=recipe, n_factors=n_factors, known=known, warn=False)
        print(
            f"| {recipe} | {factors.n_genes:,} | {mean_abs_correlation(factors.all_scores):.3f} "
            f"| {len(factors.dropped)} | {factors.n_iterations}{'' if factors.converged else ' (not converged)'} "
            f"| {PAPER.get(recipe, '')} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "recipes"])
    parser.add_argument("--n-factors", type=int, default=10, help="for the recipes")
    parser.add_argument("--depth", type=float, default=3000, help="the counts of a cell, to turn sums into means")
    arguments = parser.parse_args()
    data = os.environ.get("CELLQTL_TEST_DATA", "")
    if arguments.only != "speed" and not data:
        parser.error("set CELLQTL_TEST_DATA to the folder that holds onek1k_pseudobulk, or give --only speed")
    with threadpool_limits(1):
        if arguments.only != "recipes":
            iteration_cost(n_known=0)
            iteration_cost(n_known=8)
        if arguments.only != "speed":
            recipe_correlations(Path(data) / "onek1k_pseudobulk", n_factors=arguments.n_factors, depth=arguments.depth)


if __name__ == "__main__":
    main()
