"""A finished run, as its charts and its page need it."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cellqtl.errors import missing_name
from cellqtl.results.files import SAMPLES_FILE, read_result_table


class View:
    def __init__(
        self, folder: Path, record: dict[str, Any], genes: pd.DataFrame, summaries: dict[str, dict[str, Any]]
    ) -> None:
        self.folder, self.record, self.settings = folder, record, record["settings"]
        self.summaries = summaries
        """By cell type: what the run summarised while it had the inputs."""
        self.cell_types: dict[str, dict[str, Any]] = record["cell_types"]
        self.tested = genes[genes["status"] == "tested"]
        self.egenes = self.tested[self.tested["is_egene"]]
        self.tested_by_type: dict[str, pd.DataFrame] = dict(iter(self.tested.groupby("cell_type", sort=False)))

    def genes_of(self, cell_type: str | None) -> pd.DataFrame:
        """The tested genes of one cell type, or of all."""
        if cell_type is None:
            return self.tested
        if cell_type not in self.tested_by_type:
            raise missing_name(cell_type, "mapped cell type", str(self.folder), self.tested_by_type)
        return self.tested_by_type[cell_type]

    @cached_property
    def samples(self) -> pd.DataFrame:
        columns = {"cell_type": "string", "n_cells": "float64", "n_reads": "float64"}
        return read_result_table(self.folder / SAMPLES_FILE, columns)
