import json

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cli.main import main
from cellqtl.io.genotypes.dataset import open_genotypes
from cellqtl.simulation.design import draw_pools
from cellqtl.simulation.estimation import estimate_design
from cellqtl.simulation.study import CvBin, Study

SMALL = {"n_donors": 12, "n_genes": 40, "n_chromosomes": 2, "cells_per_sample": 20, "variants_per_mb": 50}


def slopes(study, log_expression, eqtls):
    """Of each planted gene's expression (donors x genes) on its variant, as the files have it."""
    genotypes = open_genotypes(study.genotypes if isinstance(study.genotypes, list) else [study.genotypes])
    variants = genotypes.variants.to_pandas()
    rows = pd.Index(variants["variant_id"]).get_indexer(eqtls["variant_id"])
    assert list(variants["effect_allele"][rows]) == list(eqtls["effect_allele"])
    calls = genotypes.read(rows, pd.Index(genotypes.donors).get_indexer(log_expression.index))
    pairs = zip(calls, eqtls["gene_id"], strict=True)
    return np.array(
        [pd.Series(x, log_expression.index).cov(log_expression[g]) / np.nanvar(x, ddof=1) for x, g in pairs]
    )


def donor_sums(cells, cell_type):
    chosen = cells[cells.obs["cell_type"] == cell_type]
    return chosen.to_df().groupby(chosen.obs["donor"].astype(str)).sum()


def log_shares(cells, cell_type):
    sums = donor_sums(cells, cell_type)
    return np.log((sums + 0.5).div(sums.sum(axis=1), axis=0))


def truth_of(study):
    return pd.read_csv(study.truth, sep="\t")


def test_files_hold_the_cohort_of_memory_whatever_the_threads(tmp_path):
    cohort = simulate_cohort(technology="smart-seq2", cell_types=3, **SMALL)
    whole = write_cohort(cohort, tmp_path / "whole")
    study = cellqtl.simulate(out=tmp_path / "out", technology="smart-seq2", cell_types=3, threads=3, **SMALL)
    cells = anndata.read_h5ad(study.cells)
    assert (cohort.counts != cells.X).nnz == 0
    assert cells.obs.astype(str).equals(cohort.cells.astype(str))
    for name in ("genotypes.bed", "genotypes.bim", "genotypes.fam", "genes.gtf", "truth.tsv"):
        assert (tmp_path / "out" / name).read_bytes() == (whole.cells.parent / name).read_bytes()


@pytest.mark.parametrize(("bulk", "n_shared"), [("matched", 12), ("independent", 0)])
def test_a_bulk_study_has_the_same_eqtls(tmp_path, bulk, n_shared):
    study = cellqtl.simulate(
        out=tmp_path, technology="smart-seq2", bulk=bulk, bulk_donors=300, **SMALL | {"n_genes": 200}
    )
    table = pd.read_csv(study.bulk, sep="\t", index_col="gene_id").iloc[:, 3:].T * np.log(2)
    assert len(table) == 300
    assert len(set(table.index) & set(anndata.read_h5ad(study.cells).obs["donor"])) == n_shared
    truth = truth_of(study)
    truth = truth[table.mean()[truth["gene_id"]].to_numpy() > 4]
    assert np.polyfit(truth["effect"], slopes(study, table, truth), 1)[0] == pytest.approx(1, abs=0.2)


