import numpy as np
import pytest
from genotype_files import donor_names, random_calls, read_file, write_bed, write_bgen, write_pgen, write_vcf
from numpy.testing import assert_allclose

from cellqtl.io.genotypes.dataset import open_genotypes


def dosage_only(path, dosages, *, chrom="X", start=3_000_000, step=300_000):
    return write_vcf(path, [f"{chrom} {start + i * step} A DS {' '.join(map(str, r))}" for i, r in enumerate(dosages)])


def with_males(scale):
    calls = random_calls(200, 40)
    calls[:, :15] = scale * (calls[:, :15] > 0)
    return calls


def record_sexes(path, sexes):
    suffix, header, row = {
        ".pgen": (".psam", ["#IID SEX"], "{0} {1}"),
        "": (".fam", [], "{0} {0} 0 0 {1} -9"),
        ".bgen": (".sample", ["ID_1 ID_2 missing sex", "0 0 0 D"], "{0} {0} 0 {1}"),
    }[path.suffix]
    path.with_suffix(suffix).write_text("\n".join([*header, *map(row.format, donor_names(len(sexes)), sexes), ""]))


def test_plink_writes_an_uncertain_haploid_call_as_a_lone_dot(tmp_path):
    path = write_vcf(tmp_path / "a.vcf", ["X 5 A GT:DS .:0.6 ./.:0.6 1/1"], header=["##source=PLINKv2.00"])
    assert_allclose(read_file(path), [[1.2, 0.6, 2]], atol=1e-4)


def test_a_lone_dot_keeps_its_donors_ploidy(tmp_path):
    records = ["X 5 A GT:DS 1:1 0:0 0/1:1", "X 6 A GT:DS .:0.5 .:0.25 .:0.5", "X 7 A GT:DS 1:1 .:0.5 .:0.5"]
    assert read_file(write_vcf(tmp_path / "a.vcf", records)).tolist() == [[2, 0, 1], [1, 0.5, 0.5], [2, 1, 0.5]]


def test_halved_males_are_doubled_but_not_where_they_are_diploid(tmp_path, caplog):
    par = random_calls(30, 40, seed=1)
    records = [f"X {1000 + i} A DS {' '.join(map(str, row))}" for i, row in enumerate(par)]
    records += [f"X {3_000_000 + i} A DS {' '.join(map(str, row))}" for i, row in enumerate(with_males(1))]
    assert_allclose(read_file(write_vcf(tmp_path / "x.vcf", records)), np.vstack([par, with_males(2)]))
    assert "15 donors run from 0 to 1" in caplog.text
    assert read_file(dosage_only(tmp_path / "y.vcf", [[0, 1, 1]], chrom="chrY")).tolist() == [[0, 2, 2]]


@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("kind", ["pgen", "bgen", "bed"])
def test_males_count_two_in_every_format(tmp_path, kind, scale):
    calls, positions = with_males(scale), range(3_000_000, 3_000_200)
    if kind == "pgen":
        path = write_pgen(tmp_path / "x", calls, [("X", pos, ".") for pos in positions])
    elif kind == "bed":
        path = write_bed(tmp_path / "x", calls, chroms=["23"] * 200, positions=positions)
    else:
        rows = [[(int(copies == 2), int(copies > 0)) for copies in row] for row in calls]
        records = [("X", pos, ["G", "A"], False, row) for pos, row in zip(positions, rows, strict=True)]
        path = write_bgen(tmp_path / "x.bgen", records, donors=donor_names(40))
    record_sexes(path, [1] * 15 + [0] * 25)
    genotypes = open_genotypes([path])
    rows, donors = np.array([150, 3, 7]), np.array([39, 2, 20, 0])
    assert_allclose(genotypes.read(rows, donors), with_males(2)[np.ix_(rows, donors)])
    assert genotypes.notes["haploid_dosages_doubled"] == (scale == 1)


def test_a_homozygous_call_with_one_copy_shows_a_male(tmp_path):
    records = ["X 5 A GT:DS 1/1:0.98 0/1:1 0/0:0.1", "X 6 A GT:DS 0/0:0.2 0/1:1 1/1:2"]
    assert_allclose(read_file(write_vcf(tmp_path / "a.vcf", records)), [[1.96, 1, 0.1], [0.4, 1, 2]], atol=1e-3)


def test_a_few_variants_need_the_recorded_sex(tmp_path, caplog):
    dosages = np.where(with_males(1) == 1, 0.95, with_males(1))[:8]
    path = write_pgen(tmp_path / "x", dosages, [("X", 3_000_000 + i, ".") for i in range(8)])
    assert_allclose(read_file(path), dosages, atol=1e-4)
    assert "does not show whether" in caplog.text
    sexes = [f"{name} {1 if at < 15 else 2}" for at, name in enumerate(donor_names(40))]
    path.with_suffix(".psam").write_text("\n".join(["#IID SEX", *sexes, ""]))
    assert_allclose(read_file(path), dosages * np.repeat([2, 1], [15, 25]), atol=1e-3)


@pytest.mark.parametrize("sex", [0, 2])
def test_hard_calls_stay_unless_their_donors_are_recorded_as_male(tmp_path, caplog, sex):
    calls = with_males(1)
    path = write_bed(tmp_path / "x", calls, chroms=["X"] * 200, positions=range(3_000_000, 3_000_200))
    record_sexes(path, [sex] * 40)
    assert_allclose(read_file(path), calls)
    assert ("Record the donors' sex" in caplog.text) == (sex == 0)


def test_a_recorded_female_is_never_doubled(tmp_path):
    dosages = np.where(with_males(1) == 1, 0.95, with_males(1))
    path = write_pgen(tmp_path / "x", dosages, [("X", 3_000_000 + i, ".") for i in range(200)])
    record_sexes(path, [0] * 10 + [2] * 30)
    assert_allclose(read_file(path), dosages * np.repeat([2, 1], [10, 30]), atol=1e-3)
