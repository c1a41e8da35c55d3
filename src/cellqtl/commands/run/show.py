"""What `run`, `map` and `merge` print."""

import shlex
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cellqtl.reporting.checks import negative_control
from cellqtl.reporting.text import text_table
from cellqtl.reporting.view import View
from cellqtl.results.files import REPORT, is_own_report
from cellqtl.results.joint_results import (
    LABEL_MEANINGS,
    JointResults,
    advice_to_join,
    joint_results,
    n_mapped_cell_types,
    own_call_noun,
    sentence_case,
)
from cellqtl.results.result import Result

if TYPE_CHECKING:
    from cellqtl.cis.cluster.shards import Shard


def summary(outcome: "Result | Shard") -> Iterator[str]:
    folder = outcome.folder
    if not isinstance(outcome, Result):
        yield f"Shard {outcome.number}/{outcome.n_shards} is done. Once all are, run: cellqtl merge {folder}"
        return
    joint, n_cell_types = joint_results(folder), n_mapped_cell_types(outcome.record)
    if joint:
        yield from egene_lines(joint)
    yield _table(outcome, own_call_noun(n_cell_types))
    yield _own_call_rule(outcome, own_call_noun(n_cell_types))
    if joint:
        yield wrapped(joint.borrowing_rule())
    elif n_cell_types > 1:
        yield wrapped(advice_to_join(folder))
    if "cells" in outcome.record and (condition := outcome.record["cells"].get("condition")):
        yield wrapped(
            f"These effects are averages over the levels of {condition['column']}, whose baseline is "
            f"{condition['baseline']}. For the effect in each level, run:"
        )
        yield f"  cellqtl interact {shlex.quote(str(folder))} --with {shlex.quote(condition['column'])}"
    if outcome.settings.shuffle_donors:
        control = negative_control(View(outcome))
        yield wrapped(f"This is a negative control with shuffled genotypes: {control.outcome}. {control.detail}")
    yield f"The results are in {folder}; genes.tsv gives the reason for each gene that was not tested."
    if is_own_report(folder / REPORT):
        yield f"Open {folder / REPORT} to see what was found, and whether to trust it."


def egene_lines(joint: JointResults) -> Iterator[str]:
    """The headline of a study of several cell types, and an empty line."""
    yield joint.headline()
    if len(joint.egenes):
        yield joint.label_counts()
        yield wrapped(LABEL_MEANINGS)
    yield ""


def wrapped(text: str) -> str:
    return textwrap.fill(text, width=120, break_on_hyphens=False)


def _table(run: Result, noun: str) -> str:
    counts = run.summary
    n_genes = [sum(cell_type["genes"].values()) for cell_type in run.record["cell_types"].values()]
    counts.insert(5, "n_not_tested", n_genes - counts["n_tested"])
    headings = ["cell type", "donors", "samples", "factors", "genes tested", "not tested", f"{noun}s"]
    if "n_borrowed_calls" in counts:
        headings.append("borrowed calls")
    return text_table(headings, counts.to_numpy(object).tolist())


def _own_call_rule(run: Result, noun: str) -> str:
    fdr, subject = run.settings.fdr, sentence_case(f"{noun}s")
    scope = " within a cell type" if n_mapped_cell_types(run.record) > 1 else ""
    if run.settings.fdr_method == "local":
        return f"{subject} have a pair with a local FDR under {fdr}. This does not control the FDR over genes."
    if any(cell_type["n_egenes"] for cell_type in run.record["cell_types"].values()):
        return f"{subject} have a q-value of at most {fdr}{scope}."
    return f"There are no {noun}s: no gene has a q-value of at most {fdr}{scope}."
