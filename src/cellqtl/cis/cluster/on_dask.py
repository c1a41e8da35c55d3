"""Prepares and maps a run on the workers of a Dask scheduler.

Only names and numbers pass between machines. The workers read the inputs and write the checkpoints themselves, on
shared storage, as shards do. The process that started them then merges.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from cellqtl._version import __version__
from cellqtl.association.covariance import Basis, build_bases
from cellqtl.cis.batch_mapping import Checkpoint, map_batch
from cellqtl.cis.cluster.prepared import PreparedStudy
from cellqtl.cis.mapping import files_read, map_inputs, outputs_of, plan_checkpoints
from cellqtl.errors import InputError
from cellqtl.io.cells.streaming import Share
from cellqtl.models.cell_type import CellType
from cellqtl.results.folder import OutputFolder
from cellqtl.results.locks import TURN, in_turn, locked
from cellqtl.results.record import Identity
from cellqtl.running.digests import KnownDigests, code_digest, fingerprints_of
from cellqtl.running.jobs import run_jobs
from cellqtl.running.session import Launch, Session
from cellqtl.samples.partial_sums import write_partial_sums
from cellqtl.settings.base import flag_of
from cellqtl.settings.cluster import SpreadSettings
from cellqtl.settings.mapping import RunSettings
from cellqtl.study.from_cells import with_partial_sums
from cellqtl.study.inputs import open_inputs
from cellqtl.study.join import Inputs

_loading = threading.Lock()
"""Held by the one thread of a worker that loads what all its threads share."""


@dataclass(frozen=True)
class _Run:
    """All that a worker is told about a run."""

    identity: Identity
    digests: KnownDigests
    settings: SpreadSettings
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __hash__(self) -> int:
        return hash(self.token)

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.settings.out)


class _Workers(Executor):
    """Dask's workers as an executor. Unlike Dask's own, it keeps the jobs' order and releases finished tasks."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._n_submitted = 0

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()  # no job is cancelled alone; closing the client withdraws them all

        def finish(task: Any) -> None:
            try:
                future.set_result(task.result())
            except BaseException as error:
                future.set_exception(error)
            task.release()  # or Dask would run it again when its worker is lost

        self._n_submitted += 1
        task = self._client.submit(work, *arguments, **keywords, pure=False, priority=-self._n_submitted)
        task.add_done_callback(finish)
        return future


def map_on_dask(settings: SpreadSettings, launch: Launch) -> None:
    """Have the workers of `--scheduler` prepare and map the study, then merge and publish it here."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--scheduler needs Dask. In a clone of cellqtl, run: pip install '.[dask]'") from error

    def work(session: Session) -> None:
        run = _Run(session.folder.begun() or {}, launch.digests, _for_workers(settings))
        try:
            client = distributed.Client(settings.scheduler, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"Cannot reach --scheduler {settings.scheduler} ({error}). Check its address.") from error
        with client:
            try:
                _prepare_and_map(run, _Workers(client), len(client.nthreads()), session)
            except distributed.KilledWorker as error:
                fix = "Give them more memory; the same command then resumes the run."
                raise InputError(f"One task ended several workers. {fix}") from error
            except CancelledError as error:
                raise InputError("The scheduler was lost. With a new one, the same command resumes the run.") from error
            client.run(_free_memory, on_error="ignore")

    inputs = open_inputs(settings)
    launch.contribute(work, inputs=files_read(inputs), outputs=outputs_of(settings))
    map_inputs(inputs, launch, lambda session: PreparedStudy(session.folder).cell_types(session))


def _prepare_and_map(run: _Run, workers: Executor, n_workers: int, session: Session) -> None:
    with session.stage("preparing"):
        shares = []
        if n_workers > 1 and _needs_only_sums(run.settings) and not PreparedStudy(run.folder).index():
            shares = [Share(number, n_workers) for number in range(n_workers)]
            run_jobs(partial(_sum, run), shares, workers, partial(session.progress, "Summing cells on the workers"))
        [costs] = run_jobs(
            partial(_prepare, run), [shares], workers, partial(session.progress, "Preparing on a worker")
        )
    with session.stage("mapping"):
        # In order of cell type, so that a worker seldom builds another cell type's eigenbases.
        jobs = [(cell_type, batch) for cell_type, of_batches in enumerate(costs) for batch in range(len(of_batches))]
        run_jobs(partial(_map, run), jobs, workers, partial(session.progress, "Mapping on the workers"))


def _needs_only_sums(settings: SpreadSettings) -> bool:
    """Whether the run has cells, and no step of it looks at single ones."""
    if not isinstance(settings, RunSettings) or settings.cells is None:
        return False
    selects = settings.cell_qc or settings.cells_per_donor is not None or settings.top_cv2 < 1
    return settings.aggregate == "sum" and not settings.model_traits.fits_cells and not selects


def _for_workers(settings: SpreadSettings) -> SpreadSettings:
    """The settings with absolute paths, since the workers have another working directory."""

    def absolute(value: object) -> object:
        if isinstance(value, list):
            return list(map(absolute, value))
        return value.absolute() if isinstance(value, Path) else value

    changes = {name: absolute(value) for name, value in settings}
    changes |= {"scheduler": None, "cache": absolute(settings.cache and settings.cache.expanduser())}
    return settings.model_copy(update=changes)


# The rest runs on the workers.


def _sum(run: _Run, share: Share) -> None:
    with _claimed(run) as inputs:
        assert inputs.labelled_cells is not None
        path = PreparedStudy(run.folder).file_of_sums(share)
        with in_turn(path.with_suffix(".lock")):
            write_partial_sums(*inputs.labelled_cells, share, path, threads=inputs.study.settings.threads)


def _prepare(run: _Run, shares: list[Share]) -> list[list[int]]:
    """Prepare the study, from the sums of these shares if any. Returns the costs of each cell type's batches."""
    with _claimed(run) as inputs, in_turn(run.folder.path / TURN):
        prepared = PreparedStudy(run.folder)
        if shares:
            inputs = with_partial_sums(inputs, [prepared.file_of_sums(share) for share in shares])
        return prepared.make(inputs, Session(run.folder, lambda task, done: None, {}))["costs"]


