"""Reads an expression matrix: a phenotype BED file (tensorQTL, FastQTL, QTLtools), a plain table or an AnnData."""

import logging
import re
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cellqtl.errors import InputError, examples
from cellqtl.io.genes import positions
from cellqtl.io.samples import DONOR
from cellqtl.io.table_layout import column_key
from cellqtl.io.tables import Table, read_blocks, require_unique

logger = logging.getLogger(__name__)

COUNTS, COVARIATES = "counts", "covariates"
"""An AnnData's layer of summed counts, and its table of covariates in `obsm`."""
_MOST_LABEL_COLUMNS = 7  # R's row numbers, then QTLtools' six
_DESCRIPTION = (*positions.GENE_NAME, "description")  # a second label column, as in a GCT file
_BED_ROW = re.compile(r"(chr)?([1-9]\d?|[XY]) \d+ \d+")


@dataclass(frozen=True)
class Phenotypes:
    """Genes by samples, with NaN for missing values. Only a BED file brings its own annotation."""

    gene_ids: list[str]
    samples: list[str]
    values: np.ndarray
    annotation: pd.DataFrame | None
    first_cell: str = ""
    """The first name in a text file's header."""
    obs: pd.DataFrame | None = None
    """A row per sample, with `donor` and any `n_cells` and `n_reads`. Only an AnnData has this and the next two."""
    covariates: pd.DataFrame | None = None
    var: pd.DataFrame | None = None

    def of_samples(self, kept: np.ndarray) -> "Phenotypes":
        """The same phenotypes in the samples where the boolean `kept` is true."""
        obs, covariates = (
            None if table is None else table[kept].reset_index(drop=True) for table in (self.obs, self.covariates)
        )
        samples = np.array(self.samples)[kept].tolist()
        return replace(self, samples=samples, values=self.values[:, kept], obs=obs, covariates=covariates)


def name_of(source: object) -> str:
    """How messages refer to a file of phenotypes, or to an AnnData in memory."""
    return str(source) if isinstance(source, str | Path) else "the AnnData"


def read_phenotypes(source: object, *, counts: bool = False) -> Phenotypes:
    """Read an AnnData, or the path of a text file, a workbook, a .parquet or an .h5ad file.

    With `counts`, an AnnData's layer `counts` is read instead of X, if it has one. Infinite values become NaN.
    """
    if not isinstance(source, str | Path) or Path(source).suffix == ".h5ad":
        phenotypes = _read_anndata(source, counts)
    elif Path(source).suffix == ".parquet":
        phenotypes = _read_parquet(Path(source))
    else:
        phenotypes = _read_text(Path(source))
    path = Path(name_of(source))
    require_unique(phenotypes.gene_ids, "gene", path)
    infinite = np.isinf(phenotypes.values)
    if infinite.any():
        genes = [phenotypes.gene_ids[row] for row in np.flatnonzero(infinite.any(axis=1))]
        logger.warning("%s has infinite values, read as missing, for %d genes: %s.", path, len(genes), examples(genes))
        phenotypes.values[infinite] = np.nan
    return phenotypes


def _read_anndata(source: object, counts: bool) -> Phenotypes:
    import anndata
    import hdf5plugin  # noqa: F401 (gives h5py the zstd, blosc and lz4 filters)

    name = name_of(source)
    if isinstance(source, str | Path):
        try:
            source = anndata.read_h5ad(source)
        except (OSError, KeyError, TypeError) as error:
            raise InputError(f"Cannot read {name} as h5ad: {error}. Check the path, and that it is whole.") from error
    if not isinstance(source, anndata.AnnData):
        raise InputError(f"The phenotypes are a {type(source).__name__}. Give a file, or one cell type's AnnData.")
    if "cell_type" in source.obs and len(cell_types := source.obs["cell_type"].unique()) > 1:
        raise InputError(f"{name} has several cell types ({examples(cell_types)}). Give one at a time.")
    matrix = source.layers[COUNTS] if counts and COUNTS in source.layers else source.X
    if matrix is None or 0 in source.shape:
        raise InputError(f"{name} has no values in X. Put the samples' expression there.")
    matrix = matrix[:, :] if source.isbacked else matrix
    values = np.array((matrix.toarray() if hasattr(matrix, "toarray") else matrix).T, np.float64, order="C")
    samples, gene_ids = (list(map(str, names)) for names in (source.obs_names, source.var_names))
    require_unique(samples, "sample", Path(name))
    var = source.var.reset_index(drop=True).assign(gene_id=gene_ids)
    obs, covariates = _obs(source.obs, name), _covariates(source.obsm.get(COVARIATES))
    return Phenotypes(gene_ids, samples, values, None, obs=obs, covariates=covariates, var=var)


def _obs(given: pd.DataFrame, name: str) -> pd.DataFrame:
    """Each sample's donor, which is the sample itself if no column names one, and any counts of cells and reads."""
    donors = next((given[column] for column in DONOR if column in given), given.index.to_series())
    if donors.isna().any():
        raise InputError(f"The samples {examples(given.index[donors.isna()])} of {name} have no donor. Remove them.")
    obs = pd.DataFrame({"donor": list(map(str, donors))})
    for column in given.columns.intersection(["n_cells", "n_reads"]):
        obs[column] = sizes = pd.to_numeric(given[column].astype(object), errors="coerce").to_numpy(np.float64)
        if (wrong := ~(np.isfinite(sizes) & (sizes > 0))).any():
            raise InputError(f"{column} of {name} is not a positive number for {examples(given.index[wrong])}.")
    return obs


