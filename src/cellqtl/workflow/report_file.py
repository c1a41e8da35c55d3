"""Hands a finished run to `reporting`, and writes its page."""

import logging
from pathlib import Path

from cellqtl.errors import InputError
from cellqtl.io.results import DATA_FILE, GENES_FILE
from cellqtl.reporting.page import page
from cellqtl.reporting.view import View
from cellqtl.workflow.folder import RECORD, REPORT, follow_ups, is_own_report, read_json, read_record, replacing
from cellqtl.workflow.result import Result, open_result
from cellqtl.workflow.settings.base import flag_of

logger = logging.getLogger(__name__)


def view_of(result: Result) -> View:
    summaries = (read_json(result.folder / DATA_FILE) or {}).get("cell_types", {})
    return View(result.folder, result.record, result.genes, summaries)


def refresh_report(folder: Path) -> None:
    """Give a run's folder its report if it has none. No fault here may cost the results, which are in place."""
    record = read_record(folder / RECORD)
    if record is None or GENES_FILE not in record["files"] or "cell_types" not in record:
        return
    try:
        if not is_own_report(folder / REPORT):
            write_report(folder, folder / REPORT)
    except Exception as error:
        logger.warning("The results are whole, but have no report (%s). `cellqtl report` tries again.", error)


def write_report(folder: Path, path: Path) -> Path:
    if path.exists() and not is_own_report(path):
        raise InputError(f"{path} is not a cellqtl report and is in the way. Move it, or name another file with --out.")
    text = page(view_of(open_result(folder)), follow_ups(folder), flag_of)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
    return path
