import gzip
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.tables import read_blocks, read_table, write_matrix, write_table

CLEAN = "id\ta\tb\n001\t1.5\t-2\nNA\tNA\t3e-5\nx\t0.25\t7\n"
COMMAS = CLEAN.replace("\t", ",")
FORMS = {
    "tabs": CLEAN,
    "commas": COMMAS,
    "commas and spaces": CLEAN.replace("\t", ", "),
    "spaces": CLEAN.replace("\t", " "),
    "aligned": "   id     a   b\n  001   1.5  -2 \n   NA    NA 3e-5\n    x  0.25   7\n",
    "tabs then spaces": "id\ta\tb\n001\t1.5 -2\nNA\tNA 3e-5\nx\t0.25 7\n",
    "semicolons": CLEAN.replace("\t", ";"),
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "quoted": '"id","a","b"\n"001","1.5","-2"\n"NA","","3e-5"\n"x","0,25","7"\n'.replace("1.5", "1,5"),
    "R's write.table": '"a" "b"\n"001" 1.5 -2\n"NA" NA 3e-5\n"x" 0.25 7\n',
    "short header": CLEAN.removeprefix("id\t"),
    "empty corner": CLEAN.removeprefix("id"),
    "title": "My three columns\n\n" + CLEAN,
    "title with a comma": "Table 1, covariates\n" + COMMAS,
    "padded titles": "Table 1,,\nExported,today,\n,,\n" + COMMAS,
    "long title over spaces": "The table that we made today\n" + CLEAN.replace("\t", " "),
    "comments": '##a=1\n# made with 5" disks\n' + CLEAN + "# end\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n\t\t\n"),
    "separator after every line": CLEAN.replace("\n", "\t\n"),
    "separator after every row": "id\ta\tb\n" + CLEAN.partition("\n")[2].replace("\n", "\t\n"),
    "typeset minus": CLEAN.replace("-2", "\N{MINUS SIGN}2"),
}


