import anndata
import numpy as np
import pandas as pd
import pytest
from cell_files import write_cells
from small_study import tables_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cli.main import main
from cellqtl.io.genes.annotation import read_annotation

COLUMNS = {"donor": "donor", "run": "run", "cell_type": "cell_type"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    cohort = simulate_cohort(n_donors=40, n_genes=120, n_chromosomes=3, variants_per_mb=100, cells_per_sample=50)
    return write_cohort(cohort, tmp_path_factory.mktemp("cohort"))


def run(files, out, cells=None, **options):
    inputs = {"genotypes": files.genotypes, "genes": files.genes}
    return cellqtl.run(files.cells if cells is None else cells, **inputs | COLUMNS | options, out=out)


@pytest.mark.parametrize("aggregate", ["sum", "mean", "median"])
def test_results_do_not_depend_on_threads_or_the_order_of_cells_and_genes(files, aggregate, tmp_path):
    rng = np.random.default_rng(0)
    cells = anndata.read_h5ad(files.cells)
    shuffled = cells[rng.permutation(cells.n_obs), rng.permutation(cells.n_vars)].copy()
    first = run(files, tmp_path / "first", aggregate=aggregate, threads=1)
    assert (first.genes["status"] == "tested").sum() > 50
    assert tables_of(run(files, tmp_path / "second", shuffled, aggregate=aggregate, threads=3)) == tables_of(first)


def test_pseudobulk_then_map_equals_run(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    donor = pd.factorize(cells.obs["donor"])[0]
    cells.obs["run"] = pd.factorize(cells.obs["run"])[0]
    cells.obs["sample"] = np.array(["young", "20", "40+"])[donor % 3]
    cells.obs["age"] = donor % 11
    covariates = ["sex", "run", "sample", "age"]
    result = run(files, tmp_path / "run", cells, cell_covariates=covariates)
    assert {"run=1", "sample=young", "age"} < set(result.record["cell_types"]["T_cell"]["covariates"])
    genes = result.genes
    expected = genes[(genes["cell_type"] == "T_cell") & (genes["status"] == "tested")].reset_index(drop=True)
    folder = (
        cellqtl.pseudobulk(cells, **COLUMNS, cell_covariates=covariates, out=tmp_path / "samples").folder / "T_cell"
    )
    mapped = cellqtl.map(
        folder / "phenotypes.tsv.gz",
        samples=folder / "samples.tsv",
        covariates=folder / "covariates.tsv",
        genotypes=files.genotypes,
        genes=files.genes,
        n_factors="auto",
        label="T_cell",
        out=tmp_path / "map",
    )
    pd.testing.assert_frame_equal(mapped.genes, expected)


def test_pseudobulk_conserves_counts_under_any_cell_type_name(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    names = ["../CD4+ T", "cd4 t", "CD4_T", "δ"]
    cells.obs["cell_type"] = np.resize(names, cells.n_obs)
    folder = cellqtl.pseudobulk(cells, **COLUMNS, min_cells=1, out=tmp_path / "out").folder
    index = pd.read_csv(folder / "cell_types.tsv", sep="\t")
    assert sorted(index["cell_type"]) == sorted(names)
    assert index["folder"].str.lower().is_unique
    counts = [pd.read_csv(folder / name / "counts.tsv.gz", sep="\t", index_col=0) for name in index["folder"]]
    assert sum(table.to_numpy().sum() for table in counts) == cells.X.sum()
    assert index["n_cells"].sum() == cells.n_obs


def test_a_rare_cell_type_is_skipped_with_a_reason(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    labels = cells.obs["cell_type"].astype(str).to_numpy()
    labels[cells.obs["donor"].isin(cells.obs["donor"].unique()[:3])] = "rare"
    labels[-2:] = "two cells"
    cells.obs["cell_type"] = labels
    statuses = run(files, tmp_path, cells).genes.groupby("cell_type")["status"].agg(set)
    assert statuses["rare"] == statuses["two cells"] == {"too_few_donors"}
    assert "tested" in statuses["T_cell"]


def test_a_sample_table_renames_the_cells_donors(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    donors = cells.obs["donor"].unique()
    cells.obs["donor"] = "id-" + cells.obs["donor"].astype(str)
    with pytest.raises(cellqtl.InputError, match="--samples"):
        run(files, tmp_path / "renamed", cells)
    pd.DataFrame({"sample": [f"id-{donor}" for donor in donors], "donor": donors}).to_csv(
        tmp_path / "map.csv", index=False
    )
    renamed = run(files, tmp_path / "renamed", cells, samples=tmp_path / "map.csv")
    assert renamed.genes.equals(run(files, tmp_path / "plain").genes)


def test_a_missing_column_shows_those_that_exist(files, tmp_path):
    with pytest.raises(cellqtl.InputError, match=r"no column 'Donor'.*'cell_type'.*Did you mean 'donor'"):
        run(files, tmp_path, donor="Donor")


def test_inputs_are_never_overwritten(files, tmp_path):
    phenotypes = cellqtl.pseudobulk(files.cells, donor="donor", out=tmp_path).folder / "all" / "phenotypes.tsv.gz"
    with pytest.raises(cellqtl.InputError, match="is part of the result"):
        cellqtl.map(phenotypes, genotypes=files.genotypes, genes=files.genes, out=tmp_path, overwrite=True)
    assert phenotypes.exists()


def test_check_foresees_the_run(files, tmp_path, capsys):
    cells = anndata.read_h5ad(files.cells)
    cells.obs["donor"] = cells.obs["donor"].cat.rename_categories({cells.obs["donor"].iloc[0]: "stranger"})
    cells.write_h5ad(tmp_path / "cells.h5ad")
    inputs = {
        "cells": tmp_path / "cells.h5ad",
        "genotypes": files.genotypes,
        "genes": files.genes,
        "out": tmp_path / "out",
    } | COLUMNS
    main(["check", *(f"--{name.replace('_', '-')}={value}" for name, value in inputs.items())])
    printed = capsys.readouterr()
    assert "40 in the cells, 40 in the genotypes, 39 in all inputs" in printed.out
    assert "stranger" in printed.err
    found = cellqtl.check(**inputs)
    assert not inputs["out"].exists()

    result = cellqtl.run(**inputs)
    used = pd.read_csv(result.folder / "samples_used.tsv", sep="\t").groupby("cell_type")
    assert found.cell_types["samples"].tolist() == used.size().tolist()
    assert found.cell_types["cells"].tolist() == used["n_cells"].sum().tolist()
    assert found.output_bytes == pytest.approx(sum(map(len, tables_of(result).values())), rel=0.5)


def test_check_speaks_only_of_an_output_folder_that_it_was_given(files, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    inputs = {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes} | COLUMNS
    cellqtl.run(**inputs, out="results", permutations=0)
    cellqtl.check(**inputs)
    assert "holds a finished result" not in caplog.text
    cellqtl.check(**inputs, out="results")
    assert "holds a finished result" in caplog.text


def test_positions_may_come_from_var(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    expected = run(files, tmp_path / "gtf")
    genes = read_annotation(files.genes).set_index("gene_id").loc[cells.var_names]
    cells.var = cells.var.join(genes[["chrom", "start", "end", "strand"]])
    assert tables_of(run(files, tmp_path / "var", cells, genes=None)) == tables_of(expected)


def test_a_mistyped_covariate_is_refused_with_the_near_name(files, tmp_path):
    with pytest.raises(cellqtl.InputError, match="Did you mean 'sex'"):
        run(files, tmp_path, cell_covariates=["sx"])


def test_the_spelling_of_gene_ids_changes_no_number(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    expected = run(files, tmp_path / "ids").genes.drop(columns="gene_id")
    cells.var_names = cells.var.pop("gene_name").astype(str).to_numpy()
    assert run(files, tmp_path / "symbols", cells).genes.drop(columns="gene_id").equals(expected)


def test_cells_in_two_files_are_refused_but_shared_barcodes_are_not(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    halves = [tmp_path / "first.h5ad", tmp_path / "second.h5ad"]
    cells[::2].copy().write_h5ad(halves[0])
    with pytest.raises(cellqtl.InputError, match="same barcodes and counts"):
        run(files, tmp_path / "out", [files.cells, halves[0]])
    second = cells[1::2].copy()
    second.obs_names, second.X = cells.obs_names[::2][: second.n_obs], second.X.tocsc()
    second.write_h5ad(halves[1])
    assert tables_of(run(files, tmp_path / "out", halves)) == tables_of(run(files, tmp_path / "whole"))


def test_a_zarr_store_that_lost_its_labels_is_refused(files, tmp_path):
    path = write_cells(anndata.read_h5ad(files.cells), "zarr2", tmp_path / "cells.zarr")
    (path / "obs" / "cell_type" / "codes" / "0").unlink()
    with pytest.raises(cellqtl.InputError, match="lacks the chunk obs/cell_type/codes/0"):
        run(files, tmp_path / "out", path)


def test_an_age_stored_as_text_is_refused(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    cells.obs["age"] = (20 + cells.obs["donor"].cat.codes).astype(str)
    with pytest.raises(cellqtl.InputError, match=r"'age'.*stored as text"):
        run(files, tmp_path, cells, cell_covariates="age")


def test_pseudobulk_keeps_the_table_of_genes(files, tmp_path):
    written = pd.read_csv(cellqtl.pseudobulk(files.cells, donor="donor", out=tmp_path).folder / "var.tsv", sep="\t")
    assert written["gene_name"].tolist() == anndata.read_h5ad(files.cells).var["gene_name"].tolist()


def test_a_cell_type_with_too_few_genes_for_its_factors_does_not_stop_the_others(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    counts = cells.X.toarray()
    counts[cells.obs["cell_type"] == "B_cell", 35:] = 0
    cells.X = counts
    statuses = run(files, tmp_path, cells, n_factors=35).genes.groupby("cell_type")["status"].agg(set)
    assert statuses["B_cell"] == {"not_expressed", "too_many_covariates"}
    assert "tested" in statuses["T_cell"]
