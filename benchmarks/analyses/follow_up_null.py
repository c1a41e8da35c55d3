"""The null of `interact` and `ase`, and the coverage of `effects`, on real counts with unrelated genotypes.

An eQTL is planted by thinning each donor's reads as their genotype says, which leaves the rest of the noise real.
Traits are random. Give the folder of public test data, and one of `pairs`, `power`, `runs` and `ase`.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import cellqtl
from benchmarks.shared.null_cohorts import cells_of, null_cohort, real_counts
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
LEVELS = (0.05, 1e-2, 1e-3, 1e-4, 1e-5)
_GENES_IN_COHORT = 250
_LEAST_SEEN = 12


def planted(rng: np.random.Generator, counts: np.ndarray, calls: np.ndarray, log2_afc: np.ndarray) -> np.ndarray:
    """Donors are on the last axis."""
    copies = 2 - calls + calls * np.exp2(log2_afc)
    return rng.binomial(counts, copies / copies.max(axis=-1, keepdims=True))


def random_trait(rng: np.random.Generator, kind: str, n_donors: int) -> np.ndarray:
    if kind == "skewed":
        return rng.lognormal(0, 1.5, n_donors)
    return 1.0 * (rng.permutation(n_donors) < (n_donors // 2 if kind == "halves" else 10))


def random_calls(rng: np.random.Generator, n_donors: int) -> np.ndarray:
    """Of a variant whose minor allele has a frequency of 5% or more."""
    while True:
        calls = rng.binomial(2, rng.uniform(0.02, 0.5), n_donors)
        if calls.mean() >= 0.1 and np.ptp(calls):
            return calls


def real_genes(public_data: Path, rng: np.random.Generator, n_donors: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Without end: a gene's counts, the donors' depths, and a principal component for every ten donors.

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
    """As `interact` makes it: a sparse gene has fewer components, or no model. `traits` may have no column."""
    spare = np.count_nonzero(counts) - traits.shape[1]
    if spare < 10:
        return None
    covariates = np.linalg.qr(np.column_stack([np.ones(len(counts)), traits, components[:, : spare // 4]]))[0]
    return TraitModel(counts / depths, depths, True, covariates, traits, Clusters(np.arange(len(counts))))


def covered(public_data: Path, *, n_donors: int, n_carriers: int | None, n_pairs: int, seed: int) -> np.ndarray:
    """Whether each 95% interval holds the planted fold change. Without `n_carriers`, the variants are common."""
    rng, holds = np.random.default_rng(seed), []
    for _, (counts, depths, components) in zip(range(n_pairs), real_genes(public_data, rng, n_donors), strict=False):
        calls = random_calls(rng, n_donors) if n_carriers is None else 1 * (rng.permutation(n_donors) < n_carriers)
        truth = rng.uniform(-2, 2)
        model = pair_model(planted(rng, counts, calls, truth), depths, components, components[:, :0])
        if model and (fit := model.fit_pair(calls)):
            holds.append(abs(fit.values[0] - truth) < stats.t.ppf(0.975, fit.degrees_of_freedom[0]) * fit.se[0])
    return np.array(holds)


def pair_p_values(
    public_data: Path, *, n_donors: int, kind: str, n_pairs: int, seed: int, change: float = 0
) -> np.ndarray:
    """Of `interact --leads`. The log2 fold change differs by `change` between the trait's ends."""
    rng, p = np.random.default_rng(seed), []
    for _, (counts, depths, components) in zip(range(n_pairs), real_genes(public_data, rng, n_donors), strict=False):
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
    truth = rng.choice([-1, 1], n_genes) * rng.uniform(1, 3, n_genes) * (rng.random(n_genes) < 1 / 3)
    counts = {name: planted(rng, own, cohort.calls[causal], truth[:, None]) for name, own in cohort.counts.items()}
    cells_of(counts, cohort.donors, list(genes["id"])).write_h5ad(folder / "cells.h5ad")
    inputs = cohort.inputs | {"cells": folder / "cells.h5ad"}
    run = cellqtl.run(**inputs, window=100_000, out=folder / "run", threads=1)

    planted_pairs = pd.DataFrame({"gene_id": genes["id"], "variant_id": variants[1].to_numpy()[causal], "truth": truth})
    tables = {
        "effects": cellqtl.effects(run.folder, threads=1).effects.merge(planted_pairs),
        "cell-type": cellqtl.interact(run.folder, with_="cell-type", threads=1).tests,
    }
    traits = pd.DataFrame({"donor": cohort.donors} | {kind: random_trait(rng, kind, n_donors) for kind in TRAITS})
    traits.to_csv(folder / "traits.tsv", sep="\t", index=False)
    for kind in TRAITS if n_donors >= 20 else ():
        for mode in ("leads", "windows"):
            options = {"with_": kind, "traits": folder / "traits.tsv", "leads": mode == "leads"}
            tables[f"{kind}, {mode}"] = cellqtl.interact(run.folder, **options, overwrite=True, threads=1).tests
    return {name: table[table["status"].isin(["tested", "estimated"])] for name, table in tables.items()}


