"""Cell types that are ready to map, kept on disk for other processes.

They are individuals' data, so only their owner can read them. They are arrays, tables and JSON: reading runs no code.
"""

import json
import logging
import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, TypedDict, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from cellqtl.association.covariance import Design
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.cis.mapping import prepare_study
from cellqtl.cis.plan import plan_batches
from cellqtl.errors import InputError
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.models.prepare import IMPLEMENTATIONS
from cellqtl.results.files import read_json, replacing, write_json
from cellqtl.results.folder import OutputFolder
from cellqtl.results.record import StudyRecord
from cellqtl.running.session import Session, kept_warnings
from cellqtl.study.fixed_effects import FixedEffects
from cellqtl.study.join import Inputs

logger = logging.getLogger(__name__)

_STORED_CLASSES = JoinedCellType, CellType, FixedEffects, Design, GenotypeCovariance, *IMPLEMENTATIONS.values()
_CLASS_BY_NAME = {cls.__name__: cls for cls in _STORED_CLASSES}


class _Index(TypedDict):
    """The content of `index.json`, which is written last."""

    record: StudyRecord
    warnings: list[str]
    costs: list[list[int]]
    """For each cell type and gene batch, about its number of pairs times the donors."""
    sizes: dict[str, int]
    """The sizes of the cell types' files, in bytes."""


class PreparedStudy:
    """The prepared cell types in a run's unfinished folder. One process makes them, and all the others read them."""

    def __init__(self, folder: OutputFolder) -> None:
        self.path = folder.prepared

    def index(self) -> _Index | None:
        """The index, or None unless the preparation is finished and its files are whole."""
        if not os.path.lexists(self.path):
            return None
        status = self.path.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise InputError(
                f"{self.path} holds individuals' data, but is another user's or open to others. Run every step as one "
                f"user, on a file system with permissions; remove {self.path.parent} to start afresh."
            )
        index = read_json(self.path / "index.json")
        return cast(_Index, index) if index and index.get("sizes") == self._sizes() else None

    def file_of_sums(self, share: tuple[int, int]) -> Path:
        """Where a worker leaves its share of the cells' sums, which are individuals' data too."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        return self.path / "sums-{}-of-{}.npz".format(*share)

    def make(self, inputs: Inputs, session: Session) -> _Index:
        """The index, after doing the preparation if nobody has. One process at a time may call it."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        if index := self.index():
            return index
        study, costs = inputs.study, []
        with kept_warnings() as warnings:
            for number, cell_type in enumerate(prepare_study(inputs, session)):
                batches = plan_batches(cell_type, study.genotypes, study.settings)
                n_pairs = [int((batch.genes["stop"] - batch.genes["first"]).sum()) for batch in batches]
                costs.append([(n + 1) * len(cell_type.donors) for n in n_pairs])
                self._write(cell_type, number)
        index = _Index(record=session.record, warnings=warnings, costs=costs, sizes=self._sizes())
        write_json(index, self.path / "index.json")
        return index

    def cell_type(self, number: int) -> JoinedCellType:
        with np.load(self.path / f"{number:04d}.npz", allow_pickle=False) as arrays:
            return _decoded(json.loads(arrays["layout"].tobytes()), dict(arrays))

    def cell_types(self, session: Session) -> Iterator[JoinedCellType]:
        """The cell types as `prepare_study` gives them, with the same additions to the record and the same warnings."""
        if (index := self.index()) is None:
            raise InputError(f"{self.path} is missing or damaged. Run the command again.")
        session.record |= index["record"]
        for message in index["warnings"]:
            logger.warning("%s", message)
        return map(self.cell_type, range(len(index["costs"])))

    def _sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self.path.glob("[0-9]*.npz")}

    def _write(self, cell_type: JoinedCellType, number: int) -> None:
        arrays: dict[str, Any] = {}
        layout = json.dumps(_encoded(cell_type, arrays)).encode()
        with replacing(self.path / f"{number:04d}.npz") as temporary, temporary.open("wb") as file:
            np.savez(file, layout=np.frombuffer(layout, np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())


def _encoded(value: Any, arrays: dict[str, Any]) -> list[Any]:
    """The value as a tag and its content, for JSON. Arrays and tables go into `arrays`, and are given by name."""
    name = f"a{id(value)}"  # so that an array that two objects share is stored once
    if type(value) in _STORED_CLASSES:
        members = {field.name: _encoded(getattr(value, field.name), arrays) for field in fields(value)}
        return [type(value).__name__, members]
    if isinstance(value, np.ndarray):
        # Rounding can depend on the order in memory, which NumPy would not keep for a slice.
        arrays[name] = value if value.flags.forc else value.copy(order="K")
        return ["array", name]
    if isinstance(value, sparse.csr_array):
        return ["sparse", [_encoded(part, arrays) for part in (value.data, value.indices, value.indptr)]]
    if isinstance(value, pd.DataFrame):
        arrays[name] = np.frombuffer(pa.ipc.serialize_pandas(value, preserve_index=True).to_pybytes(), np.uint8)
        return ["table", name]
    return ["plain", value.item() if isinstance(value, np.generic) else value]


def _decoded(layout: list[Any], arrays: Any) -> Any:
    tag, content = layout
    if tag == "plain":
        return content
    if tag == "array":
        return arrays[content]
    if tag == "sparse":
        return sparse.csr_array(tuple(_decoded(part, arrays) for part in content))
    if tag == "table":
        return pa.ipc.deserialize_pandas(arrays[content].tobytes()).copy()
    return _CLASS_BY_NAME[tag](**{name: _decoded(member, arrays) for name, member in content.items()})
