"""Lets the runs of one comparison reuse each other's work. Outside `reusing_work`, nothing is kept."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

Product = TypeVar("Product")
Arguments = ParamSpec("Arguments")

_kept: ContextVar[dict[str, tuple[str, Any]] | None] = ContextVar("kept", default=None)
"""By slot: the digest of a key, and the product that was made for it."""


@contextmanager
def reusing_work() -> Iterator[None]:
    """Keep what `reused` makes, until the block ends. Its runs must read the same cells, which must not change."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def reused(make: Callable[[], Product], key: object, *, slot: str | None = None) -> Product:
    """The product of `make()`, or the one that was kept for this `key`. Callers must not change it.

    `key` holds all that the product depends on. A large product names a `slot`, which keeps only the latest one.
    """
    kept = _kept.get()
    if kept is None:
        return make()
    digest = digest_of(key)
    slot = slot or digest
    if slot not in kept or kept[slot][0] != digest:
        kept.pop(slot, None)  # so that two large products are never in memory together
        kept[slot] = digest, make()
    return kept[slot][1]


def reused_call(function: Callable[Arguments, Product], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Product:
    """`reused` for a function that depends on its arguments alone, and whose product is small."""
    return reused(lambda: function(*args, **kwargs), (function, args, kwargs))


def digest_of(key: object) -> str:
    """The SHA-256 of any value that can be pickled. Arrays are hashed in place, without a copy."""
    digest = hashlib.sha256()
    file = SimpleNamespace(write=lambda data: digest.update(pickle.PickleBuffer(data).raw()))
    pickler = pickle.Pickler(file, protocol=5)
    pickler.fast = True  # no memo, so that equal keys give equal bytes even if only one repeats an object
    pickler.dump(key)
    return digest.hexdigest()
