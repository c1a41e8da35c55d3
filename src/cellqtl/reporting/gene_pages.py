"""What the pages of genes and variants hold beyond the report's tables: plots, and significant pairs."""

import numpy as np
import pandas as pd

from cellqtl.reporting.listing import Listing, listing
from cellqtl.reporting.units import beta_note
from cellqtl.reporting.view import View
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.results.first_format import gene_plots_of
from cellqtl.results.gene_plots import LD_EDGES
from cellqtl.results.tables import SIGNIFICANT_PAIRS

# These keep the page of a study of OneK1K's size under 50 MB.
MOST_LOCI, MOST_PAIRS = 70_000, 400_000
STEPS_ACROSS, STEPS_UP = 400, 90
"""A point of a locus is stored as a place on this grid."""
_KEY = ["cell_type", "gene_id"]
_PAIR_COLUMNS = ["gene_id", "cell_type", "variant_id", "beta", "p_nominal"]


def plot_rows(view: View) -> pd.DataFrame:
    """The plots that the page has room for. Each locus is three strings, with a character for each of its points."""
    plots = gene_plots_of(view.run, _plotted(view))
    n_points = np.array([len(positions) for positions in plots["positions"]], int)
    starts = n_points.cumsum() - n_points
    positions, heights, ld = (np.concatenate([[], *plots[name]]) for name in ("positions", "minus_log10_p", "ld"))
    first, last = positions[starts], positions[starts + n_points - 1]
    top = np.maximum.reduceat(heights, starts)

    across = np.rint(STEPS_ACROSS * (positions - first.repeat(n_points)) / np.maximum(last - first, 1).repeat(n_points))
    steps = np.diff(across, prepend=0)
    steps[starts] = 0
    up = np.rint(STEPS_UP * heights / np.maximum(top, 0.01).repeat(n_points))
    ld_class = np.where(np.isnan(ld), 0, np.digitize(ld, LD_EDGES))

    def as_text(values: np.ndarray) -> list[str]:
        text = (values + ord("#")).astype("<u4").tobytes().decode("utf-32-le")
        return [text[start : start + n] for start, n in zip(starts.tolist(), n_points.tolist(), strict=True)]

    quartiles = np.reshape(plots["quartiles"].tolist(), (-1, 9)).tolist()
    return plots[[*_KEY, *VARIANT_NAMES]].assign(
        quartiles=[" ".join(map(str, of_gene)) for of_gene in quartiles],
        first=first.astype(int),
        last=last.astype(int),
        top=top,
        steps=as_text(steps),
        up=as_text(up),
        ld=as_text(ld_class),
    )


def _plotted(view: View) -> pd.DataFrame:
    """The cell types and genes to plot: all; or each called gene in all types; or the calls, and its best type."""
    tested = view.tested
    if len(tested) <= MOST_LOCI:
        return tested[_KEY]
    calls = [view.own_calls[_KEY]]
    if view.joint:
        calls.append(view.joint.sharing.query("is_active")[_KEY])
        calls.append(view.joint.egenes[["best_cell_type", "gene_id"]].set_axis(_KEY, axis=1))
    called = pd.concat(calls).drop_duplicates()
    of_called_genes = tested.loc[tested["gene_id"].isin(called["gene_id"]), _KEY]
    return of_called_genes if len(of_called_genes) <= MOST_LOCI else called


def significant_pairs(view: View) -> Listing:
    """Each own call's significant pairs. If they are too many, each call keeps the same number of its strongest."""
    pairs = SIGNIFICANT_PAIRS.read(view.folder, only=[*_KEY, *VARIANT_NAMES, "beta", "p_nominal"])
    note = f"These pairs pass their {view.noun}'s threshold. {beta_note(view.settings)}"
    if len(pairs) > MOST_PAIRS:
        rank = pairs.groupby(_KEY)["p_nominal"].rank(method="first").to_numpy(int)
        most_of_call = max(int(np.searchsorted(np.bincount(rank).cumsum(), MOST_PAIRS, side="right")) - 1, 1)
        pairs = pairs[rank <= most_of_call]
        note += f" Only the strongest {most_of_call:,} of each are here; {SIGNIFICANT_PAIRS.file} has them all."
    # With a variant's rows side by side, they compress to half the size.
    pairs = pairs.sort_values("pos", kind="stable")
    return listing("Significant pairs", pairs, SIGNIFICANT_PAIRS, _PAIR_COLUMNS, order="p_nominal", note=note)
