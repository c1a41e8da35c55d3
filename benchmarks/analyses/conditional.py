"""`conditional` beside tensorQTL's stored signals on job A, and its false signals in simulation."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cellqtl
from benchmarks.shared import jobs, script, tools
from benchmarks.shared.jobs import WORK
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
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
EQTL_SIZES = {"one, of size 0.3": (0.3,), "one, of size 2": (2.0,), "two, of sizes 0.6 and 0.3": (0.6, 0.3)}


def against_tensorqtl(job: jobs.Job, work: Path, seed: int = 0) -> dict[str, float]:
    """Compare with tensorQTL's stored signals, at its threshold. Leads with equal effects count as the same."""
    theirs = pd.read_csv(ORACLE, sep="\t").rename(columns={"phenotype_id": "gene_id"})
    bed = pd.read_csv(job.phenotypes(), sep="\t")
    bed[bed["gene_id"].isin(theirs["gene_id"])].to_csv(work / "subset.bed", sep="\t", index=False)
    flags = [*tools.LIKE_TENSORQTL, "--no-pairs", "--threads", 1, "--seed", seed, "--fdr", 0.2]
    arguments = tools.cellqtl_arguments(job, work / "run", flags)
    arguments[arguments.index("--phenotypes") + 1] = str(work / "subset.bed")
    command(arguments)
    result = cellqtl.conditional(work / "run", signal_p=theirs["threshold"].iat[0], threads=1)
    ours = result.signals
    counts = pd.concat([side.groupby("gene_id")["rank"].count() for side in (ours, theirs)], axis=1).fillna(0)
    pairs = ours.merge(theirs, on="gene_id", suffixes=("", "_theirs"))
    same_size = np.isclose(pairs["beta"].abs(), pairs["slope"].abs(), rtol=1e-3)
    same = pairs[(pairs["variant_id"] == pairs["variant_id_theirs"]) | same_size]
    return {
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
    gene_models, bases = LinearModels(by_donor[:, donor] + noise), build_bases(design)
    for gene, model in enumerate(gene_models.fit(bases, np.arange(n_genes))):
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
            fit_without=partial(fit_without, gene_models, bases, np.array([gene])),
        )
        signals = independent_signals(window, window.best([]), threshold, 20)
        counts.append(len(signals))
        scan = window.scan([signal.variant for signal in signals], window.span)[1]
        squares.append(np.mean((scan.beta / scan.se) ** 2))
    surplus = np.array(counts) - len(shares)
    rates = {"too_few": (surplus < 0).mean(), "right": (surplus == 0).mean(), "too_many": (surplus > 0).mean()}
    return rates | {"mean_t2_of_other_variants": np.mean(squares)}


def simulated(n_genes: int = 600) -> Sections:
    rows = []
    for name, sizes in EQTL_SIZES.items():
        with threadpool_limits(1):
            rates = simulate(n_genes, sizes)
        rows.append(
            {
                "eQTLs of a gene": name,
                "too many signals": f"{rates['too_many']:.1%}",
                "too few": f"{rates['too_few']:.1%}",
                "mean t²": f"{rates['mean_t2_of_other_variants']:.2f}",
            }
        )
    yield "conditional", [table(rows)]


def tensorqtl(work: str = WORK) -> Sections:
    with scratch_folder() as folder:
        counts = against_tensorqtl(jobs.prepare("A", work), folder)
    text = (
        f"cellqtl finds {counts['our_signals']} signals and tensorQTL {counts['their_signals']}. Of these, "
        f"{counts['same_leads']} have the same lead, and {counts['same_leads_and_effects']} effects agree within 0.1%."
    )
    yield "conditional-tensorqtl", [text]


if __name__ == "__main__":
    script.main(simulated, tensorqtl)
