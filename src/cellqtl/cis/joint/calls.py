"""The columns of `joint.tsv` and `sharing.tsv` that depend on the FDR. They can be made again from the tables alone."""

from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.borrowing.calls import SURE_OF_SHARED, SURE_OF_SPECIFIC, call_active
from cellqtl.io.digest import sha256_of
from cellqtl.results.joint_tables import CELL_TYPE_PAIRS, JOINT, JOINT_TABLES, SHARING
from cellqtl.results.record import JointSummary
from cellqtl.settings.correction import Unguided
from cellqtl.significance.fdr import q_values


def write_calls(joint: pd.DataFrame, sharing: pd.DataFrame, rule: tuple[Unguided, float], folder: Path) -> JointSummary:
    """Call the eGenes and each cell type's active genes, by this correction and FDR, and write both tables.

    `folder` has `cell_type_pairs.tsv` already.
    """
    method, fdr = rule
    sharing = sharing.assign(is_active=False)
    for _, rows in sharing[sharing["lfsr"].notna()].groupby("cell_type"):
        # Not the run's own calls, which may be at another FDR, or by a rule that controls none.
        is_own_call = q_values(rows["p_gene"].to_numpy(np.float64), method=method).q <= fdr
        sharing.loc[rows.index, "is_active"] = call_active(rows["lfsr"].to_numpy(np.float64), is_own_call, fdr)
    SHARING.write(sharing, folder)

    corrected = q_values(joint["p_joint"].to_numpy(np.float64), method=method)
    is_egene = corrected.q <= fdr
    is_sure = [joint["prob_specific"] >= SURE_OF_SPECIFIC, joint["prob_shared"] >= SURE_OF_SHARED]
    labels = pd.Series(np.select(is_sure, ["specific", "shared"], "undetermined"), joint.index).where(is_egene)
    n_active = joint["gene_id"].map(sharing.groupby("gene_id")["is_active"].sum())
    JOINT.write(joint.assign(q=corrected.q, is_egene=is_egene, sharing=labels, n_active=n_active), folder)
    return JointSummary(
        fdr=fdr,
        fdr_method=method,
        pi0=corrected.pi0,
        notes=[corrected.note] if corrected.note else [],
        sha256={table.file: sha256_of(folder / table.file) for table in JOINT_TABLES},
    )


def write_calls_again(source: Path, genes: pd.DataFrame, rule: tuple[Unguided, float], folder: Path) -> JointSummary:
    """Write the three tables of `source` to `folder`, with new calls. Own calls are those of `genes`, a run's table."""
    CELL_TYPE_PAIRS.write(CELL_TYPE_PAIRS.read(source), folder)
    sharing = SHARING.read(source).drop(columns="is_own_call")
    own_calls = genes.loc[genes["is_egene"], ["gene_id", "cell_type"]].assign(is_own_call=True)
    sharing = sharing.merge(own_calls, how="left", on=["gene_id", "cell_type"])
    return write_calls(JOINT.read(source), sharing.assign(is_own_call=sharing["is_own_call"].notna()), rule, folder)
