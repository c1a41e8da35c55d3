"""The same genotypes, however they are stored, give the same effect for the same allele."""

import numpy as np
import pandas as pd
import pytest
from genotype_files import donor_names, rewrite_vcf, write_bed, write_bgen, write_pgen, write_vcf
from numpy.testing import assert_allclose
from small_study import SmallStudy, pairs_of

from cellqtl.errors import InputError

N_MALES = 25
HEADER = [
    "##contig=<ID=chr1>",
    "##contig=<ID=chrX>",
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="Call">',
]
# For 0, 1 and 2 copies and for a missing call: a diploid's text, and a haploid's.
SPELLINGS = {
    "GT": (["0/0", "0/1", "1/1", "./."], ["0", None, "1", "."]),
    "GT:DS": (["0/0:0", "0/1:1", "1/1:2", "./.:."], ["0:0", None, "1:1", ".:."]),
    "DS": (["0", "1", "2", "."], ["0", None, "2", "."]),
    "GP": (["1,0,0", "0,1,0", "0,0,1", "."], ["1,0", None, "0,1", "."]),
    "plink2": (["0/0", "./.:1", "1/1", "./."], [".:0", None, ".:1", "."]),
    "bgen": ([(1, 1), (0, 1), (0, 0), (None, None)], [(1,), None, (0,), (None,)]),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Chromosomes 1 and X, with missing calls. On 1, variant 0 is constant, 1 is rare and 2 is poorly called."""
    study = SmallStudy(tmp_path_factory.mktemp("formats"))
    study.chroms = np.where(study.chroms == "1", "1", "X")
    study.positions += 3_000_000
    study.genes[["start", "end"]] += 3_000_000
    study.genes["chrom"] = study.genes["chrom"].replace("2", "X")
    calls = study.calls
    calls[600:, :N_MALES] = 2 * (calls[600:, :N_MALES] > 0)
    calls[np.arange(0, 1200, 7), np.arange(0, 1200, 7) % 60] = np.nan
    calls[0], calls[1], calls[2] = 1, np.arange(60) == 0, np.where(np.arange(60) < 30, np.nan, np.arange(60) % 3)
    return study


@pytest.fixture(scope="module")
def expected(study):
    return by_allele(study.map(kinship="none"))


def by_allele(result):
    """Effects and frequencies of allele A."""
    pairs = pairs_of(result).set_index(["gene_id", "pos"]).sort_index()
    assert set(pairs["effect_allele"].astype(str) + pairs["other_allele"].astype(str)) <= {"AG", "GA"}
    flipped = pairs["effect_allele"] == "G"
    pairs.loc[flipped, "beta"] *= -1
    pairs.loc[flipped, "effect_allele_freq"] = 1 - pairs["effect_allele_freq"]
    return pairs


def write(study, rows, form, prefix):
    calls, chroms, positions = study.calls[rows], study.chroms[rows].tolist(), study.positions[rows].tolist()
    if form == "bed":  # With the alleles in the other order, as PLINK 1 may leave them.
        bim = write_bed(prefix, 2 - calls, chroms=[c.replace("X", "23") for c in chroms], positions=positions)
        bim = bim.with_suffix(".bim")
        bim.write_text(bim.read_text().replace("A\tG", "G\tA"))
        return bim
    if form == "pgen":
        return write_pgen(prefix, calls, [(chrom, pos, ".") for chrom, pos in zip(chroms, positions, strict=True)])
    spelling = SPELLINGS["GT" if form == "bcf" else form]
    sites = [
        (chrom, pos, [spelling[chrom == "X" and donor < N_MALES][code] for donor, code in enumerate(codes)])
        for chrom, pos, codes in zip(chroms, positions, np.nan_to_num(calls, nan=3).astype(int), strict=True)
    ]
    if form == "bgen":
        records = [(chrom, pos, "AG", pos % 2000 == 0, row) for chrom, pos, row in sites]
        return write_bgen(prefix.with_suffix(".bgen"), records, donors=donor_names(60))
    field = {"bcf": "GT", "plink2": "GT:DS"}.get(form, form)
    records = [f"chr{chrom} {pos} A {field} {' '.join(row)}" for chrom, pos, row in sites]
    path = write_vcf(prefix.with_suffix(".vcf"), records, header=HEADER + ["##source=PLINKv2.00"] * (form == "plink2"))
    return rewrite_vcf(path, prefix.with_suffix(".bcf"), "wb") if form == "bcf" else path


@pytest.mark.parametrize("parts", [[slice(None)], [slice(600, None), slice(600)]], ids=["whole", "per chromosome"])
@pytest.mark.parametrize("form", ["bed", "pgen", "bcf", *SPELLINGS])
def test_every_format_gives_the_same_effect_for_the_same_allele(study, expected, tmp_path, form, parts):
    files = [write(study, rows, form, tmp_path / f"part{number}") for number, rows in enumerate(parts)]
    pairs = by_allele(study.map(genotypes=files, kinship="none"))
    pd.testing.assert_index_equal(pairs.index, expected.index)
    for column in ("beta", "se", "effect_allele_freq"):
        assert_allclose(pairs[column], expected[column], atol=1e-4)
    assert (pairs["variant_id"] != ".").all()


def test_the_effect_allele_is_the_one_that_raises_expression(study, expected):
    planted = [(f"G{gene}", study.positions[study.causal[gene]]) for gene in range(3, 12, 3)]
    assert (expected.loc[planted, "beta"] > 0).all()


def test_frequencies_count_haploid_males_twice_and_skip_missing_calls(study, expected):
    on_x = expected[expected["chrom"] == "X"]
    frequency = pd.Series(np.nanmean(study.calls[600:], axis=1) / 2, study.positions[600:])
    assert len(on_x) > 0
    assert_allclose(on_x["effect_allele_freq"], frequency[on_x.index.get_level_values("pos")], atol=1e-6)


def test_constant_rare_and_poorly_called_variants_are_not_tested(study, expected):
    tested = expected[expected["chrom"] == "1"].index.get_level_values("pos")
    assert tested.min() in study.positions[3:20]


def test_results_do_not_depend_on_how_reads_are_chunked(study, expected, monkeypatch):
    monkeypatch.setattr("cellqtl.io.genotypes.pgen._BUFFER_VALUES", 200)
    pd.testing.assert_frame_equal(by_allele(study.map(kinship="none")), expected, check_exact=True)


def test_chromosomes_that_match_nothing_are_shown(study, tmp_path):
    path = write_vcf(tmp_path / "a.vcf", ["NC_000001.11 5 A GT" + " 0/1 0/0" * 30])
    with pytest.raises(InputError, match=r"'X'.*NC_000001|NC_000001.*'X'"):
        study.map(genotypes=path, kinship="none")
