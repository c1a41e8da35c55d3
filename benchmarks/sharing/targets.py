"""The calls, labels and fold changes of the cell types together, on simulated cohorts."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import cellqtl
from benchmarks.shared import script
from benchmarks.shared.jobs import WORK
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import scratch_folder
from benchmarks.sharing import scoring
from benchmarks.sharing.designs import DESIGNS, genotype_file, run_on

GUIDED_DESIGNS = ("mostly shared", "mostly specific")
"""The designs in which `fdr --reference other-cell-types` is scored too."""


def score_design(name: str, *, n_genes: int, seed: int, work: Path | str) -> Counter:
    is_guided = name in GUIDED_DESIGNS
    with scratch_folder() as folder:
        files = DESIGNS[name].simulate(folder / "study", n_genes=n_genes, seed=seed, work=work)
        run = run_on(files, folder / "run", pairs=is_guided)
        counts = scoring.score(files.truth, genotype_file(files), run.folder)
        if is_guided:
            guided = cellqtl.fdr(run.folder, reference="other-cell-types", out=folder / "guided").genes
            rows = scoring.tested_with_truth(files.truth, genotype_file(files), run)
            is_called = rows.merge(guided[[*scoring.KEY, "is_egene"]], how="left", validate="1:1")["is_egene"]
            counts.update(scoring.count_calls("guided", rows, is_called))
    return counts


def targets(
    designs: Sequence[str] = tuple(DESIGNS), n_genes: int = 1000, replicates: int = 3, seed: int = 100, work: str = WORK
) -> Sections:
    scores = {name: Counter() for name in designs}
    for name, counts in scores.items():
        for replicate in range(replicates):
            counts.update(score_design(name, n_genes=n_genes, seed=seed + replicate, work=work))
    for section, describe in scoring.DESCRIPTIONS.items():
        rows = {name: {"design": name} | describe(counts) for name, counts in scores.items()}
        if section == "gains":
            for name, row in rows.items():
                row["guided `fdr`"] = scoring.true_and_false(scores[name], "guided") if name in GUIDED_DESIGNS else ""
        yield f"sharing-{section}", [table(rows.values())]


def more_seeds(
    designs: Sequence[str] = ("mostly specific", "50 donors"),
    n_genes: int = 1000,
    replicates: int = 10,
    seed: int = 103,
    work: str = WORK,
) -> Sections:
    """The error rates that rest on few calls in `targets`, on further seeds."""
    rows = []
    for name in designs:
        counts = Counter()
        for replicate in range(replicates):
            counts.update(score_design(name, n_genes=n_genes, seed=seed + replicate, work=work))
        outcomes = {"calls in the rarest type": ("active", " in rarest"), "`specific` labels": ("specific", "")}
        row = {"design": name, "gain": f"{scoring.gain(counts, 'active'):.2f}"}
        row["`is_active`"] = scoring.true_and_false(counts, "active")
        for heading, (method, where) in outcomes.items():
            row[heading] = f"{counts[method, f'true{where}']:,}, {scoring.false_share(counts, method, where):.1%}"
        rows.append(row)
    yield "sharing-more-seeds", [table(rows)]


if __name__ == "__main__":
    script.main(targets, more_seeds)
