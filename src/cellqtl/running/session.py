"""What surrounds any command's work: its folder, its cores, and the record of how the result was made.

A command runs inside a `Launch`, from its first check on. `Launch.write` then claims the output folder and calls the
command's work with a `Session`: the place for its files, and the means to report progress and to add to the record.
"""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, cast

import pyarrow as pa
from threadpoolctl import threadpool_limits

from cellqtl._version import __version__
from cellqtl.errors import InputError
from cellqtl.reporting.report_file import refresh_report
from cellqtl.results.folder import OutputFolder
from cellqtl.results.lineage import BORROWED_CALLS, JOINT_COMMAND, RUN, follow_ups, result_id, what_was_asked
from cellqtl.results.record import (
    FORMAT_VERSION,
    RECORD,
    Fingerprints,
    Identity,
    Invocation,
    Record,
    StudyRecord,
    read_record,
)
from cellqtl.results.shared_record import without_directories
from cellqtl.running.digests import KnownDigests, code_digest, fingerprints_of
from cellqtl.running.file_cache import FileCache
from cellqtl.running.locations import note_locations
from cellqtl.settings.base import FollowUpSettings, WorkSettings

_REOPENED = ("run", "map")
"""The commands whose inputs later analyses need again."""

Progress = Callable[[str, float], None]
"""Called with a task's name and the share of it that is done."""
InputFiles = Mapping[str, object]
"""What a command reads, by setting: a path or a list of paths. Anything else is data in memory."""
_Stamps = dict[Path, tuple[int, int]]
"""Each input file's size and time of modification."""


