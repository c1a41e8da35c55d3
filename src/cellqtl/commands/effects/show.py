"""What `effects` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, gene_labels, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    estimated = result.effects["status"] == "estimated"
    if len(estimated):
        yield (f"Estimated {estimated.sum():,} of {len(estimated):,} fold changes, one for each lead and cell type.")
    else:
        yield ("The run has no eGenes, so there is no effect to estimate.")
    yield (f"effects.tsv is in {result.folder}.")


_FILE = "effects.tsv"

_TYPES = labelled(lead_cell_type="string", log2_afc="float64", se="float64")

_SHOWN = {"gene": "gene", "variant_id": "lead variant", "effect_allele": "effect allele", "lead_cell_type": "found in"}

_SHOWN |= {"cell_type": "cell type", "log2_afc": "log2 fold change", "se": "se"}

_METHOD = (
    "Allelic fold changes were fitted to abundances by quasi-likelihood, with the known covariates, principal "
    "components learnt without the gene, and standard errors clustered by donor, with close relatives in one cluster."
)


def section(folder: Path, record: dict[str, Any]) -> Section:
    effects = read_result_table(folder / _FILE, _TYPES).query("status == 'estimated'").assign(gene=gene_labels)
    text = f"{len(effects):,} fold changes were estimated. A lead's is biased away from 0 in the type that found it."
    table = searchable(effects, _SHOWN, _FILE)
    return Section("Allelic fold changes", [tag("p", text), table], method=_METHOD)
