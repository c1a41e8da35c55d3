"""`interact --with cell-type`: each lead's fold change in its own cell type against that in each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cellqtl.commands.interact.differences import compare_effects, lead_margin
from cellqtl.followup.lead_effects import dosages_of, lead_effects, variant_rows
from cellqtl.followup.legacy import LEAD
from cellqtl.followup.reopen import Reopened
from cellqtl.results.legacy_columns import GENES
from cellqtl.results.thresholds import lead_thresholds
from cellqtl.running.session import Session
from cellqtl.significance.gene_level import distance_penalties
from cellqtl.study.join import Study

TYPE_COLUMNS = (
    {name: GENES[name] for name in ("cell_type", *LEAD)}
    | {"other_cell_type": "string", "status": "string"}
    | dict.fromkeys(["log2_afc", "other_log2_afc", "difference", "se", "p_interaction"], "float64")
)
_COMPARED = ("log2_afc", "influence", "spread", "df")
_MOST_RIVALS = 200


def type_rows(session: Session, reopened: Reopened) -> Iterator[dict[str, Any]]:
    study, pairs = reopened.study, reopened.run.significant_pairs
    thresholds, rivals = lead_thresholds(reopened.run), None
    for part in lead_effects(session, reopened, None):
        if rivals is None:
            rivals = pairs.assign(variant_row=variant_rows(study, pairs["variant_id"])).groupby(
                ["cell_type", "gene_id"]
            )
        by_type = {name: fits.to_dict("records") for name, fits in part.fits.items()}
        for number, (row_in_run, lead) in enumerate(part.leads.iterrows()):
            key = lead["cell_type"], lead["gene_id"]
            significant = rivals.get_group(key) if key in rivals.groups else pairs[:0]
            margin = _margin(lead, thresholds.loc[row_in_run], significant, study)
            own = by_type[lead["cell_type"]][number]
            for name, fits in by_type.items():
                if name == lead["cell_type"]:
                    continue
                both = {column: [value, fits[number][column]] for column, value in own.items()}
                row = dict(lead[["cell_type", *LEAD]]) | {"other_cell_type": name}
                row |= dict(zip(["log2_afc", "other_log2_afc"], both["log2_afc"], strict=True))
                row["status"] = next((status for status in both["status"] if status != "estimated"), "tested")
                if row["status"] == "tested":
                    effects, influences, spreads, freedom = (np.array(both[column]) for column in _COMPARED)
                    se, p = compare_effects(effects, influences, spreads, freedom, np.sign(lead["beta"]), margin)
                    row |= {"difference": effects[0] - effects[1], "se": se, "p_interaction": p}
                yield row


def _margin(lead: pd.Series, threshold: float, significant: pd.DataFrame, study: Study) -> float:
    rivals = significant[significant["variant_id"] != lead["variant_id"]].nsmallest(_MOST_RIVALS, "p_adjusted")

    def with_lead(column: str) -> np.ndarray:
        return np.append(lead[column], rivals.get(column, [])).astype(np.float64)

    dosages = dosages_of(study, with_lead("variant_row").astype(np.int64), study.donors)
    dosages -= dosages.mean(axis=1, keepdims=True)
    dosages /= np.linalg.norm(dosages, axis=1, keepdims=True).clip(1e-9)
    penalties = distance_penalties(with_lead("tss_distance"), with_lead("effect_allele_freq"))
    return lead_margin(
        -np.sign(with_lead("beta")) * special.ndtri(with_lead("p_nominal") / 2),
        dosages @ dosages[0],
        penalties * (study.settings.gene_test == "distance"),
        -special.ndtri(threshold / 2),
    )
