"""The SHA-256 of cellqtl's own code and of its inputs, by which one run is told from another."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np

from cellqtl.io.digest import sha256_of
from cellqtl.results.record import Fingerprint
from cellqtl.running.file_cache import FileCache, file_state

KnownDigests = dict[str, str]
"""Digests by `file_state`. The processes of a run pass them on, so that only one reads every input."""


def fingerprints_of(
    source: object, known: KnownDigests | None = None, file_cache: FileCache | None = None
) -> list[Fingerprint]:
    """The fingerprints of a path or a list of paths. New digests are added to `known`, and kept in any `file_cache`."""
    known = {} if known is None else known
    sources = source if isinstance(source, list) else [source]
    # The others are data in memory, or pipes.
    states = {path: file_state(path) for path in sources if isinstance(path, Path) and path.is_file()}
    if new := {state: path for path, state in states.items() if state not in known}:
        paths = list(new.values())

        def digests() -> np.ndarray:
            return np.array([sha256_of(path) for path in paths])

        found = file_cache.array(paths, digests, "sha256") if file_cache else digests()
        known.update(zip(new, map(str, found), strict=True))
    return [
        {"path": str(path.absolute()), "bytes": path.stat().st_size, "sha256": known[states[path]]}
        if isinstance(path, Path) and path in states
        else {"path": None, "sha256": None}
        for path in sources
    ]


@cache
def code_digest() -> str:
    """A digest of the source, which tells two states of cellqtl apart even under one version number."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
