"""The output folder. Work is staged in a subfolder and moved into place when whole, `run.json` last."""

import fcntl
import json
import logging
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from cellqtl.errors import InputError
from cellqtl.results.files import REPORT_START
from cellqtl.results.lineage import RUN, new_result_id, outdated, result_id, sources_of
from cellqtl.results.record import RECORD, read_json, read_record

logger = logging.getLogger(__name__)

REPORT = "report.html"
_IDENTITY = "identity.json"
UNFINISHED = "cellqtl-unfinished"
TURN = ".cellqtl-turn"
"""The lock for what only one of a run's processes may do at a time."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}")
    yield temporary
    temporary.replace(path)


def write_json(content: Any, path: Path, *, indent: int | None = None) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=indent) + "\n")


def is_own_report(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(REPORT_START)) == REPORT_START.encode()
    return False


def follow_ups(folder: Path) -> dict[str, dict[str, Any]]:
    """The records of the analyses that were added to a run's folder, by command, unless they are of other results."""
    records = _analyses(folder)
    sources = _sources(records)
    needed = {name for own in sources.values() for name in own}
    results = records | {RUN: read_record(folder / RECORD)}
    present = {name: result_id(folder, record) for name, record in results.items() if record and name in needed}
    foreign = outdated(sources, present)
    return {step: record for step, record in records.items() if step not in foreign}


def _analyses(folder: Path) -> dict[str, dict[str, Any]]:
    records = {path.stem: read_record(path) for path in sorted(folder.glob("*.json")) if path.name != RECORD}
    return {step: record for step, record in records.items() if record and record["command"] == step}


def _sources(records: dict[str, dict[str, Any]]) -> dict[str, dict[str, str]]:
    return {step: sources_of(record.get("identity", {})) for step, record in records.items()}


