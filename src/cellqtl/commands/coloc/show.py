"""What `coloc` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, gene_labels, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    yield from result.record["summary"]
    yield (f"coloc.tsv is in {result.folder}.")


_TYPES = labelled(signal="string", flag="string", direction="string", pp_h3="float64", pp_h4="float64")

_SHOWN = {"cell_type": "cell type", "gene": "gene", "signal": "signal", "pp_h3": "H3", "pp_h4": "H4"}

_SHOWN |= {"variant_id": "likeliest shared variant", "direction": "trait with more expression", "flag": "flag"}


def section(folder: Path, record: dict[str, Any]) -> Section:
    signals = read_result_table(folder / "coloc.tsv", _TYPES).dropna(subset="pp_h4")
    signals = signals.sort_values("pp_h4", ascending=False).assign(gene=gene_labels)
    parts = [tag("p", " ".join(record["summary"]))]
    if len(signals):
        parts.append(searchable(signals, _SHOWN, "coloc.tsv"))
    method = (
        "Colocalisation was tested from Bayes factors for each eGene and each of its credible sets, with one causal "
        "GWAS variant per region and the priors p1 = {p1:g}, p2 = {p2:g} and p12 = {p12:g}."
    )
    if "cautious_p12" in record["settings"]:
        method += " Signals were called colocalised only if they remained so with p12 at most {cautious_p12:g}."
    return Section("Colocalisation", parts, method=method.format(**record["settings"]))
