"""AnnData in an h5ad file, in zarr or in memory. Only the tables, the chosen matrix and a named embedding are read."""

from __future__ import annotations

import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from math import ceil
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import h5py
import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells.counts import Layer, choose_counts
from cellqtl.io.cells.frames import read_frame
from cellqtl.io.cells.source import Embeddings, Source, reading
from cellqtl.io.counts.matrices import Compressed, DamagedMatrix, Matrix, Stored, as_matrix

if TYPE_CHECKING:
    from anndata import AnnData

logger = logging.getLogger(__name__)

ZARR_MARKERS = ("zarr.json", ".zgroup")


def from_memory(adata: AnnData, layer: Layer | None) -> Source:
    """An AnnData as a `Source`. Its tables are copied, and its matrix is not."""
    matrices = {"X": adata.X, "raw/X": None if adata.raw is None else adata.raw.X}
    matrices |= {f"layers/{name}": stored for name, stored in adata.layers.items() if name is not None}
    matrices = {place: stored for place, stored in matrices.items() if stored is not None}
    place = choose_counts(matrices, layer, "the AnnData")
    obs, var = adata.obs.copy(), (adata.raw if place == "raw/X" else adata).var.copy()
    embeddings: Embeddings = {key: partial(_leading_axes, values) for key, values in adata.obsm.items()}
    source = Source("the AnnData", [], obs, var, place, lambda: nullcontext(as_matrix(matrices[place])))
    return replace(source, is_anndata=True, is_self_contained=False, embeddings=embeddings)


def from_h5ad(path: Path, name: str, layer: Layer | None) -> Source:
    """An h5ad file as a `Source`."""
    source = _from_file(path, name, layer, lambda path: h5py.File(path, "r"))
    with h5py.File(path, "r") as file:
        return replace(source, is_self_contained=_lies_in(file, _stored_matrices(file)[source.matrix_name]))


def _lies_in(file: h5py.File, stored: Stored) -> bool:
    """Whether an array or a group's arrays are in this file. HDF5 has three ways to keep them in others."""
    if isinstance(stored, h5py.Group):
        return all(_lies_in(file, member) for member in stored.values())
    return stored.file.filename == file.filename and not stored.is_virtual and not stored.external


def from_zarr(path: Path, name: str, layer: Layer | None) -> Source:
    """A zarr folder or zip file as a `Source`. Zarr reads a lost chunk as zeros, so the chunks are checked too."""
    with _open_zarr(path) as root:
        if "obs" not in root or "var" not in root:
            raise InputError(
                f"{name} is not an AnnData: it holds {examples(sorted(root))}, and no 'obs' and 'var'. "
                "Give the folder that write_zarr() made."
            )
        source = _from_file(path, name, layer, _open_zarr)
        if path.is_dir():
            groups = (source.matrix_name, "obs", "raw/var" if source.matrix_name == "raw/X" else "var")
            files = [file for group in groups for file in sorted((path / group).rglob("*")) if file.is_file()]
            present = {file.relative_to(path).as_posix() for file in files}
        else:
            files, present = [path], _names_in_zip(path)
        if isinstance(matrix := as_matrix(_stored_matrices(root)[source.matrix_name]), Compressed):
            _require_chunks(matrix, present)
        return replace(source, files=files, doubtful_columns=_check_other_chunks(root, source, present))


def zarr_root_in(archive: Path) -> str | None:
    """Where a zip file's zarr begins: at its top as zarr writes it, or in a folder. None if it has no zarr."""
    names = map(PurePosixPath, _names_in_zip(archive) if zipfile.is_zipfile(archive) else ())
    roots = [name.parts[:-1] for name in names if name.name in ZARR_MARKERS]
    top = min(roots, key=len, default=None)
    return None if top is None else "/".join(top)


def _names_in_zip(archive: Path) -> set[str]:
    with zipfile.ZipFile(archive) as file:
        return set(file.namelist())


def _from_file(
    path: Path, name: str, layer: Layer | None, open_root: Callable[[Path], AbstractContextManager[Stored]]
) -> Source:
    with open_root(path) as root:
        place = choose_counts(_stored_matrices(root), layer, name)
        obs, var = _stored_tables(root, is_raw=place == "raw/X")
        obsm = root.get("obsm", {})
        keys = list(obsm.keys()) if hasattr(obsm, "keys") else []  # before anndata 0.7, it was one array

    @contextmanager
    def open_matrix() -> Iterator[Matrix]:
        with open_root(path) as root:
            yield as_matrix(_stored_matrices(root)[place])

    @reading(name)
    def read_embedding(key: str, n_axes: int) -> np.ndarray:
        from anndata.io import read_elem

        with open_root(path) as root:
            stored = root["obsm"][key]
            return _leading_axes(stored if hasattr(stored, "shape") else read_elem(stored), n_axes)

    embeddings: Embeddings = {key: partial(read_embedding, key) for key in keys}
    return Source(name, [path], obs, var, place, open_matrix, is_anndata=True, embeddings=embeddings)


