"""Cell types that are ready to map, kept on disk for other processes.

They are individuals' data, so only their owner can read them. They are arrays, tables and JSON: reading runs no code.
"""

import json
import os
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.association.covariance import Design
from cellqtl.association.structure import GenotypeCovariance
from cellqtl.cis.mapping import prepare_study
from cellqtl.cis.plan import plan_batches
from cellqtl.errors import InputError
from cellqtl.models.cell_type import CellType, JoinedCellType
from cellqtl.models.prepare import IMPLEMENTATIONS
from cellqtl.results.folder import OutputFolder, replacing, write_json
from cellqtl.results.record import read_json
from cellqtl.running.session import Session, kept_warnings
from cellqtl.study.fixed_effects import FixedEffects
from cellqtl.study.join import Inputs

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (JoinedCellType, CellType, FixedEffects, Design, GenotypeCovariance, *IMPLEMENTATIONS.values())
}


class Prepared:
    def __init__(self, folder: OutputFolder) -> None:
        self.path = folder.prepared

    def index(self) -> dict[str, Any] | None:
        """The `record` and `warnings` of the preparation, and the `costs` of each cell type's batches, once whole."""
        if not os.path.lexists(self.path):
            return None
        status = self.path.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise InputError(
                f"{self.path} holds individuals' data, but is another user's or open to others. Run every step as one "
                f"user, on a file system with permissions; remove {self.path.parent} to start afresh."
            )
        index = read_json(self.path / "index.json")
        return index if index and index.get("sizes") == self._sizes() else None

    def make(self, inputs: Inputs, session: Session) -> dict[str, Any]:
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
        index = {"record": session.record, "warnings": warnings, "costs": costs, "sizes": self._sizes()}
        write_json(index, self.path / "index.json")
        return index

    def cell_type(self, number: int) -> JoinedCellType:
        with np.load(self.path / f"{number:04d}.npz", allow_pickle=False) as arrays:
            cell_type: JoinedCellType = _decoded(json.loads(arrays["layout"].tobytes()), dict(arrays))
        return cell_type

    def cell_types(self, session: Session) -> Iterator[JoinedCellType]:
        """In place of `prepare_study`, and with the same additions to the record."""
        if (index := self.index()) is None:
            raise InputError(f"{self.path} is missing or damaged. Run the command again.")
        session.record |= index["record"]
        session.warn_again(index["warnings"])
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
    """A kind and its content, for JSON. What is large goes into `arrays`."""
    name = f"a{id(value)}"  # so that an array that two objects share is stored once
    if type(value) in _CLASSES.values():
        return [type(value).__name__, {own.name: _encoded(getattr(value, own.name), arrays) for own in fields(value)}]
    if isinstance(value, np.ndarray):
        # Rounding can depend on the order in memory, which NumPy would not keep for a slice.
        arrays[name] = value if value.flags.forc else value.copy(order="K")
        return ["array", name]
    if isinstance(value, pd.DataFrame):
        arrays[name] = np.frombuffer(pa.ipc.serialize_pandas(value, preserve_index=True), np.uint8)
        return ["table", name]
    return ["plain", value.item() if isinstance(value, np.generic) else value]


def _decoded(layout: list[Any], arrays: Any) -> Any:
    kind, content = layout
    if kind == "plain":
        return content
    if kind == "array":
        return arrays[content]
    if kind == "table":
        return pa.ipc.deserialize_pandas(arrays[content].tobytes()).copy()
    return _CLASSES[kind](**{name: _decoded(own, arrays) for name, own in content.items()})
