"""`run`: from cells to eGenes."""

from cellqtl.cis.cluster.shards import Shard
from cellqtl.cis.cluster.spread import map_anywhere
from cellqtl.commands.run.settings import SpreadRunSettings
from cellqtl.results.result import Result
from cellqtl.running.session import Progress
from cellqtl.settings.base import CellsInput


def run(cells: CellsInput = None, *, progress: Progress | None = None, **options: object) -> Result | Shard:
    """Map cis-eQTLs in every cell type, from single cells' counts and the donors' genotypes.

    By default, each cell type's cells are aggregated into samples, and each gene gets a linear mixed model (after
    Cuomo et al. 2021) with the covariates, latent factors, and random effects for the donor and for sampling noise.
    Every variant in the gene's window is tested under it. Permutations give the gene-level p-value, which is then
    corrected over the cell type's genes. If it is interrupted, the same call resumes.

    Returns
    -------
    Result or Shard
        The finished run, whose `genes` has a row per cell type and gene. With `shard`, it is a `Shard`, and `merge`
        gives the result once all shards are done.
    """
    return map_anywhere("run", SpreadRunSettings.resolve(cells=cells, **options), progress)
