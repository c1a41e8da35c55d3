"""The locks on an output folder: against other runs, and among the processes of one run."""

import logging
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from cellqtl.errors import InputError
from cellqtl.io.locks import LockHeld, LocksUnsupported, acquire_lock

logger = logging.getLogger(__name__)

TURN = ".cellqtl-turn"
"""The lock for what only one of a run's processes may do at a time."""


def in_turn(lock_file: Path) -> AbstractContextManager[object]:
    """Wait until no other process holds this lock, and take it."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        return acquire_lock(lock_file)
    except LocksUnsupported as reason:
        raise InputError(
            f"{lock_file} cannot be locked ({reason}), so processes cannot share its folder. "
            "Put --out on a file system with locks."
        ) from reason


def locked(path: Path, *, shared: bool = False) -> AbstractContextManager[object]:
    """Lock an output folder against other runs, or refuse at once. The processes of one run lock it as `shared`."""
    try:
        return acquire_lock(path / ".cellqtl-lock", shared=shared, wait=False)
    except LockHeld:
        raise InputError(f"Another cellqtl run is writing to {path}. Wait for it, or choose another --out.") from None
    except LocksUnsupported as reason:
        logger.warning("%s cannot be locked (%s), so start no second run in it.", path, reason)
        return nullcontext()
