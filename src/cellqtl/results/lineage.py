"""Which result a record describes, and which results it was made from."""

import hashlib
import json
from pathlib import Path
from typing import Any

from cellqtl.io.digest import sha256_of
from cellqtl.results.files import GENES_FILE

RUN = "run"
"""Among the sources of an analysis. The others are analyses, by command."""
_NOT_AFFECTING_RESULTS = ("out", "folder", "overwrite", "threads", "cache")


def what_was_asked(settings: dict[str, Any], inputs: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    """The settings that bear on the result, with each input's content in place of its name."""
    asked = {name: value for name, value in settings.items() if name not in _NOT_AFFECTING_RESULTS}
    return asked | {name: [file["sha256"] for file in files] for name, files in inputs.items()}


def new_result_id(folder: Path, record: dict[str, Any]) -> str:
    """Equal for two results if their settings, inputs and tables are, whenever and by whichever code they were made."""
    # Subfolders can hold many GB of pairs, and the tables beside them summarise those.
    files = {
        name: (folder / name).stat().st_size if "/" in name else sha256_of(folder / name) for name in record["files"]
    }
    facts = [what_was_asked(record["settings"], record["inputs"]), files]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def result_id(folder: Path, record: dict[str, Any]) -> str | None:
    """The ID of the result in `folder`. None for a first-format result whose main table is missing."""
    if "result_id" in record:
        return str(record["result_id"])
    # The first format knew a result by the one file that other analyses read: the genes, or finemap's variants.
    path = folder / (GENES_FILE if GENES_FILE in record["files"] else max(record["files"], default=""))
    return sha256_of(path) if path.is_file() else None


def sources_of(identity: dict[str, Any]) -> dict[str, str]:
    """The IDs of the results that an analysis was made from."""
    if "sources" in identity:
        return dict(identity["sources"])
    return {name: identity[name][0] for name in (RUN, "finemap") if identity.get(name)}  # the first format


def outdated(sources: dict[str, dict[str, str]], present: dict[str, str | None]) -> set[str]:
    """The analyses that were made from other results than the `present` ones, and all that was made from those."""
    found = {
        step
        for step, own in sources.items()
        if any(present.get(name) not in (None, then) for name, then in own.items())
    }
    while further := {step for step, own in sources.items() if found & own.keys()} - found:
        found |= further
    return found
