import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.io.covariate_codes import without_codes
from cellqtl.samples.covariates import encode, open_covariates, read_trait

QUANTITIES = ["age_at_experiment", "age_at_batch", "reads_library", "days_since_run", "cells_pool", "distance_to_site"]
SAMPLES = pd.DataFrame(dict.fromkeys(("sample", "label", "donor"), tuple("abcdef")))


@pytest.mark.parametrize(
    ("name", "measured", "code"),
    [
        ("PC1", [0.1, -0.1, 0.02], -9),
        ("PC1", [-12.34567, 8.76543, -8.5], -9),
        ("age", [30, 41, 7], -9),
        ("age", [30, 41, 99], 999),
        ("change", [-12, -9, 3], -999),
        ("age", [30, 41], -(2**31)),
        ("SEX", [1, 2], 0),
        ("reported_sex", [1, 2], 9),
        ("drug", ["None", "a"], "-9"),
        ("drug", ["None", "a"], "."),
        ("drug", ["None", "a"], "NA_character_"),
    ],
)
def test_codes_are_missing(name, measured, code, caplog):
    column = without_codes(pd.Series([code, *measured]), name, "the table")
    assert column.isna().tolist() == [True] + [False] * len(measured)
    assert column[1:].tolist() == measured
    assert f"{name!r} of the table, '{code}'" in caplog.text


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("centred_age", [-9, -12, 3, 0]),
        ("temperature", [-9, -7.5, 3.25]),
        ("n_cells", [999, 400, 1200]),
        ("sex", [0, 1, 1]),
        ("smoker", [True, False]),
        ("rs123", [0, 1, 2]),
        ("cells_per_pool", [100, 200, 300]),
        ("batch_size", [1, 2, 3]),
        ("pool", [0.5, 1, 2]),
        ("batch", [1, 2, 2]),
        ("library", [11, 12, 13, 14, 14]),
        ("phenotype", [0, 1, 2]),
        *((name, [30, 40, 50] * 2) for name in QUANTITIES),
    ],
)
def test_quantities_stay(name, values, caplog):
    pd.testing.assert_series_equal(without_codes(pd.Series(values), name, "the table"), pd.Series(values))
    assert not caplog.text


@pytest.mark.parametrize("name", ["batch", "Batch.ID", "seqbatch", "pool_number", "10x_lane", "FlowCell", "runID"])
def test_numbered_batches_are_levels(name, caplog):
    column = without_codes(pd.Series([3, 17, 999, 3, -9]), name, "the table")
    assert column.fillna("missing").tolist() == ["3", "17", "999", "3", "missing"]
    assert "are read as 3 batches" in caplog.text


def test_numbered_and_lettered_batches_give_one_design(tmp_path):
    def design(prefix, **options):
        rows = "".join(f"{name},{prefix}{1 + at % 3}\n" for at, name in enumerate("abcdef"))
        return encode(open_covariates(saved(tmp_path, "id,batch\n" + rows), SAMPLES, **options)(SAMPLES))[0]

    np.testing.assert_array_equal(design(""), design("b"))
    assert design("", as_given=True).ravel().tolist() == [1, 2, 3, 1, 2, 3]


def test_a_psam_gives_its_sex_and_names_what_it_lacks(tmp_path, caplog):
    rows = [
        f"f {name} 0 0 {sex} -9 {site}" for name, sex, site in zip("abcdef", "121202", ["NONE", *"xyxyx"], strict=True)
    ]
    path = saved(tmp_path, "\n".join(["#FID IID PAT MAT SEX PHENO1 site", *rows, "f other 0 0 1 2 x"]))
    covariates = open_covariates(path, SAMPLES)(SAMPLES)
    assert covariates.columns.tolist() == ["SEX", "site"]
    assert covariates.isna().any(axis=1).tolist() == [True, False, False, False, True, False]
    assert "Left out the covariates 'PHENO1'" in caplog.text
    assert "missing for 'SEX' in 1, 'site' in 1" in caplog.text
    np.testing.assert_array_equal(read_trait(path, SAMPLES, "SEX"), [1, 2, 1, 2, np.nan, 2])


@pytest.mark.parametrize(
    ("id_name", "name", "values", "as_given", "n_missing"),
    [
        ("IID", "smoking", "NONE LIGHT HEAVY LIGHT HEAVY LIGHT", False, 0),
        ("#IID", "smoking", "NONE LIGHT HEAVY NONE LIGHT HEAVY", False, 0),
        ("#IID", "site", "NONE x y x y x", False, 1),
        ("#IID", "site", "NONE x y x y x", True, 0),
        ("IID", "PHENO1", "0 1 2 -9 1 2", False, 2),
        ("IID", "PHENO1", "0 1 2 0 1 2", True, 0),
        ("donor", "phenotype", "0 1 2 0 1 2", False, 0),
    ],
)
def test_plinks_own_codes_hold_only_in_its_files(tmp_path, id_name, name, values, as_given, n_missing):
    rows = map("{}\t{}".format, "abcdef", values.split())
    path = saved(tmp_path, "\n".join([f"{id_name}\t{name}", *rows]))
    assert open_covariates(path, SAMPLES, as_given=as_given)(SAMPLES)[name].isna().sum() == n_missing
    assert read_trait(path, SAMPLES, name, as_given=as_given).isna().sum() == n_missing