class OutputFolder:
    """A folder that this process alone is writing to. A follow-up `step` has a record of its own, beside the run's."""

    def __init__(self, path: Path, step: str | None = None) -> None:
        self.path = path
        self.step = step
        self.record = f"{step}.json" if step else RECORD
        self.unfinished = path / (f"{UNFINISHED}-{step}" if step else UNFINISHED)
        self.checkpoints = self.unfinished / "parts"
        """Finished gene batches, kept so that an interrupted run can resume."""
        self.prepared = self.unfinished / "prepared"
        """What the processes of a run on several machines share."""
        self.staged = self.unfinished / "result"
        """The result's files, under their final names."""
        self.finished = False

    def publish(self, record: dict[str, Any]) -> None:
        """Put the staged files in place. Once their record is written, the next run finishes the move if we cannot."""
        files = [file for file in self.staged.rglob("*") if file.is_file() and not file.name.startswith(".")]
        names = sorted(file.relative_to(self.staged).as_posix() for file in files)
        self._refuse_to_replace(names)
        record = record | {"files": names}
        record["result_id"] = new_result_id(self.staged, record)
        write_json(record, self.staged / self.record, indent=2)
        self._move_into_place()

    def _refuse_to_replace(self, names: Sequence[str]) -> None:
        """Stop if any of these files, or anything in these folders, is not cellqtl's own."""
        previous = read_record(self.path / self.record)
        ours = {self.path / name for name in [*previous["files"], self.record]} if previous else set()
        for name in [*names, self.record]:
            for file in [self.path / name, *(self.path / name).rglob("[!.]*")]:
                folder_for_file = file.is_dir() and file == self.path / name and file.suffix
                if folder_for_file or (file.is_file() and file not in ours):
                    raise InputError(
                        f"{file} is not from a cellqtl run and is in the way. Move it, or choose another --out."
                    )

    def _move_into_place(self) -> None:
        """Every step can be repeated after a kill. Meanwhile there is no `run.json`, so nothing looks finished."""
        record = read_record(self.staged / self.record)
        if record is None:
            return
        if is_own_report(self.path / REPORT):  # it describes what is about to change
            (self.path / REPORT).unlink()
        superseded = self.unfinished / "superseded.json"
        if (self.path / self.record).exists():
            (self.path / self.record).replace(superseded)
        self._remove_what_it_outdates(record)
        if previous := read_record(superseded):
            self._remove(previous["files"])
            superseded.unlink()
        # Folders before the tables that summarise them.
        for name in [*sorted(record["files"], key=lambda name: "/" not in name), self.record]:
            if (self.staged / name).exists():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.staged / name).replace(self.path / name)
        self.discard_unfinished()

    def _remove_what_it_outdates(self, record: dict[str, Any]) -> None:
        """The analyses, finished or not, of the result that this one replaces. They stay if the two are the same."""
        present = {self.step or RUN: result_id(self.staged, record)}
        analyses = {step: own for step, own in _analyses(self.path).items() if step != self.step}
        sources = _sources(analyses)
        # Those with the most sources first, so that after a kill none is left without the source that outdated it.
        for step in sorted(outdated(sources, present), key=lambda step: (-len(sources[step]), step)):
            logger.info("Removing the results of `cellqtl %s`, which were made from those being replaced.", step)
            self._remove([*analyses[step]["files"], f"{step}.json"])
        for path in self.path.glob(f"{UNFINISHED}-*"):
            other = OutputFolder(self.path, path.name.removeprefix(f"{UNFINISHED}-"))
            if other.step != self.step and outdated({path.name: sources_of(other.begun() or {})}, present):
                other.discard_unfinished()

    def _remove(self, names: Sequence[str]) -> None:
        for file in (self.path / name for name in names):
            if file.parent.resolve().is_relative_to(self.path.resolve()):
                file.unlink(missing_ok=True)
                with suppress(OSError):
                    file.parent.rmdir()

    def discard_unfinished(self) -> None:
        if self.unfinished.exists():
            # First, so that a half-removed folder is never resumed.
            (self.unfinished / _IDENTITY).unlink(missing_ok=True)
            shutil.rmtree(self.unfinished)

    def begun(self) -> dict[str, Any] | None:
        """The identity of the unfinished run."""
        return read_json(self.unfinished / _IDENTITY)

    def _has_work(self) -> bool:
        """Whether there is anything to resume from. A command that stopped at a bad input has left nothing."""
        kept = (file for folder in (self.checkpoints, self.prepared) for file in folder.rglob("[!.]*"))
        return any(file.is_file() for file in kept)

    def _require_own_run(self, identity: dict[str, Any]) -> None:
        """An analysis goes beside its own run, or where there is none."""
        if run := read_record(self.path / RECORD):
            foreign = result_id(self.path, run) != sources_of(identity).get(RUN)
        else:
            foreign = OutputFolder(self.path).begun() is not None
        if foreign:
            raise InputError(
                f"{self.path} holds another run than the one to be analysed. Leave --out out, or name a new folder."
            )

    def _begin(self, identity: dict[str, Any], *, overwrite: bool, keep_unfinished: bool = False) -> None:
        self._move_into_place()
        previous = read_record(self.path / self.record)
        if self.step:
            self._require_own_run(identity)
        elif not previous and not overwrite and (steps := _analyses(self.path)):
            raise InputError(
                f"{self.path} holds analyses of another run ({', '.join(steps)}). "
                "Choose another --out, or remove them with --overwrite."
            )
        if previous and not overwrite:
            changed = _differences(identity, previous["identity"])
            if not all((self.path / name).exists() for name in previous["files"]):
                changed.append("files missing from the result")
            if changed:
                raise InputError(
                    f"{self.path} holds the result of a different run ({', '.join(changed)}). "
                    "Choose another --out, or replace it with --overwrite."
                )
            logger.info("%s already holds the result of this run.", self.path)
            self.finished = True
            if self.begun() in (None, identity):
                self.discard_unfinished()  # a kill came just before its removal
            return
        marker = self.unfinished / _IDENTITY
        if begun := read_json(marker):
            changed = _differences(identity, begun)
            if not changed:
                if self._has_work():
                    logger.info("Resuming the unfinished run in %s.", self.path)
                return
            if keep_unfinished:
                raise InputError(
                    f"{self.path} has unfinished work of a different run ({', '.join(changed)}). Use its settings and "
                    f"inputs, choose another --out, or remove {self.unfinished} to start afresh."
                )
            if self._has_work():
                if not overwrite:
                    raise InputError(
                        f"{self.path} has unfinished work of a different run ({', '.join(changed)}). Resume it with "
                        "its own settings and inputs, choose another --out, or discard it with --overwrite."
                    )
                logger.info("Discarding the unfinished work of a different run (%s).", ", ".join(changed))
        self.discard_unfinished()
        write_json(identity, marker)


