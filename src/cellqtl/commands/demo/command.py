"""`demo`: a whole study with a known truth."""

from dataclasses import dataclass

import pandas as pd

from cellqtl.commands.demo.settings import DemoSettings
from cellqtl.commands.run.command import run
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Progress
from cellqtl.simulation.cohort import simulate_cohort
from cellqtl.simulation.files import write_cohort
from cellqtl.simulation.scoring import score


@dataclass(frozen=True)
class Demo:
    """The outcome of `demo`."""

    result: Result
    """The finished run."""
    scores: pd.DataFrame
    """Power and false discoveries, a row per cell type."""


def demo(*, progress: Progress | None = None, **options: object) -> Demo:
    """Simulate a small cohort with planted eQTLs, map it, and count what was found.

    The cohort is always the same. Its files are written to the subfolder `demo-inputs`, and mapped with `run`'s
    defaults, with sex as a covariate.

    Returns
    -------
    Demo
        `result` is the run, and `scores` compares its eGenes with the planted eQTLs.
    """
    settings = DemoSettings.resolve(**options)
    if progress:
        progress("Simulating a cohort", 0)
    cohort = simulate_cohort()
    files = write_cohort(cohort, settings.out / "demo-inputs")
    if progress:
        progress("Simulating a cohort", 1)
    run(
        files.cells,
        genotypes=files.genotypes,
        genes=files.genes,
        donor="donor",
        run="run",
        cell_type="cell_type",
        cell_covariates="sex",
        progress=progress,
        **settings.model_dump(),
    )
    result = open_result(settings.out)
    return Demo(result, score(result.genes, cohort.truth))
