"""The null of `interact` and `ase`, and the coverage of `effects`, on real counts with unrelated genotypes.

An eQTL is planted by thinning each donor's reads as their genotype says, which leaves the rest of the noise real.
Traits are random.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import cellqtl
from benchmarks.shared import jobs, script
from benchmarks.shared.null_cohorts import cells_of, null_cohort, real_counts
from benchmarks.shared.pages import Row, Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.association.clustered import Clusters
from cellqtl.commands.ase.statistics import (
    LEAST_HETEROZYGOUS,
    Sites,
    allelic_imbalance,
    fit_dispersions,
    heterozygous_probability,
)
from cellqtl.commands.interact.statistics import TraitModel

TRAITS = ("halves", "level of 10", "skewed")
TRAIT_LABELS = {"halves": "two equal levels", "level of 10": "a level of 10 donors", "skewed": "a log-normal trait"}
_GENES_IN_COHORT = 250
_LEAST_SEEN = 12


def planted(rng: np.random.Generator, counts: np.ndarray, calls: np.ndarray, log2_afc: np.ndarray) -> np.ndarray:
    """The counts, thinned so that the counted allele has this fold change. Donors are on the last axis."""
    copies = 2 - calls + calls * np.exp2(log2_afc)
    return rng.binomial(counts, copies / copies.max(axis=-1, keepdims=True))


def random_trait(rng: np.random.Generator, name: str, n_donors: int) -> np.ndarray:
    if name == "skewed":
        return rng.lognormal(0, 1.5, n_donors)
    n_in_level = n_donors // 2 if name == "halves" else 10
    return (rng.permutation(n_donors) < n_in_level).astype(float)


def random_calls(rng: np.random.Generator, n_donors: int) -> np.ndarray:
    """The calls of a variant whose minor allele has a frequency of 5% or more."""
    while True:
        calls = rng.binomial(2, rng.uniform(0.02, 0.5), n_donors)
        if calls.mean() >= 0.1 and np.ptp(calls):
            return calls


def real_genes(public_data: Path, rng: np.random.Generator, n_donors: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield real genes endlessly: the counts, the donors' depths, and a principal component for every ten donors.

    The donors are drawn anew every so often, with all of their reads or with a tenth.
    """
    real = real_counts(public_data)
    while True:
        counts = real[rng.permutation(len(real))[:3000]][:, rng.permutation(real.shape[1])[:n_donors]]
        counts = rng.binomial(counts, rng.choice([0.1, 1]))
        counts = counts[np.count_nonzero(counts, axis=1) >= _LEAST_SEEN]
        genes, others = counts[:_GENES_IN_COHORT], counts[_GENES_IN_COHORT:]
        depths = others.sum(axis=0) / others.sum(axis=0).mean()
        ranks = stats.zscore(stats.rankdata(others / depths, axis=1), axis=1)
        components = np.linalg.eigh(ranks.T @ ranks)[1][:, ::-1][:, : n_donors // 10]
        yield from ((gene, depths, components) for gene in genes)


def pair_model(counts: np.ndarray, depths: np.ndarray, components: np.ndarray, traits: np.ndarray) -> TraitModel | None:
    """The model that `interact` would fit: a sparse gene has fewer components, or no model."""
    spare = np.count_nonzero(counts) - traits.shape[1]
    if spare < 10:
        return None
    covariates = np.linalg.qr(np.column_stack([np.ones(len(counts)), traits, components[:, : spare // 4]]))[0]
    return TraitModel(counts / depths, depths, True, covariates, traits, Clusters(np.arange(len(counts))))


def covered(public_data: Path, *, n_donors: int, n_carriers: int | None, n_pairs: int, seed: int) -> np.ndarray:
    """Whether each 95% interval holds the planted fold change. Without `n_carriers`, the variants are common."""
    rng, holds = np.random.default_rng(seed), []
    for counts, depths, components in islice(real_genes(public_data, rng, n_donors), n_pairs):
        calls = (
            random_calls(rng, n_donors) if n_carriers is None else (rng.permutation(n_donors) < n_carriers).astype(int)
        )
        truth = rng.uniform(-2, 2)
        model = pair_model(planted(rng, counts, calls, truth), depths, components, components[:, :0])
        if model and (fit := model.fit_pair(calls)):
            holds.append(abs(fit.values[0] - truth) < stats.t.ppf(0.975, fit.degrees_of_freedom[0]) * fit.se[0])
    return np.array(holds)


def pair_p_values(
    public_data: Path, *, n_donors: int, kind: str, n_pairs: int, seed: int, change: float = 0
) -> np.ndarray:
    """The p-values of `interact --leads` for one of the `TRAITS`. The log2 fold change spans `change` along it."""
    rng, p = np.random.default_rng(seed), []
    for counts, depths, components in islice(real_genes(public_data, rng, n_donors), n_pairs):
        calls, trait = random_calls(rng, n_donors), random_trait(rng, kind, n_donors)
        log2_afc = rng.uniform(-2, 2) + rng.choice([-change, change]) * trait / trait.max()
        model = pair_model(planted(rng, counts, calls, log2_afc), depths, components, (trait - trait.mean())[:, None])
        if model and (fit := model.fit_pair(calls)):
            p.append(model.p_of_pair(calls, fit))
    return np.array(p)


def follow_ups(public_data: Path, folder: Path, *, n_donors: int, n_genes: int, seed: int) -> dict[str, pd.DataFrame]:
    """The tables of each analysis of a run of two cell types. A third of the genes have one fold change in both."""
    cohort = null_cohort(
        public_data, folder, n_donors=n_donors, seed=seed, kept_reads=0.5, n_cell_types=2, n_genes=n_genes
    )
    rng, genes = np.random.default_rng(seed), pd.read_csv(folder / "genes.bed", sep="\t")
    variants = pd.read_csv(folder / "genotypes.bim", sep=r"\s+", header=None)
    nearest = np.searchsorted(variants[0] * 10**9 + variants[3], genes["#chr"] * 10**9 + genes["end"])
    causal = nearest.clip(max=len(variants) - 1)
    truth = rng.choice([-1, 1], n_genes) * rng.uniform(1, 3, n_genes)
    truth[rng.random(n_genes) >= 1 / 3] = 0
    counts = {name: planted(rng, real, cohort.calls[causal], truth[:, None]) for name, real in cohort.counts.items()}
    cells_of(counts, cohort.donors, list(genes["id"])).write_h5ad(folder / "cells.h5ad")
    inputs = cohort.inputs | {"cells": folder / "cells.h5ad"}
    run = cellqtl.run(**inputs, window=100_000, out=folder / "run", threads=1)

    planted_pairs = pd.DataFrame({"gene_id": genes["id"], "variant_id": variants[1].to_numpy()[causal], "truth": truth})
    tables = {
        "effects": cellqtl.effects(run.folder, threads=1).effects.merge(planted_pairs),
        "cell-type": cellqtl.interact(run.folder, with_="cell-type", threads=1).tests,
    }
    traits = pd.DataFrame({"donor": cohort.donors} | {name: random_trait(rng, name, n_donors) for name in TRAITS})
    traits.to_csv(folder / "traits.tsv", sep="\t", index=False)
    if n_donors >= 20:  # each of a trait's levels needs 10
        for trait, mode in product(TRAITS, ("leads", "windows")):
            options = {"with_": trait, "traits": folder / "traits.tsv", "leads": mode == "leads"}
            tables[f"{trait}, {mode}"] = cellqtl.interact(run.folder, **options, overwrite=True, threads=1).tests
    return {name: rows[rows["status"].isin(["tested", "estimated"])] for name, rows in tables.items()}


def ase_p_values(public_data: Path, *, n_donors: int, n_genes: int, seed: int) -> np.ndarray:
    """A tenth of each donor's real reads lie over two sites. Donors have imbalances of their own, some very large."""
    rng, real = np.random.default_rng(seed), real_counts(public_data)
    real = real[np.median(real, axis=1) >= 10]
    gene, donor = np.divmod(np.arange(n_genes * n_donors), n_donors)
    donors = rng.permutation(real.shape[1])
    reads = rng.binomial(real[rng.integers(len(real), size=n_genes)[gene], donors[donor]], 0.1)
    effect = rng.binomial(reads, special.expit(0.4 * rng.standard_t(2, len(reads))))
    # Most of the reads of the first site cover the second too.
    effect, other = (np.append(first, rng.binomial(first, 0.7)) for first in (effect, reads - effect))
    gene, donor = np.tile(gene, 2), np.tile(donor, 2)
    heterozygous = heterozygous_probability(effect, other, 1.0)
    dispersion = fit_dispersions(donor, effect, other, heterozygous)[donor]
    kept = (effect + other > 0) & (heterozygous > LEAST_HETEROZYGOUS)
    sites = Sites(*(column[kept] for column in (gene, donor, effect, other, heterozygous, dispersion)))
    return allelic_imbalance(sites, n_genes).p_swap


def small_p_values(p: np.ndarray) -> Row:
    return {
        "tests": f"{len(p):,}",
        "p < 0.05": f"{np.mean(p < 0.05):.3f}",
        "p < 0.01": f"{np.mean(p < 0.01):.3f}",
        "number under 0.001": np.sum(p < 0.001),
        "under 0.0001": np.sum(p < 0.0001),
    }


def pairs(n_intervals: int = 1000, n_tests: int = 5000) -> Sections:
    """Single pairs: the coverage of `effects`, and the null of `interact --leads`."""
    folder = jobs.public_data()
    carriers = {"1 carrier": 1, "2 carriers": 2, "3 carriers": 3, "a common variant": None}
    rows, fewest_estimated = [], n_intervals
    for n_donors in (15, 30, 100):
        row = {"donors": n_donors}
        for label, n_carriers in carriers.items():
            holds = covered(folder, n_donors=n_donors, n_carriers=n_carriers, n_pairs=n_intervals, seed=n_donors)
            row[label] = f"{holds.mean():.0%}"
            fewest_estimated = min(fewest_estimated, len(holds))
        rows.append(row)
    estimated = f"In each entry, {100 * fewest_estimated // n_intervals}% or more of the pairs are estimated."
    yield "effects-real-pairs", [table(rows), estimated]

    p = [
        pair_p_values(folder, n_donors=n_donors, kind=trait, n_pairs=n_tests, seed=n_donors)
        for trait, n_donors in product(TRAITS, (25, 50, 100))
    ]
    yield (
        "interact-real-pairs",
        [table([{"`--with`": "these three, single pairs"} | small_p_values(np.concatenate(p))])],
    )


def power(n_pairs: int = 1000) -> Sections:
    """Single pairs whose fold change differs eightfold between the trait's ends."""
    rows = []
    for trait, n_donors in product(TRAITS, (40, 100)):
        p = pair_p_values(jobs.public_data(), n_donors=n_donors, kind=trait, n_pairs=n_pairs, seed=n_donors, change=3)
        rows.append({"`--with`": TRAIT_LABELS[trait], "donors": n_donors} | small_p_values(p))
    yield "interact-real-power", [table(rows)]


def runs(donors: Sequence[int] = (15, 25, 40, 60, 100), n_genes: int = 4000, seed: int = 1) -> Sections:
    """Whole runs: the null of `interact`, and the coverage of `effects`."""
    interactions, coverage = [], []
    for n_donors in donors:
        with scratch_folder() as folder:
            tables = follow_ups(jobs.public_data(), folder, n_donors=n_donors, n_genes=n_genes, seed=seed)
        fits = tables.pop("effects")
        holds = (fits["log2_afc"] - fits["truth"]).abs() < stats.t.ppf(0.975, fits["df"]) * fits["se"]
        in_lead_type = fits["cell_type"] == fits["lead_cell_type"]
        row = {"donors": n_donors}
        for label, chosen in {"in the lead's type": holds[in_lead_type], "in the other": holds[~in_lead_type]}.items():
            row[label] = f"{chosen.mean():.0%} of {len(chosen):,}"
        coverage.append(row)
        interactions += [tests.assign(analysis=name) for name, tests in tables.items()]
    yield "effects-real-runs", [table(coverage)]

    tests = pd.concat(interactions)
    analyses = {f"{TRAIT_LABELS[trait]}, windows": [f"{trait}, windows"] for trait in TRAITS}
    analyses |= {"these three, leads": [f"{trait}, leads" for trait in TRAITS], "`cell-type`": ["cell-type"]}
    rows = [
        {"`--with`": label} | small_p_values(tests["p_interaction"][tests["analysis"].isin(names)].to_numpy())
        for label, names in analyses.items()
    ]
    yield "interact-real-runs", [table(rows), f"Interactions called: {tests['is_interaction'].sum()}."]


def ase(n_genes: int = 50_000) -> Sections:
    rows = []
    for n_donors in (6, 10, 15, 30):
        p = ase_p_values(jobs.public_data(), n_donors=n_donors, n_genes=n_genes, seed=n_donors)
        rows.append({"heterozygous donors": n_donors} | small_p_values(p))
    yield "ase-real-depths", [table(rows)]


if __name__ == "__main__":
    script.main(pairs, power, runs, ase)
