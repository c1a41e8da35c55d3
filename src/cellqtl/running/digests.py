"""The SHA-256 of cellqtl's own code and of its inputs. Within `remembering`, a run's processes share the latter."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from cellqtl.io.digest import sha256_of

_known: ContextVar[dict[str, str] | None] = ContextVar("known", default=None)


@contextmanager
def remembering(digests: dict[str, str]) -> Iterator[None]:
    """Uses these digests, and adds to them."""
    token = _known.set(digests)
    try:
        yield
    finally:
        _known.reset(token)


def input_digest(path: Path) -> str:
    if (known := _known.get()) is None:
        return sha256_of(path)
    status = path.stat()
    # A program can set the time of modification back, but not the time of change.
    state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path.resolve()}"
    if state not in known:
        known[state] = sha256_of(path)
    return known[state]


@cache
def code_digest() -> str:
    """Tells apart two states of cellqtl, even under one version number."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
