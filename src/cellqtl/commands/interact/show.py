"""What `interact` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, gene_labels, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    tests, trait = result.tests, result.record["settings"]["with_"]
    if len(tests):
        n_tested = (tests["status"] == "tested").sum()
        yield (f"{tests['is_interaction'].sum():,} of {n_tested:,} tests show an effect that depends on {trait}.")
    else:
        yield ("The run has no eGenes, so there is no lead to test.")
    yield from result.record["notes"]
    yield (f"interactions.tsv is in {result.folder}.")


_FILE = "interactions.tsv"

_COLUMNS = labelled(other_cell_type="string", term="string", is_interaction="bool")

_COLUMNS |= dict.fromkeys(["difference", "p_interaction", "q"], "float64")

_SHOWN = {"cell_type": "cell type", "gene": "gene", "variant_id": "variant", "effect_allele": "effect allele"}

_SHOWN |= {"other_cell_type": "against", "term": "term", "difference": "difference", "p_interaction": "p", "q": "q"}

_TYPES = (
    "Each lead's allelic fold change was compared between cell types with errors clustered by family, conditional on "
    "the lead having been chosen."
)

_TRAIT = (
    "Genotype by trait was tested on untransformed expression, with both main effects and errors clustered by family"
)

_WINDOW = "; gene-level p-values came from flipping the signs of families' scores."


def section(folder: Path, record: dict[str, Any]) -> Section:
    settings = record["settings"]
    trait = settings["with_"]
    tests = read_result_table(folder / _FILE, _COLUMNS).query("status == 'tested'")
    hits = tests[tests["is_interaction"]].sort_values("p_interaction").assign(gene=gene_labels)
    text = f"{len(hits):,} of {len(tests):,} tests against {trait} have a q-value of at most {settings['fdr']:g}."
    method = _TYPES if "other_cell_type" in tests else _TRAIT + ("." if settings["leads"] else _WINDOW)
    table = searchable(hits, {name: heading for name, heading in _SHOWN.items() if name in hits}, _FILE)
    return Section("Interactions", [tag("p", text), table], method=method)
