"""Workbooks, and what spreadsheets do to tables."""

from datetime import date

import openpyxl
import pandas as pd
import pytest
from small_study import tables_of
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.covariates import read_covariates
from cellqtl.io.genes.annotation import read_annotation
from cellqtl.io.kinship import read_kinship
from cellqtl.io.phenotypes import read_phenotypes
from cellqtl.io.samples import read_samples


def workbook(path, *sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbooks_give_the_same_run_as_text(study, tmp_path):
    study.phenotypes, study.covariates = study.phenotypes.round(6), study.covariates.round(6)
    books = {}
    for name in ("phenotypes", "genes", "samples", "covariates"):
        table = getattr(study, name).reset_index(drop=name != "phenotypes")
        rows = [["Table S1"], [], list(table), *table.to_numpy().tolist()]
        books[name] = workbook(tmp_path / f"{name}.xlsx", rows)
    assert tables_of(study.map(**books)) == tables_of(study.map())


def test_ids_stored_as_numbers_read_as_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in [["sample", "donor"], [12.0, 1], ["NA", "002"]]:
        book.active.append(row)
    book.active["B2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert read_samples(tmp_path / "a.xlsx", names=["12"]).to_numpy().tolist() == [["12", "001"], ["NA", "002"]]


def test_several_sheets_and_damage_are_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"]], [["c"]])
    with pytest.raises(InputError, match="several sheets with data: 'Sheet1', 'Sheet2'"):
        read_kinship(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"a\.xlsx as an Excel workbook"):
        read_kinship(path)


def test_symbols_turned_into_dates(tmp_path, caplog):
    book = workbook(tmp_path / "a.xlsx", [["gene", "s1"], ["Oct4", 1], [date(2020, 3, 1), 2]])
    for path in (book, saved(tmp_path, "gene,s1\nOct4,1\n1-Mar,2\n")):
        with pytest.raises(InputError, match=r"line 3.*into dates"):
            read_phenotypes(path)
    genes = read_annotation(saved(tmp_path, "gene_id,symbol,chrom,tss\na,2-Sep,1,5\n"))
    assert genes["gene_name"].tolist() == [""]
    assert "'2-Sep'" in caplog.text


@pytest.mark.parametrize(
    ("read", "text", "totals"),
    [
        (lambda path: pd.Series(read_phenotypes(path).gene_ids), "gene;s1;s2\na;1,5;2\nb;3;NA\n", "Total;4,5;2\n"),
        (read_annotation, "gene_id,chrom,start,end\na,1,5,9\nb,2,6,8\n", "Total,,11,17\n"),
        (read_kinship, "id,a,b\na,1,0.5\nb,0.5,1\n", "Sum,1.5,1.5\n"),
        (lambda path: read_samples(path, names="a"), "sample,donor,n_cells\na,x,3\nb,y,4\n", "Total,,7\n"),
        (lambda path: read_covariates(path, names="ab"), "id,a,b\nage,30,40\npc,1,2\n", "Grand Total,31,42\n"),
    ],
)
def test_a_totals_row_is_skipped(tmp_path, read, text, totals):
    assert read(saved(tmp_path, text + totals)).equals(read(saved(tmp_path, text)))


def test_a_covariate_named_total_is_kept(tmp_path):
    path = saved(tmp_path, "id,a,b\nage,30,40\ntotal,5000,7000\n")
    assert read_covariates(path, names="ab")["total"].tolist() == [5000, 7000]


def test_a_table_need_not_start_in_the_first_cell(tmp_path):
    rows = [[], [None, None, "a", "b"], [None, "a", 1, 0.5], [None, "b", 0.5, 1]]
    assert read_kinship(workbook(tmp_path / "a.xlsx", rows)).loc["a"].tolist() == [1, 0.5]


def test_a_bed_file_may_start_with_an_exponent(tmp_path):
    genes = read_annotation(saved(tmp_path, "1\t1e+05\t200000.0\ta\n1\t5\t9\tb\n"))
    assert genes[["start", "end"]].to_numpy().tolist() == [[100_001, 200_000], [6, 9]]


@pytest.mark.parametrize("negative", ["({})", "{}-"])
def test_formatted_negatives_do_not_become_levels(tmp_path, negative):
    text = f"id,pc\na,{negative.format(1.5)}\nb,{negative.format(2.5)}\nc,0.5\n"
    with pytest.raises(InputError, match="is not a number"):
        read_covariates(saved(tmp_path, text), names="abc")


def test_cell_numbers_with_thousands_points_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"'1\.162' may be a decimal or thousands"):
        read_samples(saved(tmp_path, "sample,donor,n_cells\na,x,297\nb,y,1.162\n"), names="ab")


def test_levels_that_look_alike(tmp_path, caplog):
    text = "id,site,sex\na,Li\u00e8ge,male\nb,Lie\u0300ge,male.\n"
    assert read_covariates(saved(tmp_path, text), names="ab").nunique().tolist() == [1, 2]
    assert "'male', 'male.'" in caplog.text
