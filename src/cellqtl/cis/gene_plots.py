"""Makes `gene_plots.parquet`: each tested gene's thinned locus, and its expression by genotype.

The folder gets shared, so nothing here describes one donor, or changes with the donors that a cell type lacks.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cellqtl.cis.batch_mapping import Checkpoint
from cellqtl.cis.loci import BACKGROUND
from cellqtl.genetics.ld import squared_correlations
from cellqtl.models.cell_type import CellType
from cellqtl.results.columns import VARIANT_NAMES
from cellqtl.results.files import replacing
from cellqtl.results.gene_plots import GENE_PLOTS, LD_EDGES
from cellqtl.settings.limits import LEAST_DONORS
from cellqtl.study.join import Study

_GENES_AT_A_TIME = 64
_NEGLIGIBLE_CHANCE = 1e-5


@dataclass(frozen=True)
class PlotInputs:
    """What one cell type's plots need. It waits among the checkpoints until each gene's variant is known."""

    donors: list[str]
    gene_ids: list[str]
    """The tested genes, in the order of the rows of the files."""
    expression_file: Path
    """Their `adjusted_expression`, as a NumPy file. These are individuals' data."""
    loci_files: list[Path]


def keep_plot_inputs(cell_type: CellType, checkpoints: Sequence[Checkpoint]) -> PlotInputs:
    """Save the cell type's adjusted expression beside these checkpoints, each of which has tested a gene."""
    files = [checkpoint.loci for checkpoint in checkpoints]
    gene_ids = [gene_id for path in files for gene_id in pq.ParquetFile(path).read(["gene_id"])[0].to_pylist()]
    expression = cell_type.adjusted_expression(cell_type.genes.set_index("gene_id")["row"][gene_ids].to_numpy())
    expression_file = files[0].with_suffix(".expression.npy")
    np.save(expression_file, expression.astype(np.float16))
    return PlotInputs(cell_type.donors, gene_ids, expression_file, files)


def write_gene_plots(inputs: dict[str, PlotInputs], variants: pd.DataFrame, study: Study, folder: Path) -> None:
    """Write the table. `variants` has the `variant_id` to draw for each `cell_type` and `gene_id`."""
    all_ids = study.genotypes.variants["variant_id"]
    rows = np.flatnonzero(pc.is_in(all_ids, pa.array(variants["variant_id"].unique(), all_ids.type)))
    row_of_variant = pd.Series(rows, all_ids.take(rows).to_pylist())
    row_of_gene = variants.set_index(["cell_type", "gene_id"])["variant_id"].map(row_of_variant).sort_index()
    with (
        replacing(folder / GENE_PLOTS.file) as temporary,
        pq.ParquetWriter(temporary, GENE_PLOTS.schema, compression="zstd") as writer,
        ThreadPoolExecutor(study.settings.threads) as pool,
    ):
        for name, of_type in inputs.items():
            variant_rows = row_of_gene.loc[name].loc[of_type.gene_ids].to_numpy()
            draw = partial(_plots, cell_type=name, donors=of_type.donors, study=study)
            writer.write_table(pa.concat_tables(pool.map(draw, _gene_groups(of_type, variant_rows))))


@dataclass(frozen=True)
class _Genes:
    loci: pa.Table
    expression: np.ndarray
    variant_rows: np.ndarray
    """Each gene's variant, as a row of the genotypes."""


def _gene_groups(inputs: PlotInputs, variant_rows: np.ndarray) -> Iterator[_Genes]:
    loci = pa.concat_tables(pq.ParquetFile(path).read() for path in inputs.loci_files)
    expression = np.load(inputs.expression_file, mmap_mode="r")
    for first in range(0, len(loci), _GENES_AT_A_TIME):
        genes = slice(first, first + _GENES_AT_A_TIME)
        yield _Genes(loci[genes], expression[genes], variant_rows[genes])


