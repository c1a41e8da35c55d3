import runpy
from pathlib import Path

import numpy as np
import pytest
from genotype_files import write_bed
from numpy.testing import assert_allclose, assert_array_equal

from cellqtl.errors import InputError
from cellqtl.genetics.descent import descent_matrix
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.study.relatedness import estimate_kinship

ORACLE = Path(__file__).parent / "oracles/plink_genome"
relatives = runpy.run_path(str(ORACLE / "descent_cases.py"))["relatives"]


def check(calls, name):
    n = calls.shape[1]
    matrix = descent_matrix(np.array_split(calls, 3), n_donors=n)
    # PLINK prints four decimals.
    assert_allclose(matrix[np.triu_indices(n, 1)], np.load(ORACLE / "answers.npz")[name], atol=5.1e-5, rtol=0)
    assert_array_equal(matrix, matrix.T)
    assert_array_equal(matrix.diagonal(), 1)


def test_simulated_relatives():
    check(relatives(), "relatives")


def test_geuvadis(public_data):
    genotypes = open_genotypes([public_data / "geuvadis/Geuvadis"])
    check(genotypes.read(np.arange(len(genotypes.variants)), np.arange(178)), "geuvadis")


def test_uncertain_dosages_count_as_missing():
    calls = relatives()
    check(np.where(np.isnan(calls), 0.6, np.abs(calls - 0.05)), "relatives")


def test_the_pedigree_is_recovered_from_a_file_in_any_donor_order(tmp_path):
    genotypes = open_genotypes([write_bed(tmp_path / "s", relatives())])
    matrix = estimate_kinship(genotypes, np.arange(49), by_descent=True).matrix
    assert_allclose(matrix[[7, 0, 40, 40, 10], [48, 40, 41, 46, 11]], [1, 0.5, 0.5, 0.25, 0], atol=0.06)
    assert matrix.min() == 0
    assert_allclose(estimate_kinship(genotypes, np.arange(49)[::-1], by_descent=True).matrix, matrix[::-1, ::-1])


def test_a_donor_without_calls_is_named(tmp_path):
    calls = relatives()
    calls[:, 7] = np.nan
    with pytest.raises(InputError, match=r"missing for 'D7'\."):
        estimate_kinship(open_genotypes([write_bed(tmp_path / "s", calls)]), np.arange(49), by_descent=True)
