"""Where `run` and `map` do their work: here, as one shard, or on Dask."""

from cellqtl.cis.cluster.shards import Shard, map_shard
from cellqtl.cis.mapping import map_inputs
from cellqtl.results.result import Result, open_result
from cellqtl.running.session import Launch, Progress
from cellqtl.settings.cluster import SpreadSettings
from cellqtl.study.inputs import open_inputs


def map_anywhere(command: str, settings: SpreadSettings, progress: Progress | None) -> Result | Shard:
    """Map a study where `--shard` and `--scheduler` say. Without either, that is on this process's threads."""
    with Launch(command, settings, progress) as launch:
        if settings.shard is not None:
            return map_shard(open_inputs(settings), launch, *settings.shard_numbers)
        if settings.scheduler is not None:
            from cellqtl.cis.cluster.on_dask import map_on_dask  # with the readers of cells, which are slow to import

            map_on_dask(settings, launch)
        else:
            map_inputs(open_inputs(settings), launch)
    return open_result(settings.out)
