"""Locks on files, by which processes take turns at a folder.

The system releases a lock when its process ends, however it ends, so a crash leaves nothing to clean up.
"""

import fcntl
from contextlib import AbstractContextManager
from pathlib import Path


class LockHeld(Exception):
    """Another process holds the lock, and the caller chose not to wait."""


class LocksUnsupported(Exception):
    """The file system has no locks, as on some clusters. The message is the system's reason."""


def acquire_lock(path: Path, *, shared: bool = False, wait: bool = True) -> AbstractContextManager[object]:
    """Lock a file now, and return a context manager that releases it.

    The file is created if need be, and stays afterwards. Never remove it while a process may be waiting for it: that
    process would lock the removed file, the next would lock a new one, and both would go ahead.

    Parameters
    ----------
    path
        The lock's file, in a folder that exists.
    shared
        Let other shared locks be held at the same time. An exclusive lock admits no other.
    wait
        Wait until the lock is free. Otherwise, raise `LockHeld` at once.

    Raises
    ------
    LockHeld
        If the lock is taken and `wait` is false.
    LocksUnsupported
        If the file system has no locks. The caller decides whether to warn or to stop.
    """
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    file = path.open("a+")  # NFS needs read access for a shared lock, and write access for an exclusive one.
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        file.close()
        if isinstance(error, BlockingIOError):
            raise LockHeld(path) from None
        raise LocksUnsupported(error.strerror) from error
    return file
