"""What `export` prints."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.reporting.text import size


def summary(folder: Path) -> Iterator[str]:
    sizes = [file.stat().st_size for file in folder.iterdir()]
    yield f"{len(sizes):,} files ({size(sum(sizes))}) are in {folder}."
