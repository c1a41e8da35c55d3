"""Allele-specific replication."""

from pathlib import Path
from typing import Any

from cellqtl.io.results import read_result_table
from cellqtl.reporting.markup import Section, note, table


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
