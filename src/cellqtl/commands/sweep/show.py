"""What `sweep` prints."""

from collections.abc import Iterator

import pandas as pd

from cellqtl.reporting.text import text_table
from cellqtl.results.joint_results import own_call_noun, sentence_case


def summary(curves: pd.DataFrame) -> Iterator[str]:
    rows = []
    for cell_type, curve in curves.groupby("cell_type"):
        labels = [f"{row['n_egenes']:,} ({row['n_factors']})" for _, row in curve.iterrows()]
        auto, greedy, best = (curve[column].argmax() for column in ("is_auto", "is_greedy", "n_egenes"))
        rows.append([cell_type, labels[0], labels[auto], labels[greedy], labels[best]])
    yield sentence_case(f"{own_call_noun(len(rows))}s, with the number of factors in brackets:")
    yield text_table(["cell type", "none", "auto", "greedy", "most"], rows)
    yield "The table and the plot are in the output folder."
