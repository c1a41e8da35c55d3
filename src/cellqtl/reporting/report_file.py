"""Writes a finished run's report to a file."""

import logging
from pathlib import Path

from cellqtl.errors import InputError
from cellqtl.reporting.page import page
from cellqtl.reporting.view import View
from cellqtl.results.files import REPORT, is_own_report, replacing
from cellqtl.results.lineage import follow_ups
from cellqtl.results.record import RECORD, read_record
from cellqtl.results.result import open_result
from cellqtl.results.shared_record import without_directories
from cellqtl.results.tables import GENES

logger = logging.getLogger(__name__)


def refresh_report(folder: Path) -> None:
    """Give a run's folder its report if it has none. No fault here may cost the results, which are in place."""
    record = read_record(folder / RECORD)
    if record is None or GENES.file not in record["files"] or "cell_types" not in record:  # the folder is no run's
        return
    try:
        if not is_own_report(folder / REPORT):
            write_report(folder, folder / REPORT)
    except Exception as error:
        logger.warning("The results are whole, but have no report (%s). `cellqtl report` tries again.", error)


def write_report(folder: Path, path: Path) -> Path:
    """Write the report of the run in `folder` to `path`, and return that. No other file is ever replaced."""
    if path.exists() and not is_own_report(path):
        raise InputError(f"{path} is not a cellqtl report and is in the way. Move it, or name another file with --out.")
    # Records of the first format still have the user's directories.
    analyses = {command: without_directories(record) for command, record in follow_ups(folder).items()}
    text = page(View(open_result(folder)), analyses)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="replace")
    return path
