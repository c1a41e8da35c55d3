"""The conditional FDR through whole runs: a study and a reference are mapped, on the same donors or on others."""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.io.tables import write_table
from cellqtl.simulation.files import write_plink
from cellqtl.simulation.genotypes import simulate_genotypes

N_DONORS, N_GENES, N_CHROMOSOMES, N_VARIANTS, LENGTH = 120, 1500, 5, 1500, 15_000_000
REFERENCES = {"other donors": None, "same donors, noise r = 0.6": 0.6, "same donors, noise r = 0.9": 0.9}


def replicate(rng: np.random.Generator, folder: Path) -> list[tuple]:
    """The independent reference has twice the donors. A third of the genes have an eQTL at their TSS."""
    parts = [
        simulate_genotypes(rng, n_donors=3 * N_DONORS, n_variants=N_VARIANTS, length=LENGTH)
        for _ in range(N_CHROMOSOMES)
    ]
    calls, donors = np.concatenate([part.calls for part in parts]), np.array([f"D{n}" for n in range(3 * N_DONORS)])
    variants = pd.DataFrame({"variant_id": ".", "pos": np.concatenate([part.positions for part in parts])})
    variants = variants.assign(chrom=np.repeat(1 + np.arange(N_CHROMOSOMES), N_VARIANTS), ref="A", alt="G")
    write_plink(folder / "g.bed", calls, variants=variants, donors=list(donors))
    causal = rng.choice(np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.8), N_GENES, replace=False)
    effects = (rng.random(N_GENES) < 1 / 3) * rng.gamma(4, 0.11, N_GENES) * rng.choice([-1, 1], N_GENES)
    tss = variants["pos"].to_numpy()[causal]
    genes = pd.DataFrame({"#chr": variants["chrom"].to_numpy()[causal], "start": tss - 1, "end": tss})
    genes["gene_id"] = [f"G{number}" for number in range(N_GENES)]

    def mapped(name: str, who: slice, noise: np.ndarray) -> Path:
        values = pd.DataFrame(effects[:, None] * calls[causal, who] + noise, columns=donors[who])
        write_table(genes.join(values), folder / "y.bed")
        options = {"genotypes": folder / "g.bed", "kinship": "none", "fdr_method": "bh", "threads": 1}
        return cellqtl.map(folder / "y.bed", **options, out=folder / name).folder

    def row(reference: str, kind: str, result: cellqtl.Result) -> tuple:
        real = result.genes["gene_id"][result.genes["is_egene"]].isin(genes["gene_id"][effects != 0])
        return reference, kind, 1 - real.mean(), real.sum()

    noise = rng.normal(size=(N_GENES, N_DONORS))
    study = mapped("study", slice(N_DONORS), noise)
    rows = [row("none", "", cellqtl.open(study))]
    for name, r in REFERENCES.items():
        if r is None:
            other = mapped(name, slice(N_DONORS, None), rng.normal(size=(N_GENES, 2 * N_DONORS)))
        else:
            other = mapped(name, slice(N_DONORS), r * noise + np.sqrt(1 - r**2) * rng.normal(size=noise.shape))
        for kind in ("pairs", "genes.tsv", "significant_pairs.tsv.gz"):
            rows.append(row(name, kind, cellqtl.fdr(study, reference=other / kind, out=folder / "x", overwrite=True)))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=8)
    logging.basicConfig(handlers=[logging.NullHandler()])
    rows = []
    for seed in range(parser.parse_args().replicates):
        with tempfile.TemporaryDirectory() as folder:
            rows += replicate(np.random.default_rng(seed), Path(folder))
    table = pd.DataFrame(rows, columns=["reference", "file", "false_share", "true_egenes"])
    print(table.groupby(["reference", "file"], sort=False).agg(["mean", "sem"]).round(3).to_string())


if __name__ == "__main__":
    main()
