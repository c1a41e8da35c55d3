"""The output folder. Work is staged in a subfolder and moved into place when whole, `run.json` last."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cellqtl.errors import InputError
from cellqtl.results.files import REPORT, is_own_report, read_json, write_json
from cellqtl.results.lineage import (
    BORROWED_CALLS,
    JOINT_COMMAND,
    RUN,
    analyses_in,
    borrowed_calls_id,
    joint_summary_in,
    new_result_id,
    outdated,
    result_id,
    sources_by_analysis,
    sources_of,
)
from cellqtl.results.locks import TURN, in_turn, locked
from cellqtl.results.record import RECORD, Identity, Record, read_record

logger = logging.getLogger(__name__)

_IDENTITY = "identity.json"
UNFINISHED = "cellqtl-unfinished"


class OutputFolder:
    """A folder that a command writes to.

    Work in progress lies in the subfolder `unfinished`. An `analysis` of a run, named by its command, has such a
    subfolder and a record of its own, beside the run's.
    """

    def __init__(self, path: Path, analysis: str | None = None) -> None:
        self.path = path
        self.analysis = analysis
        self.record = f"{analysis}.json" if analysis else RECORD
        self.unfinished = path / (f"{UNFINISHED}-{analysis}" if analysis else UNFINISHED)
        self.checkpoints = self.unfinished / "checkpoints"
        """The files of finished jobs, from which an interrupted run resumes. Some hold individuals' data."""
        self.prepared = self.unfinished / "prepared"
        """What the processes of a run on several machines share."""
        self.staged = self.unfinished / "result"
        """The result's files, under their final names."""
        self.finished = False
        """Whether the folder already holds the very result that was asked for."""

    def require_usable(self, outputs: Sequence[str]) -> Record | None:
        """Stop if something is in the way of these outputs. Writes nothing, and returns any earlier result's record."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out is {self.path}, which is a file. Name a folder.")
        # While a result is half moved into place, it has no record to tell whose its files are.
        if not (self.staged / self.record).exists():
            self._refuse_to_replace(outputs)
        return read_record(self.path / self.record)

    @contextmanager
    def claimed(self, identity: Identity, *, overwrite: bool, keep_unfinished: bool = False) -> Iterator[None]:
        """Hold the folder for the run with this `identity`. `finished` then says whether there is work left to do."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            self._begin(identity, overwrite=overwrite, keep_unfinished=keep_unfinished)
            yield

    @contextmanager
    def shared(self, identity: Identity, *, overwrite: bool) -> Iterator[None]:
        """As `claimed`, for one of several processes that work on the same run. None discards another's work."""
        with ExitStack() as claim:
            with in_turn(self.path / TURN):
                if self.begun() is None:
                    # A process of a discarded run that still lives would put its gene batches among the new run's.
                    with locked(self.path):
                        self._begin(identity, overwrite=overwrite)
                if not self.finished:
                    claim.enter_context(locked(self.path, shared=True))
                    self._begin(identity, overwrite=overwrite, keep_unfinished=True)
                if self.finished:
                    claim.close()
            yield

    def finish_interrupted_move(self) -> None:
        """Publish the result of a run that was killed while it moved its files into place."""
        if (self.staged / self.record).exists():
            with locked(self.path):
                self._move_into_place()

    def publish(self, record: Record) -> None:
        """Put the staged files in place. Once their record is written, the next run finishes the move if we cannot."""
        files = [file for file in self.staged.rglob("*") if file.is_file() and not file.name.startswith(".")]
        names = sorted(file.relative_to(self.staged).as_posix() for file in files)
        self._refuse_to_replace(names)
        record["files"] = names
        record["result_id"] = new_result_id(self.staged, record)
        write_json(record, self.staged / self.record, indent=2)
        self._move_into_place()

    def _refuse_to_replace(self, names: Sequence[str]) -> None:
        """Stop if any of these files, or anything in these folders, is not cellqtl's own."""
        # Both `run` and `joint` write the joint tables, and each replaces the other's.
        records = {RECORD: read_record(self.path / RECORD)}
        records |= {f"{command}.json": record for command, record in analyses_in(self.path).items()}
        for analysis in self._unfinished_analyses():
            records[analysis.record] = read_record(analysis.staged / analysis.record) or records.get(analysis.record)
        ours = {self.path / name for file, record in records.items() if record for name in [*record["files"], file]}
        for name in [*names, self.record]:
            for file in [self.path / name, *(self.path / name).rglob("[!.]*")]:
                is_folder_with_file_name = file.is_dir() and file == self.path / name and file.suffix
                if is_folder_with_file_name or (file.is_file() and file not in ours):
                    raise InputError(
                        f"{file} is not from a cellqtl run and is in the way. Move it, or choose another --out."
                    )

    def _move_into_place(self) -> None:
        """Replace the old result by the staged one, if that is whole.

        Every step can be repeated after a kill. Meanwhile the folder has no record, so nothing looks finished.
        """
        record = read_record(self.staged / self.record)
        if record is None:
            return
        if is_own_report(self.path / REPORT):  # it describes what is about to change
            (self.path / REPORT).unlink()
        superseded = self.unfinished / "superseded.json"
        if (self.path / self.record).exists():
            (self.path / self.record).replace(superseded)
        self._remove_outdated_analyses(record)
        if previous := read_record(superseded):
            self._remove(previous["files"])
            superseded.unlink()
        # Folders before the tables that summarise them.
        for name in [*sorted(record["files"], key=lambda name: "/" not in name), self.record]:
            if (self.staged / name).exists():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.staged / name).replace(self.path / name)
        self.discard_unfinished()

    def _remove_outdated_analyses(self, record: Record) -> None:
        """Remove the analyses, finished or not, of the result that `record` replaces, unless the two are the same.

        An analysis whose files `record` replaces is removed in either case.
        """
        present = {self.analysis or RUN: result_id(self.staged, record)}
        present[BORROWED_CALLS] = borrowed_calls_id(joint_summary_in(record))
        analyses = analyses_in(self.path)
        analyses.pop(self.analysis or RUN, None)
        sources = sources_by_analysis(analyses)
        stale = outdated(sources, present)
        stale |= {command for command in analyses if set(analyses[command]["files"]) & set(record["files"])}
        # Those with the most sources first, so that after a kill none is left without the source that outdated it.
        for command in sorted(stale, key=lambda command: (-len(sources[command]), command)):
            logger.info("Removing the results of `cellqtl %s`, which were made from those being replaced.", command)
            self._remove([*analyses[command]["files"], f"{command}.json"])
        for other in self._unfinished_analyses():
            if other.analysis != self.analysis and outdated({other.record: sources_of(other.begun() or {})}, present):
                other.discard_unfinished()

    def _unfinished_analyses(self) -> list["OutputFolder"]:
        commands = (path.name.removeprefix(f"{UNFINISHED}-") for path in self.path.glob(f"{UNFINISHED}-*"))
        return [OutputFolder(self.path, command) for command in commands]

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

    def begun(self) -> Identity | None:
        """The identity of the unfinished run."""
        return read_json(self.unfinished / _IDENTITY)

    def _has_work(self) -> bool:
        """Whether there is anything to resume from. A command that stopped at a bad input has left nothing."""
        kept = (file for folder in (self.checkpoints, self.prepared) for file in folder.rglob("[!.]*"))
        return any(file.is_file() for file in kept)

    def _require_analysed_run(self, identity: Identity) -> None:
        """Stop unless the folder holds the run that is analysed, or no run at all."""
        if run := read_record(self.path / RECORD):
            foreign = result_id(self.path, run) != sources_of(identity).get(RUN)
        else:
            foreign = OutputFolder(self.path).begun() is not None
        if foreign:
            raise InputError(
                f"{self.path} holds another run than the one to be analysed. Leave --out out, or name a new folder."
            )

    def _begin(self, identity: Identity, *, overwrite: bool, keep_unfinished: bool = False) -> None:
        """Decide whether the run with this identity is finished already, is resumed, or starts afresh."""
        self._move_into_place()
        if not self.analysis:
            OutputFolder(self.path, JOINT_COMMAND)._move_into_place()  # it may have stopped among the run's files
        previous = read_record(self.path / self.record)
        if self.analysis:
            self._require_analysed_run(identity)
        elif not previous and not overwrite and (analyses := analyses_in(self.path)):
            raise InputError(
                f"{self.path} holds analyses of another run ({', '.join(analyses)}). "
                "Choose another --out, or remove them with --overwrite."
            )
        if previous and not overwrite:
            self._accept_finished(identity, previous)
            return
        if not self._resumes(identity, overwrite=overwrite, keep_unfinished=keep_unfinished):
            self.discard_unfinished()
            write_json(identity, self.unfinished / _IDENTITY)
        self.checkpoints.mkdir(mode=0o700, exist_ok=True)
        with suppress(OSError):  # a copy of the folder may have lost its mode, and some file systems have none
            self.checkpoints.chmod(0o700)

    def _accept_finished(self, identity: Identity, previous: Record) -> None:
        """Take the folder's result for this run's, or stop if it is another's."""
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
            self.discard_unfinished()  # it is left over if the run was killed just before removing it

    def _resumes(self, identity: Identity, *, overwrite: bool, keep_unfinished: bool) -> bool:
        """Whether the unfinished work is this run's. Stops if it is another's, and may not be discarded."""
        if not (begun := self.begun()):
            return False
        if not (changed := ", ".join(_differences(identity, begun))):
            if self._has_work():
                logger.info("Resuming the unfinished run in %s.", self.path)
            return True
        conflict = f"{self.path} has unfinished work of a different run ({changed})."
        if keep_unfinished:
            raise InputError(
                f"{conflict} Use its settings and inputs, choose another --out, or remove {self.unfinished} to start "
                "afresh."
            )
        if self._has_work():
            if not overwrite:
                raise InputError(
                    f"{conflict} Resume it with its own settings and inputs, choose another --out, or discard it "
                    "with --overwrite."
                )
            logger.info("Discarding the unfinished work of a different run (%s).", changed)
        return False


def _differences(new: Identity, old: Identity) -> list[str]:
    changed = [name for name in new | old if new.get(name) != old.get(name)]
    # Another command or version has other settings too, which would only confuse.
    if "command" in changed:
        return ["other command"]
    if "code" in changed:
        return ["other version of cellqtl"]
    return [f"other {name}" for name in changed]
