"""Map genes that have no eQTL in cohorts that are hard in different ways, and count the small gene-level p-values.

Each cohort is written to files and goes through `cellqtl.map` with the defaults of `cellqtl run`; for a model of cells,
its counts are split among cells and go through `cellqtl.run`. The exit status is 1 if a share is outside its bounds,
which are meant for 20,000 genes or more. `--set` also takes any keyword of the command, such as `zinb_part=both`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pgenlib
from scipy import sparse

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import write_plink
from benchmarks.shared.imputation import impute_poorly
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.relatives import simulate_relatives
from benchmarks.shared.script import CheckFailedError, scratch_folder
from cellqtl.expression.tmm import log_cpm, tmm_factors
from cellqtl.io.tables import write_table

GENE_TESTS = ("distance", "min-p")
LEVELS = (0.9, 0.05, 0.01, 0.001)
N_CHROMOSOMES = 10
CHROMOSOME_LENGTH = 20_000_000


@dataclass(frozen=True)
class Scenario:
    n_donors: int = 150
    most_samples: int = 1
    """A donor has from 1 to this many samples."""
    sibling_pairs: int = 0
    fst: float = 0.0
    twin_pairs: int = 0
    """Donors with the same genotypes, and donor effects of their own."""
    cell_spread: float = 0.5
    """The standard deviation of log cell numbers."""
    zero_share: float | None = None
    imputation_r2: tuple[float, float] | None = None
    missing_calls: float = 0.0


SCENARIOS = {
    "repeated donors": Scenario(n_donors=90, most_samples=4),
    "relatives": Scenario(n_donors=160, sibling_pairs=80, most_samples=2),
    "two ancestries": Scenario(n_donors=200, fst=0.1),
    "very unequal cell numbers": Scenario(cell_spread=2.0, most_samples=2),
    "80% zeros": Scenario(zero_share=0.8, most_samples=2),
    "30 donors": Scenario(n_donors=30, most_samples=2),
    "imputed dosages": Scenario(imputation_r2=(0.4, 1.0)),
    "identical twins": Scenario(twin_pairs=3, most_samples=4),
    "well-imputed dosages": Scenario(imputation_r2=(0.97, 1.0)),
    "missing calls": Scenario(missing_calls=0.03),
}


def write_genotypes(rng: np.random.Generator, scenario: Scenario, folder: Path, variants_per_mb: int) -> Path:
    n_variants = variants_per_mb * CHROMOSOME_LENGTH // 1_000_000
    population = {"n_donors": scenario.n_donors, "sibling_pairs": scenario.sibling_pairs, "fst": scenario.fst}
    chromosomes = [
        simulate_relatives(rng, n_variants=n_variants, length=CHROMOSOME_LENGTH, **population)
        for _ in range(N_CHROMOSOMES)
    ]
    calls = np.concatenate([chromosome.calls for chromosome in chromosomes])
    calls[:, : scenario.twin_pairs] = calls[:, scenario.n_donors - scenario.twin_pairs :]
    variants = pd.DataFrame(
        {
            "variant_id": ".",
            "chrom": np.repeat(np.arange(1, N_CHROMOSOMES + 1), n_variants),
            "pos": np.concatenate([chromosome.positions for chromosome in chromosomes]),
            "ref": "A",
            "alt": "G",
        }
    )
    donors = [f"D{donor}" for donor in range(scenario.n_donors)]
    if scenario.imputation_r2 is None and not scenario.missing_calls:
        write_plink(folder / "genotypes.bed", calls, variants=variants, donors=donors)
        return folder / "genotypes.bed"

    dosages = calls.astype(np.float32)
    if scenario.imputation_r2 is not None:
        dosages = impute_poorly(rng, calls, quality=rng.uniform(*scenario.imputation_r2, len(calls)))
    dosages[rng.random(dosages.shape) < scenario.missing_calls] = -9
    path = folder / "genotypes.pgen"
    with pgenlib.PgenWriter(bytes(path), len(donors), variant_ct=len(calls), dosage_present=True) as writer:
        writer.append_dosages_batch(dosages)
    names = {"chrom": "#CHROM", "pos": "POS", "variant_id": "ID", "ref": "REF", "alt": "ALT"}
    write_table(variants[list(names)].rename(columns=names), path.with_suffix(".pvar"))
    write_table(pd.DataFrame({"#IID": donors}), path.with_suffix(".psam"))
    return path


def null_counts(
    rng: np.random.Generator, scenario: Scenario, donor: np.ndarray, n_cells: np.ndarray, n_genes: int
) -> np.ndarray:
    """Summed counts that depend on the donor, the family, the ancestry and hidden factors, but on no variant."""

    def effect(group: np.ndarray, largest_sd: float) -> np.ndarray:
        return rng.uniform(0, largest_sd, (n_genes, 1)) * rng.normal(size=(n_genes, group.max() + 1))[:, group]

    log_rates = effect(donor, 0.4) + effect(np.arange(len(donor)), 0.2)
    log_rates += 0.1 * rng.normal(size=(n_genes, 5)) @ rng.normal(size=(5, len(donor)))
    if scenario.sibling_pairs:
        log_rates += effect(donor // 2, 0.4)
    if scenario.fst:
        log_rates += effect((donor >= scenario.n_donors // 2).astype(int), 0.4)
    rates = np.exp(log_rates) * n_cells * rng.lognormal(0, 0.2, len(donor))
    if scenario.zero_share is None:
        rates *= rng.lognormal(-1.5, 1.2, (n_genes, 1))
    else:
        for _ in range(20):  # scale each gene until its expected share of zeros is right
            rates *= np.log(scenario.zero_share) / np.log(np.exp(-rates).mean(axis=1, keepdims=True).clip(1e-9))
    return rng.poisson(rng.gamma(n_cells, rates / n_cells))


def split_among_cells(rng: np.random.Generator, counts: np.ndarray, n_cells: np.ndarray) -> sparse.csr_matrix:
    """Cells x genes. Given their sum, these are the geometric counts that `null_counts` adds up, at unequal depths."""
    blocks = []
    for of_sample, n in zip(counts.T, n_cells, strict=True):
        seen = np.flatnonzero(of_sample)
        rates = rng.standard_exponential((len(seen), n)) * rng.lognormal(0, 0.3, n)
        block = np.zeros((n, len(counts)), np.int32)
        block[:, seen] = rng.multinomial(of_sample[seen], rates / rates.sum(axis=1, keepdims=True)).T
        blocks.append(sparse.csr_matrix(block))
    return sparse.vstack(blocks, format="csr")


def simulate_expression(
    rng: np.random.Generator, scenario: Scenario, n_genes: int
) -> tuple[np.ndarray, pd.DataFrame, pd.DataFrame]:
    """Summed counts, their samples and their genes."""
    donor = np.repeat(np.arange(scenario.n_donors), rng.integers(1, scenario.most_samples + 1, scenario.n_donors))
    n_cells = 5 + rng.lognormal(np.log(60), scenario.cell_spread, len(donor)).astype(int)
    counts = null_counts(rng, scenario, donor, n_cells, n_genes)
    samples = pd.DataFrame(
        {
            "sample": [f"S{sample}" for sample in range(len(donor))],
            "donor": [f"D{number}" for number in donor],
            "n_cells": n_cells,
            "n_reads": counts.sum(axis=0),
        }
    )
    tss = rng.integers(1, CHROMOSOME_LENGTH, n_genes)
    genes = pd.DataFrame({"#chr": rng.integers(1, N_CHROMOSOMES + 1, n_genes), "start": tss - 1, "end": tss})
    genes["gene_id"] = [f"G{number}" for number in rng.choice(10**9, n_genes, replace=False)]
    return counts, samples, genes


def write_expression(
    rng: np.random.Generator, counts: np.ndarray, samples: pd.DataFrame, genes: pd.DataFrame, folder: Path, model: str
) -> Callable[..., cellqtl.Result]:
    """Write the expression as the model takes it, and return the command that maps it."""
    if model in ("cell-lmm", "zinb"):
        obs = samples.loc[samples.index.repeat(samples["n_cells"]), ["donor", "sample"]].astype("category")
        obs.index = np.arange(len(obs)).astype(str)
        var = pd.DataFrame(index=genes["gene_id"].to_numpy())
        cells = anndata.AnnData(split_among_cells(rng, counts, samples["n_cells"].to_numpy()), obs=obs, var=var)
        write_table(genes, folder / "genes.bed")
        return partial(cellqtl.run, cells, donor="donor", run="sample", genes=folder / "genes.bed", model=model)
    values = counts if model == "nb" else log_cpm(counts, samples["n_reads"].to_numpy() * tmm_factors(counts))
    files = {"phenotypes": folder / "phenotypes.bed", "samples": folder / "samples.tsv"}
    write_table(genes.join(pd.DataFrame(values, columns=samples["sample"])), files["phenotypes"])
    write_table(samples, files["samples"])
    return partial(cellqtl.map, **files, n_factors="auto", model=model)


def null_p_values(
    name: str,
    *,
    n_cohorts: int,
    n_genes: int,
    variants_per_mb: int,
    seed: int,
    model: str = "lmm",
    gene_tests: Sequence[str] = GENE_TESTS,
    **options: object,
) -> dict[str, np.ndarray]:
    """Every gene's `p_gene` under each gene test."""
    p_values: dict[str, list[np.ndarray]] = {test: [] for test in gene_tests}
    for cohort in range(n_cohorts):
        rng = np.random.default_rng([seed, list(SCENARIOS).index(name), cohort])
        with scratch_folder() as folder:
            expression = simulate_expression(rng, SCENARIOS[name], n_genes)
            genotypes = write_genotypes(rng, SCENARIOS[name], folder, variants_per_mb)
            command = write_expression(rng, *expression, folder, model)
            for test in gene_tests:
                genes = command(genotypes=genotypes, gene_test=test, pairs=False, out=folder / test, **options).genes
                p_values[test].append(genes["p_gene"][genes["status"] == "tested"].to_numpy())
    return {test: np.concatenate(parts) for test, parts in p_values.items()}


