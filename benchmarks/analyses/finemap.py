"""`finemap` on job A's genotypes: coverage in simulations with repeated donors, and speed and PIPs beside susieR."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.jobs import WORK, Job, prepare
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.io.genotypes.dataset import open_genotypes

SUSIER = """
paths <- commandArgs(TRUE); n <- as.integer(paths[2]); loadNamespace("susieR")
data <- matrix(readBin(paths[1], "double", file.size(paths[1]) / 8), n)
x <- data[, -1]; y <- data[, 1]
seconds <- system.time(fit <- susieR::susie(x, y, intercept = FALSE, standardize = FALSE, residual_variance = 1,
                                            scaled_prior_variance = 0.2 / var(y)))
writeBin(c(sum(seconds[1:2]), fit$pip), paths[1])
"""


def read_calls(job: Job) -> tuple[np.ndarray, pd.DataFrame]:
    """The calls (variants x donors), with a variant's mean for a missing one, and the variants."""
    genotypes = open_genotypes([job.genotypes])
    variants = genotypes.variants.to_pandas()
    calls = genotypes.read(np.arange(len(variants)), np.arange(len(pd.read_csv(job.samples, sep="\t"))))
    return np.where(np.isnan(calls), np.nanmean(calls, axis=1, keepdims=True), calls), variants


def simulate(job: Job, folder: Path, n_genes: int, seed: int) -> tuple[dict[str, Path], pd.DataFrame]:
    """Write a study on the job's genotypes, and return its files and its causal variants.

    Each donor has 1 to 3 samples. Each causal variant has 3% to 30% of the variance of everything else.
    """
    rng, (calls, variants) = np.random.default_rng(seed), read_calls(job)
    donors, positions = pd.read_csv(job.samples, sep="\t")["donor"].to_numpy(), variants["pos"].to_numpy()
    donor = np.repeat(np.arange(len(donors)), rng.integers(1, 4, len(donors)))
    n_cells, names = rng.lognormal(4, 0.8, len(donor)).astype(int) + 5, [f"S{n}" for n in range(len(donor))]
    spread, root = calls.std(axis=1), linalg.sqrtm(np.loadtxt(job.kinship) + 1e-3 * np.eye(len(donors))).real
    sampling, batch = np.sqrt(1 / n_cells / np.mean(1 / n_cells)), rng.integers(0, 4, len(donor))
    rows, truth = [], []
    for gene, tss in enumerate(np.sort(rng.choice(positions, n_genes))):
        near = np.flatnonzero(np.abs(positions - tss) <= 100_000)
        causal = rng.choice(near, min(1 + gene % 3, len(near)), replace=False)
        effects = rng.choice([-1, 1], len(causal)) * np.sqrt(0.03 * 10 ** rng.random(len(causal))) / spread[causal]
        inherited, of_donor = rng.normal(size=(2, len(donors)))
        of_sampling, of_sample = rng.normal(size=(2, len(donor)))
        by_donor = effects @ calls[causal] + np.sqrt(0.2) * (root @ inherited + of_donor)
        values = by_donor[donor] + np.sqrt(0.3) * (sampling * of_sampling + of_sample) + rng.normal(0, 0.5, 4)[batch]
        rows.append([variants["chrom"].iat[0], tss - 1, tss, f"G{gene}", *values])
        in_ld = len(causal) > 1 and np.triu(np.corrcoef(calls[causal]) ** 2, 1).max() > 0.1
        truth += [(f"G{gene}", variant, len(causal), in_ld) for variant in variants["variant_id"].iloc[causal]]
    tables = {
        "phenotypes": pd.DataFrame(rows, columns=["#chr", "start", "end", "gene_id", *names]),
        "samples": pd.DataFrame({"sample": names, "donor": donors[donor], "n_cells": n_cells}),
        "covariates": pd.DataFrame({"sample": names, "batch": np.array(list("abcd"))[batch]}),
    }
    files = {name: folder / f"{name}.tsv" for name in tables}
    for name, frame in tables.items():
        frame.to_csv(files[name], sep="\t", index=False)
    return files, pd.DataFrame(truth, columns=["gene_id", "variant_id", "n_causal", "in_ld"])