@dataclass
class Session:
    """What a command's work is given, once the output folder is claimed."""

    folder: OutputFolder
    progress: Progress
    fingerprints: Fingerprints
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The time that each stage has taken."""
    record: StudyRecord = field(default_factory=lambda: StudyRecord())
    """What the work adds to `run.json`."""

    @contextmanager
    def stage(self, name: str, *, task: str | None = None) -> Iterator[None]:
        """Add the block's time to the seconds that are recorded under this name.

        A block that cannot report its own progress names a `task`, which is shown as begun and then as done.
        """
        start = time.perf_counter()
        if task:
            self.progress(task, 0)
        yield
        if task:
            self.progress(task, 1)
        self.seconds[name] += time.perf_counter() - start


class Launch(ExitStack):
    """One call of a command. As a context manager, it limits the libraries' threads and collects the warnings."""

    def __init__(self, command: str, settings: WorkSettings, progress: Progress | None) -> None:
        super().__init__()
        self.command = command
        self.settings = settings
        self.recorded_settings = settings.model_dump(mode="json", fallback=lambda value: type(value).__name__)
        self.digests: KnownDigests = {}
        self._progress = progress or (lambda task, done: None)
        self._start = time.perf_counter()
        self._seconds: dict[str, float] = defaultdict(float)

    def __enter__(self) -> Self:
        self.warnings = self.enter_context(kept_warnings())
        self.callback(pa.set_cpu_count, pa.cpu_count())
        pa.set_cpu_count(self.settings.threads)
        # Our own threads share the work. More BLAS threads would also make rounding depend on their number.
        self.enter_context(threadpool_limits(1))
        return self

    def write(
        self,
        work: Callable[[Session], Mapping[str, object] | None],
        *,
        inputs: InputFiles,
        outputs: Sequence[str],
        keep_unfinished: bool = False,
    ) -> None:
        """Do the work and publish its files with their record, unless the folder already holds this very result.

        Parameters
        ----------
        work
            Writes the files to `session.folder.staged`. It may return further keys for the record.
        inputs
            What is read. Its content, the settings and the code decide whether two results are the same.
        outputs
            The names of the files and folders that `work` writes.
        keep_unfinished
            Refuse to discard another run's unfinished work, even with `--overwrite`.
        """
        identity, fingerprints, stamps = self._identify(inputs)
        out = self.settings.out
        folder = OutputFolder(out, self.command if isinstance(self.settings, FollowUpSettings) else None)
        if previous := folder.require_usable(outputs):
            for path in (out / name for name in previous["files"]):
                if path.resolve() in stamps:
                    raise InputError(f"The input {path} is part of the result in {out}. Choose another --out.")
        with folder.claimed(identity, overwrite=self.settings.overwrite, keep_unfinished=keep_unfinished):
            if not folder.finished:
                # On Dask, the workers' stages come before this call.
                self._seconds["checking"] = time.perf_counter() - self._start - sum(self._seconds.values())
                session = Session(folder, self._progress, fingerprints, self._seconds)
                details = work(session) or {}
                _require_unchanged(stamps, folder)
                folder.publish(self._record(session, details, identity))
            refresh_report(out)

    def contribute(self, work: Callable[[Session], None], *, inputs: InputFiles, outputs: Sequence[str]) -> None:
        """Do a share of a run's work, while other processes may do theirs in the same folder. Nothing is published."""
        identity, fingerprints, stamps = self._identify(inputs)
        if any(file["path"] is None for files in fingerprints.values() for file in files):
            raise InputError("Other processes read the inputs, so none can be a pipe or data in memory. Give files.")
        folder = OutputFolder(self.settings.out)
        folder.require_usable(outputs)
        with folder.shared(identity, overwrite=self.settings.overwrite):
            if not folder.finished:
                work(Session(folder, self._progress, fingerprints, self._seconds))
                _require_unchanged(stamps, folder)

    def _identify(self, inputs: InputFiles) -> tuple[Identity, Fingerprints, _Stamps]:
        """What makes this run the same as another, its inputs' fingerprints, and the present state of their files."""
        settings = self.settings
        file_cache = FileCache(settings.cache, settings.out) if hasattr(settings, "cache") else None
        fingerprints = {name: fingerprints_of(files, self.digests, file_cache) for name, files in inputs.items()}
        identity: Identity = {"command": self.command, "version": __version__, "code": code_digest()}
        identity |= what_was_asked(without_directories(self._invocation(fingerprints))["settings"], fingerprints)
        paths = [file["path"] for files in fingerprints.values() for file in files]
        if None in paths:
            # Data in memory or from a pipe may have changed in any way, so it never counts as the same.
            identity["data in memory, which cannot be compared"] = uuid.uuid4().hex
        stamps = {Path(path).resolve(): _stamp(Path(path)) for path in paths if path}
        if isinstance(self.settings, FollowUpSettings):
            identity["sources"] = _sources(self.settings, stamps, fingerprints)
        return identity, fingerprints, stamps

    def _invocation(self, fingerprints: Fingerprints) -> Invocation:
        return {"settings": self.recorded_settings, "directory": str(Path.cwd()), "inputs": fingerprints}

    def _record(self, session: Session, details: Mapping[str, object], identity: Identity) -> Record:
        if self.command in _REOPENED:
            locations = note_locations(self.recorded_settings, session.fingerprints, self.settings.out)
            session.record["locations"] = locations
        session.seconds["total"] = time.perf_counter() - self._start
        invocation = self._invocation(session.fingerprints)
        record = {"program": "cellqtl", "format_version": FORMAT_VERSION, "version": __version__}
        record |= {"command": self.command, **invocation, **session.record, **details, "warnings": self.warnings}
        record["seconds"] = {name: round(seconds, 3) for name, seconds in session.seconds.items()}
        # `fdr` takes over a run's record, with that run's inputs. Its warnings may name the files that it read itself.
        return without_directories(cast(Record, record), also=invocation) | {"identity": identity}


def _sources(settings: FollowUpSettings, files_read: Collection[Path], inputs: Fingerprints) -> dict[str, str | None]:
    """The IDs of an analysis's run, of the analyses beside it whose files it reads, and of any borrowed calls."""
    run = read_record(settings.folder / RECORD)
    sources = {RUN: result_id(settings.folder, run) if run else None}
    if BORROWED_CALLS in inputs:
        sources[BORROWED_CALLS] = inputs[BORROWED_CALLS][0]["sha256"]
    for analysis, record in follow_ups(settings.out).items():
        # `joint` can be run again without changing the calls, so it is no source itself.
        if analysis != JOINT_COMMAND and any((settings.out / name).resolve() in files_read for name in record["files"]):
            sources[analysis] = result_id(settings.out, record)
    return sources


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _require_unchanged(stamps: _Stamps, folder: OutputFolder) -> None:
    if changed := [path for path, stamp in stamps.items() if _stamp(path) != stamp]:
        folder.discard_unfinished()
        raise InputError(f"{changed[0]} changed while it was being read. Run the command again.")


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    """Give a list, to which cellqtl's warnings are added until the block ends."""
    logger, messages = logging.getLogger("cellqtl"), []

    class Keeper(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(record.getMessage())
            # Any handler silences Python's default output, but a caller who set up no logging should still be warned.
            if logging.lastResort and logger.handlers == [self] and not logging.root.handlers:
                logging.lastResort.handle(record)

    logger.addHandler(handler := Keeper(logging.WARNING))
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
