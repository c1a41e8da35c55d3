"""The stretches that genes' reads come from, and the gene to which a site belongs."""

from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.io.genes.gtf import is_gtf, parse_features
from cellqtl.io.text import open_text

_COLUMNS = ["gene_id", "chrom", "start", "end"]


def exons_or_bodies(path: Path, annotation: pd.DataFrame) -> pd.DataFrame:
    """The exons of the annotation at `path`, and the bodies of the genes to which it gives none."""
    exons = set()
    if is_gtf(path):
        with open_text(path) as lines:
            for number, line in enumerate(lines, start=1):
                if (
                    "\texon\t" in line
                    and not line.startswith("#")
                    and (row := parse_features(line, path, number)).gene_id
                ):
                    exons.add((row.gene_id, row.chrom, row.start, row.end))
    bodies = annotation[~annotation["gene_id"].isin({exon[0] for exon in exons})][_COLUMNS]
    return pd.DataFrame([*sorted(exons), *bodies.itertuples(index=False, name=None)], columns=_COLUMNS)


def genes_at(sites: pd.DataFrame, regions: pd.DataFrame) -> pd.DataFrame:
    """A row of `chrom`, `pos`, `gene_id` and `is_shared` for each gene with a region over a site. Both have keys."""
    found = []
    for chrom, own in sites.groupby("chrom")["pos"]:
        positions, here = np.unique(own), regions[regions["chrom"] == chrom]
        first = np.searchsorted(positions, here["start"].to_numpy())
        n = np.searchsorted(positions, here["end"].to_numpy(), side="right") - first
        covered = positions[np.arange(n.sum()) + np.repeat(first - (np.cumsum(n) - n), n)]
        found.append(pd.DataFrame({"chrom": chrom, "pos": covered, "gene_id": here["gene_id"].repeat(n).array}))
    pairs = pd.concat(found).drop_duplicates()
    return pairs.assign(is_shared=pairs.duplicated(["chrom", "pos"], keep=False))
