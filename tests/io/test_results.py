import numpy as np
import pandas as pd
import pytest

from cellqtl import InputError
from cellqtl.io.results import read_any_table, read_result_table
from cellqtl.io.tables import write_table

TABLE = pd.DataFrame(
    {
        "gene_id": ["NA", "001", "=x", "'-a", 'a\tb"\nc', ""],
        "lead": [np.nan, "+x", "1", "é", "", "'"],
        "beta": [np.inf, np.nan, 5e-324, 1.2e-6, 0.1, 1 / 3],
        "pos": pd.array([1, None, 3, 4, 5, 2**40], "Int64"),
        "is_egene": [True, False] * 3,
    }
)
TYPES = {"gene_id": "string", "lead": "string", "beta": "float64", "pos": "int64", "is_egene": "bool"}


@pytest.mark.parametrize("name", ["table.tsv", "table.tsv.gz"])
def test_a_table_comes_back_as_it_was_written(tmp_path, name):
    write_table(TABLE, tmp_path / name)
    pd.testing.assert_frame_equal(read_result_table(tmp_path / name, TYPES), TABLE, check_exact=True)
    pd.testing.assert_frame_equal(read_any_table(tmp_path / name), TABLE.astype({"pos": float}), check_exact=True)
    write_table(TABLE[:0], tmp_path / name)
    assert read_result_table(tmp_path / name, TYPES).dtypes.equals(TABLE.dtypes)


@pytest.mark.parametrize("kept", [0, -20])
def test_a_table_that_was_cut_short_is_refused(tmp_path, kept):
    write_table(TABLE, path := tmp_path / "table.tsv")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="not as cellqtl wrote it"):
        read_result_table(path, TYPES)
