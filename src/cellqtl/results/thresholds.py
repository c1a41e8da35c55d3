"""`p_nominal_threshold`: a nominal p-value at or under which every pair of the gene is significant.

Variants have weights, so each has a threshold of its own. The gene's is that of its lead, lowered where a pair with
less weight would pass it without being significant.
"""

import numpy as np
import pandas as pd

from cellqtl.results.result import Result, has_first_format
from cellqtl.results.tables import CANDIDATES
from cellqtl.significance.gene_test import nominal_threshold

_JUST_UNDER = 1 - 1e-4
"""A factor that keeps two p-values apart when both are rounded to the six digits of a typical table."""


def gene_level_thresholds(genes: pd.DataFrame, cell_type_threshold: float) -> pd.Series:
    """The `p_adjusted` that a pair of each gene needs.

    That is the cell type's threshold, unless a reference made an eGene of a gene with a larger `p_gene`. The reference
    was looked up for the lead alone, so that gene's other pairs must be as strong as its lead.
    """
    return pd.Series(np.maximum(genes["p_gene"].where(genes["is_egene"], 0), cell_type_threshold))


def at_lead_weight(thresholds: pd.Series, candidates: pd.DataFrame) -> pd.Series:
    """The nominal p-values with which the leads reach gene-level `thresholds`. Both are indexed by `gene_id`."""
    curves = candidates[candidates["is_lead"]].set_index("gene_id")["threshold_curve"][thresholds.index]
    nominal = [
        nominal_threshold(np.reshape(curve, (2, -1)), p_gene) for curve, p_gene in zip(curves, thresholds, strict=True)
    ]
    return pd.Series(nominal, thresholds.index, float)


def below_other_pairs(thresholds: pd.Series, not_significant: pd.DataFrame) -> pd.Series:
    """Nominal `thresholds`, by `gene_id`, lowered so that none of these pairs passes."""
    least = not_significant.groupby("gene_id")["p_nominal"].min().reindex(thresholds.index, fill_value=np.inf)
    return pd.Series(np.minimum(thresholds, least * _JUST_UNDER))


def checked_against_pairs(run: Result, cell_type: str, genes: pd.DataFrame, significant: pd.DataFrame) -> pd.Series:
    """The `p_nominal_threshold` of a cell type's tested `genes`, valid even in a folder of the first format.

    That format left each gene's strongest other pair out of the candidates, so it is sought among all pairs.
    """
    thresholds = genes.set_index("gene_id")["p_nominal_threshold"]
    if has_first_format(run) and run.settings.pairs and thresholds.notna().any():
        key = ["gene_id", "variant_id"]
        listed = pd.MultiIndex.from_frame(significant[key])
        for file in run.pair_files.of(cell_type):
            near = [("p_nominal", "<=", thresholds.max() / _JUST_UNDER)]
            pairs = pd.read_parquet(file.path, columns=[*key, "p_nominal"], filters=near)
            thresholds = below_other_pairs(thresholds, pairs[~pd.MultiIndex.from_frame(pairs[key]).isin(listed)])
    return thresholds.set_axis(genes.index)


def lead_thresholds(run: Result) -> pd.Series:
    """For each row of `run.genes`, the nominal p-value that its lead needed to make the gene an eGene."""
    genes = run.genes
    thresholds = genes["p_nominal_threshold"].copy()
    for path in sorted((run.folder / CANDIDATES.file).glob("[!.]*.parquet")):
        leads = pd.read_parquet(path, filters=[("is_lead", "==", True)])
        name = str(leads["cell_type"].iat[0])
        # It is absent without eGenes, and under the local FDR, whose one threshold holds for the lead too.
        if p_gene_threshold := run.record["cell_types"][name].get("p_gene_threshold"):
            tested = genes[(genes["cell_type"] == name) & (genes["status"] == "tested")]
            needed = gene_level_thresholds(tested.set_index("gene_id"), p_gene_threshold)
            thresholds[tested.index] = at_lead_weight(needed, leads).to_numpy()
    return thresholds
