"""`conditional` beside tensorQTL's stored signals on job A, and its false signals in simulation."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cellqtl
from benchmarks.shared import jobs, tools
from cellqtl.association.covariance import Design, build_bases
from cellqtl.association.permutations import Permutations
from cellqtl.association.region import RegionGenotypes
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.cli.main import main as command
from cellqtl.commands.conditional.command import fit_without
from cellqtl.commands.conditional.statistics import GeneWindow, independent_signals
from cellqtl.models.linear import LinearModels
from cellqtl.simulation.genotypes import simulate_genotypes

ORACLE = Path(__file__).parents[2] / "tests/validation/oracles/tensorqtl_independent/signals.tsv"


def against_tensorqtl(job: jobs.Job, work: Path, seed: int = 0) -> dict[str, float]:
    """On the oracle's genes, at its threshold. Leads with equal genotypes count as the same."""
    theirs = pd.read_csv(ORACLE, sep="\t").rename(columns={"phenotype_id": "gene_id"})
    bed = pd.read_csv(job.phenotypes(), sep="\t")
    bed[bed["gene_id"].isin(theirs["gene_id"])].to_csv(work / "subset.bed", sep="\t", index=False)
    flags = [*tools.LIKE_TENSORQTL, "--no-pairs", "--threads", 1, "--seed", seed, "--fdr", 0.2]
    arguments = tools.cellqtl_arguments(job, work / "run", flags)
    arguments[arguments.index("--phenotypes") + 1] = str(work / "subset.bed")
    command(arguments)
    start = time.process_time()
    result = cellqtl.conditional(work / "run", signal_p=theirs["threshold"].iat[0], threads=1)
    seconds, ours = time.process_time() - start, result.signals
    counts = pd.concat([side.groupby("gene_id")["rank"].count() for side in (ours, theirs)], axis=1).fillna(0)
    pairs = ours.merge(theirs, on="gene_id", suffixes=("", "_theirs"))
    same_size = np.isclose(pairs["beta"].abs(), pairs["slope"].abs(), rtol=1e-3)
    same = pairs[(pairs["variant_id"] == pairs["variant_id_theirs"]) | same_size]
    return {
        "cpu_seconds": seconds,
        "genes": len(counts),
        "genes_with_equal_counts": int((counts.nunique(axis=1) == 1).sum()),
        "our_signals": len(ours),
        "their_signals": len(theirs),
        "same_leads": len(same),
        "same_leads_and_effects": int(same_size.sum()),
    }


def simulate(n_genes: int, shares: tuple[float, ...], *, threshold: float = 0.05) -> dict[str, float]:
    """120 donors with 1 to 3 samples. Each gene has eQTLs whose variances are these multiples of the rest's."""
    rng = np.random.default_rng(0)
    calls = simulate_genotypes(rng, n_donors=120, n_variants=1500, length=10**6).calls
    calls = calls[np.abs(calls.mean(axis=1) - 1) < 0.9].astype(np.float32)
    donor = np.repeat(np.arange(120), rng.integers(1, 4, 120))
    covariates = np.linalg.qr(np.column_stack([np.ones(len(donor)), rng.normal(size=(len(donor), 10))]))[0]
    design = Design(donor, covariates, donor_effect=True, sampling_variance=1 / rng.lognormal(4, 1, len(donor)))
    by_donor = rng.normal(0, 0.4**0.5, (n_genes, 120))
    for share in shares:
        causal = calls[rng.integers(len(calls), size=n_genes)]
        by_donor += causal * rng.choice([-1, 1], (n_genes, 1)) * share**0.5 / causal.std(axis=1, keepdims=True)
    noise = rng.normal(0, np.sqrt(0.3 + 0.3 * design.scaled_sampling), (n_genes, len(donor)))
    frequencies, region = calls.mean(axis=1) / 2, RegionGenotypes(calls)
    permutations = Permutations(region, GenotypeCovariance.of_exchangeable(120), n_permutations=1000)
    counts, squares = [], []
    kind, bases = LinearModels(by_donor[:, donor] + noise), build_bases(design)
    for gene, model in enumerate(kind.fit(bases, np.arange(n_genes))):
        place = range(len(calls)), np.zeros(len(calls)), frequencies
        generator = partial(np.random.default_rng, gene)
        window = GeneWindow(
            model,
            region,
            permutations,
            *place,
            generator,
            weigh_by_distance=False,
            likelihood_ratio=False,
            fit_without=partial(fit_without, kind, bases, gene),
        )
        signals = independent_signals(window, window.best([]), threshold, 20)
        counts.append(len(signals))
        scan = window.scan([signal.variant for signal in signals], window.span)[1]
        squares.append(np.mean((scan.beta / scan.se) ** 2))
    surplus = np.array(counts) - len(shares)
    rates = {"too_few": (surplus < 0).mean(), "right": (surplus == 0).mean(), "too_many": (surplus > 0).mean()}
    return rates | {"mean_t2_of_other_variants": np.mean(squares)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="where job A is prepared; without it, only the simulation runs")
    parser.add_argument("--genes", type=int, default=1000, help="per simulated setting")
    options = parser.parse_args()
    if options.work:
        with tempfile.TemporaryDirectory() as scratch:
            print(against_tensorqtl(jobs.prepare("A", options.work), Path(scratch)))
    with threadpool_limits(1):
        for shares in ((0.3,), (2.0,), (0.6, 0.3)):
            print(shares, {name: f"{share:.3f}" for name, share in simulate(options.genes, shares).items()})


if __name__ == "__main__":
    main()
