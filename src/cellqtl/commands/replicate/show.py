"""What `replicate` prints, and its section of the report."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.figures.chart import bars
from cellqtl.reporting.markup import Section, note, row, table
from cellqtl.reporting.text import text_table
from cellqtl.results.files import read_result_table

_REASONS = {
    "n_gene_absent": "the reference lacks the gene",
    "n_gene_ambiguous": "the gene's name fits several genes",
    "n_variant_absent": "it has the gene, but not our lead variant",
    "n_allele_mismatch": "it has other alleles at the lead's position",
    "n_not_tested": "it lists the pair without a test",
    "n_ambiguous": "it has several results for the pair",
    "n_no_sign": "its effect cannot be tied to an allele (these do count for pi1; see --reference-columns)",
}


def summary(result: Any) -> Iterator[str]:
    summary = result.summary
    if result.pairs.empty:
        yield (f"The run has no eGenes, so there is nothing to replicate. The tables in {result.folder} list none.")
        return
    yield text_table(
        ["cell type", "eGenes", "testable", "replicated", "rate", "opposite", "pi1", "effect r"],
        [
            [
                row.cell_type,
                *map(int, (row.n_egenes, row.n_testable, row.n_replicated)),
                _number(row.replication_rate, ".1%"),
                int(row.n_opposite),
                _number(row.pi1, ".2f"),
                _number(row.effect_correlation, ".2f"),
            ]
            for row in summary.itertuples()
        ],
    )
    level = result.record["settings"]["replication_fdr"]
    yield (f"An eGene replicates if its lead has an FDR under {level} in the reference, and the same sign.")
    for column, reason in _REASONS.items():
        if n := int(summary[column].sum()):
            yield (f"For {n:,}, {reason}.")
    yield from result.record["notes"]
    yield (f"replication.tsv, its summary and the rates by rank are in {result.folder}.")


def _number(value: float, style: str) -> str:
    return "NA" if math.isnan(value) else format(value, style)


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
