"""What the writer of each format is given."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cellqtl.commands.export.settings import ExportSettings
from cellqtl.results.first_format import SafePairs
from cellqtl.results.result import Result
from cellqtl.running.jobs import Job, Outcome, run_jobs
from cellqtl.running.session import Progress


@dataclass(frozen=True)
class ExportContext:
    """A run, and where its export goes."""

    run: Result
    settings: ExportSettings
    safe: SafePairs
    """Every pair must pass through this, since a run in the first folder format can give away genotypes."""
    file_stems: dict[str, str]
    """For each cell type that has pairs, the start of its files' names."""
    folder: Path
    progress: Progress

    def in_parallel(self, work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> list[Outcome]:
        """Do the jobs on the command's threads, and return their outcomes in order."""
        with ThreadPoolExecutor(self.settings.threads) as pool:
            return run_jobs(work, jobs, pool, partial(self.progress, "Exporting"))
