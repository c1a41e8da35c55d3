"""Corrects a mapped run over its genes again, from the candidate pairs that it stored."""

import numpy as np
import pandas as pd

from cellqtl.cis.correction import FdrRule, call_egenes, significant_pairs
from cellqtl.cis.references import References
from cellqtl.errors import InputError
from cellqtl.results.result import Result, read_genes
from cellqtl.results.tables import CANDIDATES, GENES, SIGNIFICANT_PAIRS
from cellqtl.results.thresholds import checked_against_pairs
from cellqtl.running.session import Session


def correct_run(session: Session, rule: FdrRule, references: References | None, run: Result | None = None) -> None:
    """Stage the two tables that depend on the correction, and bring the session's record up to date.

    They are made from a finished `run`, or else from the run that this session has just staged.
    """
    record, source = session.record, run.folder if run else session.folder.staged
    genes = read_genes(source, record)[GENES.names]
    tested = genes[genes["status"] == "tested"]
    reference, record["reference"] = None, None
    if references:
        session.progress("Reading the reference", 0)
        lookup = references.look_up(tested, run_folder=source)
        reference, record["reference"] = lookup.guides, lookup.record
        session.progress("Reading the reference", 1)
    new_columns, significant = [], []
    for path in sorted((source / CANDIDATES.file).glob("[!.]*.parquet")):
        candidates = pd.read_parquet(path)
        cell_type = str(candidates["cell_type"].iat[0])
        cell_type_genes = tested[tested["cell_type"] == cell_type]
        calls = call_egenes(cell_type_genes, cell_type, rule, reference)
        pairs, thresholds = significant_pairs(cell_type_genes, candidates, calls)
        if run:
            with_thresholds = cell_type_genes.assign(p_nominal_threshold=thresholds)
            thresholds = checked_against_pairs(run, cell_type, with_thresholds, pairs)
        new_columns.append(calls.columns.assign(p_nominal_threshold=thresholds))
        significant.append(pairs[SIGNIFICANT_PAIRS.names])
        record["cell_types"][cell_type] |= calls.record | {"n_significant_pairs": len(pairs)}
    if sum(map(len, new_columns)) != len(tested):
        raise InputError(f"{source / CANDIDATES.file} lacks files of the run. Restore them, or map again.")
    for name, column in pd.concat(new_columns or [pd.DataFrame()]).items():
        genes[name] = column.reindex(genes.index, fill_value=False if name == "is_egene" else np.nan)
    GENES.write(genes, session.folder.staged)
    SIGNIFICANT_PAIRS.write(pd.concat(significant or [pd.DataFrame()]), session.folder.staged)
