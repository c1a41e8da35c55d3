"""How many planted eQTLs a run found, and how many of its eGenes are false."""

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples

KEY = ["cell_type", "gene_id"]
PAIR = [*KEY, "variant_id"]


def score(
    genes: pd.DataFrame,
    truth: pd.DataFrame,
    significant_pairs: pd.DataFrame | None = None,
    pairs: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Compare a run's eGenes with the planted eQTLs.

    A planted gene that went untested counts as missed. An eGene in a cell type where its eQTL does not act counts as
    false.

    Parameters
    ----------
    genes
        A run's gene table, with `cell_type`, `gene_id` and `is_egene`.
    truth
        A row for each planted eQTL and cell type in which it acts, as in `truth.tsv`.
    significant_pairs
        The run's significant pairs. They add the measures of Cuomo et al. (2021), for which a gene is found only if
        its causal variant is significant: `causal_found`, `causal_power` and `empirical_fdr`.
    pairs
        The run's pairs, of which only the causal ones are needed. They add `effect_correlation`, between the planted
        effects and their estimates.

    Returns
    -------
    pandas.DataFrame
        A row per cell type: `cell_type`, `planted`, `found`, `false_discoveries`, `power` and `false_share`. Without
        planted genes the power is NaN, and without discoveries the false share is 0.
    """
    listed, planted = genes[KEY].astype(str), truth[KEY].astype(str).drop_duplicates()
    for column in KEY:
        if len(planted) and not planted[column].isin(listed[column]).any():
            raise InputError(
                f"The results and the truth share no {column}: the results have {examples(listed[column].unique())}, "
                f"and the truth has {examples(planted[column].unique())}. Give the truth of the cohort that was mapped."
            )
    # As text, so that a table read without types does not make "False" true.
    discovered = listed[(genes["is_egene"].astype(str) == "True").to_numpy()]
    cell_types = pd.Index(sorted({*listed["cell_type"], *planted["cell_type"]}), name="cell_type")
    n_planted, n_discovered, n_found = (
        rows["cell_type"].value_counts().reindex(cell_types, fill_value=0)
        for rows in (planted, discovered, discovered.merge(planted))
    )
    table = pd.DataFrame({"planted": n_planted, "found": n_found, "false_discoveries": n_discovered - n_found})
    table["power"] = n_found / n_planted
    table["false_share"] = table["false_discoveries"] / n_discovered.clip(lower=1)
    if significant_pairs is not None:
        hits = _causal(significant_pairs, truth)[KEY].drop_duplicates()
        table["causal_found"] = hits["cell_type"].value_counts().reindex(cell_types, fill_value=0)
        table["causal_power"] = table["causal_found"] / n_planted
        n_judged = table["false_discoveries"] + table["causal_found"]
        table["empirical_fdr"] = table["false_discoveries"] / n_judged.clip(lower=1)
    if pairs is not None:
        causal = _causal(pairs, truth).dropna(subset="beta")
        same_allele = causal["effect_allele"].astype(str) == causal["effect_allele_planted"].astype(str)
        causal["beta"] *= np.where(same_allele, 1, -1)
        by_type = causal.groupby("cell_type")
        correlations = {name: rows["effect"].corr(rows["beta"]) for name, rows in by_type if len(rows) > 2}
        table["effect_correlation"] = pd.Series(correlations, dtype=float)
    return table.reset_index()


def _causal(pairs: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """The pairs that were planted, with the truth's columns."""
    as_text = dict.fromkeys(PAIR, str)
    candidates = pairs[pairs["variant_id"].astype(str).isin(truth["variant_id"].astype(str))]
    return candidates.astype(as_text).merge(truth.astype(as_text), on=PAIR, suffixes=("", "_planted"))
