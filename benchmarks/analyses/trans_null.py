"""The smallest p-values of `trans` without trans effects, in sibling pairs of two ancestries."""

import numpy as np

from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from cellqtl.association.covariance import Design, build_bases, scaled_kinship
from cellqtl.association.null_model import fit_null_models
from cellqtl.association.region import RegionGenotypes
from cellqtl.commands.trans.statistics import TransScan
from cellqtl.expression.transforms import transform

N_DONORS, N_VARIANTS, N_GENES, FST = 120, 20_000, 1000, 0.1


def genotypes(rng: np.random.Generator, low: float, high: float) -> np.ndarray:
    """Unlinked variants whose frequency in the donors lies between the bounds."""
    ancestral = rng.uniform(low, high, (3 * N_VARIANTS, 1))
    by_family = rng.beta(ancestral * (1 / FST - 1), (1 - ancestral) * (1 / FST - 1), (len(ancestral), 2)).repeat(
        N_DONORS // 4, axis=1
    )
    parents = (rng.random((2, 2, *by_family.shape), np.float32) < by_family).repeat(2, axis=3)
    calls = np.where(rng.integers(2, size=parents[0].shape, dtype=bool), *parents).sum(axis=0, dtype=np.float32)
    frequency = calls.mean(axis=1) / 2
    return calls[(frequency >= low) & (frequency <= high)][:N_VARIANTS]


def trans_null(seed: int = 0) -> Sections:
    rng = np.random.default_rng(seed)
    variants = {bounds: genotypes(rng, *bounds) for bounds in ((0.01, 0.05), (0.05, 0.1), (0.05, 0.5))}
    background = genotypes(rng, 0.05, 0.5)
    background = (background - background.mean(axis=1, keepdims=True)) / background.std(axis=1, keepdims=True)
    donor = np.sort(np.append(np.arange(N_DONORS), rng.choice(N_DONORS, 60, replace=False)))
    kinship = scaled_kinship(np.cov(background.T), donor)
    sampling = 1 / rng.lognormal(4, 0.8, len(donor))
    covariates = np.linalg.qr(np.column_stack([np.ones(len(donor)), rng.normal(size=(len(donor), 10))]))[0]
    bases = build_bases(Design(donor, covariates, donor_effect=True, kinship=kinship, sampling_variance=sampling))
    share = rng.uniform(0, 0.7, (N_GENES, 1))
    inherited = rng.multivariate_normal(np.zeros(N_DONORS), kinship, N_GENES)[:, donor]
    noise = rng.normal(size=inherited.shape) * np.sqrt((1 + sampling / sampling.mean()) / 2)
    values = np.sqrt(share) * inherited + np.sqrt(1 - share) * noise

    rows = []
    for zeros in (0, 0.5, 0.9):
        phenotypes = transform(np.maximum(values, np.quantile(values, zeros, axis=1, keepdims=True)), "rint")
        scan = TransScan(fit_null_models(bases, phenotypes, restricted=True), threshold=1e-5)
        for (low, high), calls in variants.items():
            hits = scan.hits(RegionGenotypes(calls.copy()), *np.zeros((2, N_GENES), int))
            n_tests = len(calls) * N_GENES
            row = {"zeros": f"{zeros:.0%}", "MAF": f"{low} to {high}"}
            row["tested by default"] = "yes" if low >= 0.05 and zeros <= 0.5 else "no"
            for level in ("1e-5", "1e-6"):
                row[f"at {level}"] = f"{(hits['p_nominal'] <= float(level)).sum() / (float(level) * n_tests):.2f}"
            rows.append(row)
    yield "trans-null", [table(rows)]


if __name__ == "__main__":
    script.main(trans_null)
