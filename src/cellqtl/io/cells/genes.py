"""One list of genes for a study, and where each file's genes go in it."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cellqtl.errors import InputError, examples
from cellqtl.io.cells.source import Source
from cellqtl.io.table_layout import column_key

logger = logging.getLogger(__name__)

_REPEATED = "repeated_id"
_ENSEMBL = re.compile(r"(ENS[A-Z]*G\d+)(?:\.\d+(?:_\d+)?)?(_PAR_Y)?")
_ID_COLUMNS = ("geneids", "geneid", "ensemblid", "ensemblgeneid", "ensembl", "featureid")
_SYMBOL_COLUMNS = ("genename", "genenames", "genesymbol", "genesymbols", "symbol", "featurename")
_MIN_SHARED_FRACTION = 0.1  # Files that share less of the shortest list must name their genes in different ways.


@dataclass(frozen=True, eq=False)
class Genes:
    """A study's genes. The first four fields are `genes`, `gene_status` and so on in `Cells`."""

    table: pd.DataFrame
    status: np.ndarray
    alternative_ids: list[str] | None
    unshared: list[str]
    rows_by_file: list[np.ndarray]
    """For each file and each of its features, the row in `table`, or -1 if it is left out."""


@dataclass(frozen=True, eq=False)
class _FileGenes:
    """One file's genes, without its other features."""

    var: pd.DataFrame
    is_gene: np.ndarray
    """Whether each feature of the file is a gene."""
    ids: list[str]
    by_ensembl: bool
    """Whether most `ids` are Ensembl IDs."""
    alternative_ids: list[str] | None
    """The Ensembl IDs from a column of `var`, where `ids` are symbols."""


def align_genes(sources: Sequence[Source]) -> Genes:
    """The genes that every file has, spelled and ordered as in the first. Those that share an ID become one row."""
    files = [_genes_of_file(source) for source in sources]
    first, ids = files[0], files[0].ids
    # Files are matched by Ensembl ID if all have them, and otherwise by symbol.
    if len(files) == 1:
        keys = [ids]
    elif all(genes.by_ensembl or genes.alternative_ids for genes in files):
        keys = [_without_versions(genes.alternative_ids or genes.ids) for genes in files]
    else:
        keys = [_symbols(genes) for genes in files]
        ids = keys[0]

    shared = set(keys[0]).intersection(*keys[1:])
    if len(shared) < _MIN_SHARED_FRACTION * min(len(set(names)) for names in keys):
        other = min(range(1, len(keys)), key=lambda file: len(set(keys[0]).intersection(keys[file])))
        raise InputError(
            f"Only {len(shared):,} genes are in every file: {sources[0].name} has {examples(keys[0], 3)} and "
            f"{sources[other].name} has {examples(keys[other], 3)}. Name the genes alike, best by Ensembl ID."
        )
    unshared = sorted(set().union(*keys) - shared)
    if unshared:
        logger.warning("Left out %d genes that some files lack: %s.", len(unshared), examples(unshared))

    first_keys = pd.Index(keys[0])
    rows = np.flatnonzero(first_keys.isin(shared) & ~first_keys.duplicated())
    table = first.var.iloc[rows].reset_index(drop=True).rename(columns={"gene_id": "var_gene_id"})
    if ids != (var_names := [str(name) for name in first.var.index]):
        table["var_name"] = [var_names[row] for row in rows]
    table.insert(0, "gene_id", pd.Index(ids)[rows])

    rows_by_file, status = [], np.full(len(rows), "", object)
    for genes, names in zip(files, keys, strict=True):
        row_of_feature = np.full(len(genes.is_gene), -1, np.int32)
        row_of_feature[genes.is_gene] = first_keys[rows].get_indexer(pd.Index(names))
        status[np.bincount(row_of_feature[row_of_feature >= 0], minlength=len(rows)) > 1] = _REPEATED
        rows_by_file.append(row_of_feature)
    if repeated := table["gene_id"][status == _REPEATED].tolist():
        message = "%d gene IDs stand for several genes each, and are not tested: %s. Add Ensembl IDs to var."
        logger.warning(message, len(repeated), examples(repeated))
    alternatives = first.ids if first.by_ensembl and ids != first.ids else first.alternative_ids
    alternative_ids = [alternatives[row] for row in rows] if alternatives else None
    return Genes(table, status, alternative_ids, unshared, rows_by_file)


