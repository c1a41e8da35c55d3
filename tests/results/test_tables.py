import numpy as np
import pandas as pd
import pytest

from cellqtl import InputError
from cellqtl.io.tables import write_table
from cellqtl.results.table import Column, Table

TABLE = pd.DataFrame(
    {
        "gene_id": ["NA", "001", "=x", "'-a", 'a\tb"\nc', ""],
        "lead": [np.nan, "+x", "1", "é", "", "'"],
        "beta": [np.inf, np.nan, 5e-324, 1.2e-6, 0.1, 1 / 3],
        "pos": pd.array([1, None, 3, 4, 5, 2**40], "Int64"),
        "is_egene": [True, False] * 3,
    }
)
COLUMNS = [
    Column("gene_id", "text", ""),
    Column("lead", "text", "", can_be_missing=True),
    Column("beta", "number", ""),
    Column("pos", "integer", "", optional=True),
    Column("is_egene", "boolean", ""),
]


def read(path):
    return Table(path.name, "gene", COLUMNS).read(path.parent)


def test_only_the_declared_columns_are_written_and_in_their_order(tmp_path):
    table = Table("table.tsv", "gene", COLUMNS)
    table.write(TABLE.assign(private=1).drop(columns="pos").iloc[:, ::-1], tmp_path)
    assert list(table.read(tmp_path)) == ["gene_id", "lead", "beta", "is_egene"]
    with pytest.raises(KeyError, match="beta"):
        table.write(TABLE.drop(columns="beta"), tmp_path)
    table.write(pd.DataFrame(), tmp_path)
    assert list(table.read(tmp_path)) == table.names


def test_a_type_does_not_depend_on_what_the_values_look_like(tmp_path):
    (path := tmp_path / "table.tsv").write_text("gene_id\tbeta\tadded\n1\t1\t007\n")
    assert read(path).dtypes.tolist()[1] == np.float64
    assert read(path).iloc[0].tolist() == ["1", 1.0, "007"]


@pytest.mark.parametrize("name", ["table.tsv", "table.tsv.gz"])
def test_a_table_comes_back_as_it_was_written(tmp_path, name):
    write_table(TABLE, tmp_path / name)
    pd.testing.assert_frame_equal(read(tmp_path / name), TABLE, check_exact=True)
    write_table(TABLE[:0], tmp_path / name)
    assert read(tmp_path / name).dtypes.equals(TABLE.dtypes)


@pytest.mark.parametrize("name", ["table.tsv", "table.tsv.gz"])
@pytest.mark.parametrize("kept", [0, -20])
def test_a_table_that_was_cut_short_is_refused(tmp_path, name, kept):
    write_table(TABLE, path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="not as cellqtl wrote it"):
        read(path)


@pytest.mark.parametrize(
    "saved",
    [
        '""\t"beta"\t"pos"\t"is_egene"\n"1"\tInf\t1e+05\tTRUE\n"2"\tNA\tNA\tFALSE\n',  # by R
        "beta\tpos\tis_egene\r\ninf\t100000.0\tTRUE\r\n\t\tFALSE\r\n",  # by a spreadsheet
    ],
)
def test_a_table_that_was_saved_again_keeps_its_values(tmp_path, saved):
    (path := tmp_path / "table.tsv").write_bytes(saved.encode())
    expected = pd.DataFrame({"beta": [np.inf, np.nan], "pos": pd.array([10**5, None]), "is_egene": [True, False]})
    pd.testing.assert_frame_equal(read(path)[list(expected)], expected)


@pytest.mark.parametrize(
    ("saved", "named"),
    [("is_egene\nWAHR\n", "is_egene"), ("beta\n0,5\n", "beta"), ("pos\n1.5\n", "pos"), ("q\tq\n1\t2\n", "'q'")],
)
def test_a_column_that_cannot_be_read_is_named(tmp_path, saved, named):
    (path := tmp_path / "table.tsv").write_text(saved)
    with pytest.raises(InputError, match=f"not as cellqtl wrote it .*{named}"):
        read(path)
