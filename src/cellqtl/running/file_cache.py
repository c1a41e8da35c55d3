"""Arrays that take a pass over large input files to make, kept in the user's private cache for later commands.

An entry is named by its files' paths, sizes and times, taken before they are read. Any write gives a file a new time of
change, so an entry that no longer holds is never found. No fault here is an error: the array is then made again.
"""

import logging
import os
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cellqtl.io.genotypes.cache import entry_name, replacing_entry, sums_folder, use_entry
from cellqtl.results.record import RECORD
from cellqtl.running.reuse import digest_of

logger = logging.getLogger(__name__)

_FILE = "array.npy"
_MOST_ENTRIES, _MOST_BYTES = 500, 4 * 10**9
_LEAST_INPUT_BYTES = 2**22
"""Smaller inputs are read again as quickly as an entry is written."""
_CLOCK_TICK_NS = 2 * 10**9
"""The coarsest step of a file system's times. A file that is younger could be written again and keep its times."""
_MOST_OF_FREE_SPACE = 0.1
"""The results may need the same disk."""


def file_state(path: Path) -> str:
    """What tells that a file is as it was. A program can set its time of modification back, but not that of change."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path.resolve()}"


@dataclass(frozen=True)
class FileCache:
    cache: Path | None
    """As `--cache` gives it."""
    out: Path
    """The output folder, in which nothing is ever kept."""

    def array(self, files: Sequence[Path], make: Callable[[], np.ndarray], key: object) -> np.ndarray:
        """The array of `make()`, or the one that was kept. `key` holds all that it depends on beside the files."""
        entry = self._entry(files, key)
        if entry is None:
            return make()
        with suppress(OSError, ValueError, EOFError):
            if use_entry(entry, check_all=True):
                return np.load(entry / _FILE)
        array = make()
        try:
            self._keep(array, entry)
        except OSError as error:
            logger.info("The cache cannot be written (%s), so later commands will read the inputs again.", error)
        return array

    def _entry(self, files: Sequence[Path], key: object) -> Path | None:
        """None if nothing is kept for these files."""
        with suppress(OSError, RuntimeError):  # the latter, for a user without a home
            now, states = time.time_ns(), [file_state(path) for path in files]
            statuses = [path.stat() for path in files]
            is_large = sum(status.st_size for status in statuses) >= _LEAST_INPUT_BYTES
            if files and is_large and all(now - status.st_ctime_ns >= _CLOCK_TICK_NS for status in statuses):
                return sums_folder(self.cache) / entry_name(digest_of((os.getuid(), states, key)).encode())
        return None

    def _keep(self, array: np.ndarray, entry: Path) -> None:
        if any((folder / RECORD).exists() for folder in entry.resolve().parents):
            raise PermissionError("it lies in a folder of results, which gets shared")
        free = shutil.disk_usage(next(filter(Path.exists, entry.parents))).free
        if array.nbytes > min(_MOST_BYTES, _MOST_OF_FREE_SPACE * free):
            raise OSError(f"it has no room for {array.nbytes:,} bytes")
        with replacing_entry(entry, out=self.out, least=1, most=_MOST_ENTRIES, most_bytes=_MOST_BYTES) as folder:
            np.save(folder / _FILE, array, allow_pickle=False)
