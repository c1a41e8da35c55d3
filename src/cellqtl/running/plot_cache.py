"""What `plot` needs of a run's donors, kept in the user's private cache, since the output folder gets shared.

A run has two entries: its donors' expression, and an index of its genotypes, which other runs may share. Both are named
by what determines their content, so a copy of the run finds them too. No fault here is an error: without an entry,
`plot` reads the inputs again.
"""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cellqtl.io.genotypes.cache import entry_name, plots_folder, replacing_entry, use_entry
from cellqtl.io.genotypes.saved_index import FileStates, SavedIndex, save_index
from cellqtl.results.record import CellTypeRecord, Fingerprints
from cellqtl.settings.mapping import MappingSettings
from cellqtl.settings.reopening import INPUTS

if TYPE_CHECKING:
    from cellqtl.io.genotypes.dataset import Genotypes

logger = logging.getLogger(__name__)

# Raise this version whenever the same run would leave something else.
_FORMAT_VERSION = 1
_ENTRIES_OF_A_RUN, _MOST_ENTRIES, _MOST_BYTES = 2, 20, 4 * 10**9
_NOT_IN_CHECKSUMS = {"model", "shuffle_donors", "seed"}
"""The settings that change what is kept, although the phenotypes and covariates stay the same."""
_DAMAGE = (OSError, ValueError, KeyError, EOFError, pa.ArrowException)


@dataclass(frozen=True)
class DonorExpression:
    """One cell type's tested genes."""

    donors: list[str]
    """Whose genotypes go with each column. Under `--shuffle-donors`, these are other donors than the cells'."""
    gene_ids: list[str]
    values: np.ndarray
    """Genes x donors: `CellType.adjusted_expression`."""
    slopes: list[float]
    """For each gene, the `beta` that stands for a change by its whole mean expression. Empty where that is unknown."""


@dataclass(frozen=True)
class KeptStudy:
    donors: list[str]
    """All the study's donors."""
    cell_types: dict[str, DonorExpression]
    annotation: pd.DataFrame
    """All annotated genes. Those of the expression have its IDs."""


class PlotCache:
    """The entries of the run with these settings, input files and records of cell types."""

    def __init__(
        self,
        settings: MappingSettings,
        inputs: Fingerprints,
        cell_types: Mapping[str, CellTypeRecord],
        *,
        cache: Path | None,
        out: Path,
    ) -> None:
        """`out` is the run's folder, in which nothing is ever kept."""

        def entry(*facts: object) -> Path:
            return plots_folder(cache) / entry_name(json.dumps([_FORMAT_VERSION, os.getuid(), *facts]).encode())

        self._out = out
        digests = {name: [file["sha256"] for file in inputs.get(name, [])] for name in INPUTS}
        checksums = {name: record.get("checksums") for name, record in cell_types.items()}
        chosen = [getattr(settings, name) for name in sorted(_NOT_IN_CHECKSUMS)]
        self._study = entry("study", digests, checksums, chosen)
        # The genes decide whether chromosome 23 is X.
        self._index = entry("index", digests["genotypes"], digests["genes"], settings.genotype_field)

    def keep_study(self, study: KeptStudy) -> None:
        with self._replacing(self._study) as folder:
            labels = {}
            for number, (name, kept) in enumerate(study.cell_types.items()):
                np.save(folder / f"{number}.npy", kept.values)
                labels[name] = {"donors": kept.donors, "gene_ids": kept.gene_ids, "slopes": kept.slopes}
            (folder / "labels.json").write_text(json.dumps({"donors": study.donors, "cell_types": labels}))
            study.annotation.to_parquet(folder / "annotation.parquet", index=False)

    def study(self) -> KeptStudy | None:
        """What `keep_study` was given. The expression stays on disk until a gene's row is asked for."""
        with suppress(*_DAMAGE):
            if use_entry(self._study):
                labels = json.loads((self._study / "labels.json").read_text())
                cell_types = {
                    name: DonorExpression(values=np.load(self._study / f"{number}.npy", mmap_mode="r"), **of_type)
                    for number, (name, of_type) in enumerate(labels["cell_types"].items())
                }
                annotation = pq.ParquetFile(self._study / "annotation.parquet").read().to_pandas()
                return KeptStudy(labels["donors"], cell_types, annotation)
        return None

    def keep_index(self, genotypes: "Genotypes", states: FileStates) -> None:
        """`states` are those of the files from before their content was seen to be the run's."""
        if self.index() is None:
            with self._replacing(self._index) as folder:
                save_index(genotypes, states, folder)

    def index(self) -> SavedIndex | None:
        """The index of the run's genotypes, unless their files have moved or changed."""
        with suppress(*_DAMAGE):
            if use_entry(self._index) and (index := SavedIndex(self._index)).is_current():
                return index
        return None

    def _replacing(self, entry: Path) -> AbstractContextManager[Path]:
        return replacing_entry(
            entry, out=self._out, least=_ENTRIES_OF_A_RUN, most=_MOST_ENTRIES, most_bytes=_MOST_BYTES
        )


@contextmanager
def if_writable() -> Iterator[None]:
    """Go on without the cache if this block cannot write to it. That is no warning, since it changes no result."""
    try:
        yield
    except OSError as error:
        logger.info("The cache cannot be written (%s), so `cellqtl plot` will read the inputs again.", error)
