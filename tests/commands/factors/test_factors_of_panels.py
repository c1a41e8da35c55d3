"""With few genes, components that are only noise look as if they explained much."""

import numpy as np
import pytest

import cellqtl
from benchmarks.power.factor_choice import write_cohort


@pytest.mark.parametrize(("n_donors", "repeats", "n_genes"), [(100, 5, 300), (300, 1.33, 100)])
def test_auto_stops_near_the_true_number(n_donors, repeats, n_genes, tmp_path):
    files = write_cohort(np.random.default_rng(4), tmp_path, n_donors, 3, n_genes, repeats)[0]
    result = cellqtl.map(**files, n_factors="auto", kinship="none", only_genes=["G0"], threads=1, out=tmp_path / "out")
    assert 3 <= result.record["cell_types"]["all"]["n_factors"] <= 5
