import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(("expected", "status"), [("", 1), ("CELLQTL_TEST_DATA", 0)])
def test_a_skip_fails_in_ci_unless_it_is_expected(expected, status):
    needs_data = Path(__file__).parent / "validation" / "test_against_limix.py"
    variables = os.environ | {"CI": "true", "CELLQTL_TEST_DATA": "", "CELLQTL_EXPECTED_SKIPS": expected}
    command = [sys.executable, "-m", "pytest", "-n0", "-p", "no:cacheprovider", needs_data]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == status
    assert ("No test may skip in CI" in done.stdout) == bool(status)
