"""How other studies' results are named and read."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from cellqtl.settings.base import Group, Settings, as_list, option

OTHER_CELL_TYPES = "other-cell-types"


class ReferenceSettings(Settings):
    reference: Annotated[list[Path], BeforeValidator(as_list)] = option(
        Group.FILES, f"another study's eQTL results, a cellqtl folder, or {OTHER_CELL_TYPES}; several are pooled", []
    )
    reference_columns: Annotated[list[str], BeforeValidator(as_list)] = option(
        Group.FILES, "the columns of a table in no known layout, such as p=PVAL", [], metavar="ROLE=COLUMN"
    )
    reference_cell_types: Annotated[list[str], BeforeValidator(as_list)] = option(
        Group.FILES, "the cell types to take from a cellqtl folder; several are pooled", [], metavar="NAME"
    )
    metasoft: Literal["re2", "fe", "re"] = option(
        Group.SIGNIFICANCE, "the test to take from a Metasoft reference", "re2"
    )
