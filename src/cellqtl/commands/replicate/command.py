"""`replicate`: whether a finished run's eQTLs hold in other studies."""

import filecmp
from pathlib import Path

import numpy as np
import pandas as pd

from cellqtl.cis.references import Lookup, open_references
from cellqtl.commands.replicate.settings import ReplicateSettings
from cellqtl.commands.replicate.statistics import correlation, pi1, rank_groups, replication_q
from cellqtl.commands.replicate.tables import BY_RANK, LEADS, SUMMARY, WHY_NOT_TESTABLE, ReplicateRecord, Replication
from cellqtl.errors import InputError
from cellqtl.followup.analysis import Analysis
from cellqtl.followup.borrowed import signs_of_calls
from cellqtl.results.columns import BORROWED_EFFECT
from cellqtl.results.record import build_of_run
from cellqtl.results.tables import PAIRS
from cellqtl.running.digests import fingerprints_of
from cellqtl.running.session import InputFiles, Progress, Session
from cellqtl.settings.references import OTHER_CELL_TYPES

_SELECTED_NOTE = (
    "The reference lists only leads or significant pairs. Calls whose lead it lacks count as not replicated, so the "
    "rate is a lower bound. pi1, signs and correlations need a file of all pairs."
)
_SAME_RUN_NOTE = "The other cell types have the same donors, so this shows sharing, not independent replication."


def replicate(folder: Path | str | None = None, *, progress: Progress | None = None, **options: object) -> Replication:
    """Look each eGene's lead variant up in other studies.

    As in Cuomo et al. (2021), an eGene replicates if its lead is significant in the reference, by Benjamini-Hochberg's
    FDR over the cell type's leads, and has the same sign there. The summary also has pi1 (Storey and Tibshirani 2003)
    and the correlation of effects.

    Returns
    -------
    Replication
        `pairs`, `summary` and `by_rank` are the tables of `replication.tsv`, `replication_summary.tsv` and
        `replication_by_rank.tsv`.
    """
    settings = ReplicateSettings.resolve(folder=folder, **options)
    return Replicating(settings).launch(progress, returning=Replication)


class Replicating(Analysis[ReplicateSettings, ReplicateRecord]):
    name = "replicate"

    def open_inputs(self) -> InputFiles:
        self.references = open_references(self.settings, build=build_of_run(self.run.record))
        for source in self.references.sources:
            columns = source.pairs.columns
            has_tests = any(role in columns.by_role for role in ("p", "neg_log10_p", "z", "se"))
            if not (columns.has_variants and has_tests):
                raise InputError(
                    f"{source.path} has no results of single variants, which replication needs. Name their columns "
                    "with --reference-columns, such as variant_id=SNP p=PVAL, or chrom=CHR pos=BP p=PVAL."
                )
        self._refuse_circular_reference()
        return {"reference_files": self.references.files}

    def work(self, session: Session) -> None:
        genes = self.run.genes
        self.record["notes"] = []
        tested = genes[genes["status"] == "tested"]
        leads = self.calls.sort_values(["p_gene", "p_nominal"], kind="stable")
        selected = False
        if len(leads):
            with session.stage("looking up", task="Reading the reference"):
                # Every tested gene's lead, since more of them show better what the file lists and on which build.
                all_leads = pd.concat([tested.drop(index=leads.index), leads]).sort_index()
                lookup = self.references.look_up(all_leads, run_folder=self.run.folder)
            leads, selected = self._with_reference(leads, lookup), lookup.selected
            self.record["lookup"] = lookup.record
            if selected:
                self.record["notes"].append(_SELECTED_NOTE)
            if any(reference["same_run"] for reference in lookup.record["references"]):
                self.record["notes"].append(_SAME_RUN_NOTE)
        leads = leads.reindex(columns=[*LEADS.names, *leads.filter([BORROWED_EFFECT.name])])

        judged_leads, summary, by_rank = [], [], []
        for cell_type in genes["cell_type"].unique():
            judged = _judge(leads[leads["cell_type"] == cell_type], self.settings.replication_fdr, selected=selected)
            summary.append({"cell_type": cell_type} | _rates(judged, selected=selected) | _untestable_counts(judged))
            for rows in rank_groups(len(judged)):
                group = {"cell_type": cell_type, "first_rank": rows[0] + 1, "last_rank": rows[-1] + 1}
                by_rank.append(group | _rates(judged.iloc[rows], selected=selected))
            if len(judged):
                judged_leads.append(judged)
                _, pi1_note = pi1(judged["p_reference"].to_numpy(np.float64))
                if pi1_note and not selected:
                    self.record["notes"].append(f"{cell_type}: {pi1_note}")
        LEADS.write(pd.concat(judged_leads) if judged_leads else leads, session.folder.staged)
        SUMMARY.write(pd.DataFrame(summary, columns=SUMMARY.names), session.folder.staged)
        BY_RANK.write(pd.DataFrame(by_rank, columns=BY_RANK.names), session.folder.staged)

    def _refuse_circular_reference(self) -> None:
        """Refuse a copy of this run, and a reference that guided its conditional FDR or lent it calls."""
        record, files = self.run.record, self.references.files
        is_this_run = Path(OTHER_CELL_TYPES) in self.settings.reference
        if our_pairs := [self.run.folder / name for name in record["files"] if name.startswith(PAIRS.file)]:
            for file in files:
                if file.resolve() == our_pairs[0].resolve():
                    is_this_run = True
                elif filecmp.cmp(file, our_pairs[0], shallow=False):
                    raise InputError(
                        f"{file} is from this very mapping. To compare cell types, give {OTHER_CELL_TYPES}."
                    )
        if self.settings.borrowed and self.references.includes_run(self.run.folder):
            raise InputError(
                "The run's other cell types helped to make the --borrowed calls, so these would replicate in them by "
                "design. Give another study as --reference, or leave --borrowed out."
            )
        guidance = record.get("reference")
        was_guided_by_itself = guidance and any(guide["same_run"] for guide in guidance["references"])
        guides = [guide for guide in record["inputs"].get("reference", []) if guide["path"]]
        sizes, digests = {guide["bytes"] for guide in guides}, {guide["sha256"] for guide in guides}
        # Digests are slow, so only files of a guide's size get one.
        candidates = fingerprints_of([file for file in files if file.stat().st_size in sizes])
        if (is_this_run and was_guided_by_itself) or any(file["sha256"] in digests for file in candidates):
            raise InputError(
                f"This reference helped to choose the eGenes of {self.run.folder}, so they would replicate in it by "
                "design. Give another --reference, or correct the run without it."
            )

    def _with_reference(self, leads: pd.DataFrame, lookup: Lookup) -> pd.DataFrame:
        theirs = lookup.table.loc[leads.index]
        tests_pooled_effect = self.settings.independent_references and not lookup.selected
        return leads.assign(
            status=theirs["status"],
            n_references=theirs["n_studies"],
            p_reference=theirs["p" if tests_pooled_effect else "p_shared"],
            beta_reference=theirs["beta"],
            se_reference=theirs["se"],
            z_reference=theirs["z"],
        )