def _covariates(given: pd.DataFrame | np.ndarray | None) -> pd.DataFrame | None:
    """An AnnData's covariates as floats and text, with NaN for missing and infinite values."""
    if given is None:
        return None
    table = pd.DataFrame(given).rename(columns=str).reset_index(drop=True)
    typed = table.astype({name: float if dtype.kind in "biuf" else str for name, dtype in table.dtypes.items()})
    return typed.mask(table.isna() | typed.isin([np.inf, -np.inf]))


def _read_text(path: Path) -> Phenotypes:
    blocks = read_blocks(path, known_columns=(*positions.KNOWN_COLUMNS, *_DESCRIPTION))
    first = next(blocks)
    columns, first_sample = _find_labels(first)
    samples = _samples(first.header, first_sample, path)
    gene_ids, annotations = [], []
    values = bytearray()  # grows in place, where joining the blocks would need the matrix twice
    for block in chain([first], blocks):
        gene_ids += positions.gene_ids_in(block, columns["gene_id"])
        if "chrom" in columns:
            annotations.append(positions.genes_from_columns(block, columns, zero_based=True))
        values += block.numbers(range(first_sample, block.width)).data
    annotation = pd.concat(annotations, ignore_index=True) if annotations else None
    return Phenotypes(gene_ids, samples, np.frombuffer(values).reshape(len(gene_ids), -1), annotation, block.header[0])


def _read_parquet(path: Path) -> Phenotypes:
    try:
        frame = pd.read_parquet(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}. Check the path, and that it is whole.") from error
    if frame.index.name is not None or frame.index.dtype.kind != "i":  # the index holds the gene IDs
        is_bed = frame.shape[1] > 3 and _is_named(str(frame.columns[0]), positions.CHROM)
        if not is_bed:
            frame = frame.reset_index(names=[name or "" for name in frame.index.names])
        elif frame.dtypes.iloc[3].kind in "iuf":
            frame.insert(3, "gene_id", frame.index)
    header = [str(name) for name in frame.columns]
    leading = frame.iloc[:, :_MOST_LABEL_COLUMNS].astype("string").fillna("")
    table = Table.from_text_frame(path, header[:_MOST_LABEL_COLUMNS], leading)
    columns, first_sample = _find_labels(table)
    samples = _samples(header, first_sample, path)
    measured = frame.iloc[:, first_sample:]
    words = [name for name, dtype in measured.dtypes.items() if dtype.kind not in "iuf"]
    if words:
        raise InputError(f"{path} has sample columns that are not numbers: {examples(words)}. Convert or remove them.")
    values = np.array(measured.to_numpy(dtype=np.float64, na_value=np.nan), order="C")
    annotation = positions.genes_from_columns(table, columns, zero_based=True) if "chrom" in columns else None
    return Phenotypes(table.labels(columns["gene_id"], "gene ID"), samples, values, annotation)


def _find_labels(table: Table) -> tuple[dict[str, int], int]:
    """The columns that describe the gene, by role, and the first sample's column. Only a BED file has `chrom`."""
    table.require_rows()
    header = table.header + [""] * _MOST_LABEL_COLUMNS
    if _BED_ROW.fullmatch(" ".join(header[:3])):
        raise InputError(f"{table.path} has no header: it starts with {examples(header)}. Add one with sample names.")
    has_row_numbers = not header[0] and _is_named(header[1], (*positions.CHROM, *positions.GENE_ID))
    first = 1 if has_row_numbers else 0
    has_start_and_end = _is_named(header[first + 1], ("start",)) and _is_named(header[first + 2], ("end",))
    if not (has_start_and_end or _is_named(header[first], positions.CHROM)):
        has_description = _is_named(header[first + 1], _DESCRIPTION)
        return {"gene_id": first}, first + 2 if has_description else first + 1
    columns = {role: column for column, role in enumerate(positions.BED_ROLES, start=first)}
    strand = first + 5  # where QTLtools has it
    is_named_strand = _is_named(header[strand], positions.ROLES["strand"])
    if strand < table.width and (is_named_strand or {"+", "-"} & set(table.text(strand))):
        columns["strand"] = strand
    return columns, max(columns.values()) + 1


def _is_named(name: str, names: tuple[str, ...]) -> bool:
    return column_key(name) in map(column_key, names)


def _samples(header: list[str], first_sample: int, path: Path) -> list[str]:
    samples = header[first_sample:]
    if not samples or {"start", "end", "strand"} & {name.lower() for name in samples}:
        raise InputError(
            f"The header of {path} is {examples(header, 8)}. Give the gene ID and then only samples, or a BED file: "
            "chromosome, start, end, gene ID (then, for QTLtools, group and strand) and the samples."
        )
    require_unique(samples, "sample", path)
    return samples
