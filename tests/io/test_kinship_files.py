from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.kinship import read_kinship

PLINK = Path(__file__).parents[1] / "validation" / "oracles" / "plink_rel"
SQUARE = "iid\t01\tNA\n01\t1\t0.25\nNA\t0.25\t0.9\n"
EXPECTED = pd.DataFrame([[1, 0.25], [0.25, 0.9]], index=["01", "NA"], columns=["01", "NA"])


@pytest.mark.parametrize("text", [SQUARE, SQUARE.removeprefix("iid\t"), ",01,NA\nNA,0.25,0.9\n01,1,0.25\n"])
def test_labelled_square(tmp_path, text):
    pd.testing.assert_frame_equal(read_kinship(saved(tmp_path, text)), EXPECTED)


@pytest.mark.parametrize("ids", ["f 01\nf NA\n", "#IID\n01\nNA\n", "#IID\tSID\n01\t0\nNA\t0\n"])
def test_plink_donors_are_the_individual_ids(tmp_path, ids):
    saved(tmp_path, ids, "k.rel.id")
    pd.testing.assert_frame_equal(read_kinship(saved(tmp_path, "1\n0.25\t0.9\n", "k.rel")), EXPECTED)


@pytest.mark.parametrize(
    "name", ["plink1_triangle.rel", "plink1_square0.rel", "plink1_square.rel.gz", "plink2_square.rel"]
)
def test_files_written_by_plink(name):
    kinship = read_kinship(PLINK / name)
    assert kinship.index.tolist() == [f"per{number}" for number in range(6)]
    np.testing.assert_allclose(kinship, np.loadtxt(PLINK / "plink1_square.rel.gz"), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.txt", SQUARE.replace("0.25", "0.5", 1), r"not symmetric: donors '01' and 'NA' have 0\.5"),
        ("k.txt", SQUARE.replace("0.9", "nan"), "no finite value for donors 'NA' and 'NA'"),
        ("k.txt", SQUARE.replace("\t01", "\tY01"), "header: 'Y01'.*column: '01'"),
        ("k.txt", SQUARE + "01\t1\t0.25\n", "same donor more than once"),
        ("k.rel", "1\n", "has 1 rows, but .* names 2"),
        ("k.rel", "1\t0.5\n0.5", "line 2: there are 1 values, not 2"),
        ("k.rel", "1\nx\t1\n", "line 2: .*only numbers"),
        ("other.rel", "1\n", r"other\.rel\.id is missing"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    saved(tmp_path, "a a\nb b\n", "k.rel.id")
    with pytest.raises(InputError, match=message):
        read_kinship(saved(tmp_path, text, name))


def test_limix_file_matches_pandas(public_data):
    path = public_data / "geuvadis/Geuvadis_chr1_kinship.normalized.txt"
    pd.testing.assert_frame_equal(
        read_kinship(path), pd.read_csv(path, sep="\t", index_col=0).astype(float), check_names=False, rtol=1e-12
    )


def test_a_matrix_of_distances_is_refused(tmp_path):
    (tmp_path / "k.tsv").write_text("id\ta\tb\na\t0\t1\nb\t1\t0\n")
    with pytest.raises(InputError, match="kinship of 0 with itself"):
        read_kinship(tmp_path / "k.tsv")
