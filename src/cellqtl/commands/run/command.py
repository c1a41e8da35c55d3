"""`run`: from cells to eGenes."""

from typing import Any

from cellqtl.cis.cluster.spread import map_anywhere
from cellqtl.commands.run.settings import SpreadRunSettings
from cellqtl.results.result import Result
from cellqtl.running.session import Progress
from cellqtl.study.from_cells import open_inputs


def run(cells: Any = None, *, progress: Progress | None = None, **options: Any) -> Result | Any:
    """Map cis-eQTLs in every cell type, from files or an AnnData. The keywords are the flags of `cellqtl run`.

    With `shard` there is no result yet: `merge` gives it.
    """
    return map_anywhere("run", SpreadRunSettings.resolve(cells=cells, **options), open_inputs, progress)
