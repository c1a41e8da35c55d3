"""What `report` prints."""

from collections.abc import Iterator
from pathlib import Path


def summary(path: Path) -> Iterator[str]:
    yield f"The report is {path}. Open it in a browser."
