"""The private cache: where it is, and how an entry is written, checked and removed.

An entry is a folder: with a converted genotype file, with what `plot` needs of a run, or with sums over an input. It is
written under a name that ends in `.partial-*`, and renamed when whole.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from cellqtl.errors import InputError
from cellqtl.io.locks import LockHeld, LocksUnsupported, acquire_lock

# Raise this version whenever the same input would convert to something else.
_FORMAT_VERSION = 3
_ENTRY_NAME = re.compile(r"cellqtl-[0-9a-f]{32}(\.partial-\w+)?")
_MANIFEST = "manifest.json"
_LOCK = "lock"
_ABANDONED_AFTER_SECONDS = 7 * 24 * 3600


def cache_folder(cache: Path | None = None) -> Path:
    """Where conversions are kept: under `cache`, or else $CELLQTL_CACHE, or else the user's cache folder."""
    if chosen := cache or os.environ.get("CELLQTL_CACHE"):
        return Path(chosen).expanduser().absolute() / "genotypes"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cellqtl" / "genotypes"


def plots_folder(cache: Path | None = None) -> Path:
    """Where runs leave what `plot` needs of their donors."""
    return cache_folder(cache).with_name("plots")


def sums_folder(cache: Path | None = None) -> Path:
    """Where commands leave what took a pass over an input: the cells' sums, and the files' digests."""
    return cache_folder(cache).with_name("sums")


def _all_entries(cache: Path | None) -> list[Path]:
    return [entry for folder in (cache_folder, plots_folder, sums_folder) for entry in _entries(folder(cache))]


def cache_size(cache: Path | None = None) -> int:
    """The bytes in the cache's entries. Other files in its folders are not counted."""
    return sum(map(_size, _all_entries(cache)))


def clear_cache(cache: Path | None = None) -> int:
    """Remove the cache's entries, except those being written, and return the bytes freed."""
    freed = 0
    for folder in _all_entries(cache):
        if ".partial-" not in folder.name or _is_abandoned(folder):
            size = _size(folder)
            try:
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)
            except OSError as error:
                raise InputError(f"{folder} cannot be removed ({error}). Check its permissions.") from error
            freed += size
    return freed


@contextmanager
def replacing_entry(entry: Path, *, out: Path, least: int, most: int, most_bytes: int) -> Iterator[Path]:
    """`writing_entry` in place of any earlier one, and never in the output folder `out`. Old entries then make room."""
    if entry.resolve().is_relative_to(out.resolve()):
        raise PermissionError("it lies in the run's folder, which gets shared")
    shutil.rmtree(entry, ignore_errors=True)
    with writing_entry(entry) as folder:
        yield folder
    _keep_most_recent(entry.parent, least=least, most=most, most_bytes=most_bytes)


def use_entry(entry: Path, *, check_all: bool = False) -> bool:
    """Whether the entry is this user's, and intact. It then counts as the most recently used."""
    with suppress(OSError):
        os.utime(entry)
    return is_intact(entry, check_all=check_all) and entry.stat().st_uid == os.getuid()


def _keep_most_recent(parent: Path, *, least: int, most: int, most_bytes: int) -> None:
    """Remove the entries that were used longest ago, until the limits are met or only `least` are left."""
    whole = [folder for folder in _entries(parent) if ".partial-" not in folder.name]
    n_bytes = 0
    for rank, folder in enumerate(sorted(whole, key=os.path.getmtime, reverse=True), start=1):
        n_bytes += _size(folder)
        if rank > least and (rank > most or n_bytes > most_bytes):
            shutil.rmtree(folder, ignore_errors=True)


def is_intact(folder: Path, *, check_all: bool = False) -> bool:
    """Whether an entry is there and undamaged. Without `check_all`, only files with a new time are checksummed."""
    try:
        manifest = json.loads((folder / _MANIFEST).read_text())
        for name, (size, modified, checksum) in manifest.items():
            status = (folder / name).stat()
            if status.st_size != size:
                return False
            if (check_all or status.st_mtime_ns != modified) and _checksum(folder / name) != checksum:
                return False
    except (OSError, ValueError, TypeError, AttributeError):
        return False
    return bool(manifest)