def coverage(n_genes: int = 1500, seed: int = 1, work: str = WORK) -> Sections:
    job = prepare("A", work)
    with scratch_folder() as folder:
        files, causal = simulate(job, folder, n_genes, seed)
        inputs = {"genotypes": job.genotypes, "kinship": job.kinship, **files}
        run = cellqtl.map(**inputs, out=folder / "run", pairs=False, threads=1)
        members = cellqtl.finemap(run.folder, threads=1).credible_sets

    pair = ["gene_id", "variant_id"]
    member_pairs, causal_pairs = pd.MultiIndex.from_frame(members[pair]), pd.MultiIndex.from_frame(causal[pair])
    members["is_causal"] = member_pairs.isin(causal_pairs)
    causal["in_a_set"] = causal_pairs.isin(member_pairs)
    sets = members.groupby(["gene_id", "credible_set"])["is_causal"].agg(covers="any", n_variants="size")
    sets = sets.reset_index().merge(causal.drop_duplicates("gene_id"), on="gene_id")
    rows = []
    for label, numbers in {"1": [1], "2": [2], "3": [3], "all": [1, 2, 3]}.items():
        chosen_sets = sets[sets["n_causal"].isin(numbers)]
        rows.append(
            {
                "causal variants": label,
                "95% sets": f"{len(chosen_sets):,}",
                "sets that hold a causal variant": f"{chosen_sets['covers'].mean():.1%}",
                "median size": f"{chosen_sets['n_variants'].median():g}",
                "causal variants in a set": f"{causal['in_a_set'][causal['n_causal'].isin(numbers)].mean():.0%}",
            }
        )
    several = sets[sets["n_causal"] > 1]
    unlinked, linked = several["covers"][~several["in_ld"]], several["covers"][several["in_ld"]]
    by_ld = (
        f"Among genes with several causal variants, {unlinked.mean():.1%} of {len(unlinked):,} sets hold one if no two "
        f"have r² above 0.1, and {linked.mean():.1%} of {len(linked):,} sets otherwise."
    )
    yield "finemap-coverage", [table(rows), by_ld]


def beside_susier(job: Job, folder: Path, n_genes: int) -> str:
    """Time our whole command on all eGenes, and susieR's fit alone on ready matrices for `n_genes` of them."""
    files = {"phenotypes": job.phenotypes(), "covariates": job.covariates(), "genotypes": job.genotypes}
    run = cellqtl.map(**files, model="lm", transform="none", out=folder / "real", pairs=False, threads=1)
    start = time.process_time()
    n_egenes = cellqtl.finemap(run.folder, threads=1).record["n_egenes"]
    our_seconds = (time.process_time() - start) / n_egenes
    covariates = pd.read_csv(job.covariates(), sep="\t", index_col=0)
    phenotypes = pd.read_csv(job.phenotypes(), sep="\t", index_col=3)[covariates.columns]
    contrasts = linalg.null_space(np.vstack([np.ones(covariates.shape[1]), covariates]))
    (calls, variants), n = read_calls(job), contrasts.shape[1]
    genes = list(pd.read_parquet(run.folder / "finemap_variants.parquet").groupby("gene_id"))
    seconds, differences, path = [], [], folder / "gene.bin"
    for gene_id, gene in genes[:: max(len(genes) // n_genes, 1)][:n_genes]:
        rows = pd.Index(variants["variant_id"]).get_indexer(gene["variant_id"])
        data = np.vstack([phenotypes.loc[gene_id], calls[rows]]) @ contrasts
        (data / np.linalg.norm(data, axis=1, keepdims=True) * np.sqrt(n - 1)).tofile(path)
        subprocess.run(["Rscript", "-e", SUSIER.strip(), path, str(n)], check=True, capture_output=True)
        answer = np.fromfile(path)
        seconds.append(answer[0])
        differences.append(np.abs(answer[1:] - gene["pip"]).max())
    return (
        f"The whole command takes {our_seconds:.3f} CPU seconds for each of {n_egenes} eGenes. susieR's fit alone "
        f"takes {np.mean(seconds):.2f} for each of {len(seconds)} of them, and no PIP differs by more than "
        f"{max(differences):.0e}."
    )


def susier(n_genes: int = 10, work: str = WORK) -> Sections:
    with scratch_folder() as folder:
        yield "finemap-susier", [beside_susier(prepare("A", work), folder, n_genes)]


if __name__ == "__main__":
    script.main(coverage, susier)
