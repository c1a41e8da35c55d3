"""The corrections over genes on simulated p-values: true FDR, true eGenes, and how steady their number is."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from cellqtl.significance.fdr import q_values

DESIGNS = [(20, 1.0), (600, 1.0), (20, 0.5), (600, 0.9), (600, 0.5), (600, 0.2), (600, 0.1)]
"""The number of genes, and the share of them without an eQTL."""
METHODS = ("bh", "adaptive", "storey")
NEIGHBOURS = 10


def p_values(rng: np.random.Generator, n_genes: int, n_null: int) -> np.ndarray:
    """The null genes come first. Neighbours share half of their noise, and effects run from feeble to strong."""
    z = (rng.normal(size=n_genes) + np.repeat(rng.normal(size=n_genes // NEIGHBOURS), NEIGHBOURS)) / np.sqrt(2)
    z[n_null:] += rng.gamma(3, size=n_genes - n_null)
    return ndtr(-z)


def count_egenes(rng: np.random.Generator, n_genes: int, n_null: int, replicates: int) -> pd.DataFrame:
    """A row per replicate and method, with its `false` and `true` eGenes."""
    rows = []
    for _ in range(replicates):
        p = p_values(rng, n_genes, n_null)
        for method in METHODS:
            is_egene = q_values(p, method=method).q <= 0.05
            rows.append({"method": method, "false": is_egene[:n_null].sum(), "true": is_egene[n_null:].sum()})
    return pd.DataFrame(rows)


def describe(counts: pd.DataFrame) -> str:
    """The FDR, then the mean and the standard deviation of the true eGenes if there are any."""
    false_share = counts["false"] / (counts["false"] + counts["true"]).clip(lower=1)
    if not counts["true"].any():
        return f"{false_share.mean():.1%}"
    return f"{false_share.mean():.1%}, {counts['true'].mean():.0f} ± {counts['true'].std():.0f}"


def corrections(replicates: int = 10_000, seed: int = 8) -> Sections:
    rng, rows = np.random.default_rng(seed), []
    for n_genes, null_share in DESIGNS:
        by_method = count_egenes(rng, n_genes, round(n_genes * null_share), replicates).groupby("method", sort=False)
        cells = {f"`{method}`": describe(counts) for method, counts in by_method}
        rows.append({"genes": n_genes, "null": f"{null_share:.0%}"} | cells)
    yield "corrections", [table(rows)]


if __name__ == "__main__":
    script.main(corrections)
