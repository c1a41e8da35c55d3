"""Work on a stream's next items while the caller uses an earlier one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def map_ahead(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int | None = None) -> Iterator[Outcome]:
    """The outcomes in order. Unlike an executor's `map`, it takes only a few items ahead, which bounds the memory.

    By default it has as many threads as Arrow, which a command sets to `--threads`.
    """
    threads = threads or pa.cpu_count()
    pending: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