def _plots(genes: _Genes, *, cell_type: str, donors: list[str], study: Study) -> pa.Table:
    points = pc.list_flatten(genes.loci["variants"]).to_numpy()
    heights = pc.list_flatten(genes.loci["heights"]).to_numpy().astype(np.float64)
    n_points = pc.list_value_length(genes.loci["variants"]).to_numpy()
    is_peak = heights >= BACKGROUND
    # LD is that of all the study's donors, and so is the same in every cell type.
    rows, places = np.unique(np.append(genes.variant_rows, points[is_peak]), return_inverse=True)
    dosages = study.genotypes.read(rows, study.columns_of(study.donors))
    variants, peaks = np.split(places, [len(n_points)])
    r_squared = squared_correlations(dosages, variants)[peaks, np.arange(len(variants)).repeat(n_points)[is_peak]]
    ld = np.full(len(points), np.nan)
    ld[is_peak] = np.where(np.isnan(r_squared), np.nan, np.take(LD_EDGES, np.digitize(r_squared, LD_EDGES[1:])))

    def by_gene(values: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(pa.array(np.append(0, n_points.cumsum()), pa.int32()), pa.array(values))

    in_cell_type = pd.Index(study.donors).get_indexer(pd.Index(donors))
    named = study.genotypes.variants.select(VARIANT_NAMES).take(genes.variant_rows)
    columns: dict[str, list | pa.Array | pa.ChunkedArray] = {
        "cell_type": [cell_type] * len(n_points),
        "gene_id": genes.loci["gene_id"],
        **{name: named[name] for name in VARIANT_NAMES},
        "quartiles": list(quartiles(genes.expression, dosages[variants], in_cell_type).reshape(-1, 9)),
        "positions": by_gene(study.genotypes.variants["pos"].take(points).to_numpy()),
        "minus_log10_p": by_gene(heights.round(2) + 0.0),
        "ld": by_gene(ld),
    }
    return pa.table(columns).cast(GENE_PLOTS.schema)


def quartiles(expression: np.ndarray, study_dosages: np.ndarray, in_cell_type: np.ndarray) -> np.ndarray:
    """Genes x (0, 1 and 2 copies) x the three quartiles of expression. NaN for a genotype that is too rare to show.

    A quartile can be one donor's value, so it is given only to a tenth of an SD. A group's size, or its being just too
    small, would tell the genotype of a donor whom another cell type lacks. So the dosages of all the study's donors
    decide which groups are shown: those that a random choice of this many donors would almost surely fill.

    Parameters
    ----------
    expression : (genes, the cell type's donors)
    study_dosages : (genes, the study's donors)
    in_cell_type
        The columns of `study_dosages` that belong to the columns of `expression`.
    """
    study_calls = np.rint(study_dosages)
    calls, least_in_study = study_calls[:, in_cell_type], _least_in_study(study_calls.shape[1], len(in_cell_type))
    by_genotype = np.full((len(calls), 3, 3), np.nan)
    for copies in range(3):
        sizes = (calls == copies).sum(axis=1)
        is_shown = ((study_calls == copies).sum(axis=1) >= least_in_study) & (sizes >= LEAST_DONORS)
        ordered = np.sort(np.where(calls == copies, expression.astype(np.float32), np.inf)[is_shown], axis=1)
        places = np.outer(sizes[is_shown] - 1, [0.25, 0.5, 0.75])
        below, above = (np.take_along_axis(ordered, side(places).astype(int), 1) for side in (np.floor, np.ceil))
        by_genotype[is_shown, copies] = below + (above - below) * (places % 1)
    return by_genotype.round(1) + 0.0  # adding zero turns -0.0 into 0.0


@cache
def _least_in_study(n_donors: int, n_chosen: int) -> int:
    """How many of the donors must have a genotype, so that `LEAST_DONORS` of the chosen ones almost surely do."""

    def is_enough(n_with_genotype: int) -> bool:
        # The hypergeometric distribution, as scipy.stats is slow to import.
        too_few = range(min(LEAST_DONORS, n_chosen + 1))
        ways = sum(comb(n_with_genotype, k) * comb(n_donors - n_with_genotype, n_chosen - k) for k in too_few)
        return ways / comb(n_donors, n_chosen) < _NEGLIGIBLE_CHANCE

    return bisect_left(range(n_donors + 1), True, key=is_enough)
