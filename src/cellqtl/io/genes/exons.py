"""The regions that genes' reads come from, and the gene to which a site belongs."""

from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.io.genes.gtf import is_gtf, read_exons

_COLUMNS = ["gene_id", "chrom", "start", "end"]


def exons_or_bodies(path: Path, annotation: pd.DataFrame) -> pd.DataFrame:
    """The exons of the annotation at `path`, and the bodies of the genes to which it gives none."""
    exons = read_exons(path) if is_gtf(path) else set()
    bodies = annotation[~annotation["gene_id"].isin({exon[0] for exon in exons})][_COLUMNS]
    return pd.DataFrame([*sorted(exons), *bodies.itertuples(index=False, name=None)], columns=_COLUMNS)


def genes_at(sites: pd.DataFrame, regions: pd.DataFrame) -> pd.DataFrame:
    """A row of `chrom`, `pos`, `gene_id` and `is_shared` for each site and each gene with a region over it.

    Both tables spell `chrom` as `chromosome_key` does. `is_shared` marks the sites that lie in several genes.
    """
    by_chromosome = []
    for chrom, site_positions in sites.groupby("chrom")["pos"]:
        positions, here = np.unique(site_positions), regions[regions["chrom"] == chrom]
        first_site = np.searchsorted(positions, here["start"].to_numpy())
        n_sites = np.searchsorted(positions, here["end"].to_numpy(), side="right") - first_site
        region = np.repeat(np.arange(len(here)), n_sites)
        rank_in_region = np.arange(len(region)) - (np.cumsum(n_sites) - n_sites)[region]
        covered = positions[first_site[region] + rank_in_region]
        by_chromosome.append(pd.DataFrame({"chrom": chrom, "pos": covered, "gene_id": here["gene_id"].array[region]}))
    pairs = pd.concat(by_chromosome).drop_duplicates()
    return pairs.assign(is_shared=pairs.duplicated(["chrom", "pos"], keep=False))