@pytest.mark.parametrize("name", ["table.txt", "table.txt.gz"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(tmp_path, form, name):
    table = read_table(saved(tmp_path, FORMS[form], name))
    assert table.header[1:] == ["a", "b"]
    assert table.text(0) == ["001", "NA", "x"]
    np.testing.assert_array_equal(table.numbers([1, 2]), [[1.5, -2], [np.nan, 3e-5], [0.25, 7]])


def test_short_header_over_one_column(tmp_path):
    table = read_table(saved(tmp_path, "age\ns1\t30\ns2\t40\n"))
    assert (table.header, table.text(0)) == (["", "age"], ["s1", "s2"])


@pytest.mark.parametrize("corner", ["", "sample"])
def test_a_title_over_two_columns_is_not_a_short_header(tmp_path, corner):
    table = read_table(saved(tmp_path, f"Sites\n{corner},site\ns1,north\ns2,south\n"), known_columns=["sample"])
    assert (table.header, table.text(0)) == ([corner, "site"], ["s1", "s2"])


def test_columns_are_found_whatever_their_case(tmp_path):
    table = read_table(saved(tmp_path, "#Gene ID,X,x\na,1,2\n"))
    assert (table.find(["other", "gene_id"]), table.find(["other"])) == (0, None)
    with pytest.raises(InputError, match="several columns"):
        table.find(["x"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\ny\t1", r"table\.txt, line 6: the row has 2 fields.*cut short"),
        (CLEAN + "y\t1\t2\t3\n", "line 5: the row has 4 fields"),
        ("id\ta\tb\n" + "x\t1\t2\t3\t4\n" * 3, "line 2: the row has 5 fields"),
        (CLEAN + 'y\t1\t"2\nz\t1\t2\n', "line 5: a quotation mark"),
        (CLEAN + "y\t1\tlow\n", "line 5, column 'b': 'low' is not a number"),
        (CLEAN + "y\t1,25\t2\n", "line 5, column 'a': '1,25' has another decimal mark"),
        ("id\ta\tb\nx\t1,200\t5\n", "'1,200' may be a decimal or thousands"),
        ("id;a;b\nx;1.200;5\n", r"'1\.200' may be a decimal or thousands"),
        ("\n\n", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, text)).numbers([1, 2])


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        read_table(tmp_path / "absent")


def test_bgzip_cut_between_blocks(tmp_path):
    def block(data):
        body = gzip.compress(data)[10:]
        return bytes.fromhex("1f8b08040000000000ff060042430200") + (len(body) + 17).to_bytes(2, "little") + body

    blocks = block(CLEAN.encode()) + block(b"y\t1\t2\n")
    assert len(read_table(saved(tmp_path, blocks + block(b""), "table.bgz"))) == 4
    with pytest.raises(InputError, match="end-of-file block"):
        read_table(saved(tmp_path, blocks, "table.bgz"))


def test_blocks_keep_every_row_and_its_line(tmp_path):
    path = saved(tmp_path, "id\ta\n" + "".join(f"g{row}\t{row}\n\n" for row in range(100)))
    blocks = list(read_blocks(path, block_size=50))
    assert len(blocks) > 5
    np.testing.assert_array_equal(np.concatenate([block.numbers([1])[:, 0] for block in blocks]), np.arange(100))
    np.testing.assert_array_equal(np.concatenate([block.lines for block in blocks]), 2 + 2 * np.arange(100))


def numbers_in_blocks(path, block_size):
    return np.concatenate([block.numbers([1])[:, 0] for block in read_blocks(path, block_size=block_size)]).tolist()


def column_of(values, separator="\t"):
    return f"id{separator}a\n" + "".join(f"g{row}{separator}{value}\n" for row, value in enumerate(values))


@pytest.mark.parametrize("block_size", [1, 50, 10**6])
@pytest.mark.parametrize(("total", "kept"), [("4950", []), ("100", []), ("7", [7])])
def test_a_last_row_is_skipped_only_if_it_sums_or_counts_the_others(tmp_path, caplog, block_size, total, kept):
    path = saved(tmp_path, column_of(range(100)) + f"Total\t{total}\n")
    assert numbers_in_blocks(path, block_size) == [*range(100), *kept]
    assert all(map(len, read_blocks(path, block_size=block_size)))
    assert ("line 102: the last row is labelled as totals" in caplog.text) == bool(kept)


@pytest.mark.parametrize("block_size", [1, 50, 10**6])
@pytest.mark.parametrize(("separator", "mark", "other_mark"), [("\t", ",", "."), (";", ".", ",")])
def test_decimal_marks_are_judged_over_the_whole_file(tmp_path, block_size, separator, mark, other_mark):
    def read(values):
        return numbers_in_blocks(saved(tmp_path, column_of(values, separator)), block_size)

    doubtful, whole = [f"1{mark}200"] * 40, ["3"] * 40
    assert read([*doubtful, f"0{mark}5"]) == [1.2] * 40 + [0.5]
    assert read([f"0{mark}5", *doubtful]) == [0.5] + [1.2] * 40
    with pytest.raises(InputError, match=r"line 2, .* may be a decimal or thousands"):
        read([*doubtful, *whole])
    with pytest.raises(InputError, match="has another decimal mark"):
        read([f"0{other_mark}5", *whole, f"0{mark}5"])


def test_a_value_with_line_breaks_may_span_the_rows_that_settle_the_layout(tmp_path):
    note = "\n".join(["a, b"] * 400)
    table = read_table(saved(tmp_path, "id,note\n" + "g,x\n" * 28 + f'h,"{note}"\ni,y\n'))
    assert (table.text(1)[-2:], table.lines[-2:].tolist()) == ([note, "y"], [30, 430])


def test_written_text(tmp_path):
    frame = pd.DataFrame(
        {
            "=name": ["=1+1", "@a", "-x", "-", "-1.5", 'a\t"b"', None],
            "p": [1e-308, 0.1, np.nan, 1.0, -2.5, np.inf, 5e-324],
            "n": pd.array([1, 2, 3, 4, 5, 6, None], dtype="Int64"),
            "yes": [True, False] * 3 + [True],
            "kind": pd.Categorical(["T cell"] * 6 + [None]),
        },
        index=list("abcdefg"),
    )
    write_table(frame, tmp_path / "out.tsv")
    assert (tmp_path / "out.tsv").read_text().splitlines() == [
        "'=name\tp\tn\tyes\tkind",
        "'=1+1\t1e-308\t1\tTrue\tT cell",
        "'@a\t0.1\t2\tFalse\tT cell",
        "'-x\tNA\t3\tTrue\tT cell",
        "-\t1\t4\tFalse\tT cell",
        "-1.5\t-2.5\t5\tTrue\tT cell",
        '"a\t""b"""\tinf\t6\tFalse\tT cell',
        "NA\t5e-324\tNA\tTrue\tNA",
    ]
    assert read_table(tmp_path / "out.tsv").header[0] == "=name"


def test_pandas_reads_a_long_table_back_and_its_bytes_repeat(tmp_path):
    rng = np.random.default_rng(0)
    n = 100_001
    frame = pd.DataFrame(
        {"id": ["a\nb"] + ["c"] * (n - 1), "p": 10 ** rng.uniform(-308, 0, n), "yes": np.arange(n) > 5}
    )
    first, second = tmp_path / "first.tsv.gz", tmp_path / "second.tsv.gz"
    write_table(frame, first)
    write_table(frame, second)
    assert first.read_bytes() == second.read_bytes()
    assert first.read_bytes()[4:8] == bytes(4)  # gzip's time stamp
    pd.testing.assert_frame_equal(pd.read_csv(first, sep="\t"), frame, rtol=1e-12, atol=0)
    np.testing.assert_array_equal(read_table(first).numbers([1])[:, 0], frame["p"])


def test_a_table_without_rows(tmp_path):
    write_table(pd.DataFrame(columns=["a", "b"]), tmp_path / "out.tsv")
    table = read_table(tmp_path / "out.tsv")
    assert (table.header, table.text(0), table.numbers([1]).shape) == (["a", "b"], [], (0, 1))


@given(st.lists(st.tuples(st.text("a1 é\t\n\"',;=@+-#").map(str.strip), st.floats()), min_size=1, max_size=40))
def test_what_is_written_is_read(tmp_path_factory, rows):
    frame = pd.DataFrame(rows, columns=["text", "number"])
    path = tmp_path_factory.mktemp("round_trip") / "out.tsv"
    write_table(frame, path)
    table = read_table(path)
    assert table.text(0) == frame["text"].tolist()
    np.testing.assert_array_equal(table.numbers([1])[:, 0], frame["number"])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (9000, 40)])
@pytest.mark.parametrize("pool", [[0, 1, 7, 2**40], [0.0, -0.0, np.nan, np.inf, 1.2e-6, 1 / 3, 5.0]])
def test_a_matrix_is_written_as_its_table_is_by_any_number_of_threads(tmp_path, shape, pool):
    values = np.asfortranarray(np.random.default_rng(0).choice(pool, shape))
    names = np.array([f"=g\t{row}" for row in range(shape[0])], object)
    header = ["gene_id", *(f"+s{column}" for column in range(shape[1]))]
    table, alone, shared = (tmp_path / name for name in ("table.tsv", "alone.tsv.gz", "shared.tsv.gz"))
    write_table(pd.DataFrame(values, pd.Index(names, name=header[0]), header[1:]).reset_index(), table)
    write_matrix(values, names, header, alone, mapper=map)
    with ThreadPoolExecutor(3) as threads:
        write_matrix(values, names, header, shared, mapper=threads.map)
    assert gzip.decompress(alone.read_bytes()) == table.read_bytes()
    assert shared.read_bytes() == alone.read_bytes()


def test_a_gzipped_table_is_whole_for_a_reader_that_stops_after_one_member(tmp_path):
    write_table(pd.DataFrame({"pos": range(250_000)}), path := tmp_path / "table.tsv.gz")
    assert zlib.decompressobj(wbits=31).decompress(path.read_bytes()).count(b"\n") == 250_001


def test_a_file_of_quoted_blanks_is_empty(tmp_path):
    with pytest.raises(InputError, match="is empty"):
        read_table(saved(tmp_path, '" "\t" "\n'))
