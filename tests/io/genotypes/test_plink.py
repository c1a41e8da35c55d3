import numpy as np
import pgenlib
import pyarrow as pa
import pytest
from genotype_files import everything, random_calls, read_file, write_bed
from numpy.testing import assert_allclose, assert_array_equal

from cellqtl.errors import InputError
from cellqtl.io.genotypes.dataset import open_genotypes

CALLS = random_calls(300, 10, missing=0.05)


@pytest.fixture
def prefix(tmp_path):
    return write_bed(tmp_path / "study", CALLS)


def edit(path, change):
    path.write_bytes(change(path.read_text()).encode())


@pytest.mark.parametrize("endings", [[""], [".bed"], [".bim"], [".fam"], [".bed", ".bim", ".fam"]])
def test_any_member_names_the_set(prefix, endings):
    genotypes = open_genotypes([prefix.with_suffix(ending) for ending in endings])
    assert [path.suffix for path in genotypes.files] == [".bed", ".bim", ".fam"]
    assert genotypes.declared_chromosomes == ["1"]
    first = {"variant_id": "rs1", "chrom": "1", "pos": 1, "effect_allele": "A", "other_allele": "G"}
    assert genotypes.variants.to_pylist()[0] == first
    assert_array_equal(everything(genotypes), CALLS)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text.replace("\n", " \n\n  "),
        lambda text: text.replace(" ", "\t").replace("\t", "  \t"),
        lambda text: text.replace("\t0\t", "\t"),
        lambda text: text.replace("\t100\t", "\t1e+02\t"),
    ],
)
def test_other_spellings_of_the_lists(prefix, change):
    clean = open_genotypes([prefix])
    variants = clean.variants
    edit(prefix.with_suffix(".bim"), change)
    edit(prefix.with_suffix(".fam"), change)
    changed = open_genotypes([prefix])
    assert changed.donors == clean.donors
    assert changed.variants.equals(variants)


def test_donor_names_stay_text(tmp_path):
    names = ["001", "NA", "1e5", 'a"b']
    assert open_genotypes([write_bed(tmp_path / "s", CALLS[:, :4], donors=names)]).donors == names


@pytest.mark.parametrize(
    ("ending", "change", "message"),
    [
        (".fam", lambda text: text.replace("0 D9 0 0 0 -9\n", ""), "more donors than the 9"),
        (".fam", lambda text: text + "0 extra 0 0 0 -9\n", "fewer donors than the 11"),
        (".fam", lambda text: text[: text.index("0 D8")], "903 bytes, but the 8 donors"),
        (".fam", lambda text: text.replace("D3", "D2"), "more than once: 'D2'"),
        (".fam", lambda text: text.replace("D3", "D 3"), "7 fields where 6"),
        (".fam", lambda text: "", "study.fam"),
        (".bim", lambda text: text[text.index("\n") + 1 :], "299 variants"),
        (".bim", lambda text: text[:-3], "5 fields where 6"),
        (".bim", lambda text: text.replace("\t", ","), "separated by tabs or spaces"),
        (".bim", lambda text: text.replace("\t7\t", "\tNA\t"), "not a whole number"),
        (".bim", lambda text: text.replace("\tA\t", "\tA,T\t", 1), "several alleles"),
    ],
)
def test_lists_that_do_not_fit_are_refused(prefix, ending, change, message):
    edit(prefix.with_suffix(ending), change)
    with pytest.raises(InputError, match=message):
        read_file(prefix)


def test_missing_and_foreign_files_are_named(prefix):
    prefix.with_suffix(".bed").write_text("chr1\t100\t200\tgene\n")
    with pytest.raises(InputError, match="not a variant-major"):
        read_file(prefix)
    prefix.with_suffix(".pgen").touch()
    with pytest.raises(InputError, match=r"Both .*\.bed and .*\.pgen"):
        read_file(prefix)
    prefix.with_suffix(".fam").unlink()
    with pytest.raises(InputError, match=r"no file .*study\.fam"):
        read_file(prefix.with_suffix(".bed"))
    with pytest.raises(InputError, match=r"no genotype file .*typo"):
        read_file(prefix.with_name("typo"))


@pytest.fixture
def dosage_set(tmp_path):
    dosages = np.random.default_rng(0).uniform(0, 2, (20, 3))
    dosages[2, 1] = np.nan
    with pgenlib.PgenWriter(bytes(tmp_path / "chr1.qc.pgen"), 3, 20, dosage_present=True) as writer:
        writer.append_dosages_batch(np.nan_to_num(dosages, nan=-9))
    (tmp_path / "chr1.qc.psam").write_text("#IID\tSEX\na\t1\nb\tNA\nc\t2\n")
    lines = ["##source=test", "#CHROM\tPOS\tID\tREF\tALT\tINFO"] + [f"1\t{i + 1}\tv{i}\tG\tA\tN=a b" for i in range(20)]
    with pa.output_stream(tmp_path / "chr1.qc.pvar.zst") as stream:
        stream.write("\n".join(lines).encode())
    return tmp_path / "chr1.qc", dosages


def test_pgen_dosages(dosage_set):
    prefix, dosages = dosage_set
    genotypes = open_genotypes([prefix])
    assert genotypes.donors == ["a", "b", "c"]
    assert set(genotypes.variants["effect_allele"].to_pylist()) == {"A"}
    assert_allclose(everything(genotypes), dosages, atol=2**-15 + 1e-7)


def test_pgen_cut_short_or_with_other_donors_is_refused(dosage_set):
    prefix, _ = dosage_set
    pgen = prefix.with_name("chr1.qc.pgen")
    pgen.write_bytes(pgen.read_bytes()[:-10])
    with pytest.raises(InputError, match="damaged"):
        read_file(prefix)
    edit(prefix.with_name("chr1.qc.psam"), lambda text: text + "d\t1\n")
    with pytest.raises(InputError, match="does not fit the 4 donors"):
        read_file(prefix)
