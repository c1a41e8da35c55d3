"""What `finemap` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    record = result.record
    if record["n_egenes"]:
        yield (
            f"{record['n_egenes_with_sets']:,} of {record['n_egenes']:,} eGenes have a credible set. "
            f"Sets in all: {record['n_sets']:,}."
        )
    else:
        yield ("The run has no eGenes, so there is nothing to fine-map.")
    yield (f"credible_sets.tsv and finemap_variants.parquet are in {result.folder}.")


_FILE = "credible_sets.tsv"

_TYPES = labelled(credible_set="int64", pip="float64", purity="float64")

_SHOWN = {"cell_type": "cell type", "gene_id": "gene", "credible_set": "set", "size": "variants"}

_SHOWN |= {"variant_id": "likeliest variant", "pip": "its PIP", "purity": "purity"}


def section(folder: Path, record: dict[str, Any]) -> Section:
    settings = record["settings"]
    method = (
        f"eGenes were fine-mapped by SuSiE under the run's model, with up to {settings['max_effects']} effects; "
        f"{100 * settings['coverage']:g}% credible sets of purity {settings['min_purity']:g} or more are reported."
    )
    if not record["n_egenes"]:
        return Section("Fine-mapping", [tag("p", "The run has no eGenes, so there is nothing to fine-map.")])
    members, keys = read_result_table(folder / _FILE, _TYPES), ["cell_type", "gene_id", "credible_set"]
    sets = members.assign(size=members.groupby(keys)["pip"].transform("size")).drop_duplicates(keys)
    sets = sets.sort_values("pip", ascending=False, kind="stable")
    text = f"{record['n_egenes_with_sets']:,} of {record['n_egenes']:,} eGenes have a credible set."
    listed = searchable(sets, _SHOWN, _FILE)
    return Section("Fine-mapping", [tag("p", text), listed], method=method)
