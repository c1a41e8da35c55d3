"""Tells which format a path is in, and opens it."""

from pathlib import Path

import h5py

from cellqtl.errors import InputError, examples
from cellqtl.io.cells import anndata_files, tenx
from cellqtl.io.cells.counts import Layer
from cellqtl.io.cells.source import Source, reading

_ACCEPTED = "an h5ad file, an AnnData zarr folder or zip, a 10x h5 file or a Matrix Market folder"
_FROM_R = (
    "Write the counts from R with DropletUtils::write10xCounts() and the cells' labels as a table, or save as h5ad."
)
_OTHER_FORMATS = {
    **dict.fromkeys([".rds", ".rda", ".rdata", ".qs"], f"is an R object. {_FROM_R}"),
    ".h5seurat": f"is a Seurat file. {_FROM_R}",
    ".loom": "is a loom file. Convert it: anndata.io.read_loom(path).write_h5ad('cells.h5ad').",
    ".h5mu": "holds several modalities. Save the RNA alone: mudata.read(path)['rna'].write_h5ad('cells.h5ad').",
    **dict.fromkeys([".zip", ".tar", ".tgz", ".gz"], f"is compressed or an archive. Unpack it, and give {_ACCEPTED}."),
}


def open_source(given: Path, layer: Layer | None) -> Source:
    """Open a file or folder of any accepted format. For other common formats, the error says how to convert them."""
    import hdf5plugin  # noqa: F401 (it teaches h5py zstd, blosc and other compressions)

    name, path = str(given), Path(given).absolute()
    with reading(name):
        if path.is_dir():
            if any((path / marker).exists() for marker in anndata_files.ZARR_MARKERS):
                return anndata_files.from_zarr(path, name, layer)
            return tenx.from_matrix_market(_matrix_in(path, name), name)
        if not path.is_file():
            raise InputError(f"There is no file {name}. Give the path of {_ACCEPTED}.")
        if path.name.endswith(tenx.MATRIX_ENDINGS):
            return tenx.from_matrix_market(path, name)
        if path.suffix.lower() == ".zip" and anndata_files.zarr_root_in(path) is not None:
            return anndata_files.from_zarr(path, name, layer)
        if advice := _OTHER_FORMATS.get(path.suffix.lower()):
            raise InputError(f"{name} {advice}")
        path.open("rb").close()  # so that a lack of permission is not taken for another format
        if not h5py.is_hdf5(path):
            cause = "is not in HDF5, the format of h5ad and 10x h5" if path.stat().st_size else "is empty"
            raise InputError(f"{name} {cause}. Copy it again if it is damaged, or give {_ACCEPTED}.")
        with h5py.File(path, "r") as file:
            if "obs" in file and "var" in file:
                return anndata_files.from_h5ad(path, name, layer)
            if tenx.matrix_groups(file):
                return tenx.from_h5(path, name)
            raise InputError(f"{name} is neither h5ad nor a 10x matrix: it holds {examples(file)}. Give {_ACCEPTED}.")


def _matrix_in(folder: Path, name: str) -> Path:
    """The one Matrix Market file in a folder. Where it is there both plain and gzipped, the gzipped one."""
    files = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    matrices = [file for file in files if file.endswith(tenx.MATRIX_ENDINGS) and f"{file}.gz" not in files]
    if not matrices:
        raise InputError(
            f"The folder {name} is not zarr and has no matrix.mtx: it holds {examples(files)}. Give {_ACCEPTED}."
        )
    if len(matrices) > 1:
        raise InputError(f"The folder {name} has several matrices: {examples(matrices)}. Give the files themselves.")
    return folder / matrices[0]
