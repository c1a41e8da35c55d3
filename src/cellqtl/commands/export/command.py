"""`export`: a finished run in another tool's layout."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from cellqtl.commands.export.catalogue import write_catalogue
from cellqtl.commands.export.mashr import write_mashr
from cellqtl.commands.export.settings import ExportSettings
from cellqtl.commands.export.tensorqtl import write_tensorqtl
from cellqtl.errors import InputError
from cellqtl.followup.legacy import run_files
from cellqtl.results.file_names import plain_names
from cellqtl.results.first_format import SafePairs
from cellqtl.results.result import open_result
from cellqtl.running.session import Launch, Progress, Session

_WRITERS = {"tensorqtl": write_tensorqtl, "eqtl-catalogue": write_catalogue, "mashr": write_mashr}


def export(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Path:
    """Write a finished run for tensorQTL's users, the eQTL Catalogue's or mashr, and return the new folder."""
    settings = ExportSettings.resolve(folder=folder, **options)
    name = f"export-{settings.format}"  # a record for each format, so that they can lie side by side
    with Launch(name, settings, progress) as launch:
        run = open_result(settings.folder)
        mapped = [cell_type for cell_type, record in run.record["cell_types"].items() if record["n_pairs"]]

        def work(session: Session) -> None:
            (target := session.folder.staged / name).mkdir(parents=True, exist_ok=True)
            session.record["file_names"] = stems = plain_names(mapped)
            with session.stage("writing"):
                _WRITERS[settings.format](
                    run, SafePairs(run), stems, target, settings, partial(_each, settings.threads, session.progress)
                )

        if not mapped:
            raise InputError(f"No gene was tested in {run.folder}, so there is nothing to export.")
        launch.write(work, inputs={"run": run_files(run.folder)}, outputs=[name])
    return settings.out / name


def _each(threads: int, progress: Progress, work: Callable[[Any], Any], jobs: Collection[Any]) -> list[Any]:
    """A writer's `each`: the jobs' outcomes, in order."""
    outcomes = []
    with ThreadPoolExecutor(threads) as pool:
        for outcome in pool.map(work, jobs):
            outcomes.append(outcome)
            progress("Exporting", len(outcomes) / len(jobs))
    return outcomes
