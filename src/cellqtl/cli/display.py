"""Progress bars, log lines and tables."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: while there are progress bars, it is a stream that writes above them.
        print("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage(), file=sys.stderr)


@contextmanager
def reporting() -> Iterator[Callable[[str, float], None]]:
    """Shows the library's messages, and its progress: bars on a terminal, a line per quarter in a log."""
    logger, handler = logging.getLogger("cellqtl"), _Messages()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with _bars() if sys.stderr.isatty() else _lines() as progress:
            yield progress
    finally:
        logger.removeHandler(handler)


@contextmanager
def _bars() -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    tasks: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), transient=True) as bars:

        def show(task: str, done: float) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(escape(task), total=1)
            bars.update(tasks[task], completed=done)

        yield show


@contextmanager
def _lines() -> Iterator[Callable[[str, float], None]]:
    quarters: dict[str, int] = {}

    def show(task: str, done: float) -> None:
        if quarters.get(task) != int(4 * done):
            quarters[task] = int(4 * done)
            print(f"{task}: {done:.0%}", file=sys.stderr)

    yield show
