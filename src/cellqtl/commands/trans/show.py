"""What `trans` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cellqtl.reporting.markup import Section, gene_labels, labelled, searchable, tag
from cellqtl.results.files import read_result_table


def summary(result: Any) -> Iterator[str]:
    settings = result.record["settings"]
    for name, counts in result.record["cell_types"].items():
        if counts["n_tests"]:
            yield (
                f"{name}: {counts['n_significant']:,} significant pairs, and {counts['n_pairs']:,} with p at most "
                f"{settings['threshold']:g}, in {counts['n_tests']:,} tests of {counts['n_variants']:,} variants and "
                f"{counts['n_genes']:,} genes."
            )
        else:
            chosen = "eGene's lead variant" if settings["leads"] else "variant"
            yield (f"{name}: no {chosen} passes the filters and lies over {settings['distance']:,} bases from a gene.")
        if counts["n_sparse_genes"]:
            yield (f"{name}: {counts['n_sparse_genes']:,} sparse genes were left out (--max-zeros).")
    yield (f"trans_pairs.tsv.gz and trans_significant.tsv are in {result.folder}.")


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
