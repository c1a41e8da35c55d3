import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.covariates import read_covariates

NAMES = ["001", "NA", "s3", "donor1"]
ROWS = "id,age,drug\n001,30.5,None\nNA,NA,a\ns3,41,\n"
COLUMNS = "id\t001\tNA\ts3\nage\t30.5\t.\t41\ndrug\tNone\ta\tNA\n"


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace(",", ";").replace(".", ","),
        COLUMNS,
        COLUMNS.removeprefix("id\t"),
        "#FID IID age drug\nf 001 30.5 None\nf NA NA a\nf s3 41 NA\n",
        ",donor,sample,age,drug\n0,donor1,001,30.5,None\n1,donor1,NA,,a\n2,donor1,s3,41,\n",
        "age,drug,library\n30.5,None,001\n,a,NA\n41,,s3\n",
    ],
)
def test_every_form_gives_the_same_covariates(tmp_path, text):
    covariates = read_covariates(saved(tmp_path, text), names=NAMES)
    assert (covariates.index.tolist(), covariates.columns.tolist()) == (NAMES[:3], ["age", "drug"])
    np.testing.assert_array_equal(covariates["age"], [30.5, np.nan, 41])
    assert covariates["drug"].fillna("missing").tolist() == ["None", "a", "missing"]


def test_row_numbers_are_not_taken_for_numbered_samples(tmp_path):
    covariates = read_covariates(saved(tmp_path, ",sample,age\n1,3,30\n2,9,40\n3,1,50\n"), names=["1", "2", "3"])
    assert covariates["age"].to_dict() == {"3": 30, "9": 40, "1": 50}


def one_covariate(tmp_path, values):
    names = [f"s{row}" for row in range(len(values))]
    text = "\n".join(["\t".join(["id", *names]), "\t".join(["x", *values])])
    return read_covariates(saved(tmp_path, text), names=names)["x"]


@pytest.mark.parametrize(
    "values",
    [
        ["30", "unknown", "41"],
        ["1,200.5", "3,400.25", "999.5"],
        ["12%", "15%", "9%"],
        [f"{age} years" for age in range(20, 40)],
        [*map(str, range(20)), *["unknown"] * 30],
    ],
)
def test_numbers_never_become_levels(tmp_path, values):
    with pytest.raises(InputError, match=r"line 2, column 's\d+': .* is not a number.*categorical"):
        one_covariate(tmp_path, values)


@pytest.mark.parametrize("values", [["24h", "3h", "0"], ["3.1.0", "7.0.1"], ["2020-01-05", "2020-02-01"]])
def test_levels_may_hold_digits(tmp_path, values):
    assert one_covariate(tmp_path, values).tolist() == values


def test_levels_that_differ_in_case_are_reported(tmp_path, caplog):
    one_covariate(tmp_path, ["Male", "male", "female"])
    assert "differ only in case" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b\nx,1,2\ny,3,4\n", "Neither side.*'001'.*header has 'a', 'b'.*column has 'x', 'y'"),
        ("id,001,s3\n001,1,2\ns3,3,4\n", "Both sides"),
        (ROWS + "s3,1,a\n", "same ID more than once: 's3'"),
        (COLUMNS + "age\t1\t2\t3\n", "same covariate more than once: 'age'"),
        (ROWS.replace("41", "Inf"), "line 4, column 'age': 'Inf' is infinite"),
        ("001,1\ns3,2\n", "no header"),
        ("sample,donor\n001,d\n", "no covariates"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_covariates(saved(tmp_path, text), names=NAMES)


@pytest.mark.parametrize("name", ["geuvadis/Geuvadis_CEU_YRI_covariates.txt", "onek1k_pseudobulk/donor_sex_age.tsv"])
def test_public_files_match_pandas(public_data, name):
    expected = pd.read_csv(public_data / name, sep="\t", index_col=0, float_precision="round_trip").astype(float)
    covariates = read_covariates(public_data / name, names=expected.index[:50].tolist())
    pd.testing.assert_frame_equal(covariates, expected, check_names=False, check_exact=True)
