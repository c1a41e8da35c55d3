"""What surrounds any command's work: its folder, its cores, and the record of how the result was made."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from cellqtl._version import __version__
from cellqtl.errors import InputError
from cellqtl.reporting.report_file import refresh_report
from cellqtl.results.folder import OutputFolder, follow_ups, open_output, share_output
from cellqtl.results.lineage import RUN, result_id, what_was_asked
from cellqtl.results.record import FORMAT_VERSION, RECORD, Fingerprints, StudyRecord, read_record
from cellqtl.results.shared_record import without_directories
from cellqtl.running.digests import code_digest, input_digest
from cellqtl.running.locations import note_locations
from cellqtl.settings.base import FollowUpSettings, WorkSettings

_REOPENED = ("run", "map")
"""The commands whose inputs later analyses need again."""

Progress = Callable[[str, float], None]
"""Called with a task's name and the share of it that is done."""
InputFiles = Mapping[str, object]
"""What a command reads, by setting: a path or a list of paths. Anything else is data in memory."""


@dataclass
class Session:
    folder: OutputFolder
    progress: Progress
    fingerprints: Fingerprints
    record: StudyRecord = field(default_factory=lambda: StudyRecord())
    """What the work adds to `run.json`."""
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def warn_again(self, messages: Sequence[str]) -> None:
        """Another process's warnings belong in the record too."""
        for message in messages:
            logging.getLogger(__name__).warning("%s", message)


class Launch:
    """A command from its first check on. Warnings given meanwhile are kept for the record."""

    def __init__(self, command: str, settings: WorkSettings, progress: Progress | None) -> None:
        self.command = command
        self.settings = settings
        self.progress = progress or (lambda task, done: None)
        self.start = time.perf_counter()
        self.warnings = _Warnings(logging.WARNING)

    def __enter__(self) -> "Launch":
        with ExitStack() as stack:
            logger = logging.getLogger("cellqtl")
            logger.addHandler(self.warnings)
            stack.callback(logger.removeHandler, self.warnings)
            stack.callback(pa.set_cpu_count, pa.cpu_count())
            pa.set_cpu_count(self.settings.threads)
            # Our own threads share the work. More BLAS threads would also make rounding depend on their number.
            stack.enter_context(threadpool_limits(1))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    @property
    def recorded(self) -> dict[str, Any]:
        """The settings, as JSON."""
        return self.settings.model_dump(mode="json", fallback=lambda value: type(value).__name__)

    def _identify(self, inputs: InputFiles) -> tuple[dict[str, Any], dict[str, Any], dict[Path, tuple[int, int]]]:
        """What makes this run the same as another, its inputs' fingerprints, and the present state of their files."""
        fingerprints = {name: fingerprints_of(files) for name, files in inputs.items()}
        identity: dict[str, Any] = {"command": self.command, "version": __version__, "code": code_digest()}
        identity |= what_was_asked(without_directories(self._given(fingerprints))["settings"], fingerprints)
        paths = [file["path"] for files in fingerprints.values() for file in files]
        if None in paths:
            # Data in memory or from a pipe may have changed in any way, so it never counts as the same.
            identity["data in memory, which cannot be compared"] = uuid.uuid4().hex
        read = {Path(path).resolve(): _stamp(Path(path)) for path in paths if path}
        if isinstance(self.settings, FollowUpSettings):
            identity["sources"] = _sources(self.settings, read)
        return identity, fingerprints, read

    def _given(self, fingerprints: dict[str, Any]) -> dict[str, Any]:
        return {"settings": self.recorded, "directory": str(Path.cwd()), "inputs": fingerprints}

    def contribute(self, work: Callable[[Session], None], *, inputs: InputFiles, outputs: Sequence[str]) -> None:
        """As `write`, but beside other processes of the same run, and publishing nothing."""
        identity, fingerprints, read = self._identify(inputs)
        if any(file["path"] is None for files in fingerprints.values() for file in files):
            raise InputError("Other processes read the inputs, so none can be a pipe or data in memory. Give files.")
        with share_output(self.settings.out, identity, outputs=outputs, overwrite=self.settings.overwrite) as folder:
            if not folder.finished:
                work(Session(folder, self.progress, fingerprints))
                _require_unchanged(read, folder)

    def write(
        self,
        work: Callable[[Session], Mapping[str, object] | None],
        *,
        inputs: InputFiles,
        outputs: Sequence[str],
        keep_unfinished: bool = False,
    ) -> None:
        """Have `work` stage the `outputs`, then publish them, unless the folder already holds this very result.

        `inputs` gives, by setting, the files that are read; anything else there is data in memory.
        With `keep_unfinished`, another run's unfinished work is an error even with `overwrite`.
        """
        identity, fingerprints, read = self._identify(inputs)
        out, overwrite = self.settings.out, self.settings.overwrite
        step = self.command if isinstance(self.settings, FollowUpSettings) else None
        with open_output(
            out, identity, outputs=outputs, overwrite=overwrite, inputs=read, step=step, keep_unfinished=keep_unfinished
        ) as folder:
            if folder.finished:
                refresh_report(out)
                return
            session = Session(folder, self.progress, fingerprints)
            session.seconds["checking"] = time.perf_counter() - self.start
            details = work(session) or {}
            _require_unchanged(read, folder)
            if self.command in _REOPENED:
                session.record["locations"] = note_locations(self.recorded, fingerprints, out)
            session.seconds["total"] = time.perf_counter() - self.start
            record = {"program": "cellqtl", "format_version": FORMAT_VERSION, "version": __version__}
            record |= {"command": self.command} | self._given(fingerprints) | session.record | dict(details)
            record |= {"warnings": self.warnings.messages}
            record["seconds"] = {name: round(seconds, 3) for name, seconds in session.seconds.items()}
            # A record that was taken over from another run has that run's files, and this command has read others.
            record = without_directories(record, also=self._given(fingerprints))
            folder.publish(record | {"identity": identity})
            refresh_report(out)


def _sources(settings: FollowUpSettings, read: Collection[Path]) -> dict[str, str | None]:
    """The IDs of an analysis's run, and of the analyses beside it whose files it reads."""
    run = read_record(settings.folder / RECORD)
    sources = {RUN: result_id(settings.folder, run) if run else None}
    for step, record in follow_ups(settings.out).items():
        if any((settings.out / name).resolve() in read for name in record["files"]):
            sources[step] = result_id(settings.out, record)
    return sources


def _require_unchanged(read: dict[Path, tuple[int, int]], folder: OutputFolder) -> None:
    if changed := [path for path, stamp in read.items() if _stamp(path) != stamp]:
        folder.discard_unfinished()
        raise InputError(f"{changed[0]} changed while it was being read. Run the command again.")


@contextmanager
def kept_warnings() -> Iterator[list[str]]:
    logger, handler = logging.getLogger("cellqtl"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)


class _Warnings(logging.Handler):
    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        # Having a handler silences Python's default output; a caller who set up no logging should still be warned.
        if logging.lastResort and logging.getLogger("cellqtl").handlers == [self] and not logging.root.handlers:
            logging.lastResort.handle(record)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def fingerprints_of(source: Any) -> list[dict[str, Any]]:
    if isinstance(source, list):
        return [fingerprint for path in source for fingerprint in fingerprints_of(path)]
    if not isinstance(source, Path) or not source.is_file():
        return [{"path": None, "sha256": None}]
    return [{"path": str(source.absolute()), "bytes": source.stat().st_size, "sha256": input_digest(source)}]
