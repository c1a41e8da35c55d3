import numpy as np
import pandas as pd
import pytest
from cell_data import make_adata

from cellqtl.errors import InputError
from cellqtl.io.cells import open_cells
from cellqtl.samples.cell_labels import label_cells


def labels_of(*, covariates=(), condition=None, **obs):
    cells = open_cells(make_adata(np.ones((len(obs["donor"]), 2)), **obs))
    roles = {role: role if role in obs else None for role in ("donor", "run", "cell_type")}
    return label_cells(cells, covariates=covariates, condition=condition, **roles)


@pytest.mark.parametrize(
    ("donor", "expected", "n_unlabelled"),
    [
        ([10.0, 2.0, np.nan, 2.5], ["10", "2", "2.5"], 1),
        (pd.array([7, None, 7], "Int64"), ["7"], 1),
        (pd.Categorical([1.0, None, 3.0], categories=[3.0, 2.0, 1.0]), ["1", "3"], 1),
        (["001", "NA", "", " ", None, "001 ", "1.0"], ["001", "1.0"], 4),
        (["a", "nan", "<NA>", "-9", "Nan1"], ["Nan1", "a"], 3),
        (np.array([9, -9, -(2**31)], np.int32), ["9"], 2),
    ],
)
def test_labels_become_text_and_blanks_are_counted(donor, expected, n_unlabelled):
    labels = labels_of(donor=donor)
    assert (labels.donors, labels.cell_types, labels.n_unlabelled) == (expected, ["all"], n_unlabelled)


def test_a_cell_needs_every_label():
    labels = labels_of(donor=["a", "a", "b", None], run=["1", None, "1", "1"], cell_type=["T", "T", None, "B"])
    assert labels.sample_of_cell.tolist() == [0, -1, -1, -1]
    assert (labels.donors, labels.cell_types, labels.unlabelled) == (["a"], ["B", "T"], {"B": 1, "T": 1})


def test_sample_names_cannot_collide():
    names = labels_of(donor=["a:b", "a", "a"], run=["c", "b:c", "b%3Ac"]).samples["sample"]
    assert len(set(names)) == 3


def test_covariates_are_numbers_or_text():
    obs = {"age": [30, 30, 41], "pool": pd.Categorical([2, 2, 1]), "ill": [True, True, False], "sex": list("FFM")}
    labels = labels_of(donor=["b", "b", "a"], covariates=list(obs), **obs)
    assert labels.covariates.to_dict("list") == {"age": [41, 30], "pool": ["1", "2"], "ill": [0, 1], "sex": ["M", "F"]}


def test_a_number_of_each_cell_is_averaged_over_the_cells_that_have_it(caplog):
    labels = labels_of(donor=list("aaabb"), covariates=["mito"], mito=[0.1, 0.4, np.nan, 0.2, 0.2])
    assert labels.covariates["mito"].tolist() == [0.25, 0.2]
    assert "varies within 1 samples, whose cells are averaged" in caplog.text


def test_a_condition_divides_samples_and_is_a_covariate():
    labels = labels_of(donor=list("aaabb"), condition="stimulus", stimulus=["LPS", "a:b", "LPS", None, "LPS"])
    assert labels.samples[["sample", "n_cells"]].to_numpy().tolist() == [["a:LPS", 2], ["a:a%3Ab", 1], ["b:LPS", 1]]
    assert labels.covariates["stimulus"].tolist() == ["LPS", "a:b", "LPS"]
    assert labels.n_unlabelled == 1


@pytest.mark.parametrize(
    ("levels", "in_order", "baseline"),
    [
        (["unstimulated", "IFN", "LPS"], ["unstimulated", "IFN", "LPS"], "unstimulated"),
        (["16h", "2h", "0.5h"], ["0.5h", "2h", "16h"], "0.5h"),
        ([16.0, 2.0, -1.0], ["-1", "2", "16"], "-1"),
        ([True, False, True], ["False", "True"], "False"),
        (pd.Categorical(["b", "ctrl", "z"], ["unused", "z", "ctrl", "b"], ordered=True), ["z", "ctrl", "b"], "z"),
    ],
)
def test_levels_are_put_in_order_and_one_is_the_baseline(levels, in_order, baseline):
    condition = labels_of(donor=list("aaa"), condition="x", x=levels).condition
    assert condition == {"column": "x", "levels": in_order, "baseline": baseline}


def test_numbered_batches_are_categories():
    labels = labels_of(donor=list("abcabc"), covariates=["batch", "age"], batch=[3, 1, 2] * 2, age=[3, 1, 2] * 2)
    assert labels.covariates.to_dict("list") == {"batch": ["3", "1", "2"], "age": [3, 1, 2]}


@pytest.mark.parametrize(
    ("x", "covariate", "message"),
    [
        (["F", "M", "M"], "x", r"'x' .* varies within 1 sample\(s\): 'a'. Give it as --condition"),
        ([1, 1, np.nan], "x", "'x' .* is missing .* 'b'"),
        (["F", "", "M"], "x", "'x' .* is missing .* 'a'"),
        ([40, 40, -9], "x", "'x' .* is missing .* 'b'"),
        ([40, 40, -(2**31)], "x", "'x' .* is missing .* 'b'"),
        (["F", "F", "nan"], "x", "'x' .* is missing .* 'b'"),
        ([1, 1, 2], "X", "no column 'X' .* Did you mean 'x'"),
        ([1, 1, 2], "donor", "cannot be a covariate"),
    ],
)
def test_unusable_covariates_are_refused(x, covariate, message):
    with pytest.raises(InputError, match=message):
        labels_of(donor=["a", "a", "b"], x=x, covariates=[covariate])


def test_an_empty_donor_column_is_refused():
    with pytest.raises(InputError, match=r"No cell .* 'donor'"):
        labels_of(donor=[np.nan, np.nan])
