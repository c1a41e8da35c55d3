import gzip

import numpy as np
import pytest
from genotype_files import everything, random_calls, read_file, rewrite_vcf, write_calls_as_vcf, write_vcf
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

from cellqtl.errors import InputError
from cellqtl.io.genotypes.dataset import open_genotypes

CALLS = random_calls(400, 50, missing=0.03)
FORMS = ["text", "gzip", "wz", "wb", "wbu"]


def written_as(form, folder):
    text = write_calls_as_vcf(folder / "calls.vcf", CALLS)
    if form == "gzip":
        text.write_bytes(gzip.compress(text.read_bytes(), mtime=0))
    return rewrite_vcf(text, folder / "other", form) if form.startswith("w") else text


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_calls(tmp_path, form):
    genotypes = open_genotypes([written_as(form, tmp_path)], threads=2)
    assert genotypes.declared_chromosomes == ["1"]
    assert_array_equal(everything(genotypes), CALLS)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_a_cut_file_is_refused_and_leaves_nothing(tmp_path, monkeypatch, form, threads):
    monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / "cache"))
    path = written_as(form, tmp_path)
    whole = path.read_bytes()
    for length in [0, 10, len(whole) // 2 + 1, len(whole) - 28, len(whole) - 2]:
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"cut short|readable header"):
            read_file(path, threads=threads)
    assert not list(tmp_path.glob("cache/genotypes/*"))


@pytest.mark.parametrize("threads", [1, 2])
def test_damage_inside_a_compressed_file_is_refused(tmp_path, threads):
    path = written_as("wz", tmp_path)
    whole = path.read_bytes()
    path.write_bytes(whole[:-500] + bytes(100) + whole[-400:])
    with pytest.raises(InputError, match="malformed"):
        read_file(path, threads=threads)


@pytest.mark.parametrize(
    ("record", "field", "expected"),
    [
        ("A GT 0/0 1|0 1/1 ./.", "auto", [[0, 1, 2, nan]]),
        ("A GT ./1 1/. . 0/1", "auto", [[nan, nan, nan, 1]]),
        ("A GT 0 1 . 0/1", "auto", [[0, 2, nan, 1]]),
        ("A GT 0 1 . 1", "auto", [[0, 2, nan, 2]]),
        ("A,T GT 1/2 2/2 0/1 2", "auto", [[1, 0, 1, 0], [1, 2, 0, 2]]),
        (". GT 0/0 ./.", "auto", [[0, nan]]),
        ("A DS 0.25 . 2.001", "auto", [[0.25, nan, 2]]),
        ("A,T DS 0.5,1.25 .", "auto", [[0.5, nan], [1.25, nan]]),
        ("A,T GT:DS 1/2:2 0/2:1", "auto", [[1, 0], [1, 1]]),
        ("A GT:DS 1:0.9 .:0.5 0/1:0.9 ./.:0.5", "auto", [[1.8, 1, 0.9, 0.5]]),
        ("A GT:DS .:1.5 0/1:0.9", "auto", [[1.5, 0.9]]),
        ("A GT:DS 1:0.9 0:0.1", "auto", [[1.8, 0.2]]),
        ("A GP 0.1,0.2,0.7 0,0,0 . 0.25,0.75 0.33,0.33,0.33", "auto", [[1.6, nan, nan, 1.5, 1]]),
        ("A,T GP 0,0.1,0.2,0.3,0.4,0 0.5,0.2,0.3", "auto", [[0.9, 0.4], [0.7, 0.6]]),
        ("A GT:GP:DS 0/1:0,.5,.5:1.2 0/1:0,.5,.5:. 0/1 ./.", "auto", [[1.2, 1.5, 1, nan]]),
        ("A GT:GP:DS 0/1:0,.5,.5:1.2 0/1:0,.5,.5:. 0/1 ./.", "DS", [[1.2, nan, nan, nan]]),
        ("A GT:GP:DS 0/1:0,.5,.5:1.2 0/1:0,.5,.5:. 0/1 ./.", "GP", [[1.5, 1.5, nan, nan]]),
        ("A GT:GP:DS 0/1:0,.5,.5:1.2 0/1:0,.5,.5:. 0/1 ./.", "GT", [[1, 1, 1, nan]]),
    ],
)
def test_dosages_under_a_bare_header(tmp_path, capfd, record, field, expected):
    genotypes = open_genotypes([write_vcf(tmp_path / "a.vcf", [f"X 5 {record}"])], field=field)
    assert genotypes.declared_chromosomes is None
    assert_allclose(everything(genotypes), expected, atol=4e-5)
    assert genotypes.variants["effect_allele"].to_pylist() == record.split()[0].split(",")
    assert capfd.readouterr().err == ""