def _judge(leads: pd.DataFrame, fdr: float, *, selected: bool) -> pd.DataFrame:
    """Add `rank`, `q_reference` and `outcome` to one cell type's leads, which come with the strongest first.

    A `selected` reference lists only leads or significant pairs.
    """
    their_p, their_z = leads[["p_reference", "z_reference"]].to_numpy(np.float64).T
    q = replication_q(their_p, selected=selected)
    # Without any signs no lead could have replicated, so its absence is no failure.
    absence_counts = selected and not np.isnan(their_z).all()
    outcomes = {  # the first that applies
        "not_listed": np.isnan(their_p) & absence_counts,
        "not_testable": np.isnan(their_z),
        "not_significant": q >= fdr,
        "replicated": their_z * signs_of_calls(leads) > 0,
    }
    return leads.assign(
        rank=np.arange(len(leads)) + 1,
        q_reference=np.where(np.isnan(their_p), np.nan, q),
        outcome=np.select(list(outcomes.values()), list(outcomes), "opposite_sign"),
    )


def _untestable_counts(leads: pd.DataFrame) -> dict[str, int]:
    lacks_sign = (leads["status"] == "matched") & leads["z_reference"].isna()
    reasons = leads["status"].mask(lacks_sign, "no_sign")
    return {f"n_{reason}": int((reasons == reason).sum()) for reason in WHY_NOT_TESTABLE}


def _rates(leads: pd.DataFrame, *, selected: bool) -> dict[str, float]:
    n_testable = (leads["outcome"] != "not_testable").sum()
    n_replicated = (leads["outcome"] == "replicated").sum()
    rates = {
        "n_egenes": len(leads),
        "n_testable": n_testable,
        "n_replicated": n_replicated,
        "n_opposite": (leads["outcome"] == "opposite_sign").sum(),
        "replication_rate": n_replicated / n_testable if n_testable else np.nan,
    }
    if selected:  # what is listed was chosen for being strong, which would raise each figure below
        return rates
    our_beta, our_se = leads[["beta", "se"]].to_numpy(np.float64).T
    their_p, their_z, their_beta = leads[["p_reference", "z_reference", "beta_reference"]].to_numpy(np.float64).T
    n_same_sign = np.count_nonzero(their_z * signs_of_calls(leads) > 0)
    return rates | {
        "same_sign_rate": n_same_sign / n_testable if n_testable else np.nan,
        "pi1": pi1(their_p)[0],
        "effect_correlation": correlation(our_beta, their_beta),
        "z_correlation": correlation(our_beta / our_se, their_z),
    }
