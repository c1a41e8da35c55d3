"""`merge`: from a run's finished shards to its result."""

import logging
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from cellqtl.cis.cluster.prepared import Prepared
from cellqtl.cis.cluster.shards import deal, plan_file, receipt
from cellqtl.cis.mapping import map_inputs, plan_jobs
from cellqtl.commands.merge.settings import MergeSettings
from cellqtl.errors import InputError, examples
from cellqtl.models.cell_type import JoinedCellType
from cellqtl.results.folder import OutputFolder, finish_interrupted_move
from cellqtl.results.record import RECORD, read_json
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.mapping import MapSettings, RunSettings
from cellqtl.study import from_cells, from_table
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)

_COMMANDS: dict[str, Any] = {"run": (RunSettings, from_cells.open_inputs), "map": (MapSettings, from_table.open_inputs)}


def merge(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Result:
    """Join the shards of a run or map into the result that one machine would give."""
    own = MergeSettings.resolve(folder=folder, **options)
    output = OutputFolder(own.folder.absolute())
    finish_interrupted_move(output.path)
    if (plan := read_json(plan_file(output))) is None:
        if (output.path / RECORD).exists() and output.begun() is None:
            logger.warning("%s has no shards to merge. It holds the result of an earlier command.", own.folder)
            return open_result(own.folder)
        raise InputError(f"{own.folder} holds no shards. Name the --out of `cellqtl run --shard` or `map --shard`.")
    _require_receipts(output, plan["n_shards"])
    kind, open_inputs = _COMMANDS[plan["command"]]
    # The settings name their files as seen from there. A job's own directory may be gone; the digests still decide.
    with chdir(plan["directory"] if Path(plan["directory"]).is_dir() else "."):
        settings = kind.resolve(**plan["settings"] | {"out": output.path, "threads": own.threads})
        with Launch(plan["command"], settings, progress) as launch:
            inputs = open_inputs(settings)
            map_inputs(inputs, launch, lambda session: _mapped(inputs.study, session, plan["n_shards"]), merging=True)
    return open_result(own.folder)


def _require_receipts(folder: OutputFolder, n_shards: int) -> None:
    problems: dict[str, list[str]] = {}
    for number in range(1, n_shards + 1):
        path, expected = receipt(folder, number, n_shards)
        if (found := read_json(path)) != expected:
            problem = "Shards missing or unfinished" if found is None else "Shards of another run"
            problems.setdefault(problem, []).append(expected["shard"])
    if problems:
        listed = " ".join(f"{problem}: {', '.join(names)}." for problem, names in problems.items())
        raise InputError(f"{folder.path} cannot be merged. {listed} Run them, then merge again.")


def _mapped(study: Study, session: Session, n_shards: int) -> Iterator[JoinedCellType]:
    """The prepared cell types, each once its gene batches are seen to be whole."""
    prepared = Prepared(session.folder)
    if (index := prepared.index()) is None:
        raise InputError(f"{prepared.path} is missing or damaged. Run shard 1/{n_shards} again, then merge.")
    shares = deal(index["costs"], n_shards)
    for place, cell_type in enumerate(prepared.cell_types(session)):
        jobs = plan_jobs(cell_type, place, study, session.folder)
        if damaged := [
            f"{number}/{n_shards}"
            for number, share in enumerate(shares, 1)
            if not all(jobs[batch][1].done for batch in share.get(place, []))
        ]:
            raise InputError(f"Shards with missing or damaged files: {examples(damaged)}. Run them, then merge again.")
        yield cell_type
