"""What `conditional` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, gene_labels, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    if result.signals.empty:
        yield ("The run has no eGenes, so there are no signals.")
    for name, signals in result.signals.groupby("cell_type"):
        ranks, threshold = signals["rank"], result.record["thresholds"][name]
        yield (
            f"{name}: {len(ranks):,} signals in {(ranks == 1).sum():,} eGenes; "
            f"{(ranks == 2).sum():,} have more than one at a gene-level p of {threshold:.2g}."
        )
    yield (f"conditional_signals.tsv is in {result.folder}.")


_TITLE = "Independent signals"

_FILE = "conditional_signals.tsv"

_TYPES = labelled(rank="int64", n_signals="int64", beta="float64", se="float64", p_gene="float64")

_SHOWN = {"cell_type": "cell type", "gene": "gene", "rank": "rank", "variant_id": "lead variant"}

_SHOWN |= {"effect_allele": "effect allele", "beta": "beta", "se": "se", "p_gene": "p gene"}

_METHOD = (
    "Each eGene's independent signals were found by forward and backward selection, repeating the gene-level "
    "test with the other leads as covariates and the variance components refitted without their effects."
)


def section(folder: Path, record: dict[str, Any]) -> Section:
    signals = read_result_table(folder / _FILE, _TYPES)
    if signals.empty:
        return Section(_TITLE, [tag("p", "The run has no eGenes, so there are no signals.")])
    ranks = signals["rank"]
    text = f"{(ranks == 2).sum():,} of {(ranks == 1).sum():,} eGenes have several signals, counting each cell type."
    several = signals[signals["n_signals"] > 1].assign(gene=gene_labels)
    hits = [searchable(several, _SHOWN, _FILE)] if len(several) else []
    return Section(_TITLE, [tag("p", text), *hits], method=_METHOD)
