"""Which result a record describes, and which results it was made from.

Each result has an ID, and each analysis records the IDs of its sources. So an analysis is kept for as long as what it
was made from stays the same, and is never shown beside another run.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from cellqtl.io.digest import sha256_of
from cellqtl.results.joint_tables import SHARING
from cellqtl.results.record import RECORD, Fingerprints, Identity, JointSummary, Record, read_record
from cellqtl.results.tables import GENES

RUN = "run"
"""The name of the run among an analysis's sources. Other sources are analyses, named by their command."""
JOINT_COMMAND = "joint"
BORROWED_CALLS = "borrowed calls"
"""A source whose ID is the digest of `sharing.tsv`, whether `run` or `joint` wrote that."""

Sources = dict[str, str]
"""The IDs of the results that one analysis was made from, by name."""

_NOT_AFFECTING_RESULTS = ("out", "folder", "overwrite", "threads", "cache")


def what_was_asked(settings: Mapping[str, object], inputs: Fingerprints) -> Identity:
    """The settings that bear on the result, with each input's content in place of its name."""
    asked = {name: value for name, value in settings.items() if name not in _NOT_AFFECTING_RESULTS}
    return asked | {name: [file["sha256"] for file in files] for name, files in inputs.items()}


def new_result_id(folder: Path, record: Record) -> str:
    """An ID that two results share if their settings, inputs and tables are equal, whichever code made them."""
    # Subfolders can hold many GB of pairs, and the tables beside them summarise those, so their sizes will do.
    files = {
        name: (folder / name).stat().st_size if "/" in name else sha256_of(folder / name) for name in record["files"]
    }
    facts = [what_was_asked(record["settings"], record["inputs"]), files]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def result_id(folder: Path, record: Record) -> str | None:
    """The ID of the result in `folder`. None for a first-format result whose main table is missing."""
    if "result_id" in record:
        return record["result_id"]
    # The first format knew a result by the one file that other analyses read: the genes, or finemap's variants.
    path = folder / (GENES.file if GENES.file in record["files"] else max(record["files"], default=""))
    return sha256_of(path) if path.is_file() else None


def sources_of(identity: Identity) -> Sources:
    """The IDs of the results that the analysis with this identity was made from."""
    if isinstance(sources := identity.get("sources"), dict):
        return sources
    # The first format had only the digests of the files that were read.
    digests = {name: identity.get(name) for name in (RUN, "finemap")}
    return {name: of_files[0] for name, of_files in digests.items() if of_files and isinstance(of_files, list)}


def joint_summary_in(record: Record | None) -> JointSummary:
    """What a run's record, or that of `joint`, says of the joint tables that it wrote. Empty if it wrote none."""
    if record is None:
        return {}
    summary = cast(JointSummary, record if record["command"] == JOINT_COMMAND else record.get("joint", {}))
    return cast(JointSummary, {key: value for key, value in summary.items() if key in JointSummary.__annotations__})


def joint_summary(folder: Path) -> JointSummary | None:
    """How the joint tables in a folder were made, by `joint` or else by the run.

    None unless all of them are there, as that command wrote them.
    """
    run, joint = read_record(folder / RECORD), read_record(folder / f"{JOINT_COMMAND}.json")
    if run and joint and sources_of(joint.get("identity", {})).get(RUN) != result_id(folder, run):
        joint = None
    for summary in map(joint_summary_in, (joint, run)):
        digests = summary.get("sha256", {})
        if digests and all((folder / name).is_file() and sha256_of(folder / name) == digests[name] for name in digests):
            return summary
    return None


def borrowed_calls_id(summary: JointSummary | None) -> str | None:
    """The ID of the borrowed calls that a summary describes, if it describes any."""
    return summary.get("sha256", {}).get(SHARING.file) if summary else None


def outdated(sources: Mapping[str, Sources], present: Mapping[str, str | None]) -> set[str]:
    """The analyses that were made from other results than the `present` ones, and all that was made from those."""
    stale = {
        analysis
        for analysis, made_from in sources.items()
        if any(present.get(name) not in (None, source_id) for name, source_id in made_from.items())
    }
    while further := {analysis for analysis, made_from in sources.items() if stale & made_from.keys()} - stale:
        stale |= further
    return stale


def analyses_in(folder: Path) -> dict[str, Record]:
    """The records of all analyses in a folder, by command."""
    records = {path.stem: read_record(path) for path in sorted(folder.glob("*.json")) if path.name != RECORD}
    return {command: record for command, record in records.items() if record and record["command"] == command}


def sources_by_analysis(records: Mapping[str, Record]) -> dict[str, Sources]:
    return {command: sources_of(record.get("identity", {})) for command, record in records.items()}


def follow_ups(folder: Path) -> dict[str, Record]:
    """The records of the analyses in a run's folder, by command, without those that were made from other results."""
    analyses = analyses_in(folder)
    sources = sources_by_analysis(analyses)
    needed = {name for made_from in sources.values() for name in made_from}
    results = {**analyses, RUN: read_record(folder / RECORD)}
    present = {name: result_id(folder, record) for name, record in results.items() if record and name in needed}
    if BORROWED_CALLS in needed:
        present[BORROWED_CALLS] = borrowed_calls_id(joint_summary(folder))
    stale = outdated(sources, present)
    return {command: record for command, record in analyses.items() if command not in stale}
