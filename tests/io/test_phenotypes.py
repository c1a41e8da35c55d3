import numpy as np
import pandas as pd
import pytest
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.phenotypes import read_phenotypes

BED = "#chr\tstart\tend\tgene_id\t001\tNA\nchr1\t99\t100\tg.1\t1.5\tNA\n2\t499\t500\t007\t-2\t0\n"
QTLTOOLS = "#Chr start end pid gid sense 001 NA\nchr1 99 100 g.1 . + 1.5 NA\n2 499 500 007 . - -2 0\n"


def assert_is_the_example(phenotypes):
    assert (phenotypes.gene_ids, phenotypes.samples) == (["g.1", "007"], ["001", "NA"])
    np.testing.assert_array_equal(phenotypes.values, [[1.5, np.nan], [-2, 0]])
    assert phenotypes.values.flags.writeable


@pytest.mark.parametrize(("text", "strands"), [(BED, ".."), (BED[1:], ".."), (QTLTOOLS, "+-")])
def test_bed(tmp_path, text, strands):
    phenotypes = read_phenotypes(saved(tmp_path, text))
    assert_is_the_example(phenotypes)
    assert phenotypes.annotation.to_numpy().tolist() == [
        ["g.1", "", "chr1", 100, 100, strands[0], 100],
        ["007", "", "2", 500, 500, strands[1], 500],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "-\t001\tNA\ng.1\t1.5\t\n007\t-2\t0\n",
        '"001" "NA"\n"g.1" 1.5 NA\n"007" -2 0\n',
        '"","gene_id","001","NA"\n"1","g.1",1.5,NA\n"2","007",-2,0\n',
        "#1.2\n2\t2\nName\tDescription\t001\tNA\ng.1\tA\t1.5\t-Inf\n007\tB\t-2\t0\n",
    ],
)
def test_plain_matrix(tmp_path, text):
    phenotypes = read_phenotypes(saved(tmp_path, text))
    assert_is_the_example(phenotypes)
    assert phenotypes.annotation is None


@pytest.mark.parametrize("shape", ["bed", "bed indexed by gene", "matrix"])
def test_parquet(tmp_path, shape):
    frame = pd.read_csv(saved(tmp_path, BED), sep="\t", dtype={"gene_id": str})
    if shape != "bed":
        frame = frame.set_index("gene_id").iloc[:, 3 * (shape == "matrix") :]
    frame.to_parquet(tmp_path / "expression.parquet")
    phenotypes = read_phenotypes(tmp_path / "expression.parquet")
    assert_is_the_example(phenotypes)
    assert shape == "matrix" or phenotypes.annotation["tss"].tolist() == [100, 500]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BED.replace("007", "g.1"), r"same gene more than once: 'g\.1'"),
        (BED.replace("\t001", "\tNA"), "same sample more than once: 'NA'"),
        (BED.replace("-2", "low"), "line 3, column '001': 'low'"),
        (BED.partition("\n")[2], "has no header"),
        (BED.partition("\n")[0], "no rows"),
        ("#chr\tstart\tend\tgene_id\n1\t1\t2\tg\n", "and the samples"),
        ("Geneid\tChr\tStart\tEnd\ts1\ng\t1\t5\t9\t3\n", "only samples"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_phenotypes(saved(tmp_path, text))


def test_broken_parquet(tmp_path):
    with pytest.raises(InputError, match="as Parquet"):
        read_phenotypes(saved(tmp_path, BED, "expression.parquet"))


@pytest.mark.parametrize(
    ("name", "n_labels"),
    [
        ("geuvadis/Geuvadis_CEU_YRI_Expr.txt.gz", 1),
        ("geuvadis/Geuvadis_CEU_Expr_zero.txt", 1),
        ("onek1k_pseudobulk/CD4_NC.N100.bed.gz", 4),
    ],
)
def test_public_files_match_pandas(public_data, name, n_labels):
    expected = pd.read_csv(public_data / name, sep="\t", float_precision="round_trip", dtype={"#Chr": str})
    phenotypes = read_phenotypes(public_data / name)
    assert phenotypes.gene_ids == expected.iloc[:, n_labels - 1].tolist()
    assert phenotypes.samples == expected.columns[n_labels:].tolist()
    np.testing.assert_array_equal(phenotypes.values, expected.iloc[:, n_labels:])
    assert n_labels == 1 or phenotypes.annotation["tss"].tolist() == expected["end"].tolist()


def test_a_strand_column_under_another_name_is_found_although_the_first_strand_is_unknown(tmp_path):
    text = "#chr start end pid gid strd s1\n1 10 11 A . . 0.5\n2 20 21 B . - 2.5\n"
    phenotypes = read_phenotypes(saved(tmp_path, text))
    assert phenotypes.samples == ["s1"]
    assert phenotypes.annotation["strand"].tolist() == [".", "-"]
