import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from genotype_files import (
    donor_names,
    everything,
    random_calls,
    rewrite_vcf,
    write_bed,
    write_calls_as_vcf,
    write_pgen,
    write_vcf,
)
from numpy.testing import assert_array_equal

from cellqtl.errors import InputError
from cellqtl.io.genotypes.dataset import open_genotypes


def test_variants_are_sorted_and_unplaced_ones_skipped(tmp_path):
    calls = random_calls(7, 6)
    chroms = ["23", "chr10", "2", "2", "0", "2", "X"]
    prefix = write_bed(tmp_path / "s", calls, chroms=chroms, positions=[9, 5, 7, 3, 0, 7, 4], ids=list("abcdefg"))
    genotypes = open_genotypes([prefix])
    assert genotypes.variants["variant_id"].to_pylist() == list("dcfbga")
    assert genotypes.variants["chrom"].to_pylist() == ["2", "2", "2", "chr10", "X", "23"]
    assert genotypes.chromosomes == {"2": range(3), "10": range(3, 4), "X": range(4, 6)}
    assert json.loads(json.dumps(genotypes.notes))["unplaced_variants_skipped"] == 1
    assert_array_equal(everything(genotypes), calls[[3, 2, 5, 1, 6, 0]])


def test_ids_are_made_unique(tmp_path):
    prefix = write_bed(tmp_path / "s", random_calls(5, 4), positions=[1, 2, 3, 4, 4], ids=[".", "a", "b", "a", "."])
    genotypes = open_genotypes([prefix])
    assert genotypes.variants["variant_id"].to_pylist() == ["1:1:G:A", "1:2:G:A", "b", "1:4:G:A", "1:4:G:A:2"]
    assert (genotypes.notes["ids_replaced"], genotypes.notes["repeated_variants"]) == (4, 1)


def test_files_of_mixed_formats_and_donor_orders_are_read_by_many_threads(tmp_path):
    calls = random_calls(3000, 150, missing=0.02)
    order = np.random.default_rng(1).permutation(150)
    names = [donor_names(150)[i] for i in order]
    second = write_bed(tmp_path / "two", calls[1000:, order], chroms=["2"] * 2000, donors=names)
    genotypes = open_genotypes([second, write_calls_as_vcf(tmp_path / "one.vcf", calls[:1000])], threads=2)
    assert genotypes.donors == names

    def check(seed):
        rng = np.random.default_rng(seed)
        rows = np.flatnonzero(rng.random(3000) < (1 if seed % 2 else 0.3))
        donors = rng.permutation(150) if seed % 3 == 0 else rng.integers(150, size=seed)
        dosages = genotypes.read(rows, donors)
        assert dosages.dtype == np.float32
        assert dosages.flags.c_contiguous
        assert_array_equal(dosages, calls[rows][:, order[donors]])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(60)))
    assert genotypes.read(np.arange(0), np.arange(3)).shape == (0, 3)


def test_donors_absent_from_a_file_are_missing_there(tmp_path, caplog):
    y = write_bed(tmp_path / "y", np.array([[2, 0]]), chroms=["Y"], donors=["c", "a"])
    one = write_bed(tmp_path / "one", np.array([[0, 1, 2]]), donors=["a", "b", "c"])
    genotypes = open_genotypes([y, one])
    assert genotypes.donors == ["c", "a", "b"]
    assert_array_equal(everything(genotypes), [[2, 0, 1], [2, 0, np.nan]])
    assert_array_equal(genotypes.read(np.array([1]), np.array([2])), [[np.nan]])
    assert "('b') are absent from 'y.bed'" in caplog.text
    assert genotypes.notes["absent_donors_by_file"] == {"y.bed": 1}


def test_files_that_share_no_donors_are_refused(tmp_path):
    calls = random_calls(3, 2)
    paths = [write_bed(tmp_path / "x", calls, donors=["a", "b"]), write_bed(tmp_path / "y", calls, donors=["c", "d"])]
    with pytest.raises(InputError, match=r"share no donors.*x\.fam: 'a'.*y\.fam: 'c'"):
        open_genotypes(paths)


@pytest.mark.parametrize("mode", ["w", "wz", "wb"])
@pytest.mark.parametrize("n_variants", [30, 6000])
def test_variants_are_estimated_without_converting(tmp_path, monkeypatch, mode, n_variants):
    monkeypatch.setattr("cellqtl.io.genotypes.vcf_size._SAMPLE_BYTES", 60_000)
    path = rewrite_vcf(write_calls_as_vcf(tmp_path / "a.vcf", random_calls(n_variants, 100)), tmp_path / "b", mode)
    genotypes = open_genotypes([path])
    assert genotypes.estimated_n_variants == pytest.approx(n_variants, rel=0.1 * (n_variants > 30))
    assert genotypes.needs_conversion
    assert len(genotypes.variants) == genotypes.estimated_n_variants == n_variants
    assert not genotypes.needs_conversion


def test_an_index_gives_the_number_of_records(tmp_path, monkeypatch):
    monkeypatch.delattr("cellqtl.io.genotypes.vcf.estimate_n_records")
    path = rewrite_vcf(write_calls_as_vcf(tmp_path / "a.vcf", random_calls(7, 3)), tmp_path / "a.bcf", "wb")
    if not shutil.which("bcftools"):
        pytest.skip("bcftools writes the index")
    subprocess.run(["bcftools", "index", path], check=True)
    assert open_genotypes([path]).estimated_n_variants == 7


def test_an_old_index_without_counts_still_gives_an_estimate(public_data, tmp_path):
    files = sorted((public_data / "geuvadis").glob("Geuvadis_chr?.vcf.gz*"))
    assert open_genotypes(files, cache=tmp_path).estimated_n_variants == pytest.approx(3204, rel=0.1)


def test_build_evidence_comes_from_headers_and_first_ids(tmp_path):
    header = ["##reference=hg38.fa", "##contig=<ID=chr1,assembly=b38,length=248956422>", "##contig=<ID=PAR1,length=9>"]
    vcf = write_vcf(tmp_path / "a.vcf", ["chr1 5 A GT 0/1 0/0"], header=header)
    vcf.write_text(vcf.read_text().replace("\t5\t.", "\t5\tchr1_5_G_A_b38"))
    pgen = write_pgen(tmp_path / "b", random_calls(1, 2), [("chr1", 5, "chr1_5_G_A_b38")], header=header)
    for path in (vcf, pgen):
        genotypes = open_genotypes([path])
        assert genotypes.build_evidence() == (
            {"1": 248956422},
            ["##reference=hg38.fa", "assembly=b38", "chr1_5_G_A_b38"],
        )
        assert genotypes.needs_conversion == (path == vcf)


@pytest.mark.parametrize("midway", [False, True])
@pytest.mark.parametrize("ending", [".bed", ".pgen"])
def test_a_cut_plink_file_is_refused(tmp_path, ending, midway):
    calls = random_calls(3000, 200)
    write_bed(tmp_path / "a", calls)
    write_pgen(tmp_path / "a", calls, [("1", pos + 1, ".") for pos in range(3000)])
    path = tmp_path / f"a{ending}"
    genotypes = open_genotypes([path])
    if midway:
        genotypes.read(np.arange(1), np.arange(200))
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(InputError, match=rf"a\{ending}.*cut short"):
        everything(genotypes) if midway else genotypes.variants
