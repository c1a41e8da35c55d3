"""Calibration, power and time of the allele-specific test."""

import sys
import time
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.analyses.allelic_reads import simulate_sites
from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table
from cellqtl.commands.ase.statistics import allelic_imbalance

NOISE = {
    "independent sites": {},
    "shared reads": {"shared_reads": 0.3},
    "donor imbalance": {"donor_sd": 0.4},
    "both": {"donor_sd": 0.4, "shared_reads": 0.3},
}
DESIGNS = [(5, 30), (8, 3), (8, 30), (30, 3), (30, 30)]
"""The heterozygous donors, and a site's mean reads."""
LOGIT = np.log(0.6 / 0.4)


def calibration(n_genes: int = 5000, seed: int = 0) -> Sections:
    # A fifth of the genes have an eQTL, which the dispersions then partly absorb, as in real data.
    has_eqtl = np.arange(n_genes) % 5 == 0
    rng, rows = np.random.default_rng(seed), []
    for (name, noise), (n_donors, depth) in product(NOISE.items(), DESIGNS):
        sites = simulate_sites(rng, np.where(has_eqtl, LOGIT, 0), n_donors=n_donors, depth=depth, **noise)
        fit = allelic_imbalance(sites, n_genes)
        row = {"sites": name, "donors": n_donors, "reads a site": depth}
        for label, genes in {"null": ~has_eqtl, "power": has_eqtl}.items():
            row[f"{label}, swap"] = f"{np.mean(fit.p_swap[genes] <= 0.05):.3f}"
            row[f"{label}, lrt"] = f"{np.mean(fit.p_lrt[genes] <= 0.05):.3f}"
        rows.append(row)
    yield "ase", [table(rows)]


def speed(n_genes: int = 5000, n_plain_genes: int = 100) -> Sections:
    """SciPy's time is extrapolated from `n_plain_genes`."""
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    plain = import_module("plain_ase")
    sites = simulate_sites(np.random.default_rng(1), np.full(n_genes, LOGIT), n_donors=40, depth=20)
    start = time.process_time()
    fit = allelic_imbalance(sites, n_genes)
    seconds = time.process_time() - start
    start = time.process_time()
    plain_shares = [plain.fit_gene(sites, gene)[0] for gene in range(n_plain_genes)]
    plain_seconds = (time.process_time() - start) * n_genes / n_plain_genes
    difference = np.abs(fit.share[:n_plain_genes] - plain_shares).max()
    text = (
        f"Both tests of {n_genes:,} genes with 40 heterozygous donors ({len(sites.gene):,} counts) take {seconds:.1f} "
        f"s of CPU time on one core. The likelihood ratio alone takes {plain_seconds:.1f} s with "
        f"`scipy.stats.betabinom` and a general optimiser, whose shares agree to {difference:.0e}."
    )
    yield "ase-speed", [text]


if __name__ == "__main__":
    script.main(calibration, speed)
