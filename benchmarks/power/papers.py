"""Turn the output of `cellqtl compare --paper ...` into the tables of docs/evidence/papers.md.

That page gives the two commands whose folders this script reads. Its prose about the tables is not updated.
"""

from pathlib import Path

import pandas as pd

from benchmarks.shared import script
from benchmarks.shared.pages import Sections, table

MEASURES = {
    "found": ("true eGenes", 0),
    "gain": ("gain", 1),
    "causal_power": ("power", 3),
    "empirical_fdr": ("empirical FDR", 3),
    "effect_correlation": ("effect correlation", 3),
}
"""By column of `summary.tsv`: its title in the page, and its decimals."""


def read_summary(folder: str) -> pd.DataFrame:
    summary = pd.read_csv(Path(folder) / "summary.tsv", sep="\t")
    # cellqtl writes a quote before a name such as "+ cfdr", which a spreadsheet would take for a formula.
    return summary.assign(workflow=summary["workflow"].str.removeprefix("'"))


def paragraphs(comparison: pd.DataFrame) -> list[str]:
    rows = []
    for design, workflows in comparison.groupby("design", sort=False):
        for number, workflow in enumerate(workflows.to_dict("records")):
            row = {"design": design} if comparison["design"].nunique() > 1 else {}
            row["workflow"] = workflow["workflow"]
            for name, (title, decimals) in MEASURES.items():
                row[title] = f"{workflow[name]:.{decimals}f} ± {workflow[f'{name}_se']:.{decimals}f}"
            if number == 0:  # the gain is over this workflow
                row["gain"] = ""
            rows.append(row)
    return [table(rows), f"Means of {comparison['n_replicates'].min()} replicates."]


def comparisons(folder: str = "build/papers") -> Sections:
    for name, comparison in read_summary(folder).groupby("comparison", sort=False):
        yield f"paper-{name}", paragraphs(comparison)


def ldvae(folder: str = "build/papers-ldvae") -> Sections:
    """LDVAE has fewer replicates, so it stands beside the other methods' results on those same cohorts."""
    summary = read_summary(folder)
    workflow = summary["workflow"]
    is_shown = (workflow == "no factors") | workflow.str.endswith(" 10") | workflow.str.startswith("ldvae")
    yield "paper-ldvae", paragraphs(summary[is_shown])


if __name__ == "__main__":
    script.main(comparisons, ldvae)
