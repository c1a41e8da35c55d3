import numpy as np
import pandas as pd
import pytest

from cellqtl.results.folder import OutputFolder
from cellqtl.running.checkpoints import read_checkpoints, run_with_checkpoints
from cellqtl.running.session import Session


@pytest.fixture
def session(tmp_path):
    return Session(OutputFolder(tmp_path), lambda task, done: None, {})


def test_only_missing_and_short_checkpoints_are_made_again(session):
    done = []

    def run(task="a/b", prepare=lambda _: lambda job: done.append(job) or pd.DataFrame({"job": [job]})):
        return run_with_checkpoints(session, task, range(4), prepare, threads=1)

    paths = run()
    paths[1].unlink()
    paths[2].write_bytes(paths[2].read_bytes()[:-1])
    assert read_checkpoints(run(), ["job"])["job"].tolist() == [0, 1, 2, 3]
    assert run(prepare=lambda _: pytest.fail("nothing is left to prepare for")) == paths
    run("A/b")
    assert done == [0, 1, 2, 3, 1, 2, 0, 1, 2, 3]


def test_checkpoints_may_lack_rows_columns_or_values(session):
    tables = [{}, {"pos": [1], "name": [np.nan]}, {"pos": [2, None], "name": ["NA", None]}, {"name": ["x"]}]
    table = read_checkpoints(
        run_with_checkpoints(session, "task", tables, lambda _: pd.DataFrame, threads=2), ["name", "pos", "p"]
    )
    assert table.fillna("-").to_numpy().tolist() == [["-", 1, "-"], ["NA", 2, "-"], ["-", "-", "-"], ["x", "-", "-"]]
