"""Lets the runs of one comparison reuse each other's work. Outside `reusing_work`, nothing is kept."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Product = TypeVar("Product")

_kept: ContextVar[dict[str, tuple[str, Any]] | None] = ContextVar("kept", default=None)


@contextmanager
def reusing_work() -> Iterator[None]:
    """For runs on the same cells, whose files do not change meanwhile."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def reused(make: Callable[[], Product], key: Any, *, slot: str | None = None) -> Product:
    """`make()`, unless it was made for this `key`, which holds all that it depends on. Do not change the product.

    Large products name a `slot`, which keeps only the latest.
    """
    kept = _kept.get()
    if kept is None:
        return make()
    digest = digest_of(key)
    place = slot or digest
    if place not in kept or kept[place][0] != digest:
        kept.pop(place, None)
        kept[place] = digest, make()
    product: Product = kept[place][1]
    return product


def reused_call(function: Callable[..., Product], *arguments: Any, **keywords: Any) -> Product:
    """For a function of its arguments alone, with a small product."""
    return reused(lambda: function(*arguments, **keywords), (function, arguments, keywords))


def digest_of(key: Any) -> str:
    digest = hashlib.sha256()
    pickler = pickle.Pickler(_Hasher(digest.update), protocol=5)
    pickler.fast = True  # or equal keys would differ in which of their parts are one object
    pickler.dump(key)
    return digest.hexdigest()


class _Hasher:
    def __init__(self, update: Callable[[Any], None]) -> None:
        self._update = update

    def write(self, data: Any) -> None:
        self._update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)