def test_uniform_distances_fill_their_window():
    cohort = simulate_cohort(
        **SMALL | {"n_genes": 400, "variants_per_mb": 400}, eqtl_distances="uniform", egene_share=0.9
    )
    eqtls = cohort.truth.merge(cohort.genes).merge(cohort.variants, on="variant_id")
    distance = (eqtls["pos"] - (eqtls["start"] + eqtls["end"]) // 2).abs()
    assert distance.max() < 100_000
    assert distance.median() == pytest.approx(50_000, rel=0.2)


@pytest.mark.parametrize("correlation", [0, 0.7])
def test_donor_effects_are_correlated_across_cell_types(tmp_path, correlation):
    quiet = {"egene_share": 0, "run_sd": 0, "hidden_sd": 0, "sex_sd": 0, "bcv_common": 0, "bcv_trend": 0, "depth": 100}
    cohort = simulate_cohort(**quiet, n_donors=40, n_genes=100, variants_per_mb=5, type_correlation=correlation)
    cells = anndata.read_h5ad(write_cohort(cohort, tmp_path).cells)
    found = log_shares(cells, "T_cell").corrwith(log_shares(cells, "B_cell")).median()
    assert found == pytest.approx(correlation, abs=0.1)


def test_eqtls_do_not_move_other_genes_through_the_totals():
    cohort = simulate_cohort(technology="10x", n_donors=20, n_genes=300, egene_share=0.9, variants_per_mb=50)
    share = pd.Series(np.ravel(cohort.counts.sum(axis=0)) / cohort.counts.sum(), cohort.genes["gene_id"])
    assert share.max() > 0.03
    assert share[cohort.truth["gene_id"]].max() < 0.023


def test_like_recovers_known_parameters(tmp_path):
    known = {"library_sd": 0.5, "run_sd": 0.2, "bcv_common": 0.6, "bcv_trend": 0.3}
    plain = {"egene_share": 0, "hidden_sd": 0, "sex_sd": 0, "cell_type_sd": 0, "variants_per_mb": 5}
    cohort = simulate_cohort(**known, **plain, donor_cv=(CvBin(np.inf, 6, 0.25),))
    real = write_cohort(cohort, tmp_path / "real")
    columns = {"donor": "donor", "run": "run", "cell_type": "cell_type"}
    study = cellqtl.simulate(like=real.cells, **columns, out=tmp_path / "out", variants_per_mb=20, hidden_sd=0)
    found = json.loads((tmp_path / "out/run.json").read_text())["study"]
    for name, value in (known | {"n_donors": 120, "donors_per_run": 12, "repeated_share": 0.25}).items():
        assert found[name] == pytest.approx(value, rel=0.15), name
    assert np.mean([part["mean"] for part in found["donor_cv"]]) == pytest.approx(0.25, rel=0.12)
    assert 3 < np.median([part["shape"] for part in found["donor_cv"]]) < 10
    cells = anndata.read_h5ad(study.cells)
    assert np.mean(cells.obs["cell_type"] == "B_cell") == pytest.approx(0.25, abs=0.03)
    assert cells.X.mean() == pytest.approx(cohort.counts.mean(), rel=0.15)


def test_a_cohort_like_real_cells_is_as_sparse_and_as_variable(tmp_path, public_data):
    path = public_data / "onek1k_cells/onek1k_40donors.h5ad"
    study = cellqtl.simulate(
        like=path, donor="indiv", cell_type="cell_type", cell_types=1, out=tmp_path, variants_per_mb=20
    )
    real = anndata.read_h5ad(path)
    real, ours = real[real.obs["cell_type"] == "cd4nc"].X.toarray(), anndata.read_h5ad(study.cells).X.toarray()
    for low, high in [(0.03, 0.3), (0.3, 3)]:
        kept = [counts[:, (counts.mean(axis=0) > low) & (counts.mean(axis=0) < high)] for counts in (real, ours)]
        fano = [np.median(counts.var(axis=0) / counts.mean(axis=0)) for counts in kept]
        assert fano[1] == pytest.approx(fano[0], rel=0.2)
        assert np.mean(kept[1] > 0) == pytest.approx(np.mean(kept[0] > 0), rel=0.2)


@pytest.mark.parametrize("annotation", [None, "Geuvadis_CEU_Annot.txt"])
def test_real_genotypes_carry_the_eqtls(tmp_path, public_data, annotation):
    folder = public_data / "geuvadis"
    given = {"genotypes": folder / "Geuvadis.bed", "genes": annotation and folder / annotation}
    study = cellqtl.simulate(**given, technology="demo", n_genes=100, cell_types=1, cells_per_sample=30, out=tmp_path)
    expression, truth = log_shares(anndata.read_h5ad(study.cells), "type1"), truth_of(study)
    assert (len(expression), len(truth)) == (178, 40)
    assert np.corrcoef(truth["effect"], slopes(study, expression, truth))[0, 1] > 0.9


@pytest.mark.parametrize(
    "given", [{}, {"genes": "annotation/Homo_sapiens.GRCh37.87.bed.gz"}, {"genotypes": "geuvadis/Geuvadis.bed"}]
)
def test_thinning_plants_the_truth_in_real_cells(tmp_path, public_data, given):
    path = public_data / "onek1k_cells/onek1k_40donors.h5ad"
    options = {name: public_data / file for name, file in given.items()} | (
        {} if "genotypes" in given else {"variants_per_mb": 5}
    )
    study = cellqtl.simulate(
        thin=path, donor="indiv", cell_type="cell_type", specific_share=0.5, out=tmp_path, **options
    )
    before, after, truth = anndata.read_h5ad(path), anndata.read_h5ad(study.cells), truth_of(study)
    assert list(after.obs["real_donor"]) == list(before.obs["indiv"])
    assert after.obs.groupby("donor", observed=True)["real_donor"].nunique().tolist() == [1] * 40
    planted = before.var_names.isin(truth["gene_id"])
    assert (before.X[:, ~planted] != after.X[:, ~planted]).nnz == 0

    before.obs["donor"] = after.obs["donor"]
    kept, had = donor_sums(after, "cd4nc"), donor_sums(before, "cd4nc")
    truth = truth[had.median()[truth["gene_id"]].to_numpy() > 10]
    here = truth[truth["cell_type"] == "cd4nc"]
    elsewhere = truth[~truth["gene_id"].isin(here["gene_id"])]
    for eqtls, expected in [(here, 1), (elsewhere, 0)]:
        estimated = slopes(study, np.log((kept + 0.5) / (had + 0.5)), eqtls)
        assert np.polyfit(eqtls["effect"], estimated, 1)[0] == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"like": "x.h5ad"}, "need --donor"),
        ({"thin": "x.h5ad", "donor": "d", "n_donors": 5}, "--n-donors has no effect with --thin"),
        ({"bulk_donors": 50}, "without --bulk"),
        ({"cell_types": [0.5, 0]}, "--cell-types"),
        ({"egene_share": 35}, "--egene-share"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, options, message):
    with pytest.raises(cellqtl.InputError, match=message):
        cellqtl.simulate(out=tmp_path, **options)


