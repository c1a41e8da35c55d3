"""`replicate`: a finished run's eGenes in other studies."""

import filecmp
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellqtl.cis.references import References, build_of_run, open_references
from cellqtl.commands.replicate.settings import ReplicateSettings
from cellqtl.commands.replicate.statistics import correlation, pi1, rank_groups, replication_q
from cellqtl.errors import InputError
from cellqtl.followup.legacy import LEAD, FollowUp, run_files, stage_table
from cellqtl.io.sumstats.matching import STATUSES
from cellqtl.results.files import PAIRS_FOLDER, read_result_table
from cellqtl.results.legacy_columns import GENES
from cellqtl.results.result import Result, open_result
from cellqtl.running.digests import fingerprints_of
from cellqtl.running.session import Launch, Progress, Session
from cellqtl.settings.references import OTHER_CELL_TYPES

_PAIRS = (
    {name: GENES[name] for name in ("cell_type", *LEAD, "beta", "se", "p_nominal", "p_gene", "q")}
    | {"rank": "int64", "status": "string", "n_references": "int64"}
    | dict.fromkeys(("beta_reference", "se_reference", "z_reference", "p_reference", "q_reference"), "float64")
    | {"outcome": "string"}
)
_RATES = dict.fromkeys(("n_egenes", "n_testable", "n_replicated", "n_opposite"), "int64") | dict.fromkeys(
    ("replication_rate", "same_sign_rate", "pi1", "effect_correlation", "z_correlation"), "float64"
)
UNTESTABLE = [f"n_{reason}" for reason in ("no_sign", *STATUSES[1:])]
_FILES = {
    "replication.tsv": _PAIRS,
    "replication_summary.tsv": {"cell_type": "string"} | _RATES | dict.fromkeys(UNTESTABLE, "int64"),
    "replication_by_rank.tsv": {"cell_type": "string", "first_rank": "int64", "last_rank": "int64"} | _RATES,
}
_SELECTED = (
    "The reference lists only leads or significant pairs. eGenes whose lead it lacks count as not replicated, so the "
    "rate is a lower bound. pi1, signs and correlations need a file of all pairs."
)
_SAME_RUN = "The other cell types have the same donors, so this shows sharing, and is no independent replication."


@dataclass(frozen=True)
class Replication(FollowUp):
    pairs: pd.DataFrame = field(repr=False)
    """A row per eGene and cell type."""
    summary: pd.DataFrame
    by_rank: pd.DataFrame = field(repr=False)


def replicate(folder: Path | str | None = None, *, progress: Progress | None = None, **options: Any) -> Replication:
    """Look each eGene's lead up in other studies. The keywords are the flags of `cellqtl replicate`."""
    settings = ReplicateSettings.resolve(folder=folder, **options)
    with Launch("replicate", settings, progress) as launch:
        run = open_result(settings.folder)
        references = open_references(settings, build=build_of_run(run.record))
        _require_usable(references, run)
        inputs = {"run": run_files(run.folder), "reference_files": references.files}
        launch.write(lambda session: _write(session, run, references, settings), inputs=inputs, outputs=list(_FILES))
    tables = (read_result_table(settings.out / name, columns) for name, columns in _FILES.items())
    return Replication.of(launch, *tables)


def _require_usable(references: References, run: Result) -> None:
    for source in references.sources:
        if not (
            source.pairs.columns.has_variants and source.pairs.columns.by_role.keys() & {"p", "neg_log10_p", "z", "se"}
        ):
            raise InputError(
                f"{source.path} has no results of single variants, which replication needs. Name their columns with "
                "--reference-columns, such as variant_id=SNP p=PVAL, or chrom=CHR pos=BP p=PVAL."
            )
    own = [run.folder / name for name in run.record["files"] if name.startswith(PAIRS_FOLDER)][:1]
    is_own_run = Path(OTHER_CELL_TYPES) in references.settings.reference
    for file, ours in product(references.files, own):
        is_own_run |= file.resolve() == ours.resolve()
        if file.resolve() != ours.resolve() and filecmp.cmp(file, ours, shallow=False):
            raise InputError(f"{file} is from this very mapping. To compare cell types, give {OTHER_CELL_TYPES}.")
    guides = (run.record.get("reference") or {}).get("references", [])
    hashes = {(file["bytes"], file["sha256"]) for file in run.record["inputs"].get("reference", []) if file["path"]}
    alike = [file for file in references.files if file.stat().st_size in dict(hashes)]
    if (is_own_run and any(guide["same_run"] for guide in guides)) or any(
        (file["bytes"], file["sha256"]) in hashes for file in fingerprints_of(alike)
    ):
        raise InputError(
            f"This reference helped to choose the eGenes of {run.folder}, so they would replicate in it by design. "
            "Give another --reference, or correct the run without it."
        )


