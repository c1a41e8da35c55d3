"""`merge`: from a run's finished shards to its result."""

import logging
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

from cellqtl.cis.cluster.prepared import PreparedStudy
from cellqtl.cis.cluster.shards import deal, read_plan, receipt
from cellqtl.cis.mapping import map_inputs, plan_checkpoints
from cellqtl.commands.merge.settings import MergeSettings
from cellqtl.errors import InputError, examples
from cellqtl.models.cell_type import JoinedCellType
from cellqtl.results.files import read_json
from cellqtl.results.folder import OutputFolder
from cellqtl.results.record import RECORD
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.mapping import class_of_settings
from cellqtl.study.inputs import open_inputs
from cellqtl.study.join import Study

logger = logging.getLogger(__name__)


def merge(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Result:
    """Join the shards of a `run` or `map`, and correct over all of their genes.

    The settings are those that the shards were started with. A missing or damaged shard is named in the error.

    Returns
    -------
    Result
        The finished run, with the same tables that one machine would give.
    """
    settings = MergeSettings.resolve(folder=folder, **options)
    output = OutputFolder(settings.folder.absolute())
    output.finish_interrupted_move()
    if (plan := read_plan(output)) is None:
        if (output.path / RECORD).exists() and output.begun() is None:
            logger.warning("%s has no shards to merge. It holds the result of an earlier command.", settings.folder)
            return open_result(settings.folder)
        raise InputError(
            f"{settings.folder} holds no shards. Name the --out of `cellqtl run --shard` or `map --shard`."
        )
    _require_receipts(output, plan["n_shards"])
    options = plan["settings"] | {"out": output.path, "threads": settings.threads}
    # The shards' paths are relative to their working directory. If that is gone, the digests still guard the inputs.
    with chdir(plan["directory"] if Path(plan["directory"]).is_dir() else "."):
        mapping = class_of_settings(options).resolve(**options)
        with Launch(plan["command"], mapping, progress) as launch:
            inputs = open_inputs(mapping)
            map_inputs(inputs, launch, partial(_mapped_cell_types, inputs.study, plan["n_shards"]))
    return open_result(settings.folder)


def _require_receipts(folder: OutputFolder, n_shards: int) -> None:
    shards_by_problem: dict[str, list[str]] = {}
    for number in range(1, n_shards + 1):
        path, expected = receipt(folder, number, n_shards)
        if (content := read_json(path)) != expected:
            problem = "Shards missing or unfinished" if content is None else "Shards of another run"
            shards_by_problem.setdefault(problem, []).append(expected["shard"])
    if shards_by_problem:
        listed = " ".join(f"{problem}: {', '.join(shards)}." for problem, shards in shards_by_problem.items())
        raise InputError(f"{folder.path} cannot be merged. {listed} Run them, then merge again.")


def _mapped_cell_types(study: Study, n_shards: int, session: Session) -> Iterator[JoinedCellType]:
    """The prepared cell types, each once its checkpoints are seen to be whole."""
    prepared = PreparedStudy(session.folder)
    if (index := prepared.index()) is None:
        raise InputError(f"{prepared.path} is missing or damaged. Run shard 1/{n_shards} again, then merge.")
    shares = deal(index["costs"], n_shards)
    for number, cell_type in enumerate(prepared.cell_types(session)):
        checkpoints, damaged = plan_checkpoints(cell_type, number, study, session.folder), []
        for shard, batches in enumerate(shares, 1):
            if not all(checkpoints[batch].is_done() for batch in batches.get(number, [])):
                damaged.append(f"{shard}/{n_shards}")
        if damaged:
            raise InputError(f"Shards with missing or damaged files: {examples(damaged)}. Run them, then merge again.")
        yield cell_type
