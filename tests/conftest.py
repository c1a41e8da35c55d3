import os
from pathlib import Path

import pytest
from hypothesis import settings
from small_study import SmallStudy
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

NO_MOUNTING = "a small file system cannot be mounted"
"""Containers seldom allow it."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    """A test that skips for want of a program checks nothing, and nobody reads CI's list of skips."""
    expected = [NO_MOUNTING, *filter(None, os.environ.get("CELLQTL_EXPECTED_SKIPS", "").split(";"))]
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(part in reason for part in expected):
            report.outcome, report.longrepr = "failed", f"No test may skip in CI, but this one did. {reason}"
    return report


@pytest.fixture(scope="session")
def public_data():
    """The folder of public test files, which are not part of the project."""
    folder = os.environ.get("CELLQTL_TEST_DATA")
    if not folder:
        pytest.skip("CELLQTL_TEST_DATA does not name the folder of public test files")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps converted genotypes out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELLQTL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """Tests run side by side, and BLAS's waiting threads would take the other tests' cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def study(tmp_path):
    return SmallStudy(tmp_path)
