"""`coloc` through whole runs: how often shared, distinct and absent GWAS signals are called colocalised."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.simulation.genotypes import simulate_genotypes

N_GWAS, N_VARIANTS, LENGTH = 4000, 150, 300_000
R2_OF_DISTINCT = {"r2 below 0.5": (0, 0.5), "r2 0.5 to 0.8": (0.5, 0.8), "r2 0.8 to 0.95": (0.8, 0.95)}
KINDS = ("shared", *R2_OF_DISTINCT, "none")


def simulate(folder: Path, n_genes: int, n_donors: int, seed: int) -> pd.DataFrame:
    """A gene per region, with two samples per donor."""
    rng = np.random.default_rng(seed)
    donors = [f"D{number}" for number in range(n_donors)]
    vcf = ["##fileformat=VCFv4.2", '##FORMAT=<ID=GT,Number=1,Type=String,Description="">', "##contig=<ID=1>"]
    vcf.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *donors]))
    truth, expression, gwas = [], [], []
    for gene in range(n_genes):
        calls = simulate_genotypes(rng, n_donors=n_donors + N_GWAS, n_variants=N_VARIANTS, length=LENGTH).calls
        calls = calls[calls.std(axis=1) > 0.2]
        pos = gene * 3_000_000 + 2000 * np.arange(1, len(calls) + 1)
        for at, row in zip(pos, np.array(["0/0", "0/1", "1/1"])[calls[:, :n_donors]], strict=True):
            vcf.append("\t".join([f"1\t{at}\tv{at}\tG\tA\t.\t.\t.\tGT", *row]))
        x = (calls - calls.mean(axis=1, keepdims=True)) / calls.std(axis=1, keepdims=True)
        kind = KINDS[gene % len(KINDS)]
        least, most = R2_OF_DISTINCT.get(kind, (0, 1))
        common = np.flatnonzero(calls.std(axis=1) > 0.5)
        r2 = np.corrcoef(x[common]) ** 2
        if not len(choices := np.argwhere((least <= r2) & (r2 < most))):
            continue
        causal, other = common[rng.choice(choices)]
        level = 0.6 * x[causal, :n_donors] + 0.7 * rng.normal(size=n_donors)
        expression.append([1, pos[0], pos[0] + 1, f"G{gene}", *np.repeat(level, 2) + rng.normal(0, 0.7, 2 * n_donors)])
        trait = rng.normal(size=N_GWAS) + 0.11 * (kind != "none") * x[causal if kind == "shared" else other, n_donors:]
        centred = calls[:, n_donors:] - calls[:, n_donors:].mean(axis=1, keepdims=True)
        squares = np.square(centred).sum(axis=1)
        gwas.append(pd.DataFrame({"pos": pos, "beta": centred @ trait / squares, "se": trait.std() / np.sqrt(squares)}))
        truth.append({"gene_id": f"G{gene}", "kind": kind})
    (folder / "g.vcf").write_text("\n".join([*vcf, ""]))
    samples = pd.DataFrame({"sample": [f"S{n}" for n in range(2 * n_donors)], "donor": np.repeat(donors, 2)})
    tables = {
        "samples.tsv": samples,
        "expression.bed": pd.DataFrame(expression, columns=["#chr", "start", "end", "gene_id", *samples["sample"]]),
        "gwas.tsv": pd.concat(gwas).assign(chrom=1, effect_allele="A", other_allele="G", n=N_GWAS),
    }
    for name, table in tables.items():
        table.to_csv(folder / name, sep="\t", index=False)
    return pd.DataFrame(truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=1000)
    parser.add_argument("--donors", type=int, default=90)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truth = simulate(folder, options.genes, options.donors, options.seed)
        inputs = {"phenotypes": "expression.bed", "genotypes": "g.vcf", "samples": "samples.tsv", "out": "run"}
        run = cellqtl.map(**{key: folder / file for key, file in inputs.items()}, cache=folder / "cache", threads=1)
        result = cellqtl.coloc(
            run.folder, gwas=folder / "gwas.tsv", gwas_trait="quantitative", cache=folder / "cache", threads=1
        )
    signals = result.signals.merge(truth)
    signals["h4"] = signals["pp_h4"] >= 0.8
    figures = {"n": ("h4", "size"), "colocalised": ("colocalised", "mean"), "by pp_h4 alone": ("h4", "mean")}
    print(signals.groupby(["signal", "kind"]).agg(**figures).round(3).to_string(), *result.record["summary"], sep="\n")
    print(result.record["seconds"])


if __name__ == "__main__":
    main()
