import re
from pathlib import Path

import numpy as np
import pytest
from genotype_files import everything, read_file, rewrite_vcf
from numpy.testing import assert_allclose, assert_array_equal

from cellqtl.errors import InputError
from cellqtl.genetics.filters import filter_variants
from cellqtl.genetics.hwe import hwe_p_values
from cellqtl.genetics.kinship import genotype_pcs, relationship_matrix
from cellqtl.io.genotypes.dataset import open_genotypes

PLINK = dict(np.load(Path(__file__).parent / "oracles/plink/answers.npz"))
FILES = {"bed": "geuvadis/Geuvadis.bed", "dosage": "geuvadis/Geuvadis_chr1.vcf.gz"}
PGEN = "genotype_formats/pgen/chr21_phase3_start"


def sums(dosages):
    dosages = dosages.astype(np.float64)
    return np.column_stack([np.nansum(dosages, axis=1), np.nansum(dosages * np.arange(dosages.shape[1]), axis=1)])


def sites(genotypes):
    return [f"{row['pos']}:{row['other_allele']}:{row['effect_allele']}" for row in genotypes.variants.to_pylist()]


def test_hwe(public_data):
    calls = read_file(public_data / FILES["bed"])
    p = hwe_p_values(np.column_stack([(calls == k).sum(axis=1) for k in range(3)]))
    assert_allclose(p, PLINK["bed_hwe"], rtol=5e-6)  # PLINK 2 prints six digits, and PLINK 1.9 four.
    assert_allclose(p, PLINK["bed_hwe_plink1"], rtol=5e-4)


@pytest.mark.parametrize("name", FILES)
def test_filters_keep_the_same_variants(public_data, name):
    genotypes = open_genotypes([public_data / FILES[name]])
    kept = filter_variants(everything(genotypes), maf=0.05, hwe=0.001, call_rate=0.95).kept
    assert genotypes.variants["variant_id"].take(kept).to_pylist() == PLINK[f"{name}_kept"].astype(str).tolist()


@pytest.mark.parametrize("name", FILES)
def test_relationship_matrix(public_data, name):
    kinship = relationship_matrix([read_file(public_data / FILES[name])], n_donors=178)
    assert_allclose(kinship[np.tril_indices(178)], PLINK[f"{name}_rel"], atol=1e-12, rtol=0)


def test_pcs(public_data):
    pcs = genotype_pcs(relationship_matrix([read_file(public_data / FILES["bed"])], n_donors=178), 3)
    assert_allclose(pcs * np.sign((pcs * PLINK["bed_pcs"]).sum(axis=0)), PLINK["bed_pcs"], atol=1e-4)


def test_dosages_with_hard_calls_where_they_are_missing(public_data):
    ours, theirs = sums(read_file(public_data / FILES["dosage"])), PLINK["dosage_sums"]
    assert_allclose(ours[:, 0], theirs[:, 0], atol=0.005, rtol=0)  # PLINK prints dosages to about four digits.
    assert_allclose(ours[:, 1], theirs[:, 1], atol=0.5, rtol=0)


def test_multiallelic_sites_are_split_as_by_bcftools(public_data):
    genotypes = open_genotypes([public_data / PGEN])
    assert genotypes.notes["multiallelic_sites_split"] == 3
    assert sites(genotypes) == PLINK["split_sites"].astype(str).tolist()
    assert_array_equal(sums(everything(genotypes)), PLINK["split_sums"])


def test_pgen_vcf_and_bcf_agree(public_data, tmp_path):
    pgen = open_genotypes([public_data / PGEN])
    path = public_data / "genotype_formats/pgen/1kg_phase3_chr21_start.vcf.gz"
    for other in (open_genotypes([path]), open_genotypes([rewrite_vcf(path, tmp_path / "a.bcf", "wb")])):
        shared, rows, other_rows = np.intersect1d(sites(pgen), sites(other), return_indices=True)
        assert len(shared) == 482
        assert other.donors == pgen.donors
        assert_array_equal(everything(other)[other_rows], everything(pgen)[rows])


def test_bed_and_vcfs_agree_once_alleles_are_aligned(public_data):
    bed = open_genotypes([public_data / FILES["bed"]])
    vcf = open_genotypes([public_data / f"geuvadis/Geuvadis_chr{n}.vcf.gz" for n in (2, 1)], field="GT")
    assert vcf.variants["variant_id"].equals(bed.variants["variant_id"])
    flipped = bed.variants["effect_allele"].to_numpy() != vcf.variants["effect_allele"].to_numpy()
    assert flipped.sum() == 2705
    calls = vcf.read(np.arange(3204), np.array([vcf.donors.index(donor) for donor in bed.donors]))
    assert_array_equal(np.where(flipped[:, None], 2 - calls, calls), everything(bed))


def test_the_vcf_specification_examples_are_read_or_refused(public_data, capfd):
    refused = {}
    paths = sorted((public_data / "genotype_formats/vcf_spec").iterdir())
    for path in paths:
        try:
            assert not (abs(read_file(path) - 1) > 1).any()
        except InputError as error:
            refused[path.name] = str(error)
    assert len(paths) - len(refused) == 12
    for message in refused.values():
        assert re.search("names no donors|No record in|more than two alleles", message)
    assert capfd.readouterr().err == ""
