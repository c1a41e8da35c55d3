"""Independent signals of 50 eGenes of job A under the linear model, against tensorQTL's stored answers."""

import pytest

from benchmarks.analyses.conditional import against_tensorqtl
from benchmarks.shared import jobs


def test_the_linear_model_gives_tensorqtls_signals(tmp_path):
    try:
        job = jobs.prepare("A", tmp_path)
    except jobs.MissingRequirementError as error:
        pytest.skip(str(error))
    found = against_tensorqtl(job, tmp_path)
    assert found["genes"] == 50
    assert found["their_signals"] > 60
    assert found["genes_with_equal_counts"] >= 48
    assert found["same_leads"] >= found["their_signals"] - 2
    assert found["same_leads_and_effects"] >= found["their_signals"] - 4
