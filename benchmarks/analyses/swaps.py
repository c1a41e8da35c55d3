"""Count the samples that are flagged in clean cohorts, and the planted mix-ups that are found.

Each simulated cohort goes through `cellqtl.run` twice: as it is, and with two donors swapped, one sample of a repeated
donor mislabelled, and one donor's cells under the name of a donor without expression. The exit status is 1 if a
rightly labelled sample is flagged.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import cohorts, script
from benchmarks.shared.cohorts import write_cohort
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.relatives import simulate_relatives
from benchmarks.shared.script import CheckFailedError, scratch_folder
from cellqtl.simulation import genome
from cellqtl.simulation.genotypes import SimulatedGenotypes


@dataclass(frozen=True)
class Scenario:
    cohort: dict[str, Any] = field(default_factory=dict)
    population: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    thinned_share: float = 0.0
    """The share of samples that keep only 5 cells of each type."""


SCENARIOS = {
    "as the demo": Scenario(),
    "effects twice as large": Scenario({"mean_effect": 0.5}),
    "30 donors, effects twice as large": Scenario({"n_donors": 30, "mean_effect": 0.5}),
    "60 pairs of siblings": Scenario(population={"sibling_pairs": 60}),
    "10 pairs of identical twins": Scenario(population={"twin_pairs": 10}),
    "two ancestries, Fst 0.15": Scenario(population={"fst": 0.15}),
    "a third of samples with 5 cells": Scenario(thinned_share=1 / 3),
    "no factors": Scenario(options={"n_factors": 0}),
    "few eGenes": Scenario({"egene_share": 0.05}),
    "no eGenes": Scenario({"egene_share": 0.0}),
}


def population(rng: np.random.Generator, *, twin_pairs: int = 0, **options: Any) -> SimulatedGenotypes:
    genotypes = simulate_relatives(rng, **options)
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
    """The mislabelled cohort, and for each mix-up its (label, true donor) pairs."""
    rng = np.random.default_rng(seed)
    cells = cohort.cells.astype(str)
    runs = cells.groupby("donor")["run"].agg(set)
    a, b, absent, renamed, source = rng.permutation(runs.index[runs.map(len) == 1])[:5]
    host = rng.choice([donor for donor in runs.index[runs.map(len) > 1] if runs[donor].isdisjoint(runs[source])])
    labels = cells["donor"].replace({a: b, b: a, renamed: absent, source: host})
    kept = (cells["donor"] != absent).to_numpy()
    cells = cells.assign(donor=labels)[kept].astype("category")
    planted = {"pair found": [(a, b), (b, a)], "sample found": [(host, source)], "donor found": [(absent, renamed)]}
    return replace(cohort, counts=cohort.counts[kept], cells=cells), planted


def check(cohort: cohorts.Cohort, options: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    with scratch_folder() as folder:
        files = write_cohort(cohort, folder)
        inputs = {"genotypes": files.genotypes, "genes": files.genes, "out": folder / "out", "pairs": False}
        result = cellqtl.run(files.cells, donor="donor", run="run", cell_type="cell_type", **inputs, **options)
        return pd.read_csv(result.folder / "sample_swaps.tsv", sep="\t"), result.record["sample_swaps"]


def measure(scenario: Scenario, seed: int, options: dict[str, Any]) -> Counter[str]:
    cohort = simulate(scenario, seed)
    clean, record = check(cohort, options)
    mixed, planted = plant(cohort, seed)
    flags, _ = check(mixed, options)
    counts = Counter({"eQTLs": record["n_eqtls"], "flags when clean": len(clean)})
    for mix_up, pairs in planted.items():
        # An identical twin of the true donor is as good an answer.
        calls = dict(zip(cohort.donors, map(bytes, cohort.calls.T), strict=True))
        flagged = {(label, calls[best]) for label, best in zip(flags["donor"], flags["best_donor"], strict=True)}
        counts[mix_up] = int(all((label, calls[true]) in flagged for label, true in pairs))
    wrong_labels = {label for pairs in planted.values() for label, _ in pairs}
    counts["other flags"] = len(flags) - flags["donor"][flags["donor"].isin(wrong_labels)].nunique()
    return counts


def swaps(n_cohorts: int = 5, threads: int = 1) -> Sections:
    rows = []
    for name, scenario in SCENARIOS.items():
        total = Counter()
        for seed in range(n_cohorts):
            total.update(measure(scenario, seed, scenario.options | {"threads": threads}))
        total["eQTLs"] //= n_cohorts
        rows.append({"cohort": name, **total})
    yield "swaps", [table(rows)]
    if any(row["flags when clean"] or row["other flags"] for row in rows):
        raise CheckFailedError("A rightly labelled sample was flagged.")


if __name__ == "__main__":
    script.main(swaps)
