"""Means and standard errors over the replicates of a comparison."""

from pathlib import Path

import pandas as pd

from cellqtl.results.files import read_result_table


def summarise(table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """`gain` is the true eGenes, or without a truth all eGenes, beyond those of the first workflow on the same cohort.

    It is paired, so its error is the one by which to tell two workflows apart.
    """
    counted = "found" if "found" in table else "n_egenes"
    cohort = ["comparison", "design", "replicate", "cell_type"]
    first = table[table["workflow"] == table.groupby(cohort[:2])["workflow"].transform("first")]
    baseline = table[cohort].merge(first[[*cohort, counted]], on=cohort, how="left")[counted].to_numpy()
    table = table.assign(gain=table[counted] - baseline)
    groups = table.drop(columns="replicate").groupby([*labels, "cell_type"], sort=False)
    means, errors = groups.mean(), groups.sem()
    columns = {"n_replicates": groups.size()}
    for name in means:
        columns |= {name: means[name], f"{name}_se": errors[name]}
    return pd.DataFrame(columns).reset_index()


def read_measures(path: Path, labels: list[str]) -> pd.DataFrame:
    text = dict.fromkeys([*labels, "cell_type"], "string")
    table = read_result_table(path, text)
    for name in table.columns.difference(list(text)):
        is_count = table[name].str.isdigit().all()
        table[name] = table[name].replace("NA", "nan").astype("int64" if is_count else "float64")
    return table