def _write(session: Session, run: Result, references: References, settings: ReplicateSettings) -> None:
    # All leads, since more of them show better what kind of file it is and on which build.
    leads = run.genes[run.genes["status"] == "tested"]
    pairs = leads[leads["is_egene"]].sort_values(["p_gene", "p_nominal"], kind="stable")
    notes: list[str] = []
    selected = False
    if len(pairs):
        with session.stage("looking up"):
            lookup = references.look_up(leads, own_folder=run.folder)
        selected = lookup.selected
        found = lookup.table.loc[pairs.index]
        pairs = pairs.assign(
            status=found["status"],
            n_references=found["n_studies"],
            p_reference=found["p" if settings.independent_references and not selected else "p_shared"],
            **{f"{name}_reference": found[name] for name in ("beta", "se", "z")},
        )
        session.record["lookup"] = lookup.record
        notes += [_SELECTED] * selected + [_SAME_RUN] * any(own["same_run"] for own in lookup.record["references"])
    pairs = pairs.reindex(columns=list(_PAIRS))

    judged, summary, by_rank = [], [], []
    for name in run.genes["cell_type"].unique():
        own = _judge(pairs[pairs["cell_type"] == name], level=settings.replication_fdr, selected=selected)
        reasons = own["status"].mask((own["status"] == "matched") & own["z_reference"].isna(), "no_sign")
        summary.append(
            {"cell_type": name}
            | _rates(own, selected=selected)
            | {column: int((reasons == column.removeprefix("n_")).sum()) for column in UNTESTABLE}
        )
        by_rank += [
            {"cell_type": name, "first_rank": rows[0] + 1, "last_rank": rows[-1] + 1}
            | _rates(own.iloc[rows], selected=selected)
            for rows in rank_groups(len(own))
        ]
        if len(own):
            judged.append(own)
            if not selected and (note := pi1(own["p_reference"].to_numpy(np.float64))[1]):
                notes.append(f"{name}: {note}")
    session.record["notes"] = notes
    tables = [pd.concat(judged) if judged else pairs, pd.DataFrame(summary), pd.DataFrame(by_rank)]
    for (name, columns), table in zip(_FILES.items(), tables, strict=True):
        stage_table(session, table.reindex(columns=list(columns)), name)


def _judge(pairs: pd.DataFrame, *, level: float, selected: bool) -> pd.DataFrame:
    """One cell type's eGenes, the strongest first, with their verdicts."""
    p, z, beta = pairs[["p_reference", "z_reference", "beta"]].to_numpy(np.float64).T
    q = replication_q(p, selected=selected)
    outcome = np.select(
        [np.isnan(p) & selected & ~np.isnan(z).all(), np.isnan(z), q >= level, z * beta > 0],
        ["not_listed", "not_testable", "not_significant", "replicated"],
        "opposite_sign",
    )
    return pairs.assign(rank=np.arange(len(pairs)) + 1, q_reference=np.where(np.isnan(p), np.nan, q), outcome=outcome)


def _rates(pairs: pd.DataFrame, *, selected: bool) -> dict[str, float]:
    n_testable, n_replicated = (pairs["outcome"] != "not_testable").sum(), (pairs["outcome"] == "replicated").sum()
    rates = {
        "n_egenes": len(pairs),
        "n_testable": n_testable,
        "n_replicated": n_replicated,
        "n_opposite": (pairs["outcome"] == "opposite_sign").sum(),
        "replication_rate": n_replicated / n_testable if n_testable else np.nan,
    }
    if selected:  # what is listed was chosen for being strong, which would raise each figure below
        return rates
    columns = ["beta", "se", "p_reference", "z_reference", "beta_reference"]
    beta, se, p, z, their_beta = pairs[columns].to_numpy(np.float64).T
    return rates | {
        "same_sign_rate": np.count_nonzero(z * beta > 0) / n_testable if n_testable else np.nan,
        "pi1": pi1(p)[0],
        "effect_correlation": correlation(beta, their_beta),
        "z_correlation": correlation(beta / se, z),
    }
