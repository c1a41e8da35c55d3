"""A run on the workers of a Dask scheduler. Only names and numbers pass between machines."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from cellqtl._version import __version__
from cellqtl.association.covariance import Basis, build_bases
from cellqtl.cis.batch_mapping import map_batch
from cellqtl.cis.cluster.prepared import Prepared
from cellqtl.cis.mapping import OUTPUTS, files_read, map_inputs, plan_jobs
from cellqtl.cis.report_data import Jobs
from cellqtl.errors import InputError
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.results.folder import TURN, OutputFolder, in_turn, locked
from cellqtl.running.digests import code_digest, remembering
from cellqtl.running.session import Launch, Session, fingerprints_of
from cellqtl.settings.base import flag_of
from cellqtl.settings.cluster import SpreadSettings
from cellqtl.study.join import Inputs

_loading = threading.Lock()


@dataclass(frozen=True)
class _Run:
    """All that a worker is told. The token alone tells runs apart."""

    token: str
    identity: dict[str, Any]
    digests: dict[str, str]
    settings: SpreadSettings
    open_inputs: Callable[[Any], Inputs]

    def __hash__(self) -> int:
        return hash(self.token)

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder(self.settings.out)


def map_on_dask(settings: SpreadSettings, open_inputs: Callable[[Any], Inputs], launch: Launch) -> None:
    """The workers share the folder as shards do; this process then takes it for the merge."""
    try:
        import distributed  # noqa: F401
    except ImportError as error:
        raise InputError("--scheduler needs Dask. In a clone of cellqtl, run: pip install '.[dask]'") from error
    inputs = open_inputs(settings)
    digests: dict[str, str] = {}
    seconds: dict[str, float] = {}

    def work(session: Session) -> None:
        identity = session.folder.begun()
        assert identity is not None
        run = _Run(uuid.uuid4().hex, identity, digests, _for_workers(settings), open_inputs)
        _submit(run, settings.scheduler, session)
        seconds.update(session.seconds)

    def cell_types(session: Session) -> Iterator[JoinedCellType]:
        session.seconds["checking"] -= sum(seconds.values())  # it began as all the time up to the merge
        session.seconds |= seconds
        return Prepared(session.folder).cell_types(session)

    with remembering(digests):
        launch.contribute(work, inputs=files_read(inputs), outputs=OUTPUTS)
        map_inputs(inputs, launch, cell_types, merging=True)


def _submit(run: _Run, scheduler: Any, session: Session) -> None:
    import distributed

    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach --scheduler {scheduler} ({error}). Check its address.") from error
    with client:
        try:
            with session.stage("preparing"):
                session.progress("Preparing on a worker", 0)
                costs = client.submit(_prepare, run, key=f"prepare-{run.token}").result()
            with session.stage("mapping"):
                # In order of cell type, so that a worker seldom builds another eigenbasis.
                futures = [
                    client.submit(_map, run, place, batch, key=f"map-{run.token}-{place}-{batch}", priority=-place)
                    for place, own in enumerate(costs)
                    for batch in range(len(own))
                ]
                for n_done, future in enumerate(distributed.as_completed(futures, loop=client.loop), 1):
                    future.result()
                    future.release()  # or Dask would run it again when its worker is lost
                    session.progress("Mapping on the workers", n_done / len(futures))
        except distributed.KilledWorker as error:
            raise InputError(
                "One task ended several workers. Give them more memory; the same command then resumes the run."
            ) from error
        except CancelledError as error:
            raise InputError("The scheduler was lost. With a new one, the same command resumes the run.") from error
        client.run(_forget, on_error="ignore")


def _for_workers(settings: SpreadSettings) -> SpreadSettings:
    """They have another working directory."""

    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(absolute, value))
        return value.absolute() if isinstance(value, Path) else value

    own = {"scheduler": None, "cache": absolute(settings.cache and settings.cache.expanduser())}
    return settings.model_copy(update={name: absolute(value) for name, value in settings} | own)


def _prepare(run: _Run) -> list[list[int]]:
    with _claimed(run) as inputs, in_turn(run.folder.path / TURN):
        costs: list[list[int]] = Prepared(run.folder).make(inputs, Session(run.folder, lambda *_: None, {}))["costs"]
    return costs


def _map(run: _Run, place: int, batch: int) -> None:
    with _claimed(run) as inputs:
        with _loading:
            cell_type, jobs = _cell_type(run, place)
            if (checkpoint := jobs[batch][1]).done:
                return
            bases = _bases(run, place)
        # Dask starts a task again when its worker falls silent, though that may still be writing.
        with in_turn(checkpoint.summary.with_suffix(".lock")):
            if not checkpoint.done:
                map_batch(*jobs[batch], cell_type, bases, inputs.study)


@contextmanager
def _claimed(run: _Run) -> Iterator[Inputs]:
    """A task outlives an interrupted command. Until it ends, no other run may begin in the folder and get its files."""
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
    from distributed import get_worker

    if run.identity["code"] != code_digest():
        raise InputError(
            f"A worker's cellqtl ({__version__}) is not the code of this one ({run.identity['version']}). "
            "Install the same on all."
        )
    threadpool_limits(1)  # as in `Launch`, but for good: tasks overlap
    inputs = run.open_inputs(run.settings.model_copy(update={"threads": get_worker().state.nthreads}))
    with remembering(run.digests):
        for name, files in inputs.files.items():
            if [file["sha256"] for file in fingerprints_of(files)] != run.identity[name]:
                raise InputError(f"A worker finds other data in {flag_of(name)}. Put the inputs on shared storage.")
    return inputs


@lru_cache(maxsize=1)
def _cell_type(run: _Run, place: int) -> tuple[CellType, Jobs]:
    cell_type = Prepared(run.folder).cell_type(place)
    assert isinstance(cell_type, CellType)  # no other has gene batches
    return cell_type, plan_jobs(cell_type, place, _inputs(run).study, run.folder)


@lru_cache(maxsize=1)
def _bases(run: _Run, place: int) -> Sequence[Basis]:
    design = _cell_type(run, place)[0].design
    with ThreadPoolExecutor(_inputs(run).study.settings.threads) as pool:  # the worker's own threads wait for these
        return build_bases(design, apply=pool.map)


def _forget() -> None:
    for kept in (_inputs, _cell_type, _bases):
        kept.cache_clear()