def _leading_axes(embedding: Stored, n_axes: int) -> np.ndarray:
    """The first columns of an entry of `obsm`, which is an array, a sparse matrix or a table."""
    if isinstance(embedding, pd.DataFrame):
        return embedding.iloc[:, :n_axes].to_numpy(na_value=np.nan)
    leading = embedding[:, :n_axes] if len(embedding.shape) > 1 else embedding[:][:, None]
    return leading.toarray() if hasattr(leading, "toarray") else np.asarray(leading)


@contextmanager
def _open_zarr(path: Path) -> Iterator[Stored]:
    import zarr

    store = zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path, mode="r")
    # One chunk at a time for each thread that reads, so that zarr's own pool adds no cores to ours.
    with zarr.config.set({"async.concurrency": 1}), closing(store):
        inside = None if path.is_dir() else zarr_root_in(path)
        yield zarr.open_group(store, path=inside, mode="r", use_consolidated=False)


def _require_chunks(matrix: Compressed, present: set[str]) -> None:
    """Stop if a sparse matrix has lost a chunk. Only a last chunk of a few indices can really be all zeros."""
    if absent := _absent_chunks(matrix.data, present) + _absent_chunks(matrix.indices, present, ignored_tail=4):
        raise DamagedMatrix(f"its chunk {absent[0]} is missing")


def _check_other_chunks(root: Stored, source: Source, present: set[str]) -> dict[str, str]:
    """Warn of absent chunks in a dense matrix and in `obs`, where zarr rightly leaves out a chunk of zeros.

    Returns `Source.doubtful_columns`: the categorical columns that lack a chunk and have a category without a cell.
    """
    doubtful = {}
    arrays = [root[source.matrix_name], *(root["obs"][name] for name in source.obs if name in root["obs"])]
    absent = [chunk for array in arrays if hasattr(array, "shape") for chunk in _absent_chunks(array, present)]
    for name, column in source.obs.select_dtypes("category").items():
        codes = root["obs"].get(f"{name}/codes")
        if codes is not None and len(column.cat.categories) > 1 and (chunks := _absent_chunks(codes, present)):
            if column.nunique() < len(column.cat.categories):
                doubtful[str(name)] = f"{source.name} lacks the chunk {chunks[0]}, and some categories have no cell"
            absent += chunks
    if absent:
        message = "%s lacks the chunks %s, which are read as zeros. If it was copied, check the copy."
        logger.warning(message, source.name, examples(absent))
    return doubtful


def _absent_chunks(array: Stored, present: set[str], ignored_tail: int = 0) -> list[str]:
    """The paths of a zarr array's chunks that are not `present`, leaving aside its last `ignored_tail` values."""
    chunk_shape = array.shards or array.chunks
    grid = [ceil((size - ignored_tail) / step) for size, step in zip(array.shape, chunk_shape, strict=True)]
    chunks = (f"{array.path}/{array.metadata.encode_chunk_key(index)}" for index in product(*map(range, grid)))
    return [chunk for chunk in chunks if chunk not in present]


def _stored_matrices(root: Stored) -> dict[str, Stored]:
    """The file's matrices by their place: "X", "raw/X" and "layers/NAME"."""
    matrices = {"X": root.get("X"), "raw/X": root.get("raw/X", root.get("raw.X"))}
    layers = root.get("layers", {})
    matrices |= {f"layers/{layer}": layers[layer] for layer in sorted(layers)}
    # anndata writes an absent matrix as an array with an empty shape. A sparse matrix is a group, which has no `shape`.
    return {place: x for place, x in matrices.items() if x is not None and getattr(x, "shape", True)}


def _stored_tables(root: Stored, *, is_raw: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`obs`, and the `var` of the AnnData or of its `raw`."""
    import anndata

    with warnings.catch_warnings(action="ignore"):  # anndata warns of old layouts, which it reads well.
        if not isinstance(root["obs"], h5py.Dataset):
            return read_frame(root["obs"]), read_frame(root["raw/var" if is_raw else "var"])
        # Before version 0.7 the categories were kept apart from the tables, and only anndata's reader joins them.
        backed = anndata.read_h5ad(root.filename, backed="r")
        backed.file.close()
        return backed.obs, (backed.raw if is_raw else backed).var