def _differences(new: dict[str, Any], old: dict[str, Any]) -> list[str]:
    changed = [name for name in new | old if new.get(name) != old.get(name)]
    # Another command or version has other settings too, which would only confuse.
    if "command" in changed:
        return ["other command"]
    if "code" in changed:
        return ["other version of cellqtl"]
    return [f"other {name}" for name in changed]


def require_usable(path: Path, outputs: Sequence[str], step: str | None = None) -> dict[str, Any] | None:
    """Stop if something is in the way of these outputs, without writing. Returns the record of any result there."""
    if path.exists() and not path.is_dir():
        raise InputError(f"--out is {path}, which is a file. Name a folder.")
    folder = OutputFolder(path, step)
    # While a result is half moved into place, it has no record to tell whose its files are.
    if not (folder.staged / folder.record).exists():
        folder._refuse_to_replace(outputs)
    return read_record(path / folder.record)


@contextmanager
def open_output(
    path: Path,
    identity: dict[str, Any],
    *,
    outputs: Sequence[str],
    overwrite: bool,
    inputs: Collection[Path] = (),
    step: str | None = None,
    keep_unfinished: bool = False,
) -> Iterator[OutputFolder]:
    """Claim a folder for the run with this `identity`, which will write the files and folders named in `outputs`."""
    previous = require_usable(path, outputs, step)
    for name in previous["files"] if previous else []:
        if (path / name).resolve() in inputs:
            raise InputError(f"The input {path / name} is part of the result in {path}. Choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    with locked(path):
        folder = OutputFolder(path, step)
        folder._begin(identity, overwrite=overwrite, keep_unfinished=keep_unfinished)
        yield folder


@contextmanager
def share_output(
    path: Path, identity: dict[str, Any], *, outputs: Sequence[str], overwrite: bool
) -> Iterator[OutputFolder]:
    """As `open_output`, for one of several processes that work on the same run. None discards another's work."""
    require_usable(path, outputs)
    path.mkdir(parents=True, exist_ok=True)
    folder = OutputFolder(path)
    with ExitStack() as claim:
        with in_turn(path / TURN):
            if folder.begun() is None:
                # A process of a discarded run that still lives would put its gene batches among the new run's.
                with locked(path):
                    folder._begin(identity, overwrite=overwrite)
            if not folder.finished:
                claim.enter_context(locked(path, fcntl.LOCK_SH))
                folder._begin(identity, overwrite=overwrite, keep_unfinished=True)
            if folder.finished:
                claim.close()
        yield folder


@contextmanager
def in_turn(lock_file: Path) -> Iterator[None]:
    """Waits until no other process is in a block with this file."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    with lock_file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            raise InputError(
                f"{lock_file} cannot be locked ({error.strerror}), so processes cannot share its folder. "
                "Put --out on a file system with locks."
            ) from error
        yield


def finish_interrupted_move(path: Path) -> None:
    folder = OutputFolder(path)
    if (folder.staged / RECORD).exists():
        with locked(path):
            folder._move_into_place()


@contextmanager
def locked(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
    # The lock goes with the process, however that ends. Its file stays: removing it would let two runs in.
    with (path / ".cellqtl-lock").open("a+") as lock:
        try:
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another cellqtl run is writing to {path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            logger.warning("%s cannot be locked (%s), so start no second run in it.", path, error.strerror)
        yield
