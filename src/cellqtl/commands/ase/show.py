"""What `ase` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, note, table
from cellqtl.reporting.text import text_table
from cellqtl.results.files import read_result_table


def summary(table: Any) -> Iterator[str]:
    rows = []
    for name, genes in table.groupby("cell_type"):
        tested = genes[genes["status"] == "tested"]
        hits = (tested["same_sign"], tested["q"] < table.attrs["fdr"], tested["replicates"])
        shown = [f"{hit.sum():,} ({hit.mean():.0%})" if len(tested) else "-" for hit in hits]
        rows.append([name, len(genes), len(tested), *shown])
    yield text_table(["cell type", "eGenes", "tested", "same sign", f"q < {table.attrs['fdr']:g}", "replicate"], rows)
    reasons = table["status"][table["status"] != "tested"].value_counts()
    if len(reasons):
        yield ("Not tested: " + ", ".join(f"{count:,} {reason}" for reason, count in reasons.items()) + ".")
    yield (f"Each gene's result is in {table.attrs['path']}.")


def section(folder: Path, record: dict[str, Any]) -> Section:
    genes = read_result_table(folder / "ase.tsv", {"cell_type": "string", "same_sign": "bool", "replicates": "bool"})
    counts = genes.assign(n=1, tested=genes["status"] == "tested").groupby("cell_type", sort=False)
    rows = counts[["n", "tested", "same_sign", "replicates"]].sum().itertuples()
    content = [
        note(
            "In heterozygous donors, a real eQTL gives more reads from one haplotype. By chance, half would have the "
            f"same sign. An eQTL replicates with that sign and q below {record['settings']['fdr']:g}."
        ),
        table(["cell type", "eGenes", "tested", "same sign", "replicated"], rows),
    ]
    return Section("Allele-specific expression", content, is_check=True)