def test_windows_line_ends_and_a_blank_last_line(tmp_path):
    path = written_as("text", tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert_array_equal(read_file(path), CALLS)


def test_dosages_declared_as_integers(tmp_path):
    header = ['##FORMAT=<ID=DS,Number=1,Type=Integer,Description="Dosage">']
    assert_array_equal(read_file(write_vcf(tmp_path / "a.vcf", ["1 5 A DS 2 . 0"], header=header)), [[2, nan, 0]])


@pytest.mark.parametrize("chrom", ["1", "2"])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("A GT 0/2 0/0", "names allele 2"),
        ("A GT 0/1/1 0/0", "more than two alleles"),
        ("A DS 2.5 0", "outside 0 to 2"),
        ("A DS -1 .", "outside 0 to 2"),
        ("A GT:DS 1:2 0:0", "haploid"),
        ("A,T DS 1 0", "one value for each"),
        ("A GP 0,30,200 10,0,90", "phred-scaled"),
        ("A GT 0/1", "malformed|cut short"),
        ("A GT 0/1 het", "malformed|cut short"),
        ("A DS 0.5 high", "malformed|cut short"),
        ("A DS 0,5 1,5", "one value for each"),
        ("A", "malformed|cut short"),
    ],
)
def test_bad_records_are_refused(tmp_path, chrom, record, message):
    path = write_vcf(tmp_path / "a.vcf", ["1 5 A GT 0/1 0/0", f"{chrom} 9 {record}", "2 12 A GT 0/1 0/0"])
    with pytest.raises(InputError, match=message):
        read_file(path)


def test_an_absent_field_is_refused(tmp_path):
    with pytest.raises(InputError, match="has genotypes in DS"):
        read_file(write_vcf(tmp_path / "a.vcf", ["1 5 A GT 0/1 0/0"]), field="DS")


def test_notes_count_fields_and_split_sites(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", ["1 5 A,T GT 0/1 0/2", "1 6 A GT:DS 0/1:1 0/0:0", "1 7 A GT:DS 0/1:1 0/0:."])
    notes = open_genotypes([path]).notes
    assert notes["records_by_field"] == {"GT": 2, "DS": 2}
    assert (notes["multiallelic_sites_split"], notes["n_variants"]) == (1, 4)


def test_one_bad_file_among_several_gives_its_own_error(tmp_path):
    bad = write_vcf(tmp_path / "bad.vcf", ["2 5 A GT" + " 0/3" * CALLS.shape[1]])
    with pytest.raises(InputError, match=r"2:5 in .*bad\.vcf"):
        everything(open_genotypes([written_as("text", tmp_path), bad], threads=2))


def test_long_files_are_converted_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("cellqtl.io.genotypes.conversion._PART_ROWS", 7)
    dosages = np.random.default_rng(0).uniform(0, 2, (30, 5)).round(3)
    records = [f"1 {i + 1} A DS {' '.join(map(str, row))}" for i, row in enumerate(dosages)]
    assert_allclose(read_file(write_vcf(tmp_path / "a.vcf", records)), dosages, atol=2**-15 + 1e-7)


@pytest.mark.parametrize("record", ["GT 0/1 het", "GT:DS 0/1:1 0/0:x"])
@pytest.mark.parametrize("before", [[], ["1 5 A GT 0/1 0/0", "other 5 A GT 0/1 0/0"]])
def test_a_bad_first_record_of_an_undeclared_contig_is_refused(tmp_path, before, record):
    genotypes = open_genotypes([write_vcf(tmp_path / "a.vcf", [*before, f"scaffold 9 A {record}"])])
    assert genotypes.build_evidence() == ({}, [])
    with pytest.raises(InputError, match=r"a\.vcf is cut short or malformed"):
        everything(genotypes)


def test_undeclared_contigs_are_read(tmp_path):
    records = ["1 5 A GT 0/1 0/0", "a 5 A GT 1/1 0/0", "HLA-A*01:01 5 A GT 0/0 0/1", "z 5 A GT 1/1 1/1"]
    assert read_file(write_vcf(tmp_path / "a.vcf", records)).tolist() == [[1, 0], [2, 0], [0, 1], [2, 2]]
