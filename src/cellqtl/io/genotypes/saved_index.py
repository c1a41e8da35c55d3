"""Where each variant lies in the genotype files, saved so that one window can be read without opening them again.

Opening millions of variants takes seconds, and so does loading compiled code. Reading by a saved index needs neither.
It covers the variants whose dosages are in their file as they are used; the others take `Genotypes`.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pgenlib
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from cellqtl.io.genotypes.dataset import Genotypes

FileStates = dict[str, list[int] | None]
"""By absolute path: each file's size and its times of modification and change, or None if it cannot be reached."""

_VARIANTS, _FILES = "variants.arrow", "files.json"


def file_states(paths: Iterable[Path]) -> FileStates:
    states: FileStates = {}
    for path in paths:
        try:
            status = path.stat()
            states[str(path.absolute())] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        except OSError:
            states[str(path.absolute())] = None
    return states


def save_index(genotypes: "Genotypes", states: FileStates, folder: Path) -> None:
    """Write the index into `folder`. It is valid for as long as `genotypes.files` keep these `states`."""
    index, n_variants = genotypes.index, len(genotypes.variants)
    file_of_variant, file_row = np.zeros((2, n_variants), np.uint32)
    for file, places, rows in index.rows_by_file(np.arange(n_variants)):
        file_of_variant[places], file_row[places] = file, rows
    table = pa.table({"variant_id": genotypes.variants["variant_id"], "file": file_of_variant, "row": file_row})
    with pa.ipc.new_file(str(folder / _VARIANTS), table.schema) as writer:
        writer.write_table(table)

    chromosomes = {name: [rows.start, len(rows)] for name, rows in genotypes.chromosomes.items()}
    if genotypes.notes["haploid_dosages_doubled"]:
        chromosomes = {name: span for name, span in chromosomes.items() if name not in ("X", "Y", "MT")}
    files = [
        {
            "path": str(matrix.path.absolute()),
            "n_records": matrix.n_records,
            "is_biallelic": matrix.first_row_of_record is None,
            "donors": source.donors,
        }
        for matrix, source in zip(index.matrices, genotypes.sources, strict=True)
    ]
    states = file_states(matrix.path for matrix in index.matrices) | states  # the former may be conversions
    (folder / _FILES).write_text(json.dumps({"states": states, "chromosomes": chromosomes, "files": files}))


class SavedIndex:
    """What `save_index` wrote into a folder."""

    def __init__(self, folder: Path) -> None:
        self._saved = json.loads((folder / _FILES).read_text())
        self._variants = pa.ipc.open_file(pa.memory_map(str(folder / _VARIANTS))).read_all()

    def is_current(self) -> bool:
        """Whether every file is where it was, and has not been written to since."""
        return file_states(map(Path, self._saved["states"])) == self._saved["states"]

    def has_files(self, states: FileStates) -> bool:
        """Whether the index was made from the files with these `file_states`."""
        return states.items() <= self._saved["states"].items()

    def read(self, chromosome: str, variant_ids: Sequence[str], donors: Sequence[str]) -> np.ndarray | None:
        """Variants x donors, as `Genotypes.read` gives them. None unless the index covers all these variants."""
        if chromosome not in self._saved["chromosomes"]:
            return None
        variants = self._variants.slice(*self._saved["chromosomes"][chromosome])
        found = variants.filter(pc.is_in(variants["variant_id"], pa.array(variant_ids, pa.string()))).to_pandas()
        if len(found) < len(variant_ids):
            return None
        places = found.set_index("variant_id").loc[list(variant_ids)].reset_index()
        dosages = np.empty((len(places), len(donors)), np.float32)
        for number, of_file in places.groupby("file")["row"]:
            file = self._saved["files"][number]
            if not file["is_biallelic"]:
                return None
            stored = np.empty((len(of_file), len(file["donors"])), np.float32)
            with pgenlib.PgenReader(os.fsencode(file["path"]), len(file["donors"]), file["n_records"]) as reader:
                reader.read_dosages_list(of_file.to_numpy(np.uint32), stored)
            columns = pd.Index(file["donors"]).get_indexer(pd.Index(donors))
            is_missing = (stored[:, columns] < 0) | (columns < 0)
            dosages[of_file.index] = np.where(is_missing, np.nan, stored[:, columns])
        return dosages
