import anndata
import numpy as np
import pandas as pd
import pgenlib
import pytest

from benchmarks.shared.cohorts import simulate_cohort, write_cohort, write_plink
from cellqtl.errors import InputError

TINY = {"n_donors": 13, "n_genes": 20, "n_chromosomes": 2, "cells_per_sample": 10}


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(n_donors=150, n_genes=200, n_chromosomes=4, cells_per_sample=60, egene_share=0.6)


def slopes(cohort, cell_type, eqtls):
    """The least-squares slope of each donor's log mean count on the genotype."""
    cells = (cohort.cells["cell_type"] == cell_type).to_numpy()
    counts = pd.DataFrame(cohort.counts[cells].toarray(), columns=cohort.genes["gene_id"])
    by_donor = counts.groupby(cohort.cells["donor"].to_numpy(str)[cells])
    log_mean = np.log((by_donor.sum() + 0.5).div(by_donor.size(), axis=0))
    calls = pd.DataFrame(cohort.calls.T, index=cohort.donors, columns=cohort.variants["variant_id"]).loc[log_mean.index]
    return np.array([np.polyfit(calls[row.variant_id], log_mean[row.gene_id], 1)[0] for row in eqtls.itertuples()])


def test_the_counts_carry_the_effects_in_the_truth(cohort):
    for cell_type, planted in cohort.truth.groupby("cell_type"):
        estimated = slopes(cohort, cell_type, planted)
        assert np.corrcoef(planted["effect"], estimated)[0, 1] > 0.9
        assert np.polyfit(planted["effect"], estimated, 1)[0] == pytest.approx(1, abs=0.12)


def test_specific_eqtls_are_absent_from_the_other_cell_type(cohort):
    specific = cohort.truth.drop_duplicates("gene_id", keep=False)
    assert 0.25 < len(specific) / cohort.truth["gene_id"].nunique() < 0.55
    elsewhere = specific[specific["cell_type"] != "T_cell"]
    assert abs(np.polyfit(elsewhere["effect"], slopes(cohort, "T_cell", elsewhere), 1)[0]) < 0.15


def test_eqtls_are_near_the_tss_with_a_far_tail(cohort):
    eqtls = cohort.truth.drop_duplicates("gene_id").merge(cohort.genes).merge(cohort.variants, on="variant_id")
    assert len(eqtls) == 120
    assert (eqtls["chrom_x"] == eqtls["chrom_y"]).all()
    assert (eqtls["effect_allele"] == eqtls["alt"]).all()
    distance = (eqtls["pos"] - np.where(eqtls["strand"] == "+", eqtls["start"], eqtls["end"])).abs()
    assert distance.median() < 50_000
    assert 0.08 < np.mean(distance > 100_000) < 0.3
    assert distance.max() < 1_000_000


def test_the_design_is_pooled_repeated_and_unequal(cohort):
    samples = cohort.cells.groupby(["donor", "run"], observed=True).size()
    assert samples.groupby("donor", observed=True).size().value_counts().to_dict() == {1: 112, 2: 38}
    assert samples.groupby("run", observed=True).size().max() == 12
    assert samples.max() > 10 * samples.min()
    assert samples.mean() == pytest.approx(60, rel=0.15)
    assert (cohort.cells.groupby("donor", observed=True)["sex"].nunique() == 1).all()
    assert np.mean(cohort.cells["cell_type"] == "B_cell") == pytest.approx(0.25, abs=0.03)


def test_the_seed_decides():
    first, again, other = (simulate_cohort(**TINY, seed=seed) for seed in (1, 1, 2))
    assert (first.counts != again.counts).nnz == 0
    assert first.truth.equals(again.truth)
    assert not first.truth.equals(other.truth)


def test_a_null_cohort_has_an_empty_truth():
    assert simulate_cohort(**TINY, egene_share=0).truth.empty


def test_a_cohort_needs_a_cell_type():
    with pytest.raises(InputError, match="cell_types"):
        simulate_cohort(cell_types=[])


def test_other_readers_get_the_cohort_back(tmp_path):
    cohort = simulate_cohort(**TINY)
    files = write_cohort(cohort, tmp_path / "new")

    cells = anndata.read_h5ad(files.cells)
    assert cells.X.format == "csr"
    assert (cohort.counts != cells.X).nnz == 0
    assert cells.obs.astype(str).equals(cohort.cells.astype(str))
    assert list(cells.var_names) == list(cohort.genes["gene_id"])

    calls = np.empty_like(cohort.calls)
    with pgenlib.PgenReader(bytes(files.genotypes), raw_sample_ct=13) as reader:
        reader.read_range(0, len(calls), calls)
    assert np.array_equal(calls, cohort.calls)
    with pgenlib.PvarReader(bytes(files.genotypes.with_suffix(".bim"))) as bim:
        last = len(calls) - 1
        fields = [bim.get_variant_id(last), bim.get_allele_code(last, 0), bim.get_allele_code(last, 1)]
    assert [field.decode() for field in fields] == list(cohort.variants.loc[last, ["variant_id", "ref", "alt"]])
    assert list(pd.read_csv(files.genotypes.with_suffix(".fam"), sep="\t", header=None)[1]) == cohort.donors

    gtf = pd.read_csv(files.genes, sep="\t", header=None)
    assert set(gtf[6]) == {"+", "-"}
    assert list(np.where(gtf[6] == "+", gtf[3], gtf[4])) == list(cohort.genes["tss"])
    assert list(gtf[8].str.extract('gene_id "(.*?)"')[0]) == list(cohort.genes["gene_id"])
    pd.testing.assert_frame_equal(pd.read_csv(files.truth, sep="\t"), cohort.truth)


def test_missing_calls_are_not_written_as_genotypes(tmp_path):
    cohort = simulate_cohort(**TINY)
    with pytest.raises(ValueError, match="got -1 to 1"):
        write_plink(tmp_path / "x.bed", cohort.calls - 1, variants=cohort.variants, donors=cohort.donors)
