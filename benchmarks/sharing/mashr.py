"""mashr on cellqtl's own export, beside `sharing.tsv`: true calls at an equal true false share, and time."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.jobs import WORK, MissingRequirementError
from benchmarks.shared.measure import measure
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.sharing.designs import DESIGNS, genotype_file, run_on
from benchmarks.sharing.scoring import KEY, tested_with_truth

FALSE_SHARE = 0.05
MODELS = {"effects": 0, "z-scores": 1}
"""mashr's `alpha`, by what it takes as exchangeable."""
SETS = {"strong": "the strong set", "leads": "every gene's lead"}


def true_calls(rows: pd.DataFrame) -> int:
    """The true calls in the longest list, by ascending `lfsr`, whose false share is at most `FALSE_SHARE`."""
    n_true = rows.dropna(subset="lfsr").sort_values("lfsr", kind="stable")["acts"].to_numpy().cumsum()
    is_within_limit = n_true >= (1 - FALSE_SHARE) * np.arange(1, len(n_true) + 1)
    return int(n_true[is_within_limit].max(initial=0))


def write_leads(run: cellqtl.Result, export: Path) -> None:
    """Add a set to the export: each gene's lead in the cell type with its smallest `p_gene`, be it an eGene or not."""
    tested = run.genes.query("status == 'tested'")
    leads = tested.sort_values(["p_gene", "p_nominal"]).drop_duplicates("gene_id")[["gene_id", "variant_id"]]
    at_leads = [("variant_id", "in", leads["variant_id"].tolist())]
    pairs = pd.read_parquet(run.folder / "pairs", columns=[*KEY, "variant_id", "beta", "se"], filters=at_leads)
    pairs = pairs.astype(dict.fromkeys([*KEY, "variant_id"], str)).merge(leads.astype(str))
    cell_types = pd.read_csv(export / "strong_Bhat.tsv.gz", sep="\t", index_col=0, nrows=0).columns
    for name, column in {"Bhat": "beta", "Shat": "se"}.items():
        matrix = pairs.pivot(index="gene_id", columns="cell_type", values=column).reindex(columns=cell_types)
        matrix.to_csv(export / f"leads_{name}.tsv.gz", sep="\t", na_rep="NA")


def read_lfsr(path: Path) -> pd.DataFrame:
    """mashr's matrix as rows of `gene_id`, `cell_type` and `lfsr`. The export names a pair `gene|variant`."""
    matrix = pd.read_csv(path, index_col=0).rename(index=lambda pair: pair.partition("|")[0])
    return matrix.reset_index(names="gene_id").melt("gene_id", var_name="cell_type", value_name="lfsr")


def compare(design: str, *, n_genes: int, n_random: int, seed: int, work: str, rscript: str) -> tuple[Counter, str]:
    """One cohort's true calls and seconds by method, and mashr's version."""
    with scratch_folder() as folder:
        files = DESIGNS[design].simulate(folder / "study", n_genes=n_genes, seed=seed, work=work)
        run = run_on(files, folder / "run")
        rows = tested_with_truth(files.truth, genotype_file(files), run)
        counts = Counter({stage: run.record["seconds"][stage] for stage in ("joint_tests", "borrowing")})
        counts["cellqtl"] = true_calls(rows)

        start = time.perf_counter()
        export = cellqtl.export(run.folder, format="mashr", n_random=n_random)
        counts["export"] = time.perf_counter() - start
        write_leads(run, export)
        for model, alpha in MODELS.items():
            command = [rscript, Path(__file__).with_suffix(".R"), export, alpha]
            measure(command, cores=sorted(os.sched_getaffinity(0)), log=folder / "mashr.log")
            for name in SETS:
                with_truth = read_lfsr(export / f"{name}_lfsr.csv").merge(rows[[*KEY, "acts"]])
                counts[model, name, "true"] = true_calls(with_truth)
                counts[model, name, "seconds"] = float((export / f"{name}_seconds.txt").read_text())
        return counts, (export / "version.txt").read_text()


def mashr(
    designs: Sequence[str] = ("mostly shared", "mostly specific"),
    n_genes: int = 1000,
    n_random: int = 20_000,
    replicates: int = 2,
    seed: int = 100,
    work: str = WORK,
    rscript: str = "Rscript",
) -> Sections:
    if not shutil.which(rscript):
        raise MissingRequirementError(f"There is no {rscript}. Install R and mashr, or give --set rscript=PATH.")
    calls, times = [], []
    for design in designs:
        counts = Counter()
        for replicate in range(replicates):
            sizes = {"n_genes": n_genes, "n_random": n_random}
            of_cohort, version = compare(design, **sizes, seed=seed + replicate, work=work, rscript=rscript)
            counts.update(of_cohort)
        by_option = {(model, name): counts[model, name, "true"] for name in SETS for model in MODELS}
        best = max(by_option, key=by_option.get)
        calls.append(
            {"design": design, "cellqtl": f"{counts['cellqtl']:,}"}
            | {f"mashr: {SETS[name]}, {model}": f"{n_true:,}" for (model, name), n_true in by_option.items()}
            | {"cellqtl over mashr's best": f"{counts['cellqtl'] / by_option[best]:.2f}"}
        )
        seconds = {
            "joint tests": counts["joint_tests"],
            "borrowing": counts["borrowing"],
            "both": counts["joint_tests"] + counts["borrowing"],
            **{f"mashr, {model}": counts[model, best[1], "seconds"] for model in MODELS},
            "the export": counts["export"],
        }
        times.append(
            {"design": design}
            | {name: f"{total / replicates:.2f}" for name, total in seconds.items()}
            | {"both over mashr's best": f"{seconds['both'] / counts[*best, 'seconds']:.2f}"}
        )
    yield "sharing-mashr-calls", [table(calls), f"mashr's version was {version}."]
    yield "sharing-mashr-time", [table(times)]


if __name__ == "__main__":
    script.main(mashr)
