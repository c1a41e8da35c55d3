"""Means and standard errors over the replicates of a comparison."""

import pandas as pd


def summarise(table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """The table of `summary.tsv` from that of `compare.tsv`. The columns `labels` tell its entries apart.

    `gain` is paired by cohort, so its standard error is the one by which to tell two workflows apart.
    """
    counted = "found" if "found" in table else "n_egenes"
    cohort = ["comparison", "design", "replicate", "cell_type"]
    is_first_workflow = table["workflow"] == table.groupby(["comparison", "design"])["workflow"].transform("first")
    baseline = table[cohort].merge(table[is_first_workflow], on=cohort, how="left")[counted].to_numpy()
    table = table.assign(gain=table[counted] - baseline)
    groups = table.drop(columns="replicate").groupby([*labels, "cell_type"], sort=False)
    means, errors = groups.mean(), groups.sem()
    columns = {"n_replicates": groups.size()}
    for name in means.columns:
        columns |= {name: means[name], f"{name}_se": errors[name]}
    return pd.DataFrame(columns).reset_index()
