"""`cache`: the size of the private cache, and its removal."""

from dataclasses import dataclass
from pathlib import Path

from cellqtl.commands.cache.settings import CacheSettings
from cellqtl.io.genotypes.cache import cache_folder, cache_size, clear_cache
from cellqtl.running.session import Progress


@dataclass(frozen=True)
class Cache:
    """The outcome of `cache`."""

    folder: Path
    n_bytes: int
    """What the folder holds or, if it was cleared, what it held."""
    cleared: bool


def cache(*, progress: Progress | None = None, **options: object) -> Cache:
    """Measure the private cache, or empty it.

    Genotypes that cannot be read by window, such as a VCF, are converted once and kept in the cache for later runs.
    Recent runs also leave their summed cells and their inputs' digests there, for analyses, and their donors'
    expression, for `plot`. Emptying it loses no result: all are made again from the inputs when they are needed.

    Returns
    -------
    Cache
        The cache's `folder`, its size in `n_bytes`, and whether it was `cleared`.
    """
    settings = CacheSettings.resolve(**options)
    n_bytes = clear_cache(settings.cache) if settings.clear else cache_size(settings.cache)
    return Cache(cache_folder(settings.cache).parent, n_bytes, settings.clear)
