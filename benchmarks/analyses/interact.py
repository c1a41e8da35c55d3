"""`interact` through whole runs on counts with main effects and repeated donors: calibration and power."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.cohorts import write_plink
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.relatives import simulate_relatives
from benchmarks.shared.script import scratch_folder

TRAITS = {"condition": "state", "sex": "sex", "age": "age", "three sites": "site", "`cell-type`": "cell-type"}
PLANTED = {"state": "stimulus", "cell-type": "deep_only"}
"""The study's name for the genes that have an interaction with a trait."""


def describe(tests: pd.DataFrame, trait: str) -> tuple[str, str]:
    """The shares of small p-values among the null genes, and how many of the planted interactions were called."""
    null_p = tests["p_interaction"][tests["kind"] == "constant"]
    called = tests["is_interaction"][tests["kind"] == PLANTED.get(trait)]
    shares = f"{np.mean(null_p < 0.05):.3f}, {np.mean(null_p < 0.01):.3f} of {len(null_p)}"
    return shares, f"{called.sum()} of {len(called)}" if len(called) else ""


def traits(n_genes: int = 400) -> Sections:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    rows = []
    with scratch_folder() as folder:
        run, truth = import_module("trait_study").trait_run(folder, n_genes=n_genes, n_planted=n_genes // 20)

        def test(trait: str, **options: object) -> tuple[str, str]:
            tests = cellqtl.interact(run.folder, with_=trait, overwrite=True, threads=1, **options).tests
            return describe(tests[tests["status"] == "tested"].merge(truth), trait)

        for label, trait in TRAITS.items():
            if trait == "cell-type":  # only leads are compared between cell types
                windows, leads = ("", ""), test(trait)
            else:
                options = {} if trait == "state" else {"traits": folder / "traits.tsv"}
                windows, leads = test(trait, **options), test(trait, leads=True, **options)
            rows.append(
                {
                    "`--with`": label,
                    "null windows: p < 0.05, 0.01": windows[0],
                    "planted windows found": windows[1],
                    "null leads: p < 0.05, 0.01": leads[0],
                    "planted leads found": leads[1],
                }
            )
    yield "interact", [table(rows)]


def write_siblings(folder: Path, n_genes: int) -> dict[str, Path]:
    """Write 60 pairs in two conditions. Siblings share half of their response, and no variant has an effect."""
    rng, n_donors, n_variants = np.random.default_rng(0), 120, 20 * n_genes
    size = {"n_donors": n_donors, "n_variants": n_variants, "length": 2000 * n_variants}
    calls = simulate_relatives(rng, **size, sibling_pairs=60).calls
    donors = np.array([f"D{number}" for number in range(n_donors)])
    variants = pd.DataFrame({"variant_id": ".", "chrom": "1", "pos": np.arange(1, n_variants + 1) * 2000})
    write_plink(folder / "g.bed", calls, variants=variants.assign(ref="A", alt="G"), donors=list(donors))
    kinship = np.kron(np.eye(60), [[1, 0.5], [0.5, 1]])
    level, response = rng.normal(size=(2, n_genes, n_donors)) @ np.linalg.cholesky(kinship).T
    values = np.hstack([level, level + response]) + rng.normal(0, 0.3, (n_genes, 2 * n_donors))
    samples = pd.DataFrame({"donor": np.tile(donors, 2), "state": np.repeat(["rest", "stim"], n_donors)})
    samples = samples.set_index((samples["donor"] + samples["state"]).rename("sample"))
    genes = pd.DataFrame({"chrom": "1", "start": variants["pos"].to_numpy()[::20], "strand": "+"})
    genes = genes.assign(end=genes["start"] + 500).rename(index="G{}".format).rename_axis("gene_id")
    tables = {"phenotypes": pd.DataFrame(values, genes.index, samples.index), "genes": genes}
    tables |= {"samples": samples[["donor"]], "covariates": samples[["state"]]}
    tables["kinship"] = pd.DataFrame(kinship, donors, donors)
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.tsv", sep="\t")
    return {name: folder / f"{name}.tsv" for name in tables} | {"genotypes": folder / "g.bed"}


def siblings(n_genes: int = 2000) -> Sections:
    rows = []
    with scratch_folder() as folder:
        files = write_siblings(folder, n_genes)
        for clusters, inputs in {"family": files, "donor": files | {"kinship": "none"}}.items():
            run = cellqtl.map(**inputs, window=100_000, out=folder / clusters, threads=1)
            p = cellqtl.interact(run.folder, with_="state", threads=1).tests["p_interaction"].dropna()
            shares = {f"p < {level}": f"{np.mean(p < level):.3f}" for level in (0.05, 0.01)}
            rows.append({"errors clustered by": clusters, "null windows": f"{len(p):,}"} | shares)
    yield "interact-siblings", [table(rows)]


if __name__ == "__main__":
    script.main(traits, siblings)