def is_within_bounds(p_values: np.ndarray, *, least_share: float = 0.04) -> bool:
    return least_share <= np.mean(p_values < 0.05) <= 0.06 and np.mean(p_values < 0.001) <= 0.002


def default(
    n_cohorts: int = 10, n_genes: int = 2000, variants_per_mb: int = 100, seed: int = 8, **options: object
) -> Sections:
    """The default model, with a row per scenario and gene test."""
    sizes = {"n_cohorts": n_cohorts, "n_genes": n_genes, "variants_per_mb": variants_per_mb}
    rows = []
    for scenario in SCENARIOS:
        for test, p_values in null_p_values(scenario, seed=seed, **sizes, **options).items():
            row = {"scenario": scenario, "gene test": test, "genes": f"{len(p_values):,}"}
            row |= {f"under {level}": f"{np.mean(p_values < level):.4f}" for level in LEVELS}
            rows.append(row | {"within bounds": "yes" if is_within_bounds(p_values) else "NO"})
    yield "null-genes", [table(rows)]
    if any(row["within bounds"] == "NO" for row in rows):
        raise CheckFailedError("A share of small p-values is outside its bounds: see the table's last column.")


def ranges(
    section: str,
    models: Sequence[str],
    n_cohorts: int = 10,
    n_genes: int = 2000,
    variants_per_mb: int = 50,
    seed: int = 0,
    **options: object,
) -> Sections:
    """A row per model, with the range of its shares over the scenarios."""
    sizes = {"n_cohorts": n_cohorts, "n_genes": n_genes, "variants_per_mb": variants_per_mb}
    # Bonferroni's bound may be as cautious as it likes.
    least_share = 0 if options.get("permutations") == 0 else 0.04
    rows, failures = [], []
    for model in models:
        shares = []
        for scenario in SCENARIOS:
            by_test = null_p_values(scenario, seed=seed, model=model, gene_tests=["distance"], **sizes, **options)
            p_values = by_test["distance"]
            shares.append([np.mean(p_values < 0.05), np.mean(p_values < 0.001)])
            if not is_within_bounds(p_values, least_share=least_share):
                failures.append(f"{model} with {scenario}")
        at_5_percent, at_1_in_1000 = np.transpose(shares)
        rows.append(
            {
                "model": model,
                "share of `p_gene` under 0.05": f"{at_5_percent.min():.4f} to {at_5_percent.max():.4f}",
                "under 0.001, at most": f"{at_1_in_1000.max():.4f}",
            }
        )
    yield section, [table(rows)]
    if failures:
        raise CheckFailedError(f"A share of small p-values is outside its bounds for {', '.join(failures)}.")


if __name__ == "__main__":
    script.main(
        default,
        bonferroni=partial(ranges, "null-genes-bonferroni", ["lmm"], variants_per_mb=100, permutations=0),
        counts=partial(ranges, "null-genes-counts", ["cell-lmm", "nb"]),
        zinb=partial(ranges, "null-genes-zinb", ["zinb"], n_cohorts=5, variants_per_mb=30),
    )
