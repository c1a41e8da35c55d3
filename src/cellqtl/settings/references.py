"""How other studies' results are named and read."""

from typing import Literal

from cellqtl.settings.base import Group, Names, Paths, Settings, option

OTHER_CELL_TYPES = "other-cell-types"


class ReferenceSettings(Settings):
    reference: Paths = option(
        Group.FILES, f"another study's eQTL results, a cellqtl folder, or {OTHER_CELL_TYPES}; several are pooled", []
    )
    reference_columns: Names = option(
        Group.FILES, "the columns of a table in no known layout, such as p=PVAL", [], metavar="ROLE=COLUMN"
    )
    reference_cell_types: Names = option(
        Group.FILES, "the cell types to take from a cellqtl folder; several are pooled", [], metavar="NAME"
    )
    metasoft: Literal["re2", "fe", "re"] = option(
        Group.SIGNIFICANCE, "which of a Metasoft reference's p-values to use", "re2"
    )