def _map(run: _Run, job: tuple[int, int]) -> None:
    cell_type_number, batch_number = job
    with _claimed(run) as inputs:
        with _loading:
            cell_type, checkpoints = _cell_type(run, cell_type_number)
            if (checkpoint := checkpoints[batch_number]).is_done():
                return
            bases = _bases(run, cell_type_number)
        # Dask starts a task again when its worker falls silent, though that worker may still be writing.
        with in_turn(checkpoint.summary.with_suffix(".lock")):
            if not checkpoint.is_done():
                map_batch(checkpoint, lambda: bases, cell_type, inputs.study)


@contextmanager
def _claimed(run: _Run) -> Iterator[Inputs]:
    """Hold the run's folder, and give its inputs.

    A task outlives an interrupted command. Until it ends, no other run may begin in the folder and get its files.
    """
    unseen = InputError(f"A worker cannot see {run.folder.path}. Put --out and the inputs on shared storage.")
    if not run.folder.path.is_dir():
        raise unseen
    with locked(run.folder.path, shared=True):
        if run.folder.begun() != run.identity:
            raise unseen
        with _loading:
            inputs = _inputs(run)
        yield inputs


@lru_cache(maxsize=1)
def _inputs(run: _Run) -> Inputs:
    """Open the inputs, after checking that this worker has the run's code. They must be the run's data too."""
    from distributed import get_worker

    if run.identity["code"] != code_digest():
        raise InputError(
            f"A worker has other code of cellqtl ({__version__}) than this process ({run.identity['version']}). "
            "Install the same on all machines."
        )
    threadpool_limits(1)  # as in `Launch`, but never undone, because tasks overlap
    inputs = open_inputs(run.settings.model_copy(update={"threads": get_worker().state.nthreads}))
    for name, files in inputs.files.items():
        if [file["sha256"] for file in fingerprints_of(files, run.digests)] != run.identity[name]:
            raise InputError(f"A worker finds other data in {flag_of(name)}. Put the inputs on shared storage.")
    return inputs


@lru_cache(maxsize=1)
def _cell_type(run: _Run, number: int) -> tuple[CellType, list[Checkpoint]]:
    cell_type = PreparedStudy(run.folder).cell_type(number)
    assert isinstance(cell_type, CellType)  # only a cell type with a model has gene batches
    return cell_type, plan_checkpoints(cell_type, number, _inputs(run).study, run.folder)


@lru_cache(maxsize=1)
def _bases(run: _Run, number: int) -> Sequence[Basis]:
    design = _cell_type(run, number)[0].design
    with ThreadPoolExecutor(_inputs(run).study.settings.threads) as pool:  # the worker's own threads wait for these
        return build_bases(design, apply=pool.map)


def _free_memory() -> None:
    for cached in (_inputs, _cell_type, _bases):
        cached.cache_clear()
