"""Calibration, power and time of the allele-specific test, beside plain SciPy: `python -m benchmarks.analyses.ase`."""

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks.analyses.allelic_reads import simulate_sites
from cellqtl.commands.ase.statistics import allelic_imbalance

NOISE = {
    "independent sites": {},
    "shared reads": {"shared_reads": 0.3},
    "donor imbalance": {"donor_sd": 0.4},
    "both": {"donor_sd": 0.4, "shared_reads": 0.3},
}
DESIGNS = [(5, 30), (8, 3), (8, 30), (30, 3), (30, 30)]
LOGIT = np.log(0.6 / 0.4)


def calibration(n_genes: int) -> None:
    print("| sites | donors | reads a site | null, swap | null, lrt | power, swap | power, lrt |\n" + "|---" * 7 + "|")
    # A fifth of the genes have an eQTL, which the dispersions then partly absorb, as in real data.
    has_eqtl = np.arange(n_genes) % 5 == 0
    rng = np.random.default_rng(0)
    for name, noise in NOISE.items():
        for n_donors, depth in DESIGNS:
            sites = simulate_sites(rng, LOGIT * has_eqtl, n_donors=n_donors, depth=depth, **noise)
            fit = allelic_imbalance(sites, n_genes)
            rates = [(p[genes] <= 0.05).mean() for genes in (~has_eqtl, has_eqtl) for p in (fit.p_swap, fit.p_lrt)]
            print(f"| {name} | {n_donors} | {depth} | " + " | ".join(f"{rate:.3f}" for rate in rates) + " |")


def speed(n_genes: int, n_plain: int = 100) -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    plain = import_module("plain_ase")
    sites = simulate_sites(np.random.default_rng(1), np.full(n_genes, LOGIT), n_donors=40, depth=20)
    start = time.process_time()
    fit = allelic_imbalance(sites, n_genes)
    middle = time.process_time()
    shares = [plain.fit_gene(sites, gene)[0] for gene in range(n_plain)]
    slow = (time.process_time() - middle) * n_genes / n_plain
    print(f"\n{n_genes:,} genes, 40 heterozygous donors, {len(sites.gene):,} counts; CPU time on one core:")
    print(f"both tests {middle - start:.1f} s; SciPy, likelihood ratio alone, {slow:.1f} s (from {n_plain} genes)")
    print(f"largest difference in the share: {np.abs(fit.share[:n_plain] - shares).max():.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=5000)
    genes = parser.parse_args().genes
    calibration(genes)
    speed(genes)
