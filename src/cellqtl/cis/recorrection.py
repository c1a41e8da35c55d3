"""Corrects a mapped run over its genes again, from the candidate pairs that it stored."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.cis.correction import Method, judge_genes, significant_pairs
from cellqtl.cis.references import References
from cellqtl.errors import InputError
from cellqtl.io.tables import write_table
from cellqtl.results.files import CANDIDATES_FOLDER, GENES_FILE, SIGNIFICANT_PAIRS_FILE
from cellqtl.results.legacy_columns import GENES, SIGNIFICANT_PAIRS
from cellqtl.results.result import Result, read_genes
from cellqtl.results.thresholds import checked_against_pairs


def correct_run(
    source: Path,
    target: Path,
    record: dict[str, Any],
    method: Method,
    level: float,
    references: References | None,
    *,
    storey_lambda: float | None = None,
    finished: Result | None = None,
) -> None:
    """Write the two tables of a run that depend on the correction, and bring its `record` up to date.

    `finished` is the run in `source`, unless it is still being written.
    """
    genes = read_genes(source, record)[list(GENES)]
    tested = genes[genes["status"] == "tested"]
    reference, record["reference"] = look_up_guides(tested, references, source) if references else (None, None)
    judged, significant = [], []
    for path in sorted((source / CANDIDATES_FOLDER).glob("[!.]*.parquet")):
        candidates = pd.read_parquet(path)
        name = candidates["cell_type"].iat[0]
        own = tested[tested["cell_type"] == name]
        looked_up = None if reference is None else reference.loc[own.index]
        verdicts = judge_genes(own, name, method=method, level=level, reference=looked_up, storey_lambda=storey_lambda)
        pairs, thresholds = significant_pairs(own, candidates, verdicts)
        if finished:
            thresholds = checked_against_pairs(finished, name, own.assign(p_nominal_threshold=thresholds), pairs)
        judged.append(verdicts.columns.assign(p_nominal_threshold=thresholds))
        significant.append(pairs[list(SIGNIFICANT_PAIRS)])
        record["cell_types"][name] |= verdicts.record | {"n_significant_pairs": len(pairs)}
    if sum(map(len, judged)) != len(tested):
        raise InputError(f"{source / CANDIDATES_FOLDER} lacks files of the run. Restore them, or map again.")
    for name, column in pd.concat(judged or [tested[[]]]).items():
        genes[name] = column.reindex(genes.index, fill_value=False if name == "is_egene" else np.nan)
    write_table(genes, target / GENES_FILE)
    write_table(
        pd.concat(significant or [pd.DataFrame(columns=list(SIGNIFICANT_PAIRS))]), target / SIGNIFICANT_PAIRS_FILE
    )


def look_up_guides(
    genes: pd.DataFrame, references: References, folder: Path | None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """In a file that was selected on its p-values, our lead's own p-value is no fair guide."""
    found = references.look_up(genes, own_folder=folder)
    return found.table[["best_p"] if found.selected else ["p", "z"]], found.record
