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

REPEATED = "repeated_id"
_ENSEMBL = re.compile(r"(ENS[A-Z]*G\d+)(?:\.\d+(?:_\d+)?)?(_PAR_Y)?")
_ID_COLUMNS = ("geneids", "geneid", "ensemblid", "ensemblgeneid", "ensembl", "featureid")
_SYMBOL_COLUMNS = ("genename", "genenames", "genesymbol", "genesymbols", "symbol", "featurename")
_LEAST_SHARED = 0.1  # of the shortest list; below it, the files must name their genes in different ways


@dataclass(frozen=True, eq=False)
class Genes:
    table: pd.DataFrame
    status: np.ndarray
    alternative_ids: list[str] | None
    unshared: list[str]
    places: list[np.ndarray]
    """For each file and each of its features, the row in `table`, or -1 if it is left out."""


@dataclass(frozen=True, eq=False)
class _Listed:
    """One file's genes, without its other features."""

    var: pd.DataFrame
    is_gene: np.ndarray
    ids: list[str]
    by_ensembl: bool
    alternative_ids: list[str] | None


def align_genes(sources: Sequence[Source]) -> Genes:
    """The genes that every file has, spelled and ordered as in the first. Those that share an ID become one row."""
    lists = [_listed(source) for source in sources]
    first, ids = lists[0], lists[0].ids
    if len(lists) == 1:
        keys = [ids]
    elif all(genes.by_ensembl or genes.alternative_ids for genes in lists):
        keys = [_without_versions(genes.alternative_ids or genes.ids) for genes in lists]
    else:
        keys = [_symbols(genes) for genes in lists]
        ids = keys[0]

    shared = set(keys[0]).intersection(*keys[1:])
    if len(shared) < _LEAST_SHARED * min(len(set(names)) for names in keys):
        other = min(range(1, len(keys)), key=lambda at: len(set(keys[0]).intersection(keys[at])))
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
    if ids != (spelled := [str(name) for name in first.var.index]):
        table["var_name"] = [spelled[row] for row in rows]
    table.insert(0, "gene_id", pd.Index(ids)[rows])

    places, status = [], np.full(len(rows), "", object)
    for genes, names in zip(lists, keys, strict=True):
        place = np.full(len(genes.is_gene), -1, np.int32)
        place[genes.is_gene] = first_keys[rows].get_indexer(names)
        status[np.bincount(place[place >= 0], minlength=len(rows)) > 1] = REPEATED
        places.append(place)
    if repeated := table["gene_id"][status == REPEATED].tolist():
        logger.warning(
            "%d gene IDs stand for several genes each, and are not tested: %s. Add a column of Ensembl IDs to var.",
            *(len(repeated), examples(repeated)),
        )
    alternatives = first.ids if first.by_ensembl and ids != first.ids else first.alternative_ids
    return Genes(table, status, alternatives and [alternatives[row] for row in rows], unshared, places)


def genome_of(sources: Sequence[Source]) -> str | None:
    """The genome build, if the files name just one."""
    named = {
        str(build) for source in sources if "genome" in source.var for build in source.var["genome"].dropna().unique()
    }
    named.discard("")
    if len(named) > 1:
        logger.warning("The counts come from several genomes: %s.", examples(sorted(named)))
    return named.pop() if len(named) == 1 else None


def _listed(source: Source) -> _Listed:
    is_gene = np.ones(len(source.var), bool)
    if "feature_types" in source.var:
        kinds = source.var["feature_types"]
        expression = kinds.isin(["Gene Expression", "GEX"]).to_numpy()
        if expression.any():
            is_gene = expression
        elif not source.is_anndata:
            raise InputError(
                f"{source.name} has no Gene Expression features, only {examples(kinds.unique())}. Give RNA counts."
            )
        if not is_gene.all():
            logger.info(
                "Left out %d features of %s: %s", (~is_gene).sum(), source.name, examples(kinds[~is_gene].unique())
            )
    var = _with_names(source.var)[is_gene]
    ids = [str(name) for name in var.index]
    by_ensembl = _mostly_ensembl(ids)
    alternatives = None if by_ensembl else _ensembl_column(var, ids)
    if alternatives:
        uses = Counter(ids)
        if renamed := sorted(
            {name for name, other in zip(ids, alternatives, strict=True) if uses[name] > 1 and other != name}
        ):
            logger.warning("Genes that share a name in %s go by their Ensembl IDs: %s.", source.name, examples(renamed))
        ids = [other if uses[name] > 1 else name for name, other in zip(ids, alternatives, strict=True)]
    return _Listed(var, is_gene, ids, by_ensembl, alternatives)


def _with_names(var: pd.DataFrame) -> pd.DataFrame:
    """Where anndata has read SeuratDisk's `raw`, the genes are numbered and their names are a column."""
    column = next((name for name in ("_index", "features") if name in var), None)
    numbered = column and var.index.astype(str).equals(pd.RangeIndex(len(var)).astype(str))
    return var.set_index(column) if numbered else var


def _mostly_ensembl(names: Sequence[str]) -> bool:
    return 2 * sum(_ENSEMBL.fullmatch(name) is not None for name in names) > len(names)


def _ensembl_column(var: pd.DataFrame, ids: list[str]) -> list[str] | None:
    """The genes' Ensembl IDs. A gene without one of its own keeps its name."""
    columns = [column for _, column in var.items() if not pd.api.types.is_numeric_dtype(column)]
    for column in sorted(columns, key=lambda column: column_key(str(column.name)) not in _ID_COLUMNS):
        values = [str(value) for value in column.tolist()]
        uses = Counter(values)
        own = [value if uses[value] == 1 and _ENSEMBL.fullmatch(value) else "" for value in values]
        if _mostly_ensembl(own):
            return [value or name for value, name in zip(own, ids, strict=True)]
    return None


def _without_versions(ids: list[str]) -> list[str]:
    """A version stays where it is all that tells two genes of the file apart."""
    bare = {name: match[1] + (match[2] or "") if (match := _ENSEMBL.fullmatch(name)) else name for name in ids}
    uses = Counter(bare.values())
    return [bare[name] if uses[bare[name]] == 1 else name for name in ids]


def _symbols(genes: _Listed) -> list[str]:
    column = next((name for name in genes.var.columns if column_key(str(name)) in _SYMBOL_COLUMNS), None)
    if column is None or not genes.by_ensembl:
        return [str(name) for name in genes.var.index]
    return [name if pd.isna(symbol) else str(symbol) for name, symbol in zip(genes.ids, genes.var[column], strict=True)]
