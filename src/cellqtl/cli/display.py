"""Shows the library's messages and progress on the standard error stream."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ShowProgress = Callable[[str, float], None]


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: while there are progress bars, it is a stream that writes above them.
        print(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def showing_progress() -> Iterator[_ShowProgress]:
    """Print messages meanwhile, and give a function that shows progress: bars on a terminal, else a line a stage."""
    logger, handler = logging.getLogger("cellqtl"), _Messages()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with _bars() if sys.stderr.isatty() else _lines() as progress:
            yield progress
    finally:
        logger.removeHandler(handler)


@contextmanager
def _bars() -> Iterator[_ShowProgress]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    bar_of_stage: dict[str, TaskID] = {}
    with Progress(console=Console(stderr=True), transient=True) as bars:

        def show(stage: str, share_done: float) -> None:
            if stage not in bar_of_stage:
                bar_of_stage[stage] = bars.add_task(escape(stage), total=1)
            bars.update(bar_of_stage[stage], completed=share_done)

        yield show


@contextmanager
def _lines() -> Iterator[_ShowProgress]:
    begun: set[str] = set()

    def show(stage: str, share_done: float) -> None:
        if stage not in begun:
            begun.add(stage)
            print(f"{stage}...", file=sys.stderr)

    yield show
