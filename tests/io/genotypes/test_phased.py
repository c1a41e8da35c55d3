import numpy as np
import pandas as pd
from genotype_files import write_vcf

from cellqtl.io.genotypes.phased import CallType, Match, PhasedGenotypes, orientation


def read(tmp_path, records, variants):
    genotypes = PhasedGenotypes([write_vcf(tmp_path / "g.vcf", records)])
    n_donors = len(genotypes.donors)
    table = pd.DataFrame(variants, columns=["chrom", "pos", "ref", "alt"]).assign(name="")
    match, calls = genotypes.read(table, *np.divmod(np.arange(len(table) * n_donors), n_donors))
    return match.tolist(), calls.reshape(-1, n_donors)


def test_each_call_has_its_own_phase(tmp_path):
    _, (calls,) = read(tmp_path, ["chr1 5 A,T GT 0|1 1|0 0/1 1|1 1|2 .|1 . 1"], [("1", 5, "G", "A")])
    assert calls["side"].tolist() == [1, -1, 1, 0, 0, 0, 0, 0]
    assert calls["kind"].tolist() == [
        CallType.PHASED,
        CallType.PHASED,
        CallType.UNPHASED,
        CallType.HOMOZYGOUS,
        *[CallType.UNKNOWN] * 4,
    ]


def test_variants_match_by_their_letters(tmp_path):
    wanted = [("1", 5, "A", "G"), ("1", 5, "C", "T"), ("1", 5, "G", "C"), ("1", 6, "G", "A"), ("2", 5, "G", "A")]
    match, calls = read(
        tmp_path, ["1 5 A GT 0|1", "1 9 GT GT 0|1"], [*wanted, ("1", 9, "G", "GT"), ("1", 9, "GT", "G")]
    )
    assert match == [
        *(Match.FOUND, Match.OTHER_STRAND, Match.OTHER_ALLELES, Match.NO_POSITION, Match.NO_CHROMOSOME),
        *(Match.FOUND, Match.OTHER_ALLELES),
    ]
    assert calls["side"].ravel().tolist() == [-1, 0, 0, 0, 0, 1, 0]


def test_records_that_disagree_give_no_call(tmp_path):
    _, (calls,) = read(tmp_path, ["1 5 A GT 0|1 0|1", "1 5 A GT 0|1 1|0"], [("1", 5, "G", "A")])
    assert calls["kind"].tolist() == [CallType.PHASED, CallType.UNKNOWN]


def test_a_variant_needs_no_phase_against_itself(tmp_path):
    variants = [("1", 5, "G", "A"), ("1", 5, "A", "G"), ("1", 9, "G", "A")]
    _, (lead, swapped, site) = read(tmp_path, ["1 5 A GT 0/1 1|0 1|1", "1 9 A GT 0|1 0|1 0|1"], variants)
    assert orientation(lead, swapped).tolist() == [-1, -1, 0]
    assert orientation(lead, site).tolist() == [0, -1, 0]
