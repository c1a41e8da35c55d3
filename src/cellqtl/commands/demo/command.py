"""`demo`: a whole study with a known truth."""

import shutil
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import pandas as pd

from cellqtl.commands.demo.settings import DemoSettings
from cellqtl.commands.run.command import run
from cellqtl.commands.simulate.command import simulate
from cellqtl.commands.simulate.tables import TRUTH
from cellqtl.results.record import RECORD
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Progress
from cellqtl.simulation.files import files_in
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

    The cohort is always that of `simulate(technology="demo")`. Its files are written to the subfolder `demo-inputs`,
    and mapped with `run`'s defaults, with sex as a covariate.

    Returns
    -------
    Demo
        `result` is the run, and `scores` compares its eGenes with the planted eQTLs.
    """
    settings = DemoSettings.resolve(**options)
    inputs = settings.out / "demo-inputs"
    with TemporaryDirectory() as scratch:
        cohort = simulate(technology="demo", out=f"{scratch}/cohort", threads=settings.threads, progress=progress)
        # Without its record and its lock, the copy is a plain folder of inputs, which a later demo may write over.
        shutil.copytree(cohort.cells.parent, inputs, ignore=shutil.ignore_patterns(RECORD, ".*"), dirs_exist_ok=True)
    files = files_in(inputs)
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
    return Demo(result, score(result.genes, TRUTH.read(inputs)))
