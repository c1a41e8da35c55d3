"""Cell Ranger's two forms of a count matrix: HDF5, and Matrix Market with lists of barcodes and features."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path

import h5py
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells.matrix_market import MatrixMarket
from cellqtl.io.cells.source import Source
from cellqtl.io.counts.matrices import Compressed
from cellqtl.io.text import open_text

MATRIX_ENDINGS = (".mtx", ".mtx.gz")
_V2_COLUMNS = {"genes": "id", "gene_names": "gene_name"}
_V3_COLUMNS = {
    "features/id": "id",
    "features/name": "gene_name",
    "features/feature_type": "feature_types",
    "features/genome": "genome",
}


def matrix_groups(file: h5py.File) -> list[str]:
    """The groups that hold a matrix: `matrix` from version 3 on, and before that one for each genome."""
    return [key for key, group in file.items() if isinstance(group, h5py.Group) and {"barcodes", "indptr"} <= {*group}]


def from_h5(path: Path, name: str) -> Source:
    """Cell Ranger's .h5 file as a `Source`."""
    with h5py.File(path, "r") as file:
        place, *others = matrix_groups(file)
        if others:
            raise InputError(
                f"{name} has a matrix for each of the genomes {examples([place, *others])}. "
                "Give the Matrix Market folder of the one to map."
            )
        group = file[place]
        columns = _V3_COLUMNS if "features" in group else _V2_COLUMNS
        var = pd.DataFrame({column: _text(group[key]) for key, column in columns.items() if key in group})
        if columns is _V2_COLUMNS and place not in ("matrix", "unknown"):
            var["genome"] = place
        obs = pd.DataFrame(index=_text(group["barcodes"]))

    @contextmanager
    def open_matrix() -> Iterator[Compressed]:
        with h5py.File(path, "r") as file:
            n_genes, n_cells = map(int, file[place]["shape"][:])
            arrays = [file[place][array] for array in ("indptr", "indices", "data")]
            yield Compressed((n_cells, n_genes), False, *arrays)  # genes x cells in CSC is cells x genes in CSR

    return Source(name, [path], obs, var.set_index("id"), place, open_matrix)


def from_matrix_market(path: Path, name: str) -> Source:
    """The .mtx file at `path`, with the lists of barcodes and features beside it, as a `Source`."""
    barcodes, features = _list_beside(path, ["barcodes"]), _list_beside(path, ["features", "genes"])
    obs = pd.DataFrame(index=[row[0] for row in _rows(barcodes)])
    rows = _rows(features)
    width = min([3, *map(len, rows)])
    var = pd.DataFrame([row[:width] for row in rows], columns=["id", "gene_name", "feature_types"][:width])
    matrix = MatrixMarket(path, (len(obs), len(var)))
    return Source(name, [path, barcodes, features], obs, var.set_index("id"), "matrix", lambda: nullcontext(matrix))


def _text(dataset: h5py.Dataset) -> list[str]:
    return dataset.asstr("utf-8")[:].tolist()


def _list_beside(matrix: Path, stems: list[str]) -> Path:
    """Find a list that belongs to this matrix. It may share its prefix, as in `GSM1_barcodes.tsv.gz`."""
    prefix = matrix.name.removesuffix(".gz").removesuffix(".mtx").removesuffix("matrix")
    compressions = (".gz", "") if matrix.suffix == ".gz" else ("", ".gz")
    endings = [ending + compression for ending in (".tsv", ".txt") for compression in compressions]
    prefixes = [prefix] if matrix.name.startswith(f"{prefix}matrix") else [f"{prefix}_", f"{prefix}."]
    matrices = {file.name.removesuffix(".gz") for file in matrix.parent.iterdir() if file.name.endswith(MATRIX_ENDINGS)}
    # STARsolo's further matrices, such as UniqueAndMult-EM.mtx, share the lists of its matrix.mtx.
    if len(prefixes) > 1 and (len(matrices) == 1 or "matrix.mtx" in matrices):
        prefixes.append("")
    for name_parts in product(prefixes, stems, endings):
        if (path := matrix.with_name("".join(name_parts))).is_file():
            return path
    names = " or ".join(f"{prefixes[-1]}{stem}.tsv" for stem in stems)
    raise InputError(f"{matrix} has no {names} beside it, gzipped or not. Put it in the same folder.")


def _rows(path: Path) -> list[list[str]]:
    with open_text(path) as lines:
        return [[field.strip().strip('"') for field in line.split("\t")] for line in lines if line.strip()]
