"""`map`: from a table of phenotypes to eGenes."""

from typing import Any

from cellqtl.cis.cluster.spread import map_anywhere
from cellqtl.commands.map.settings import SpreadMapSettings
from cellqtl.results.result import Result
from cellqtl.running.session import Progress
from cellqtl.study.from_table import open_inputs, with_own_label


def map(phenotypes: Any = None, *, progress: Progress | None = None, **options: Any) -> Result | Any:
    """Map cis-eQTLs from an AnnData of samples, or a table of genes by samples.

    With `shard` there is no result yet: `merge` gives it.
    """
    settings = with_own_label(SpreadMapSettings.resolve(phenotypes=phenotypes, **options))
    return map_anywhere("map", settings, open_inputs, progress)
