"""Rewrites the tables of docs/papers.md from the output of `cellqtl compare --paper all --out DIR`.

Usage: python -m benchmarks.power.papers DIR. Read the text around the tables afterwards: it is not rewritten.
"""

import re
import sys
from pathlib import Path

import pandas as pd

PAGE = Path(__file__).parents[2] / "docs" / "papers.md"
COLUMNS = {
    "found": ("true eGenes", 0),
    "gain": ("gain", 1),
    "causal_power": ("power", 3),
    "empirical_fdr": ("empirical FDR", 3),
    "effect_correlation": ("effect correlation", 3),
}


def markdown(summary: pd.DataFrame) -> str:
    labels = ["design", "workflow"] if summary["design"].nunique() > 1 else ["workflow"]
    header = [*labels, *(title for title, _ in COLUMNS.values())]
    lines = [header, ["---"] * len(labels) + ["--:"] * len(COLUMNS)]
    first = summary["design"] != summary["design"].shift()
    for is_first, row in zip(first, summary.to_dict("records"), strict=True):
        cells = {name: f"{row[name]:.{n}f} ± {row[f'{name}_se']:.{n}f}" for name, (_, n) in COLUMNS.items()}
        lines.append([*(row[label] for label in labels), *(cells | ({"gain": ""} if is_first else {})).values()])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main(folder: Path) -> None:
    summary = pd.read_csv(folder / "summary.tsv", sep="\t")
    summary = summary[summary["workflow"] != "cellqtl's defaults"]
    summary["workflow"] = summary["workflow"].str.removeprefix("'")
    page = re.sub(r"means of \d+ replicates", f"means of {summary['n_replicates'].min()} replicates", PAGE.read_text())
    for name, rows in summary.groupby("comparison"):
        page = re.sub(rf"(?<=<!-- {name} -->\n)(\|.*\n)*", markdown(rows), page)
    PAGE.write_text(page)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
