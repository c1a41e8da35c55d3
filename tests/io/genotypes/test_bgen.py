import numpy as np
import pandas as pd
import pytest
from genotype_files import everything, read_file, write_bgen
from numpy.testing import assert_allclose, assert_array_equal

from cellqtl.errors import InputError
from cellqtl.io.genotypes.dataset import open_genotypes

nan = np.nan
RECORD = ("1", 5, "GA", False, [(0, 1), (1, 1)])


@pytest.mark.parametrize(("name", "tolerance"), [("example.8bits", 0.01), ("example.16bits.zstd", 2e-4)])
def test_dosages_equal_the_gen_file(public_data, name, tolerance):
    folder = public_data / "genotype_formats" / "bgen"
    genotypes = open_genotypes([folder / f"{name}.bgen"])
    assert (genotypes.estimated_n_variants, genotypes.donors[0]) == (199, "sample_001")
    gen = pd.read_csv(folder / "example.gen.gz", sep=r"\s+", header=None, index_col=2)
    gen = gen.loc[genotypes.variants["variant_id"].to_pylist()]
    probabilities = gen.iloc[:, 5:].to_numpy().reshape(199, 500, 3)
    with np.errstate(invalid="ignore"):
        assert_allclose(everything(genotypes), probabilities @ [0, 1, 2] / probabilities.sum(axis=2), atol=tolerance)
    assert genotypes.variants["effect_allele"].to_pylist() == gen[5].tolist()
    assert list(genotypes.chromosomes) == ["1"]


def test_phased_dosages_equal_the_haps_file(public_data):
    folder = public_data / "genotype_formats" / "bgen"
    haplotypes = np.loadtxt(folder / "haplotypes.haps", usecols=range(6, 14))
    assert_array_equal(read_file(folder / "haplotypes.bgen"), haplotypes[:, ::2] + haplotypes[:, 1::2])


@pytest.mark.parametrize("phased", [False, True])
@pytest.mark.parametrize(
    ("alleles", "calls", "expected"),
    [
        ("GA", [(0, 1), (1, 1), (None, None), (0, 0)], [[1, 2, nan, 0]]),
        ("GA", [(1,), (0,), (None,), (1, 0)], [[2, 0, nan, 1]]),
        ("GA", [(1,), (0,), (None,), (1,)], [[2, 0, nan, 2]]),
        ("GAT", [(1, 2), (0, 2), (1, 1), (2,), (None, None)], [[1, 0, 2, 0, nan], [1, 1, 0, 2, nan]]),
    ],
)
def test_missing_haploid_and_multiallelic_calls(tmp_path, phased, alleles, calls, expected):
    path = write_bgen(tmp_path / "a.bgen", [("0X", 5, alleles, phased, calls)], donors=list("abcde")[: len(calls)])
    (tmp_path / "a.bgen.bgi").write_text("stale")
    genotypes = open_genotypes([path])
    assert_array_equal(everything(genotypes), expected)
    assert genotypes.variants["variant_id"].to_pylist() == [f"X:5:G:{allele}" for allele in alleles[1:]]


@pytest.mark.parametrize("embedded", [None, ["f_001", "g_NA"], ["anonymous1", "anonymous2"]])
def test_donors_come_from_the_sample_file(tmp_path, embedded):
    write_bgen(tmp_path / "a.bgen", [RECORD], donors=embedded)
    (tmp_path / "a.sample").write_bytes(b"ID_1 ID_2 missing\r\n0 0 0\r\nf 001 0\r\ng NA 0\r\n")
    assert open_genotypes(sorted(tmp_path.glob("a.*"))).donors == ["001", "NA"]


@pytest.mark.parametrize(
    ("embedded", "sample", "message"),
    [(None, None, "does not name"), (None, "ID\n0\na\n", "2 donors"), (["a", "b"], "ID\n0\nb\na\n", "another order")],
)
def test_unknown_or_conflicting_donors_are_refused(tmp_path, embedded, sample, message):
    if sample:
        (tmp_path / "a.sample").write_text(sample)
    with pytest.raises(InputError, match=message):
        open_genotypes([write_bgen(tmp_path / "a.bgen", [RECORD], donors=embedded)])


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = write_bgen(tmp_path / "a.bgen", [RECORD] * 2, donors=["a", "b"])
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"a\.bgen is cut short"):
            read_file(path)
