"""The eGenes with several independent eQTLs."""

from pathlib import Path
from typing import Any

from cellqtl.io.results import read_result_table
from cellqtl.reporting.follow_ups import labelled
from cellqtl.reporting.markup import Section, gene_labels, searchable, tag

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
