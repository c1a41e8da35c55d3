"""AnnData in an h5ad file, in zarr or in memory. Only the tables and the chosen matrix are ever read."""

from __future__ import annotations

import logging
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import h5py
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells.counts import Layer, find_counts, named_counts
from cellqtl.io.cells.frames import read_frame
from cellqtl.io.cells.source import Source, reading
from cellqtl.io.counts.matrices import Compressed, DamagedMatrix, Matrix, as_matrix

if TYPE_CHECKING:
    from anndata import AnnData

logger = logging.getLogger(__name__)

Tables = tuple[pd.DataFrame, pd.DataFrame]

ZARR_MARKERS = ("zarr.json", ".zgroup")


def from_memory(adata: AnnData, layer: Layer | None) -> Source:
    places = {"X": adata.X, "raw/X": None if adata.raw is None else adata.raw.X}
    places |= {f"layers/{name}": stored for name, stored in adata.layers.items() if name is not None}
    matrices = {place: stored for place, stored in places.items() if stored is not None}
    return _source("the AnnData", [], lambda: nullcontext(adata), lambda _: matrices, _memory_tables, layer)


def from_h5ad(path: Path, name: str, layer: Layer | None) -> Source:
    return _source(name, [path], partial(h5py.File, path, "r"), _stored_matrices, _stored_tables, layer)


def from_zarr(path: Path, name: str, layer: Layer | None) -> Source:
    with _open_zarr(path) as root:
        if "obs" not in root or "var" not in root:
            raise InputError(
                f"{name} is not an AnnData: it holds {examples(sorted(root))}, and no 'obs' and 'var'. "
                "Give the folder that write_zarr() made."
            )
    source = _source(name, [], partial(_open_zarr, path), _stored_matrices, _stored_tables, layer)
    if path.is_dir():
        parts = (source.matrix_name, "obs", "raw/var" if source.matrix_name == "raw/X" else "var")
        files = [file for part in parts for file in sorted((path / part).rglob("*")) if file.is_file()]
        present = {file.relative_to(path).as_posix() for file in files}
    else:
        files, present = [path], _names_in_zip(path)
    with source.open_matrix() as matrix:
        if isinstance(matrix, Compressed):
            _require_chunks(matrix, present)
    with _open_zarr(path) as root:
        return replace(source, files=files, doubtful_columns=_check_other_chunks(root, source, present))


def zarr_root_in(archive: Path) -> str | None:
    """Where a zip file's zarr begins: at its top as zarr writes it, or in a folder if that was zipped."""
    names = map(PurePosixPath, _names_in_zip(archive) if zipfile.is_zipfile(archive) else ())
    roots = [name.parts[:-1] for name in names if name.name in ZARR_MARKERS]
    top = min(roots, key=len, default=None)
    return None if top is None else "/".join(top)


def _names_in_zip(archive: Path) -> set[str]:
    with zipfile.ZipFile(archive) as file:
        return set(file.namelist())


def _source(
    name: str,
    files: list[Path],
    open_root: Callable[[], AbstractContextManager[Any]],
    matrices_of: Callable[[Any], dict[str, Any]],
    tables_of: Callable[[Any, bool], Tables],
    layer: Layer | None,
) -> Source:
    with open_root() as root:
        stored = matrices_of(root)
        place = find_counts(stored, name) if layer is None else named_counts(stored, layer, name)
        obs, var = tables_of(root, place == "raw/X")

    @contextmanager
    def open_matrix() -> Iterator[Matrix]:
        with reading(name):
            opened = open_root()
        with opened as root:
            with reading(name):
                matrix = as_matrix(matrices_of(root)[place])
            yield matrix

    return Source(name, files, obs, var, place, open_matrix, is_anndata=True)


@contextmanager
def _open_zarr(path: Path) -> Iterator[Any]:
    import zarr

    # One chunk at a time for each thread that reads, so that zarr's own pool adds no cores to ours.
    store = zarr.storage.LocalStore(path, read_only=True) if path.is_dir() else zarr.storage.ZipStore(path, mode="r")
    with zarr.config.set({"async.concurrency": 1}), closing(store):
        with reading(str(path)):
            inside = None if path.is_dir() else zarr_root_in(path)
            root = zarr.open_group(store, path=inside, mode="r", use_consolidated=False)
        yield root


def _require_chunks(matrix: Compressed, present: set[str]) -> None:
    """Zarr reads an absent chunk as zeros. In a sparse matrix, only a few last indices can really be all zero."""
    for array, spare in ((matrix.data, 0), (matrix.indices, 4)):
        if absent := _absent_chunks(array, present, spare):
            raise DamagedMatrix(f"its chunk {absent[0]} is missing")


def _check_other_chunks(root: Any, source: Source, present: set[str]) -> dict[str, str]:
    """Elsewhere a chunk of zeros is rightly absent. Returns the columns in which a label is then without a cell."""
    doubtful = {}
    arrays = [root[source.matrix_name], *(root["obs"][name] for name in source.obs if name in root["obs"])]
    absent = [chunk for array in arrays if hasattr(array, "shape") for chunk in _absent_chunks(array, present)]
    for name, column in source.obs.select_dtypes("category").items():
        codes = root["obs"].get(f"{name}/codes")
        if codes is not None and len(column.cat.categories) > 1 and (chunks := _absent_chunks(codes, present)):
            if column.nunique() < len(column.cat.categories):
                doubtful[name] = f"{source.name} lacks the chunk {chunks[0]}, and some of its categories have no cell"
            absent += chunks
    if absent:
        logger.warning(
            "%s lacks the chunks %s, so they are zeros. If it was copied, check the copy.",
            source.name,
            examples(absent),
        )
    return doubtful


def _absent_chunks(array: Any, present: set[str], spare: int = 0) -> list[str]:
    grid = [-(-(size - spare) // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    chunks = (f"{array.path}/{array.metadata.encode_chunk_key(place)}" for place in product(*map(range, grid)))
    return [chunk for chunk in chunks if chunk not in present]


def _stored_matrices(root: Any) -> dict[str, Any]:
    places = {"X": root.get("X"), "raw/X": root.get("raw/X", root.get("raw.X"))}
    layers = root.get("layers", {})
    places |= {f"layers/{layer}": layers[layer] for layer in sorted(layers)}
    # anndata writes an absent matrix as an array without a shape.
    return {place: x for place, x in places.items() if x is not None and getattr(x, "shape", True)}


def _stored_tables(root: Any, raw: bool) -> Tables:
    import anndata

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old layouts, which it reads well
        if not isinstance(root["obs"], h5py.Dataset):
            return read_frame(root["obs"]), read_frame(root["raw/var" if raw else "var"])
        # Before version 0.7 the categories were kept apart from the tables, and only anndata's reader joins them.
        backed = anndata.read_h5ad(root.filename, backed="r")
        backed.file.close()
        return _memory_tables(backed, raw)


def _memory_tables(adata: AnnData, raw: bool) -> Tables:
    return adata.obs.copy(), (adata.raw if raw else adata).var.copy()
