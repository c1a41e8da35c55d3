"""The corrections over genes on simulated p-values: true FDR, true eGenes, and how steady their number is."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import ndtr

from cellqtl.significance.fdr import q_values

DESIGNS = [(20, 1.0), (600, 1.0), (20, 0.5), (600, 0.9), (600, 0.5), (600, 0.2), (600, 0.1)]
"""The number of genes and their null share. With a share of 1, the FDR is the chance of any eGene."""
NEIGHBOURS = 10


def p_values(rng: np.random.Generator, n_genes: int, n_null: int) -> np.ndarray:
    """The null genes come first. Neighbours share half of their noise, and effects run from feeble to strong."""
    z = (rng.normal(size=n_genes) + np.repeat(rng.normal(size=n_genes // NEIGHBOURS), NEIGHBOURS)) / np.sqrt(2)
    z[n_null:] += rng.gamma(3, size=n_genes - n_null)
    return ndtr(-z)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=8)
    options = parser.parse_args()
    rng, rows = np.random.default_rng(options.seed), []
    for n_genes, null_share in DESIGNS:
        n_null = round(n_genes * null_share)
        for _ in range(options.replicates):
            p = p_values(rng, n_genes, n_null)
            for method in ("bh", "adaptive", "storey"):
                called = q_values(p, method=method).q <= 0.05
                n_false, n_called = called[:n_null].sum(), called.sum()
                rows.append((n_genes, null_share, method, n_false / max(n_called, 1), n_called - n_false, n_called))
    table = pd.DataFrame(rows, columns=["genes", "null share", "method", "fdr", "true", "called"])
    figures = {"FDR": ("fdr", "mean"), "true eGenes": ("true", "mean"), "sd of the count": ("called", "std")}
    print(table.groupby(["genes", "null share", "method"], sort=False).agg(**figures).round(3).to_string())


if __name__ == "__main__":
    main()
