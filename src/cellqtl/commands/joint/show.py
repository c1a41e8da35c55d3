"""What `joint` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, gene_labels, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    egenes = result.genes[result.genes["is_egene"]]
    yield (f"{len(egenes):,} of {len(result.genes):,} tested genes have an eQTL in some cell type.")
    if len(egenes):
        yield (f"For {(egenes['best_test'] == 'shared').sum():,} of them, the types together say more than any alone.")
    yield from result.record["notes"]
    yield (f"joint.tsv is in {result.folder}.")


_SHOWN = {"gene": "gene", "variant_id": "lead variant", "n_cell_types": "cell types", "p_joint": "p joint", "q": "q"}

_SHOWN |= {"best_cell_type": "strongest in"}

_METHOD = (
    "For evidence in any cell type, a weighted sum of the cell types' donor scores was tested beside each type, "
    "with donors permuted jointly."
)


def section(folder: Path, record: dict[str, Any]) -> Section:
    columns = labelled(best_cell_type="string", n_cell_types="int64", p_joint="float64", q="float64", is_egene="bool")
    genes = read_result_table(folder / "joint.tsv", columns)
    egenes = genes[genes["is_egene"]].sort_values("p_joint").assign(gene=gene_labels)
    text = f"{len(egenes):,} of {len(genes):,} genes have a joint q-value of at most {record['settings']['fdr']:g}."
    hits = searchable(egenes, _SHOWN, "joint.tsv")
    return Section("All cell types together", [tag("p", text), hits], method=_METHOD)
