"""The SHA-256 of cellqtl's own code and of its inputs, by which one run is told from another."""

import hashlib
from functools import cache
from pathlib import Path

from cellqtl.io.digest import sha256_of
from cellqtl.results.record import Fingerprint

KnownDigests = dict[str, str]
"""Digests by a file's path, size and times. The processes of a run pass them on, so that only one reads every input."""


def fingerprints_of(source: object, known: KnownDigests | None = None) -> list[Fingerprint]:
    """The fingerprints of a path or a list of paths. New digests are added to `known`."""
    if isinstance(source, list):
        return [fingerprint for path in source for fingerprint in fingerprints_of(path, known)]
    if not isinstance(source, Path) or not source.is_file():  # data in memory, or a pipe
        return [{"path": None, "sha256": None}]
    known = {} if known is None else known
    status = source.stat()
    # A program can set the time of modification back, but not the time of change.
    state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {source.resolve()}"
    if state not in known:
        known[state] = sha256_of(source)
    return [{"path": str(source.absolute()), "bytes": status.st_size, "sha256": known[state]}]


@cache
def code_digest() -> str:
    """A digest of the source, which tells two states of cellqtl apart even under one version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
