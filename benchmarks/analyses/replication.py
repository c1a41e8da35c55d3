"""Replicate one half of job A's donors in the other half.

The control gives the second half's donors each other's genotypes. The exit status is 1 if over 5% replicate in it.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import cellqtl
from benchmarks.shared import jobs, script
from benchmarks.shared.jobs import WORK
from benchmarks.shared.pages import Sections, table
from benchmarks.shared.script import CheckFailedError, scratch_folder


def split_donors(job: jobs.Job, scratch: Path) -> tuple[Path, dict[str, Path]]:
    """Map both halves, and return the first half's folder and the references that the second half gives."""
    donors = np.random.default_rng(jobs.SEED).permutation(pd.read_csv(job.samples, sep="\t")["donor"])
    bed = pd.read_csv(job.phenotypes(), sep="\t")

    def map_half(name: str, half: np.ndarray, **options: bool) -> Path:
        bed[[*bed.columns[:4], *half]].to_csv(scratch / f"{name}.bed", sep="\t", index=False)
        files = {"genotypes": job.genotypes, "covariates": job.covariates(), "out": scratch / name}
        return cellqtl.map(scratch / f"{name}.bed", model="lm", threads=1, **files, **options).folder

    first, second = map_half("first", donors[::2]), map_half("second", donors[1::2])
    shuffled = map_half("shuffled", donors[1::2], shuffle_donors=True)
    return first, {
        "the other half": second,
        "with its donors shuffled": shuffled,
        "its significant pairs only": second / "significant_pairs.tsv.gz",
        "its leads only": second / "genes.tsv",
    }


def as_text(value: float, style: str) -> str:
    return "" if pd.isna(value) else format(value, style)


def replication(work: str = WORK) -> Sections:
    summaries, by_rank = {}, {}
    with scratch_folder() as folder:
        first_half, references = split_donors(jobs.prepare("A", work), folder)
        for name, reference in references.items():
            result = cellqtl.replicate(first_half, reference=reference, threads=1, overwrite=True)
            summaries[name], by_rank[name] = result.summary.iloc[0], result.by_rank
    rows = [
        {
            "reference": name,
            "testable": summary["n_testable"],
            "replicated": f"{summary['n_replicated']} ({summary['replication_rate']:.0%})",
            "same sign": as_text(summary["same_sign_rate"], ".0%"),
            "pi1": as_text(summary["pi1"], ".2f"),
            "effect correlation": as_text(summary["effect_correlation"], ".2f"),
        }
        for name, summary in summaries.items()
    ]
    summary, rates = summaries["the other half"], by_rank["the other half"]["replication_rate"]
    text = (
        f"The first half has {summary['n_egenes']} eGenes. In the other half, {rates.iloc[0]:.0%} of the strongest "
        f"tenth replicate, and {rates.iloc[-1]:.0%} of the weakest. Leads that are significant with the opposite "
        f"sign: {summary['n_opposite']}."
    )
    yield "replicate", [table(rows), text]
    if summaries["with its donors shuffled"]["replication_rate"] > 0.05:
        raise CheckFailedError("Over 5% of the eGenes replicate in a reference whose donors were shuffled.")


if __name__ == "__main__":
    script.main(replication)
