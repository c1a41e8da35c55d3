"""The benchmark's job A under the linear model, against tensorQTL's stored answers."""

from pathlib import Path

import pandas as pd
import pytest

from benchmarks.shared import agreement, jobs, tools
from cellqtl.cli.main import main

ANSWERS = Path(__file__).parent / "oracles" / "tensorqtl"


@pytest.fixture(scope="module")
def job_a(tmp_path_factory):
    try:
        return jobs.prepare("A", tmp_path_factory.mktemp("jobs"))
    except jobs.MissingRequirementError as error:
        pytest.skip(str(error))


def test_the_linear_model_gives_tensorqtls_results(job_a, tmp_path):
    main(tools.cellqtl_arguments(job_a, tmp_path, tools.LIKE_TENSORQTL))
    expected_pairs, expected_genes = (
        pd.read_csv(ANSWERS / name, sep="\t") for name in ("pairs.tsv.gz", "genes.tsv.gz")
    )
    ours = agreement.cellqtl_pairs(tmp_path)
    pairs = agreement.compare_pairs(ours, expected_pairs)
    assert len(ours) == expected_genes["n_variants"].sum()
    assert pairs.only_tensorqtl == 0
    assert pairs.slope_difference < 1e-5
    assert pairs.log10_p_difference < 1e-3  # tensorQTL computes in single precision
    genes = agreement.compare_genes(agreement.cellqtl_genes(tmp_path), expected_genes)
    assert genes.log_p_correlation > 0.99
    assert genes.only_cellqtl_egenes + genes.only_tensorqtl_egenes < 0.04 * genes.shared_egenes


def test_the_defaults_find_a_fifth_more_egenes(job_a, tmp_path):
    main(tools.cellqtl_arguments(job_a, tmp_path, ["--no-pairs"]))
    theirs = agreement.bh_egenes(pd.read_csv(ANSWERS / "genes.tsv.gz", sep="\t"))
    assert len(agreement.bh_egenes(agreement.cellqtl_genes(tmp_path))) >= 1.2 * len(theirs)
