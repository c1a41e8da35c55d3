"""The type of the `mapper` argument, through which a caller spreads a function's work over its threads."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Mapper(Protocol):
    """The built-in `map`, or a thread pool's. Results come in the order of the items, so threads change no number."""

    def __call__(self, function: Callable[[Item], Outcome], items: Iterable[Item], /) -> Iterable[Outcome]: ...