def test_too_few_genotyped_donors_are_refused(tmp_path, public_data):
    with pytest.raises(cellqtl.InputError, match=r"needs 200 donors, but .* has 178"):
        cellqtl.simulate(out=tmp_path, genotypes=public_data / "geuvadis/Geuvadis.bed", n_donors=200)


@pytest.mark.parametrize(("flag", "n_types"), [(["3"], 3), (["3", "1"], 2)])
def test_the_command_takes_a_number_of_cell_types_or_shares(tmp_path, capsys, flag, n_types):
    main(["simulate", "--out", str(tmp_path), "--n-donors", "8", "--n-genes", "20", "--cell-types", *flag])
    assert "8 donors; 7 of 20 genes have an eQTL" in capsys.readouterr().out
    assert anndata.read_h5ad(tmp_path / "cells.h5ad").obs["cell_type"].nunique() == n_types


def test_the_law_of_cell_numbers_is_recovered_from_many_samples():
    pools = draw_pools(Study(n_donors=5000, cells_per_sample=100, cells_shape=4))
    found = estimate_design(Study(), pools.donor, pools.run, pools.n_cells.sum(axis=1))
    assert (found.cells_per_sample, found.cells_shape) == pytest.approx((100, 4), rel=0.06)


@pytest.mark.parametrize(("limit", "dtype"), [(2**31 - 1, np.int32), (1000, np.int64)])
def test_anndata_can_slice_the_cells_at_any_size(tmp_path, monkeypatch, limit, dtype):
    monkeypatch.setattr("cellqtl.simulation.files.LARGEST_INT32", limit)
    path = cellqtl.simulate(out=tmp_path, technology="demo", **SMALL).cells
    with h5py.File(path) as file:
        assert file["X/indices"].dtype == file["X/indptr"].dtype == dtype
    cells = anndata.read_h5ad(path)
    assert (simulate_cohort(**SMALL).counts[::2] != cells[::2].copy().X).nnz == 0


def test_thinned_cells_never_get_the_genotypes_that_they_were_simulated_with(tmp_path):
    first = cellqtl.simulate(technology="demo", n_donors=20, n_genes=20, cell_types="3:1", out=tmp_path / "first")
    second = cellqtl.simulate(thin=first.cells, genes=first.genes, donor="donor", out=tmp_path / "second")
    assert first.genotypes.read_bytes()[:200] != second.genotypes.read_bytes()[:200]
