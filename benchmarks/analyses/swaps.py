"""Count the samples that are flagged in clean cohorts, and the planted mix-ups that are found.

Each simulated cohort goes through `cellqtl.run` twice: as it is, and with two donors swapped, one sample of a repeated
donor mislabelled, and one donor's cells under the name of a donor without expression. The exit status is 1 if a
rightly labelled sample is flagged.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.simulation import cohort as cohorts
from cellqtl.simulation import genome
from cellqtl.simulation.files import write_cohort
from cellqtl.simulation.genotypes import SimulatedGenotypes, simulate_genotypes


@dataclass(frozen=True)
class Scenario:
    cohort: dict[str, Any] = field(default_factory=dict)
    population: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    thinned_share: float = 0.0
    """Of samples, which keep 5 cells of each type."""


SCENARIOS = {
    "demo": Scenario(),
    "strong eQTLs": Scenario({"mean_effect": 0.5}),
    "30 donors": Scenario({"n_donors": 30, "mean_effect": 0.5}),
    "siblings": Scenario(population={"sibling_pairs": 60}),
    "identical twins": Scenario(population={"twin_pairs": 10}),
    "two ancestries": Scenario(population={"fst": 0.15}),
    "a third with 5 cells": Scenario(thinned_share=1 / 3),
    "no factors": Scenario(options={"n_factors": 0}),
    "few eGenes": Scenario({"egene_share": 0.05}),
    "no eGenes": Scenario({"egene_share": 0.0}),
}


def population(rng: np.random.Generator, *, twin_pairs: int = 0, **options: Any) -> SimulatedGenotypes:
    genotypes = simulate_genotypes(rng, **options)
    genotypes.calls[:, 1 : 2 * twin_pairs : 2] = genotypes.calls[:, : 2 * twin_pairs : 2]
    return genotypes


def simulate(scenario: Scenario, seed: int) -> cohorts.Cohort:
    with patch.object(genome, "simulate_genotypes", partial(population, **scenario.population)):
        cohort = cohorts.simulate_cohort(seed=seed, variants_per_mb=100, **scenario.cohort)
    sample = cohort.cells.groupby(["donor", "run"], observed=True).ngroup().to_numpy()
    thinned = np.random.default_rng(seed).random(sample.max() + 1) < scenario.thinned_share
    rank = cohort.cells.groupby(["donor", "run", "cell_type"], observed=True).cumcount().to_numpy()
    kept = ~thinned[sample] | (rank < 5)
    return replace(cohort, counts=cohort.counts[kept], cells=cohort.cells[kept])


def plant(cohort: cohorts.Cohort, seed: int) -> tuple[cohorts.Cohort, dict[str, list[tuple[str, str]]]]:
    """The mislabelled cohort, and for each kind of mix-up its (label, true donor) pairs."""
    rng = np.random.default_rng(seed)
    cells = cohort.cells.astype(str)
    runs = cells.groupby("donor")["run"].agg(set)
    a, b, absent, renamed, source = rng.permutation(runs.index[runs.map(len) == 1])[:5]
    host = rng.choice([donor for donor in runs.index[runs.map(len) > 1] if runs[donor].isdisjoint(runs[source])])
    labels = cells["donor"].replace({a: b, b: a, renamed: absent, source: host})
    kept = (cells["donor"] != absent).to_numpy()
    cells = cells.assign(donor=labels)[kept].astype("category")
    planted = {"pair": [(a, b), (b, a)], "one sample": [(host, source)], "one donor": [(absent, renamed)]}
    return replace(cohort, counts=cohort.counts[kept], cells=cells), planted


def check(cohort: cohorts.Cohort, options: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        files = write_cohort(cohort, folder)
        inputs = {"genotypes": files.genotypes, "genes": files.genes, "out": Path(folder) / "out", "pairs": False}
        result = cellqtl.run(files.cells, donor="donor", run="run", cell_type="cell_type", **inputs, **options)
        return pd.read_csv(result.folder / "sample_swaps.tsv", sep="\t"), result.record["sample_swaps"]


def measure(scenario: Scenario, seed: int, options: dict[str, Any]) -> Counter[str]:
    cohort = simulate(scenario, seed)
    clean, record = check(cohort, options)
    mixed, planted = plant(cohort, seed)
    flags, _ = check(mixed, options)
    counts = Counter({"eQTLs": record["n_eqtls"], "clean flags": len(clean), record["status"]: 1})
    for kind, pairs in planted.items():
        # An identical twin of the true donor is as good an answer.
        calls = dict(zip(cohort.donors, map(bytes, cohort.calls.T), strict=True))
        found = {(label, calls[best]) for label, best in zip(flags["donor"], flags["best_donor"], strict=True)}
        counts[kind] = int(all((label, calls[true]) in found for label, true in pairs))
    wrong_labels = {label for pairs in planted.values() for label, _ in pairs}
    counts["other flags"] = len(flags) - flags["donor"][flags["donor"].isin(wrong_labels)].nunique()
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=10, help="for each scenario")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    columns = ["eQTLs", "none_found", "clean flags", "pair", "one sample", "one donor", "other flags"]
    print("scenario", *columns, sep="\t")
    n_false = 0
    for name in arguments.scenario or SCENARIOS:
        options = SCENARIOS[name].options | {"threads": arguments.threads}
        total = sum((measure(SCENARIOS[name], seed, options) for seed in range(arguments.cohorts)), Counter())
        total["eQTLs"] //= arguments.cohorts
        print(name, *(total[column] for column in columns), sep="\t", flush=True)
        n_false += total["clean flags"] + total["other flags"]
    return int(n_false > 0)


if __name__ == "__main__":
    sys.exit(main())
