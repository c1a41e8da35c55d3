"""The settings by which cells become samples."""

from typing import Literal

from cellqtl.errors import InputError
from cellqtl.settings.base import Group, Level, Names, Paths, PathsOrData, PresetSettings, option


class PseudobulkSettings(PresetSettings):
    """Sum or average cells into samples."""

    cells: PathsOrData = option(
        Group.FILES, "raw counts: h5ad, zarr, 10x h5 or Matrix Market; several files are one study", several=True
    )
    cell_table: Paths = option(
        Group.FILES, "further columns for the cells, by barcode: one table, or one for each file of counts", []
    )
    donor: str = option(Group.CELLS, "the cells' column that names the donor", metavar="COLUMN")
    run: str | None = option(
        Group.CELLS, "the column that names the run; a sample is then one donor in one run", None, metavar="COLUMN"
    )
    cell_type: str | None = option(Group.CELLS, "the column that names the cell type", None, metavar="COLUMN")
    condition: str | None = option(
        Group.CELLS,
        "the column that names a stimulus or time point; it divides each sample, and is adjusted for",
        None,
        metavar="COLUMN",
    )
    baseline: Level = option(
        Group.CELLS,
        "the level of --condition that the others are compared with (default: the control, or the first)",
        None,
        metavar="LEVEL",
    )
    cell_covariates: Names = option(
        Group.CELLS, "columns to use as covariates, such as sex; numbers are averaged by sample", [], metavar="COLUMN"
    )
    layer: str | None = option(
        Group.CELLS, "where the raw counts are: X, raw or a layer (default: search for them)", None, metavar="NAME"
    )
    aggregate: Literal["sum", "mean", "median"] = option(
        Group.CELLS, "sum counts (TMM log-CPM), or take the mean or median of normalised cells", "sum"
    )
    normaliser: Literal["scran", "library", "sctransform", "sct-counts", "baynorm"] = option(
        Group.CELLS, "how mean and median normalise cells; sct-counts is sctransform's corrected counts", "scran"
    )
    log: bool = option(Group.CELLS, "take the log of normalised counts before the mean or median", True)
    by_run: bool = option(
        Group.CELLS, "with --run: make a sample of each donor in each run; otherwise one of each donor", True
    )
    cell_qc: bool = option(Group.CELLS, "drop runs and cells that correlate poorly with the other cells", False)
    qc_run_correlation: float = option(
        Group.CELLS, "--cell-qc drops runs whose median correlation is lower", 0.7, ge=-1, le=1
    )
    qc_cell_correlation: float = option(
        Group.CELLS, "--cell-qc drops cells whose median correlation is lower", 0.5, ge=-1, le=1
    )
    top_cv2: float = option(
        Group.CELLS, "keep this top share of genes, ranked by squared coefficient of variation", 1.0, gt=0, le=1
    )
    min_cells: int = option(Group.CELLS, "drop samples with fewer cells than this", 5, ge=1)
    min_detected: float = option(Group.CELLS, "drop genes seen in less than this share of samples", 0.1, ge=0, le=1)
    min_mean_count: float = option(Group.CELLS, "drop genes with a smaller mean count per sample", 0.0, ge=0)

    def refuse_conflicts(self) -> None:
        super().refuse_conflicts()
        if self.baseline is not None and self.condition is None:
            raise InputError("--baseline names a level of --condition. Give both, or leave --baseline out.")
        if self.condition is not None and self.condition == self.cell_type:
            raise InputError(
                f"--condition and --cell-type both name {self.condition!r}. Conditions are mapped together, and cell "
                "types apart: leave one of the two out."
            )
        if self.aggregate == "sum" and (self.normaliser != "scran" or not self.log):
            raise InputError("--normaliser and --no-log apply to averaged cells. Add --aggregate mean or median.")
