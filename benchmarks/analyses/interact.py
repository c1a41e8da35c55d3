"""`interact` through whole runs on counts with main effects and repeated donors: calibration and power."""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from cellqtl.simulation.files import write_plink
from cellqtl.simulation.genotypes import simulate_genotypes

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from trait_study import trait_run


def measure(folder: Path, n_genes: int) -> None:
    run, truth = trait_run(folder, n_genes=n_genes, n_planted=n_genes // 20)
    table = {"traits": folder / "traits.tsv"}
    jobs = [("cell-type", {}, "deep_only")]
    for leads in (False, True):
        jobs += [("state", {"leads": leads}, "stimulus")]
        jobs += [(trait, table | {"leads": leads}, None) for trait in ("sex", "age", "site")]
    print("trait      leads  null tests  p<0.05  p<0.01  planted found  CPU s")
    for trait, options, planted in jobs:
        start = time.process_time()
        tests = cellqtl.interact(run.folder, with_=trait, overwrite=True, threads=1, **options).tests
        tests = tests.query("status == 'tested'").merge(truth)
        null, found = (
            tests.query("kind == 'constant'")["p_interaction"],
            tests["is_interaction"][tests["kind"] == planted],
        )
        shares = f"{len(null):10} {(null < 0.05).mean():7.3f} {(null < 0.01).mean():7.3f}"
        print(f"{trait:10} {options.get('leads', True)!s:6} {shares} {found.sum():7}/{len(found):<6}", end=" ")
        print(f"{time.process_time() - start:5.1f}", flush=True)


def measure_siblings(folder: Path, n_genes: int) -> None:
    """60 pairs in two conditions. Siblings share half of their response to it, and no variant has an effect."""
    rng, n_donors, n_variants = np.random.default_rng(0), 120, 20 * n_genes
    size = {"n_donors": n_donors, "n_variants": n_variants, "length": 2000 * n_variants}
    calls, donors = (
        simulate_genotypes(rng, **size, sibling_pairs=60).calls,
        np.char.add("D", np.arange(120).astype(str)),
    )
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
    for name, table in (tables | {"kinship": pd.DataFrame(kinship, donors, donors)}).items():
        table.to_csv(folder / f"{name}.tsv", sep="\t")
    files = {name: folder / f"{name}.tsv" for name in tables} | {"genotypes": folder / "g.bed"}
    print("\nsiblings, clustered by  null windows  p<0.05  p<0.01")
    for clusters, given in {"family": folder / "kinship.tsv", "donor": "none"}.items():
        run = cellqtl.map(**files, kinship=given, window=100_000, out=folder / clusters, threads=1)
        p = cellqtl.interact(run.folder, with_="state", threads=1).tests["p_interaction"].dropna()
        print(f"{clusters:23} {len(p):12} {(p < 0.05).mean():7.3f} {(p < 0.01).mean():7.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=400)
    logging.getLogger("cellqtl").setLevel(logging.ERROR)
    for study, n_times in ((measure, 1), (measure_siblings, 5)):
        with tempfile.TemporaryDirectory() as scratch:
            study(Path(scratch), n_times * parser.parse_args().genes)
