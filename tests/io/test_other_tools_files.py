"""Files in the forms that R, PLINK, GCTA and newer VCF writers give them."""

import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from genotype_files import random_calls, read_file, write_bed, write_pgen, write_vcf
from text_files import saved

from cellqtl.errors import InputError
from cellqtl.io.covariates import read_covariates
from cellqtl.io.genotypes import vcf_phase_marks
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.io.genotypes.phased import CallType, PhasedGenotypes
from cellqtl.io.kinship import read_kinship
from cellqtl.io.tables import read_table

KINSHIP = np.array([[1, 0.25, 0], [0.25, 1.5, 0.125], [0, 0.125, 0.75]])


def test_write_tables_spaces_and_decimal_commas(tmp_path):
    text = '"dose" "note"\n"a" 1,5 "the ""new"" kit"\n"b" 2,25 "C:\\"\n'
    with pytest.raises(InputError, match=r'line 2: a quotation mark .* qmethod = "double"'):
        read_table(saved(tmp_path, text.replace('""new""', '\\"new\\"')))
    table = read_table(saved(tmp_path, text))
    assert table.numbers([1]).ravel().tolist() == [1.5, 2.25]
    assert table.text(2) == ['the "new" kit', "C:\\"]


@pytest.mark.parametrize(
    "compress", [bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_other_compressions_are_read_whole_or_refused(tmp_path, compress):
    data = compress("".join(f"g{row}\t{row}\n" for row in range(-1, 5000)).encode())
    (path := tmp_path / "table").write_bytes(data)
    assert read_table(path).numbers([1]).ravel().tolist() == list(range(5000))
    path.write_bytes(data[:-20])
    with pytest.raises(InputError, match="truncated"):
        read_table(path)


def test_plinks_pcs_without_a_header(tmp_path):
    path = saved(tmp_path, "0 a 0.1 -0.5\n0 b 0.2 0.25\n0 c -0.3 0\n")
    covariates = read_covariates(path, names=["a", "b", "c"])
    assert covariates.T.to_dict("list") == {"a": [0.1, -0.5], "b": [0.2, 0.25], "c": [-0.3, 0]}


def test_a_header_of_numbered_samples_is_no_row_of_plinks(tmp_path):
    covariates = read_covariates(saved(tmp_path, "name 1 2 3 4\nx 1 5 6 7\ny 2 8 9 7\n"), names=list("1234"))
    assert covariates.to_dict("list") == {"x": [1, 5, 6, 7], "y": [2, 8, 9, 7]}


@pytest.mark.parametrize("values", [KINSHIP, KINSHIP.astype("f4"), KINSHIP[np.tril_indices(3)].astype("f4")])
@pytest.mark.parametrize("kind", ["rel", "grm"])
def test_binary_kinship(tmp_path, values, kind):
    values.tofile(tmp_path / f"k.{kind}.bin")
    (tmp_path / f"k.{kind}.id").write_text("0 a\n0 b\n0 c\n")
    pd.testing.assert_frame_equal(
        read_kinship(tmp_path / f"k.{kind}.bin"), pd.DataFrame(KINSHIP, list("abc"), list("abc"))
    )


@pytest.mark.parametrize("text", ['"","X01","a.b"\n"01",1,0.25\n"a-b",0.25,2\n', '"01","a-b"\n1,0.25\n0.25,2\n'])
def test_kinship_from_r(tmp_path, text):
    assert read_kinship(saved(tmp_path, text)).to_dict() == {
        "01": {"01": 1, "a-b": 0.25},
        "a-b": {"01": 0.25, "a-b": 2},
    }


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_call_may_begin_with_its_phase(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(vcf_phase_marks, "_PIECE_BYTES", 10)
    path = write_vcf(tmp_path / "a.vcf", ["1 5 A GT |0|1 /0/1 |1 1|0", "ctg7 6 A GT |1|1 /./. /0 0/1"])
    path.write_bytes(compress(path.read_bytes().replace(b"VCFv4.2", b"VCFv4.4")))
    np.testing.assert_array_equal(read_file(path), [[1, 1, 2, 1], [2, np.nan, 0, 1]])
    variant = pd.DataFrame([{"chrom": "1", "pos": 5, "ref": "G", "alt": "A", "name": ""}])
    calls = PhasedGenotypes([path]).read(variant, np.zeros(3, int), np.array([0, 1, 3])).calls
    assert calls[["kind", "side"]].tolist() == [(CallType.PHASED, 1), (CallType.UNPHASED, 1), (CallType.PHASED, -1)]


def test_phred_scaled_gp_and_records_without_calls(tmp_path):
    header = ['##FORMAT=<ID=GP,Number=G,Type=Float,Description="Phred-scaled posterior probabilities">']
    path = write_vcf(tmp_path / "a.vcf", ["1 5 A GT:GP 0/1:30,0,40 1/1:50,20,0", "1 6 A . . ."], header=header)
    np.testing.assert_array_equal(read_file(path), [[1, 2], [np.nan, np.nan]])


def test_only_a_vouched_for_ref_is_proven(tmp_path):
    def is_provisional(*paths):
        return open_genotypes(paths).notes["ref_is_provisional"]

    vcf = write_vcf(tmp_path / "a.vcf", ["1 5 A GT 0/1 1/1", "1 6 A GT 0/1 0/0"])
    (marked := tmp_path / "b.vcf").write_text(vcf.read_text().replace(".\tGT\t0/1\t0/0", "PR\tGT\t0/1\t0/0"))
    assert not is_provisional(vcf)
    assert is_provisional(marked)
    assert is_provisional(vcf, write_bed(tmp_path / "bed", random_calls(2, 2)))
    pgen = write_pgen(tmp_path / "p", random_calls(2, 2), [("1", 5, "a"), ("1", 6, "b")])
    data = bytearray(pgen.read_bytes())
    for flags, expected in [(0, True), (1, False), (2, True)]:
        data[11] = data[11] & 63 | flags << 6
        pgen.write_bytes(data)
        assert is_provisional(pgen) is expected
