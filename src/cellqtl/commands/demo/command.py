"""`demo`: a whole study with a known truth."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from cellqtl.commands.demo.settings import DemoSettings
from cellqtl.commands.run.command import run
from cellqtl.results.result import Result
from cellqtl.running.session import Progress
from cellqtl.simulation.cohort import simulate_cohort
from cellqtl.simulation.files import write_cohort
from cellqtl.simulation.scoring import score


@dataclass(frozen=True)
class Demo:
    result: Result
    scores: pd.DataFrame
    """Power and false discoveries, a row per cell type."""


def demo(*, progress: Progress | None = None, **options: Any) -> Demo:
    """Simulate a cohort into the subfolder `demo-inputs`, and map it. The keywords are the flags of `cellqtl demo`."""
    settings = DemoSettings.resolve(**options)
    cohort = simulate_cohort()
    files = write_cohort(cohort, settings.out / "demo-inputs")
    result = run(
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
    return Demo(result, score(result.genes, cohort.truth))
