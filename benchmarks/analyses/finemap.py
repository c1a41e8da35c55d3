"""`finemap` on job A's genotypes: coverage in simulations with repeated donors, and speed and PIPs beside susieR."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg

import cellqtl
from benchmarks.shared.jobs import Job, prepare
from cellqtl.io.genotypes import open_genotypes

SUSIER = """
paths <- commandArgs(TRUE); n <- as.integer(paths[2]); loadNamespace("susieR")
data <- matrix(readBin(paths[1], "double", file.size(paths[1]) / 8), n)
x <- data[, -1]; y <- data[, 1]
seconds <- system.time(fit <- susieR::susie(x, y, intercept = FALSE, standardize = FALSE, residual_variance = 1,
                                            scaled_prior_variance = 0.2 / var(y)))
writeBin(c(sum(seconds[1:2]), fit$pip), paths[1])
"""


def read_calls(job: Job) -> tuple[np.ndarray, pd.DataFrame]:
    genotypes = open_genotypes([job.genotypes])
    variants = genotypes.variants.to_pandas()
    calls = genotypes.read(np.arange(len(variants)), np.arange(len(pd.read_csv(job.samples, sep="\t"))))
    return np.where(np.isnan(calls), np.nanmean(calls, axis=1, keepdims=True), calls), variants


def coverage(job: Job, folder: Path, n_genes: int, seed: int) -> None:
    """Each donor has 1 to 3 samples. Each causal variant has 3% to 30% of the variance of everything else."""
    rng, (calls, variants) = np.random.default_rng(seed), read_calls(job)
    donors, positions = pd.read_csv(job.samples, sep="\t")["donor"].to_numpy(), variants["pos"].to_numpy()
    donor = np.repeat(np.arange(len(donors)), rng.integers(1, 4, len(donors)))
    n_cells, names = rng.lognormal(4, 0.8, len(donor)).astype(int) + 5, [f"S{n}" for n in range(len(donor))]
    spread, root = calls.std(axis=1), linalg.sqrtm(np.loadtxt(job.kinship) + 1e-3 * np.eye(len(donors))).real
    sampling, batch = np.sqrt(1 / n_cells / np.mean(1 / n_cells)), rng.integers(0, 4, len(donor))
    rows, truth, linked = [], [], []
    for gene, tss in enumerate(np.sort(rng.choice(positions, n_genes))):
        near = np.flatnonzero(np.abs(positions - tss) <= 100_000)
        causal = rng.choice(near, min(1 + gene % 3, len(near)), replace=False)
        effects = rng.choice([-1, 1], len(causal)) * np.sqrt(0.03 * 10 ** rng.random(len(causal))) / spread[causal]
        shared, own = rng.normal(size=(2, len(donors))), rng.normal(size=(2, len(donor)))
        by_donor = effects @ calls[causal] + np.sqrt(0.2) * (root @ shared[0] + shared[1])
        values = by_donor[donor] + np.sqrt(0.3) * (sampling * own[0] + own[1]) + rng.normal(0, 0.5, 4)[batch]
        rows.append([variants["chrom"].iat[0], tss - 1, tss, f"G{gene}", *values])
        truth += [(f"G{gene}", variant, len(causal)) for variant in variants["variant_id"].iloc[causal]]
        if len(causal) > 1 and np.triu(np.corrcoef(calls[causal]) ** 2, 1).max() > 0.1:
            linked.append(f"G{gene}")
    tables = {
        "phenotypes": pd.DataFrame(rows, columns=["#chr", "start", "end", "gene_id", *names]),
        "samples": pd.DataFrame({"sample": names, "donor": donors[donor], "n_cells": n_cells}),
        "covariates": pd.DataFrame({"sample": names, "batch": np.array(list("abcd"))[batch]}),
    }
    files = {name: folder / f"{name}.tsv" for name in tables}
    for name, table in tables.items():
        table.to_csv(files[name], sep="\t", index=False)
    run = cellqtl.map(**files, genotypes=job.genotypes, kinship=job.kinship, out=folder / "sim", pairs=False, threads=1)
    start = time.process_time()
    members = cellqtl.finemap(run.folder, threads=1).credible_sets
    print(f"{run.genes['is_egene'].sum()} eGenes of {n_genes} in {time.process_time() - start:.1f} CPU s")
    causal = pd.DataFrame(truth, columns=["gene_id", "variant_id", "n_causal"])
    members = members.merge(causal, how="left").assign(hit=lambda table: table["n_causal"].notna())
    sets = members.groupby(["gene_id", "credible_set"])["hit"].agg(["any", "size"]).reset_index()
    sets = sets.merge(causal.drop_duplicates("gene_id"))
    found = causal.merge(members.drop_duplicates(["gene_id", "variant_id"]))
    for counts in ([1], [2], [3], [1, 2, 3]):
        own, power = sets[sets["n_causal"].isin(counts)], found["n_causal"].isin(counts).sum()
        print(
            f"{counts} causal: {len(own)} sets, coverage {own['any'].mean():.3f}, median size {own['size'].median():g},"
            f" causal variants in a set {power / causal['n_causal'].isin(counts).sum():.3f}"
        )
    several = sets[sets["n_causal"] > 1]
    for is_linked, own in several.groupby(several["gene_id"].isin(linked)):
        print(f"2 or 3 causal, some with r2 > 0.1 {is_linked}: {len(own)} sets, coverage {own['any'].mean():.3f}")


def beside_susier(job: Job, folder: Path, n_genes: int) -> None:
    """Our whole command on all eGenes, against susieR's fit alone on ready matrices for evenly spaced ones."""
    files = {"phenotypes": job.phenotypes(), "covariates": job.covariates(), "genotypes": job.genotypes}
    run = cellqtl.map(**files, model="lm", transform="none", out=folder / "real", pairs=False, threads=1)
    start = time.process_time()
    n_egenes = cellqtl.finemap(run.folder, threads=1).record["n_egenes"]
    ours = (time.process_time() - start) / n_egenes
    covariates = pd.read_csv(job.covariates(), sep="\t", index_col=0)
    phenotypes = pd.read_csv(job.phenotypes(), sep="\t", index_col=3)[covariates.columns]
    contrasts = linalg.null_space(np.vstack([np.ones(covariates.shape[1]), covariates]))
    (calls, variants), n = read_calls(job), contrasts.shape[1]
    genes = list(pd.read_parquet(run.folder / "finemap_variants.parquet").groupby("gene_id"))
    seconds, differences, path = [], [], folder / "gene.bin"
    for gene_id, own in genes[:: max(len(genes) // n_genes, 1)][:n_genes]:
        rows = pd.Index(variants["variant_id"]).get_indexer(own["variant_id"])
        data = np.vstack([phenotypes.loc[gene_id], calls[rows]]) @ contrasts
        (data / np.linalg.norm(data, axis=1, keepdims=True) * np.sqrt(n - 1)).tofile(path)
        subprocess.run(["Rscript", "-e", SUSIER.strip(), path, str(n)], check=True, capture_output=True)
        answer = np.fromfile(path)
        seconds.append(answer[0])
        differences.append(np.abs(answer[1:] - own["pip"]).max())
    theirs = np.mean(seconds)
    print(f"CPU s a gene: ours {ours:.3f} ({n_egenes}), susieR {theirs:.3f} ({len(seconds)}), {theirs / ours:.1f}x")
    print("largest difference in PIP, by gene:", *(f"{difference:.1g}" for difference in sorted(differences)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="where job A is, or is made")
    parser.add_argument("--simulated", type=int, default=1500, help="genes for coverage; 0 skips it")
    parser.add_argument("--compared", type=int, default=10, help="genes for susieR; 0 skips it")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    job_a = prepare("A", arguments.work)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.simulated:
            coverage(job_a, Path(scratch), arguments.simulated, arguments.seed)
        if arguments.compared:
            beside_susier(job_a, Path(scratch), arguments.compared)
