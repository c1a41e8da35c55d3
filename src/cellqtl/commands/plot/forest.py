"""The variant's effect in each cell type, from the best source that has this very variant."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from cellqtl.association.fold_change import log2_folds_of_slopes
from cellqtl.commands.effects.tables import EFFECTS
from cellqtl.commands.plot.subject import Subject
from cellqtl.commands.plot.words import allele_names
from cellqtl.reporting.units import beta_unit
from cellqtl.results.joint_tables import SHARING
from cellqtl.results.lineage import joint_summary
from cellqtl.running.plot_cache import KeptStudy

_UPPER_END = 0.975
_NORMAL_QUANTILE = ndtri(_UPPER_END)


@dataclass(frozen=True)
class Forest:
    measure: str
    """What the effects are, for the axis."""
    note: str
    rows: pd.DataFrame
    """By cell type: `effect`, `lower` and `upper`. A cell type without an estimate has no row, or NaN."""


def forest_of(subject: Subject, study: KeptStudy | None) -> Forest:
    """All cell types have one source, so that the axis has one meaning."""
    other, effect = allele_names(subject.variant)
    fold_change = f"log2 fold change, {effect} over {other}"
    if (rows := _fitted(subject)) is not None:
        return Forest(fold_change, "Fold changes are fitted by `cellqtl effects`, with 95% intervals.", rows)
    if study and (rows := _converted(subject, study)) is not None:
        note = "Fold changes are converted from each cell type's own beta, with approximate 95% intervals."
        return Forest(f"{fold_change} (from beta)", note, rows)
    if (rows := _posterior(subject)) is not None:
        note = "Fold changes are posterior means ± 1.96 SD from sharing.tsv, which borrow from the other cell types."
        return Forest(f"posterior {fold_change}", note, rows)

    pairs, settings = subject.at_variant, subject.run.settings
    note = "Effects are the run's beta, not fold changes"
    if settings.zinb_part == "zeros":
        note += ", so a positive one means less expression"
    if settings.model_traits.has_sound_nominal_p:
        rows, note = _intervals(pairs["beta"], pairs["se"]), f"{note}. Bars are 95% intervals."
    else:
        rows, note = _intervals(pairs["beta"], np.nan), f"{note}. This model's errors are too small to draw."
    return Forest(f"beta per copy of {effect}, in {beta_unit(settings)}", note, rows)


def _fitted(subject: Subject) -> pd.DataFrame | None:
    if not subject.has_analysis("effects", EFFECTS):
        return None
    rows = _at_variant(subject.rows_in(EFFECTS, ["variant_id", "log2_afc", "se", "df"]), subject)
    return _intervals(rows["log2_afc"], rows["se"], stdtrit(rows["df"], _UPPER_END)) if len(rows) else None


def _converted(subject: Subject, study: KeptStudy) -> pd.DataFrame | None:
    pairs = subject.at_variant
    kept = [study.cell_types[name] for name in pairs.index]
    # Without all pairs, only the significant ones would be drawn.
    if not (subject.has_all_pairs and all(of_type.slopes for of_type in kept)):
        return None
    slopes = np.array([of_type.slopes[of_type.gene_ids.index(subject.gene_id)] for of_type in kept])
    relative = pairs["beta"].to_numpy() / slopes
    sds = pairs["se"].to_numpy() / slopes
    log2_afc, se = log2_folds_of_slopes(relative, sds, pairs["effect_allele_freq"].to_numpy())
    return _intervals(pd.Series(log2_afc, pairs.index), se)


def _posterior(subject: Subject) -> pd.DataFrame | None:
    """`sharing.tsv` has one variant in each cell type. It is used if it has as many types at ours as the pairs do."""
    if not joint_summary(subject.run.folder):
        return None
    rows = _at_variant(subject.rows_in(SHARING, ["variant_id", "log2_afc", "se"]), subject)
    return _intervals(rows["log2_afc"], rows["se"]) if len(rows) >= max(len(subject.at_variant), 1) else None


def _at_variant(rows: pd.DataFrame, subject: Subject) -> pd.DataFrame:
    rows = rows[(rows["variant_id"] == subject.variant["variant_id"]) & rows["log2_afc"].notna()]
    return rows.drop_duplicates("cell_type").set_index("cell_type")


def _intervals(
    effects: pd.Series, errors: pd.Series | np.ndarray | float, quantile: np.ndarray | float = _NORMAL_QUANTILE
) -> pd.DataFrame:
    return pd.DataFrame({"effect": effects, "lower": effects - quantile * errors, "upper": effects + quantile * errors})
