import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellqtl.io.locks import LockHeld, LocksUnsupported, acquire_lock


@pytest.mark.parametrize(("first_is_shared", "second_is_shared"), [(False, False), (False, True), (True, False)])
def test_an_exclusive_lock_admits_no_other_until_released(tmp_path, first_is_shared, second_is_shared):
    path = tmp_path / "lock"
    with acquire_lock(path, shared=first_is_shared), pytest.raises(LockHeld):
        acquire_lock(path, shared=second_is_shared, wait=False)
    inode = path.stat().st_ino
    with acquire_lock(path, shared=second_is_shared, wait=False):
        assert path.stat().st_ino == inode


def test_a_waiting_lock_follows_the_last_shared_one(tmp_path):
    path = tmp_path / "lock"
    with ThreadPoolExecutor(1) as pool:
        with acquire_lock(path, shared=True), acquire_lock(path, shared=True, wait=False):
            waiting = pool.submit(acquire_lock, path)
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0.1)
        with waiting.result(timeout=20), pytest.raises(LockHeld):
            acquire_lock(path, shared=True, wait=False)


def test_a_file_system_without_locks_gives_its_reason(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", no_locks)
    with pytest.raises(LocksUnsupported, match="No locks available"):
        acquire_lock(tmp_path / "lock")