def genome_of(sources: Sequence[Source]) -> str | None:
    """The genome build, if the files name just one."""
    columns = [source.var["genome"] for source in sources if "genome" in source.var]
    builds = {str(build) for column in columns for build in column.dropna().unique()} - {""}
    if len(builds) > 1:
        logger.warning("The counts come from several genomes: %s.", examples(sorted(builds)))
    return builds.pop() if len(builds) == 1 else None


def _genes_of_file(source: Source) -> _FileGenes:
    """Leave out antibodies, peaks and other features. Genes that share a name go by their Ensembl IDs, if known."""
    is_gene = np.ones(len(source.var), bool)
    if "feature_types" in source.var:
        types = source.var["feature_types"]
        is_expression = types.isin(["Gene Expression", "GEX"]).to_numpy()
        if is_expression.any():
            is_gene = is_expression
        elif not source.is_anndata:
            raise InputError(
                f"{source.name} has no Gene Expression features, only {examples(types.unique())}. Give RNA counts."
            )
        if len(others := types[~is_gene]):
            logger.info("Left out %d features of %s: %s", len(others), source.name, examples(others.unique()))
    var = _with_names(source.var)[is_gene]
    ids = [str(name) for name in var.index]
    by_ensembl = _mostly_ensembl(ids)
    alternatives = None if by_ensembl else _ensembl_column(var, ids)
    if alternatives:
        n_uses = Counter(ids)
        unique_ids = [ensembl if n_uses[name] > 1 else name for name, ensembl in zip(ids, alternatives, strict=True)]
        if renamed := sorted({old for old, new in zip(ids, unique_ids, strict=True) if old != new}):
            logger.warning("Genes that share a name in %s go by their Ensembl IDs: %s.", source.name, examples(renamed))
        ids = unique_ids
    return _FileGenes(var, is_gene, ids, by_ensembl, alternatives)


def _with_names(var: pd.DataFrame) -> pd.DataFrame:
    """Index `var` by gene name. Where anndata has read SeuratDisk's `raw`, the names are in a column instead."""
    column = next((name for name in ("_index", "features") if name in var), None)
    numbered = column and var.index.astype(str).equals(pd.RangeIndex(len(var)).astype(str))
    return var.set_index(column) if numbered else var


def _mostly_ensembl(names: Sequence[str]) -> bool:
    return 2 * sum(_ENSEMBL.fullmatch(name) is not None for name in names) > len(names)


def _ensembl_column(var: pd.DataFrame, ids: list[str]) -> list[str] | None:
    """The first column that is mostly Ensembl IDs, if any. A gene without a unique one keeps its name from `ids`."""
    columns = [column for _, column in var.items() if not pd.api.types.is_numeric_dtype(column)]
    for column in sorted(columns, key=lambda column: column_key(str(column.name)) not in _ID_COLUMNS):
        values = [str(value) for value in column.tolist()]
        n_uses = Counter(values)
        usable = [value if n_uses[value] == 1 and _ENSEMBL.fullmatch(value) else "" for value in values]
        if _mostly_ensembl(usable):
            return [value or name for value, name in zip(usable, ids, strict=True)]
    return None


def _without_versions(ids: list[str]) -> list[str]:
    """Strip versions from Ensembl IDs, except where the version is all that tells two genes of the file apart."""
    bare = {name: match[1] + (match[2] or "") if (match := _ENSEMBL.fullmatch(name)) else name for name in ids}
    n_uses = Counter(bare.values())
    return [bare[name] if n_uses[bare[name]] == 1 else name for name in ids]


def _symbols(genes: _FileGenes) -> list[str]:
    """The genes' symbols: from a column of `var` if its index has Ensembl IDs, and otherwise the index itself."""
    column = next((name for name in genes.var.columns if column_key(str(name)) in _SYMBOL_COLUMNS), None)
    if column is None or not genes.by_ensembl:
        return [str(name) for name in genes.var.index]
    return [name if pd.isna(symbol) else str(symbol) for name, symbol in zip(genes.ids, genes.var[column], strict=True)]
