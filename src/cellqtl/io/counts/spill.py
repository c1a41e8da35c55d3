"""Arrays kept in a temporary file, so that memory need not grow with the number of cells."""

import os
import tempfile
import threading
import weakref

import numpy as np

from cellqtl.errors import InputError


class ScratchFile:
    """A temporary file that several threads can add to and read.

    It has no name, so nobody else can open it, and it vanishes with this object or with the process.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._size = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, array: np.ndarray) -> int:
        """Write a one-dimensional array, and return the byte at which it starts."""
        unwritten = np.ascontiguousarray(array).view(np.uint8).data
        with self._lock:
            start = self._size
            end = self._size = start + len(unwritten)
        try:
            while len(unwritten):
                unwritten = unwritten[os.pwrite(self._file.fileno(), unwritten, end - len(unwritten)) :]
        except OSError as error:
            raise InputError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error
        return start

    def read(self, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Read `sizes[i]` bytes from each `starts[i]`, and return them end to end as uint8."""
        joined = np.empty(int(sizes.sum()), np.uint8)
        buffer, filled, file = joined.data, 0, self._file.fileno()
        for start, size in zip(starts.tolist(), sizes.tolist(), strict=True):
            if size and os.preadv(file, [buffer[filled : filled + size]], start) != size:
                raise OSError(f"A temporary file in {tempfile.gettempdir()} was cut short.")
            filled += size
        return joined
