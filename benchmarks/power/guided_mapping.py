"""The guided FDR through whole runs: a study and a reference are mapped, on the same donors or on others."""

from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import write_plink
from benchmarks.shared.pages import Row, Sections, table
from benchmarks.shared.script import scratch_folder
from cellqtl.io.tables import write_table
from cellqtl.simulation.genotypes import simulate_genotypes

N_DONORS, N_GENES, N_CHROMOSOMES, N_VARIANTS, LENGTH = 120, 1500, 5, 1500, 15_000_000
REFERENCES = {"240 other donors": None, "the same donors, r = 0.6": 0.6, "the same donors, r = 0.9": 0.9}
"""The correlation of each reference's noise with the study's, if they share their donors."""
FILES = {"all pairs": "pairs", "leads only": "genes.tsv", "significant only": "significant_pairs.tsv.gz"}


def replicate(rng: np.random.Generator, folder: Path) -> list[Row]:
    """Score a study without a reference, and with each file of each. A third of the genes have an eQTL at the TSS."""
    chromosomes = [
        simulate_genotypes(rng, n_donors=3 * N_DONORS, n_variants=N_VARIANTS, length=LENGTH)
        for _ in range(N_CHROMOSOMES)
    ]
    calls, donors = (
        np.concatenate([chromosome.calls for chromosome in chromosomes]),
        np.array([f"D{n}" for n in range(3 * N_DONORS)]),
    )
    variants = pd.DataFrame(
        {"variant_id": ".", "pos": np.concatenate([chromosome.positions for chromosome in chromosomes])}
    )
    variants = variants.assign(chrom=np.repeat(1 + np.arange(N_CHROMOSOMES), N_VARIANTS), ref="A", alt="G")
    write_plink(folder / "g.bed", calls, variants=variants, donors=list(donors))
    causal = rng.choice(np.flatnonzero(np.abs(calls.mean(axis=1) - 1) < 0.8), N_GENES, replace=False)
    has_eqtl = rng.random(N_GENES) < 1 / 3
    effects = np.where(has_eqtl, rng.gamma(4, 0.11, N_GENES) * rng.choice([-1, 1], N_GENES), 0)
    tss = variants["pos"].to_numpy()[causal]
    genes = pd.DataFrame({"#chr": variants["chrom"].to_numpy()[causal], "start": tss - 1, "end": tss})
    genes["gene_id"] = [f"G{number}" for number in range(N_GENES)]

    def map_donors(name: str, columns: slice, noise: np.ndarray) -> Path:
        values = pd.DataFrame(effects[:, None] * calls[causal, columns] + noise, columns=donors[columns])
        write_table(genes.join(values), folder / "y.bed")
        options = {"genotypes": folder / "g.bed", "kinship": "none", "fdr_method": "bh", "threads": 1}
        return cellqtl.map(folder / "y.bed", **options, out=folder / name).folder

    def score(result: cellqtl.Result) -> dict[str, float]:
        is_true = result.genes["gene_id"][result.genes["is_egene"]].isin(genes["gene_id"][has_eqtl])
        return {"false_share": 1 - is_true.mean(), "true": is_true.sum()}

    noise = rng.normal(size=(N_GENES, N_DONORS))
    study = map_donors("study", slice(N_DONORS), noise)
    rows = [{"reference": "none", "file": ""} | score(cellqtl.open(study))]
    for name, r in REFERENCES.items():
        if r is None:
            reference = map_donors(name, slice(N_DONORS, None), rng.normal(size=(N_GENES, 2 * N_DONORS)))
        else:
            shared_noise = r * noise + np.sqrt(1 - r**2) * rng.normal(size=noise.shape)
            reference = map_donors(name, slice(N_DONORS), shared_noise)
        for label, file in FILES.items():
            guided = cellqtl.fdr(study, reference=reference / file, out=folder / "guided", overwrite=True)
            rows.append({"reference": name, "file": label} | score(guided))
    return rows


def guided_mapping(replicates: int = 8) -> Sections:
    scores = []
    for seed in range(replicates):
        with scratch_folder() as folder:
            scores += replicate(np.random.default_rng(seed), folder)
    means = pd.DataFrame(scores).groupby(["reference", "file"]).mean()
    rows = [
        {"reference": name} | {label: "{:.1%}, {:.0f}".format(*means.loc[name, label]) for label in FILES}
        for name in REFERENCES
    ]
    false_share, n_true = means.loc["none", ""]
    unguided = f"Without a reference, the FDR is {false_share:.1%} and there are {n_true:.0f} true eGenes."
    yield "guided-mapping", [table(rows), unguided]


if __name__ == "__main__":
    script.main(guided_mapping)
