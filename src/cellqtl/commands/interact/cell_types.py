"""`interact --with cell-type`: each lead's fold change in its own cell type against that in each other."""

import numpy as np
import pandas as pd
from scipy import special

from cellqtl.commands.interact.differences import compare_effects, lead_margin
from cellqtl.commands.interact.tables import INTERACTIONS
from cellqtl.followup.lead_effects import FoldChange, lead_effects
from cellqtl.followup.reopen import Reopened
from cellqtl.results.columns import GENE_AND_VARIANT_NAMES
from cellqtl.results.thresholds import lead_thresholds
from cellqtl.running.session import Session
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.study.join import Study
from cellqtl.study.variants import dosages_of, variant_rows

_COLUMNS = [*INTERACTIONS.names, "other_cell_type", "log2_afc", "other_log2_afc"]
_MOST_RIVALS = 200


def cell_type_tests(session: Session, reopened: Reopened, calls: pd.DataFrame) -> pd.DataFrame:
    """The rows of `interactions.tsv`, before the correction: one for each lead and other cell type."""
    study, thresholds, pairs = reopened.study, lead_thresholds(reopened.run), reopened.run.significant_pairs
    pairs = pairs.assign(variant_row=variant_rows(study, pairs["variant_id"]))
    pairs_of_gene = pairs.groupby(["cell_type", "gene_id"]).indices
    rows = []
    for batch in lead_effects(session, reopened, calls, scale=None):
        fits = {name: list(map(FoldChange._make, table.to_numpy(object))) for name, table in batch.fits.items()}
        for number, (_, lead) in enumerate(batch.leads.iterrows()):
            significant = pairs.iloc[pairs_of_gene.get((lead["cell_type"], lead["gene_id"]), [])]
            margin = _margin(lead, thresholds.loc[batch.leads.index[number]], significant, study)
            lead_columns = lead[["cell_type", *GENE_AND_VARIANT_NAMES]].to_dict()
            for other in fits:
                if other != lead["cell_type"]:
                    test = _compare(fits[lead["cell_type"]][number], fits[other][number], np.sign(lead["beta"]), margin)
                    rows.append(lead_columns | {"other_cell_type": other} | test)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _compare(fit: FoldChange, other: FoldChange, sign: float, margin: float) -> dict[str, object]:
    """Test a lead's fold change in the cell type where it was chosen against its fold change in another."""
    row = {"log2_afc": fit.log2_afc, "other_log2_afc": other.log2_afc}
    for status in (fit.status, other.status):
        if status != "estimated":
            return row | {"status": status}
    se, p_value = compare_effects(
        effects=np.array([fit.log2_afc, other.log2_afc]),
        influences=np.array([fit.influence, other.influence]),
        spreads=np.array([fit.spread, other.spread]),
        degrees_of_freedom=np.array([fit.df, other.df]),
        sign=sign,
        margin=margin,
    )
    return row | {"status": "tested", "difference": fit.log2_afc - other.log2_afc, "se": se, "p_interaction": p_value}


def _margin(lead: pd.Series, p_threshold: float, significant: pd.DataFrame, study: Study) -> float:
    """How far the lead's |z| could fall before it missed its threshold, or another significant variant led instead."""
    rivals = significant[significant["variant_id"] != lead["variant_id"]].nsmallest(_MOST_RIVALS, "p_adjusted")

    def lead_and_rivals(column: str) -> np.ndarray:
        return np.append(lead[column], rivals[column]).astype(np.float64)

    z = -np.sign(lead_and_rivals("beta")) * special.ndtri(lead_and_rivals("p_nominal") / 2)
    dosages = dosages_of(study, lead_and_rivals("variant_row").astype(np.int64), study.donors)
    dosages -= dosages.mean(axis=1, keepdims=True)
    dosages /= np.linalg.norm(dosages, axis=1, keepdims=True).clip(1e-9)
    correlations = dosages @ dosages[0]
    penalties = np.zeros(len(z))
    if study.settings.gene_test == "distance":
        penalties = distance_penalties(lead_and_rivals("tss_distance"), lead_and_rivals("effect_allele_freq"))
    return lead_margin(z, correlations, penalties, threshold=-special.ndtri(p_threshold / 2))
