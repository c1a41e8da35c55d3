"""What the function of an analysis returns."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import pandas as pd

from cellqtl.results.record import Record
from cellqtl.results.table import Table

RecordType = TypeVar("RecordType", bound=Record)


class FrameOf(cached_property[pd.DataFrame]):
    """An attribute of an outcome that holds one of its tables. A `lazy` table is read only when it is first used."""

    def __init__(self, table: Table, *, lazy: bool = False) -> None:
        def read(outcome: "FollowUp[Record]") -> pd.DataFrame:
            return table.read(outcome.folder)

        super().__init__(read)
        self.lazy = lazy


@dataclass(frozen=True)
class FollowUp(Generic[RecordType]):
    """The outcome of an analysis. Each analysis adds its tables, as attributes that are a `FrameOf` them."""

    folder: Path
    """Where its files are."""
    record: RecordType = field(repr=False)
    """The content of its JSON file, such as `finemap.json`."""

    def __post_init__(self) -> None:
        # The tables are read at once, since a later call with `overwrite` replaces their files.
        for name, attribute in vars(type(self)).items():
            if isinstance(attribute, FrameOf) and not attribute.lazy:
                getattr(self, name)
