"""What `cache` prints."""

from collections.abc import Iterator

from cellqtl.commands.cache.command import Cache
from cellqtl.reporting.text import size


def summary(cache: Cache) -> Iterator[str]:
    if cache.cleared:
        yield f"Removed {size(cache.n_bytes)} from {cache.folder}."
    else:
        yield f"{cache.folder} holds {size(cache.n_bytes)}. --clear empties it."
