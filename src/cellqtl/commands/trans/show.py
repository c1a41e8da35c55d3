"""What `trans` prints, and its section of the report."""

from collections.abc import Iterator
from pathlib import Path

from cellqtl.commands.trans.settings import TransSettings
from cellqtl.commands.trans.tables import PAIRS, SIGNIFICANT, Trans, TransRecord
from cellqtl.reporting.listing import listing
from cellqtl.reporting.markup import Section, tag
from cellqtl.results.joint_results import call_noun

_SHOWN = ["gene_id", "cell_type", "variant_id", "beta", "se", "p_robust"]
_CAUTION = "Factors can absorb trans effects, and reads mapped to the wrong one of two similar genes mimic them."


def summary(outcome: Trans) -> Iterator[str]:
    settings = TransSettings.as_recorded(outcome.record["settings"])
    noun = call_noun(outcome.folder, outcome.record["settings"])
    for name, counts in outcome.record["cell_types"].items():
        if counts["n_tests"]:
            yield (
                f"{name}: {counts['n_significant']:,} significant pairs, and {counts['n_pairs']:,} with p at most "
                f"{settings.threshold:g}, in {counts['n_tests']:,} tests of {counts['n_variants']:,} variants and "
                f"{counts['n_genes']:,} genes."
            )
        else:
            chosen = f"{noun}'s lead variant" if settings.leads else "variant"
            yield f"{name}: no {chosen} passes the filters and lies over {settings.distance:,} bases from a gene."
        if counts["n_sparse_genes"]:
            yield f"{name}: --max-zeros left out {counts['n_sparse_genes']:,} of its genes."
    yield f"{PAIRS.file} and {SIGNIFICANT.file} are in {outcome.folder}."


def section(folder: Path, record: TransRecord) -> Section:
    settings, pairs = TransSettings.as_recorded(record["settings"]), SIGNIFICANT.read(folder)
    n_tests = sum(counts["n_tests"] for counts in record["cell_types"].values())
    text = f"{len(pairs):,} of {n_tests:,} pairs are significant, in {pairs['gene_id'].nunique():,} genes."
    correction = "Benjamini-Hochberg" if settings.correction == "bh" else "Bonferroni"
    method = (
        f"Variants over {settings.distance:,} bases from a gene were tested under its null model by t tests, with "
        f"a saddlepoint correction for skewed donor scores and a {correction} correction at {settings.alpha:g} "
        "within each cell type."
    )
    rows = listing("Significant trans pairs", pairs, SIGNIFICANT, _SHOWN, order="p_robust", note=_CAUTION)
    return Section("Trans-eQTLs", [tag("p", text), rows], method=method)
