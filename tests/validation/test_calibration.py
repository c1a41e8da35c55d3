"""A small part of `benchmarks/calibration/null_genes.py`, with bounds as wide as its sampling error needs."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration.null_genes import SCENARIOS, null_p_values


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_null_genes_have_uniform_p_values(scenario):
    for p_values in null_p_values(scenario, n_cohorts=1, n_genes=1500, variants_per_mb=100, seed=1).values():
        assert len(p_values) > 1450
        for level in (0.9, 0.5, 0.05, 0.005):
            lowest, highest = stats.binom.interval(0.9995, len(p_values), level)
            assert lowest <= np.count_nonzero(p_values < level) <= highest
