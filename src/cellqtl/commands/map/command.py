"""`map`: from a table of phenotypes to eGenes."""

from cellqtl.cis.cluster.shards import Shard
from cellqtl.cis.cluster.spread import map_anywhere
from cellqtl.commands.map.settings import SpreadMapSettings
from cellqtl.results.result import Result
from cellqtl.running.session import Progress
from cellqtl.settings.base import PhenotypesInput
from cellqtl.study.from_table import with_label_of_anndata


def map(phenotypes: PhenotypesInput = None, *, progress: Progress | None = None, **options: object) -> Result | Shard:
    """Map cis-eQTLs from a table of genes by samples, or from an AnnData of samples.

    The models and tests are those of `run`, which starts from cells. Use `map` for bulk expression, or for samples
    that were aggregated beforehand, such as by `pseudobulk`. If it is interrupted, the same call resumes.

    Returns
    -------
    Result or Shard
        The finished run, whose `genes` has a row per gene. With `shard`, it is a `Shard`, and `merge` gives the result
        once all shards are done.
    """
    settings = with_label_of_anndata(SpreadMapSettings.resolve(phenotypes=phenotypes, **options))
    return map_anywhere("map", settings, progress)
