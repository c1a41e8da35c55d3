"""Variants against distant genes."""

from pathlib import Path
from typing import Any

from cellqtl.io.results import read_result_table
from cellqtl.reporting.follow_ups import labelled
from cellqtl.reporting.markup import Section, gene_labels, searchable, tag

_FILE = "trans_significant.tsv"
_SHOWN = {"cell_type": "cell type", "gene": "gene", "variant_id": "best variant", "effect_allele": "effect allele"}
_SHOWN |= {"beta": "beta", "p_robust": "p robust"}
_CAUTION = "Factors can absorb trans effects, and reads mapped to the wrong one of two similar genes mimic them."


def section(folder: Path, record: dict[str, Any]) -> Section:
    settings = record["settings"]
    pairs = read_result_table(folder / _FILE, labelled(beta="float64", p_robust="float64"))
    best = pairs.sort_values("p_robust").drop_duplicates(["cell_type", "gene_id"]).assign(gene=gene_labels)
    n_tests = sum(counts["n_tests"] for counts in record["cell_types"].values())
    text = f"{len(pairs):,} of {n_tests:,} pairs are significant, in {best['gene_id'].nunique():,} genes. {_CAUTION}"
    correction = "Benjamini-Hochberg" if settings["correction"] == "bh" else "Bonferroni"
    method = (
        f"Variants over {settings['distance']:,} bases from a gene were tested under its null model by t tests, with "
        f"a saddlepoint correction for skewed donor scores and a {correction} correction at {settings['alpha']:g} "
        "within each cell type."
    )
    hits = searchable(best, _SHOWN, _FILE)
    return Section("Trans-eQTLs", [tag("p", text), hits], method=method)
