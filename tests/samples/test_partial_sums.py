"""Shares of the counts, summed apart, add up to the sums of all cells."""

from dataclasses import replace

import numpy as np
import pytest
from cell_data import make_adata, poisson_counts
from cell_files import write_cells
from scipy import sparse

from cellqtl.io.cells import open_cells
from cellqtl.io.cells.streaming import Share
from cellqtl.samples.cell_labels import label_cells
from cellqtl.samples.partial_sums import add_partial_sums, write_partial_sums

N_GENES = 30


def labelled(cells):
    return replace(cells, block_size=100), label_cells(cells, donor="donor", run=None, cell_type=None)


def written_shares(cells, labels, n_shares, folder):
    paths = [folder / f"share{number}.npz" for number in range(n_shares)]
    for number, path in enumerate(paths):
        write_partial_sums(cells, labels, Share(number, n_shares), path, threads=2)
    return paths


@pytest.mark.parametrize("n_shares", [2, 50])
@pytest.mark.parametrize("form", ["h5ad", "h5ad_csc", "h5ad_dense", "10x_v3", "mtx_v3"])
def test_shares_of_two_files_add_up(form, n_shares, tmp_path):
    counts = poisson_counts(120, N_GENES)
    adata, donors = make_adata(counts), np.resize(np.array(["a", "b", None, "c"]), len(counts))
    suffix = {"h5ad": ".h5ad", "10x": ".h5", "mtx": ""}[form.partition("_")[0]]
    files = [write_cells(adata[rows], form, tmp_path / f"{rows.stop}{suffix}") for rows in (slice(50), slice(50, 120))]
    adata.obs.assign(donor=donors).rename_axis("barcode").to_csv(tmp_path / "cells.csv")
    cells, labels = labelled(open_cells(files, cell_table=[tmp_path / "cells.csv"]))
    paths = written_shares(cells, labels, n_shares, tmp_path)

    row_of_cell = np.select([donors == "a", donors == "c"], [0, 1], -1)
    expected = [counts[donors == donor].sum(axis=0) for donor in "ac"]
    np.testing.assert_array_equal(add_partial_sums(paths, labels, row_of_cell, (2, N_GENES)), expected)
    assert sum(sparse.load_npz(path).nnz > 0 for path in paths) > 1


def test_a_part_of_a_sample_is_not_taken_from_the_shares(tmp_path):
    cells, labels = labelled(open_cells(make_adata(poisson_counts(40, N_GENES), donor=["a", "b"] * 20)))
    paths = written_shares(cells, labels, 2, tmp_path)
    without_one_cell = np.append(-1, labels.sample_of_cell[1:])
    assert add_partial_sums(paths, labels, labels.sample_of_cell, (2, N_GENES)) is not None
    assert add_partial_sums(paths, labels, without_one_cell, (2, N_GENES)) is None


@pytest.mark.parametrize("count", [2**26, 2**27], ids=["in the total", "in a share"])
def test_sums_beyond_32_bits_are_left_to_one_machine(count, tmp_path):
    counts = poisson_counts(40, N_GENES)
    counts[:, 0] = count
    cells, labels = labelled(open_cells(make_adata(counts, donor=["a"] * 40)))
    paths = written_shares(cells, labels, 2, tmp_path)
    assert add_partial_sums(paths, labels, labels.sample_of_cell, (1, N_GENES)) is None