def ase_p_values(public_data: Path, *, n_donors: int, n_genes: int, seed: int) -> np.ndarray:
    """A tenth of each donor's real reads lie over two sites. Donors have imbalances of their own, some very large."""
    rng, real = np.random.default_rng(seed), real_counts(public_data)
    real = real[np.median(real, axis=1) >= 10]
    gene, donor = np.divmod(np.arange(n_genes * n_donors), n_donors)
    donors = rng.permutation(real.shape[1])
    reads = rng.binomial(real[rng.integers(len(real), size=n_genes)[gene], donors[donor]], 0.1)
    effect = rng.binomial(reads, special.expit(0.4 * rng.standard_t(2, len(reads))))
    # Most of the reads of the first site cover the second too.
    effect, other = (np.append(own, rng.binomial(own, 0.7)) for own in (effect, reads - effect))
    gene, donor = np.tile(gene, 2), np.tile(donor, 2)
    heterozygous = heterozygous_probability(effect, other, 1.0)
    dispersion = fit_dispersions(donor, effect, other, heterozygous)[donor]
    kept = (effect + other > 0) & (heterozygous > LEAST_HETEROZYGOUS)
    sites = Sites(*(column[kept] for column in (gene, donor, effect, other, heterozygous, dispersion)))
    return allelic_imbalance(sites, n_genes).p_swap


def tails(p: np.ndarray) -> str:
    """How many p-values there are, and how many reach each level, with the number expected."""
    return f"{len(p):7}" + "".join(f"{(p <= level).sum():6} ({len(p) * level:.3g})" for level in LEVELS)


def print_pairs(public_data: Path) -> None:
    for n_donors in (15, 30, 100):
        for n_carriers in (1, 2, 3, None):
            holds = covered(public_data, n_donors=n_donors, n_carriers=n_carriers, n_pairs=1000, seed=n_donors)
            print(f"{n_donors} donors, {n_carriers or 'any'} carriers: {holds.mean():.3f} of {len(holds)} cover")
    for kind in TRAITS:
        p = [pair_p_values(public_data, n_donors=n, kind=kind, n_pairs=5000, seed=n) for n in (25, 50, 100)]
        print(f"{kind:12}", tails(np.concatenate(p)), flush=True)


def print_power(public_data: Path) -> None:
    for kind in TRAITS:
        for n_donors in (40, 100):
            p = pair_p_values(public_data, n_donors=n_donors, kind=kind, n_pairs=1000, seed=n_donors, change=3)
            print(f"{kind:12} {n_donors:3} donors", tails(p), flush=True)


def print_runs(public_data: Path) -> None:
    tables = []
    for n_donors in (15, 25, 40, 60, 100):
        with tempfile.TemporaryDirectory() as scratch:
            found = follow_ups(public_data, Path(scratch), n_donors=n_donors, n_genes=4000, seed=1)
        tables += [table.assign(analysis=name, n_donors=n_donors) for name, table in found.items()]
    for name, table in pd.concat(tables).groupby("analysis"):
        if name == "effects":
            holds = (table["log2_afc"] - table["truth"]).abs() < stats.t.ppf(0.975, table["df"]) * table["se"]
            in_own_type = (table["cell_type"] == table["lead_cell_type"]).rename("in own type")
            print(holds.groupby([in_own_type, table["n_donors"]]).agg(["size", "mean"]))
        else:
            print(f"{name:22}", tails(table["p_interaction"].to_numpy()), "calls:", table["is_interaction"].sum())


def print_ase(public_data: Path) -> None:
    for n_donors in (6, 10, 15, 30):
        p = ase_p_values(public_data, n_donors=n_donors, n_genes=50_000, seed=n_donors)
        print(f"{n_donors:3} heterozygous donors", tails(p), flush=True)


if __name__ == "__main__":
    parts = {"pairs": print_pairs, "power": print_power, "runs": print_runs, "ase": print_ase}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public_data", type=Path)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    logging.getLogger("cellqtl").setLevel(logging.ERROR)
    parts[arguments.part](arguments.public_data)
