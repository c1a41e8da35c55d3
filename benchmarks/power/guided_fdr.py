"""True FDR and discoveries of the conditional FDR, for each kind of reference and each overlap of donors.

Both studies' z-scores are drawn directly, so the gene-level p-values are exact. The overlap is the correlation of the
studies' noise. The exit status is 1 if an FDR is above 6% by more than two standard errors.
"""

import argparse
import sys
import time

import numpy as np
import pandas as pd

from cellqtl.significance.conditional_fdr import fit_null_guide, p_of_z, v_values
from cellqtl.significance.fdr import q_values
from cellqtl.significance.guides import guided_by_genes, guided_by_signed, guided_by_unsigned

OVERLAPS = (0, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95)


def simulate(rng, overlap, *, n_genes=2000, n_variants=20, egene_share=0.25, reference_size=3.0, spread="none"):
    """The reference has 80% of our eQTLs, and eQTLs of its own in a fifth of all genes."""
    shape = n_genes, n_variants
    is_egene = rng.random(n_genes) < egene_share
    effects = np.zeros((2, *shape))
    effects[0, :, 0] = is_egene * rng.gamma(4, 0.8, n_genes) * rng.choice([-1, 1], n_genes)
    effects[1, :, 0] = effects[0, :, 0] * (rng.random(n_genes) < 0.8)
    effects[1, :, 1] = (rng.random(n_genes) < 0.2) * rng.gamma(4, 0.8, n_genes) * rng.choice([-1, 1], n_genes)
    r = overlap
    if spread == "wide" and overlap:
        r = rng.beta(4 * overlap, 4 * (1 - overlap), (n_genes, 1))
    elif spread == "all-or-none":
        r = 0.95 * (rng.random((n_genes, 1)) < overlap / 0.95)
    noise = rng.normal(size=(2, *shape))
    ours = effects[0] + noise[0]
    theirs = effects[1] * np.sqrt(reference_size) + r * noise[0] + np.sqrt(1 - r**2) * noise[1]
    lead = np.arange(n_genes), np.abs(ours).argmax(axis=1)
    p, their_p = (-np.expm1(n_variants * np.log1p(-p_of_z(np.abs(z).max(axis=1)))) for z in (ours, theirs))
    return is_egene, p, ours[lead], theirs[lead], their_p


def methods(p, lead_z, reference_z, their_p):
    """Each method's values, to which Benjamini-Hochberg is applied."""
    folds, reference_p = np.arange(len(p)) % 5, p_of_z(np.abs(reference_z))
    significant = np.where(q_values(their_p, method="bh").q <= 0.05, their_p, np.nan)
    return {
        "no reference": p,
        "as published": v_values(p, reference_p, folds, fit_null_guide(reference_p[p > 0.5])),
        "all pairs": guided_by_signed(p, lead_z, reference_z, folds).v,
        "without signs": guided_by_unsigned(p, None, reference_p, folds).v,
        "leads only": guided_by_genes(p, their_p, folds).v,
        "significant only": guided_by_genes(p, significant, folds).v,
    }


def evaluate(overlap, *, replicates, seed=0, **design):
    """Each method's mean false share, its standard error, and its mean true discoveries."""
    rows = []
    for replicate in range(replicates):
        is_egene, *statistics = simulate(np.random.default_rng([seed, replicate]), overlap, **design)
        for method, values in methods(*statistics).items():
            called = q_values(values, method="bh").q <= 0.05
            rows.append((method, (called & ~is_egene).sum() / max(called.sum(), 1), (called & is_egene).sum()))
    by_method = pd.DataFrame(rows, columns=["method", "false", "true"]).groupby("method", sort=False)
    return by_method.agg(fdr=("false", "mean"), error=("false", "sem"), true=("true", "mean"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--genes", type=int, default=2000)
    parser.add_argument("--variants", type=int, default=20, help="independent ones, per gene")
    parser.add_argument("--reference-size", type=float, default=3, help="its donors over ours")
    parser.add_argument("--egene-share", type=float, default=0.25)
    parser.add_argument("--spread", choices=["none", "wide", "all-or-none"], default="none", help="of r among genes")
    given = parser.parse_args()
    design = {"n_genes": given.genes, "n_variants": given.variants, "reference_size": given.reference_size}
    design |= {"egene_share": given.egene_share, "spread": given.spread}
    within = True
    for overlap in OVERLAPS:
        table = evaluate(overlap, replicates=given.replicates, seed=given.seed, **design)
        if overlap == 0:
            print("| overlap | " + " | ".join(table.index) + " |\n|" + "---:|" * (len(table) + 1))
        cells = (f"{row.fdr:.1%}, {row.true:.0f}" for row in table.itertuples())
        print(f"| {overlap} | " + " | ".join(cells) + " |", flush=True)
        within &= (table["fdr"] - 2 * table["error"]).drop("as published").max() <= 0.06

    _, p, lead_z, reference_z, _ = simulate(np.random.default_rng(0), 0, n_genes=20_000)
    start = time.perf_counter()
    guided_by_unsigned(p, lead_z, p_of_z(np.abs(reference_z)), np.arange(len(p)) % 22)
    print(f"\n20,000 genes on 22 chromosomes: {time.perf_counter() - start:.1f} s")
    sys.exit(not within)


if __name__ == "__main__":
    main()
