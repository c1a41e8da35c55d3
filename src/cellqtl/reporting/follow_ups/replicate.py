"""Replication in other studies."""

from pathlib import Path
from typing import Any

from cellqtl.figures.chart import bars
from cellqtl.io.results import read_result_table
from cellqtl.reporting.markup import Section, note, row, table

_NUMBERS = {"n_egenes": "eGenes", "n_testable": "testable", "n_replicated": "replicated", "n_opposite": "opposite sign"}
_NUMBERS |= {"same_sign_rate": "share with the same sign", "pi1": "pi1", "effect_correlation": "correlation of effects"}


def section(folder: Path, record: dict[str, Any]) -> Section:
    columns = {"cell_type": "string"} | dict.fromkeys([*_NUMBERS, "replication_rate"], "float64")
    summary = read_result_table(folder / "replication_summary.tsv", columns)
    rates = 100 * summary["replication_rate"]
    labels = [f"{rate:.0f}%" if n else "none testable" for rate, n in zip(rates, summary["n_testable"], strict=True)]
    chart = bars("eGenes that replicate", "% of those testable", list(summary["cell_type"]), {"": rates}, labels)
    references = ", ".join(Path(path).name for path in record["settings"]["reference"])
    content = [
        note(f"In {references}, with the same sign and q below {record['settings']['replication_fdr']:g}."),
        *map(note, record["notes"]),
        row(chart),
        table(["cell type", *_NUMBERS.values()], summary[["cell_type", *_NUMBERS]].itertuples(index=False)),
    ]
    return Section("Replication", content, is_check=True)
