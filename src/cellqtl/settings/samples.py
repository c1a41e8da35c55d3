"""How cells become samples."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from cellqtl.errors import InputError
from cellqtl.settings.base import (
    Group,
    PresetSettings,
    as_list,
    as_paths,
    option,
)


class PseudobulkSettings(PresetSettings):
    """Sum or average cells into samples."""

    cells: Annotated[Any, BeforeValidator(as_paths)] = option(
        Group.FILES, "raw counts: h5ad, zarr, 10x h5 or Matrix Market; several files are one study", several=True
    )
    cell_table: Annotated[list[Path], BeforeValidator(as_list)] = option(
        Group.FILES, "further columns for the cells, by barcode: one table, or one for each file of counts", []
    )
    donor: str = option(Group.CELLS, "the cells' column that names the donor", metavar="COLUMN")
    run: str | None = option(
        Group.CELLS, "the column that names the run; a sample is then one donor in one run", None, metavar="COLUMN"
    )
    cell_type: str | None = option(Group.CELLS, "the column that names the cell type", None, metavar="COLUMN")
    cell_covariates: Annotated[list[str], BeforeValidator(as_list)] = option(
        Group.CELLS, "columns to use as covariates, such as sex or the run", [], metavar="COLUMN"
    )
    layer: str | None = option(
        Group.CELLS, "where the raw counts are: X, raw or a layer (default: look for them)", None, metavar="NAME"
    )
    aggregate: Literal["sum", "mean", "median"] = option(
        Group.CELLS, "sum counts (TMM log-CPM), or take the mean or median of normalised cells", "sum"
    )
    normaliser: Literal["scran", "library", "sctransform", "sct-counts", "baynorm"] = option(
        Group.CELLS, "how mean and median normalise cells; sct-counts is sctransform's corrected counts", "scran"
    )
    log: bool = option(Group.CELLS, "take the log of normalised counts before the mean or median", True)
    by_run: bool = option(Group.CELLS, "make a sample of each donor in each run, and not of each donor", True)
    cell_qc: bool = option(Group.CELLS, "drop runs and cells that correlate poorly with the other cells", False)
    qc_run_correlation: float = option(Group.CELLS, "for --cell-qc: a run's least median correlation", 0.7, ge=-1, le=1)
    qc_cell_correlation: float = option(
        Group.CELLS, "for --cell-qc: a cell's least median correlation", 0.5, ge=-1, le=1
    )
    top_cv2: float = option(
        Group.CELLS, "keep this share of genes, by their squared coefficient of variation", 1.0, gt=0, le=1
    )
    min_cells: int = option(Group.CELLS, "the fewest cells in a sample", 5, ge=1)
    min_detected: float = option(Group.CELLS, "the least share of samples in which a gene is seen", 0.1, ge=0, le=1)
    min_mean_count: float = option(Group.CELLS, "a gene's least mean count per sample", 0.0, ge=0)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.aggregate == "sum" and (self.normaliser != "scran" or not self.log):
            raise InputError("--normaliser and --no-log apply to averaged cells. Add --aggregate mean or median.")