@contextmanager
def writing_entry(folder: Path) -> Iterator[Path]:
    """A private folder, which becomes the entry `folder` when the block ends without an error.

    If an intact entry is there by then, it stays, and an `OSError` is raised.
    """
    _make_private_folder(folder.parent)
    for other in _entries(folder.parent):
        if ".partial-" in other.name and _is_abandoned(other):
            shutil.rmtree(other, ignore_errors=True)
    partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial-", dir=folder.parent))
    try:
        partial.chmod(0o700)
        with _mark_in_progress(partial):
            yield partial
            _seal(partial)
            if folder.exists() and not is_intact(folder):
                shutil.rmtree(folder)
            partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def entry_name(facts: bytes) -> str:
    """The name of the entry whose content these facts determine."""
    return f"cellqtl-{hashlib.sha256(facts).hexdigest()[:32]}"


class Entry:
    """The cache's folder for one version of one input file, converted with one set of `options`."""

    def __init__(self, source: Path, *, options: list[str], cache: Path | None) -> None:
        self._source = source
        self._options = options
        self.folder = cache_folder(cache) / self._name()

    def is_intact(self) -> bool:
        return is_intact(self.folder)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """A private folder, whose files become the entry when the block ends without an error."""
        try:
            with writing_entry(self.folder) as partial:
                yield partial
                if self._name() != self.folder.name:
                    raise InputError(f"{self._source} changed while it was read. Run again once it is complete.")
        except (OSError, RuntimeError) as error:  # pgenlib reports a failed write as RuntimeError.
            if not self.is_intact():  # Otherwise another run finished the same conversion first.
                raise InputError(
                    f"The converted form of {self._source} cannot be written in {self.folder.parent} ({error}). "
                    "Name a writable folder with free space, with --cache or CELLQTL_CACHE."
                ) from error

    def _name(self) -> str:
        """A name that changes whenever the input does.

        Every write moves the file's change time. Its first megabyte is hashed too, for writes within one clock tick.
        """
        try:
            status = self._source.stat()
            with self._source.open("rb") as stream:
                head = stream.read(1 << 20)
        except OSError as error:
            raise InputError(f"{self._source} cannot be read ({error.strerror}). Check it and run again.") from error
        state = [str(self._source.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        facts = json.dumps([_FORMAT_VERSION, os.getuid(), state, self._options])
        return entry_name(facts.encode() + head)


def _make_private_folder(folder: Path) -> None:
    """Create a folder and its parents for this user alone. Those that exist already keep their permissions."""
    if not folder.exists():
        _make_private_folder(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            folder.chmod(0o700)


def _entries(parent: Path) -> list[Path]:
    """The entries, whole or partial, that this user's cellqtl wrote. Another run may remove one at any time."""
    entries = []
    with suppress(OSError):
        for path in parent.iterdir():
            with suppress(FileNotFoundError):
                if _ENTRY_NAME.fullmatch(path.name) and not path.is_symlink() and path.stat().st_uid == os.getuid():
                    entries.append(path)
    return entries


def _size(folder: Path) -> int:
    size = 0
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def _mark_in_progress(partial: Path) -> AbstractContextManager[object]:
    """Hold a lock that shows other processes that this conversion is alive. They test it, and never wait for it."""
    # The file is renamed once it is locked, because an unlocked one would mark the conversion as abandoned.
    pending = partial / f"{_LOCK}.new"
    try:
        lock = acquire_lock(pending)
    except LocksUnsupported:
        return nullcontext()
    pending.rename(partial / _LOCK)
    return lock


def _is_abandoned(partial: Path) -> bool:
    """Whether a conversion's process has ended. On a file system without locks, only its age can tell."""
    try:
        if not (partial / _LOCK).exists():
            return time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS
        with acquire_lock(partial / _LOCK, wait=False):
            return True
    except (LockHeld, LocksUnsupported, OSError):
        return False


def _seal(partial: Path) -> None:
    """Flush the files to disk, make them private, and list their sizes, times and checksums in the manifest."""
    manifest = {}
    for path in partial.iterdir():
        with path.open("rb") as stream:
            os.fsync(stream.fileno())
        path.chmod(0o600)
        status = path.stat()
        manifest[path.name] = [status.st_size, status.st_mtime_ns, _checksum(path)]
    (partial / _MANIFEST).write_text(json.dumps(manifest))
    (partial / _MANIFEST).chmod(0o600)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum
