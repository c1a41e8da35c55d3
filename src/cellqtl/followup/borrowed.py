"""The calls of `sharing.tsv`, for analyses that start from them under `--borrowed`."""

from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.errors import InputError
from cellqtl.results.columns import BORROWED_EFFECT, FREQUENCY, VARIANT_NAMES
from cellqtl.results.folder import OutputFolder
from cellqtl.results.joint_tables import SHARING
from cellqtl.results.lineage import JOINT_COMMAND, RUN, joint_summary, result_id, sources_of
from cellqtl.results.record import read_record
from cellqtl.results.result import Result

_OF_THE_OWN_LEAD = ["tss_distance", "beta", "se", "p_nominal"]


def find_sharing_table(run: Result, out: Path) -> Path:
    """The run's `sharing.tsv`: in `out`, if `joint` wrote it there, or else in the run's folder."""
    for folder in (out, run.folder):
        OutputFolder(folder, JOINT_COMMAND).finish_interrupted_move()
        joint = read_record(folder / f"{JOINT_COMMAND}.json")
        is_of_run = joint and sources_of(joint.get("identity", {})).get(RUN) == result_id(run.folder, run.record)
        if (is_of_run or folder == run.folder) and joint_summary(folder):
            return folder / SHARING.file
    raise InputError(
        f"--borrowed needs {SHARING.file} and the other joint tables as cellqtl wrote them, and {run.folder} lacks "
        f"them. For a run of two cell types or more, `cellqtl joint {run.folder}` makes them."
    )


def active_genes(run: Result, sharing_file: Path) -> pd.DataFrame:
    """The rows of `genes.tsv` that have `is_active` in `sharing.tsv`, with their index.

    An own call is left as it is. Any other takes the variant of `sharing.tsv`, which its cell type may not have tested.
    It then has `borrowed_log2_afc`, and lacks the values that described the cell type's own lead.
    """
    keys = ["cell_type", "gene_id"]
    sharing = SHARING.read(sharing_file.parent, only=[*keys, *VARIANT_NAMES, "log2_afc", "is_active"])
    active = run.genes[keys].reset_index().merge(sharing[sharing["is_active"]], on=keys).set_index("index")
    genes = run.genes.loc[active.index].rename_axis(index=None)
    is_borrowed = ~genes["is_egene"]
    for name in VARIANT_NAMES:
        genes[name] = genes[name].mask(is_borrowed, active[name])
    genes.loc[is_borrowed, _OF_THE_OWN_LEAD] = np.nan
    # A variant's frequency is the same in every cell type, so any row that has the variant gives it.
    listed = pd.concat([table[["variant_id", FREQUENCY.name]] for table in (run.genes, run.significant_pairs)])
    frequencies = genes["variant_id"].map(listed.groupby("variant_id")[FREQUENCY.name].first())
    genes[FREQUENCY.name] = genes[FREQUENCY.name].mask(is_borrowed, frequencies)
    genes[BORROWED_EFFECT.name] = active["log2_afc"].where(is_borrowed)
    return genes


def signs_of_calls(genes: pd.DataFrame) -> np.ndarray:
    """1 or -1 for each call: the sign of its `beta` or, if it is only borrowed, of its posterior fold change."""
    effects = genes["beta"]
    if BORROWED_EFFECT.name in genes:
        effects = effects.fillna(genes[BORROWED_EFFECT.name])
    return np.sign(effects.to_numpy(np.float64))
