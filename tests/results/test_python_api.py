import inspect
import typing

import anndata
import numpy as np
import pandas as pd
import pytest
from small_study import SmallStudy, pairs_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cis import plan
from cellqtl.registry import COMMANDS
from cellqtl.settings.limits import MOST_SAMPLES

COLUMNS = {"donor": "donor", "run": "run", "cell_type": "cell_type", "threads": 1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    cohort = simulate_cohort(n_donors=30, n_genes=60, n_chromosomes=2, variants_per_mb=40, cells_per_sample=50)
    return write_cohort(cohort, tmp_path_factory.mktemp("cohort"))


@pytest.mark.parametrize("anchor", ["tss", "body"])
def test_pairs_equal_a_filter_of_all_pairs(tmp_path, monkeypatch, anchor):
    monkeypatch.setattr(plan, "MOST_GENES", 2)
    study = SmallStudy(tmp_path)
    study.genes["gene_name"] = ["TWIN", "TWIN", *(f"SYMBOL{n}" for n in range(2, 24))]
    study.genes.loc[::3, "end"] += 900_000
    study.genes.loc[::2, "strand"] = "-"
    result = study.map(window=300_000, anchor=anchor, label="=<b>T</b>", permutations=100, threads=1)
    pairs = pairs_of(result)

    def same(found, wanted):
        pd.testing.assert_frame_equal(found, pairs[wanted].reset_index(drop=True))

    for gene in study.genes["gene_id"]:
        same(result.pairs(gene), pairs["gene_id"] == gene)
    inside = (pairs["chrom"] == "2") & pairs["pos"].between(500_000, 1_500_000)
    assert inside.any()
    same(result.pairs(region="chr2:500,000-1,500,000"), inside)
    same(result.pairs(["SYMBOL15", "G3"], region="2:500000-1500000"), inside & (pairs["gene_id"] == "G15"))
    same(result.pairs(region="1", cell_type="=<b>T</b>"), pairs["chrom"] == "1")
    assert result.pairs(region="1:1-2").empty
    for wrong, message in [
        ({"gene": "TWIN"}, "several genes"),
        ({"gene": "SYMBL7"}, "Did you mean 'SYMBOL7'"),
        ({"region": "1:9-2"}, "start first"),
        ({"region": "chr9:1-2"}, "no chromosome"),
        ({"cell_type": "B"}, "no cell type"),
    ]:
        with pytest.raises(cellqtl.InputError, match=message):
            result.pairs(**wrong)
    assert result.summary.iloc[0][["n_donors", "n_samples", "n_tested"]].tolist() == [
        60,
        80,
        pairs["gene_id"].nunique(),
    ]
    assert set(result.table("samples_used")["cell_type"]) == {"=<b>T</b>"}
    assert "&lt;b&gt;T" in result._repr_html_() and "<b>T" not in result._repr_html_()
    assert "n_egenes" in repr(result)


def test_pseudobulk_as_anndata_then_map_equals_run(files, tmp_path, capsys):
    inputs = {"genotypes": files.genotypes, "genes": files.genes, "permutations": 100}
    pseudobulks = cellqtl.pseudobulk(files.cells, **COLUMNS, cell_covariates=["sex"], out=tmp_path / "samples")
    samples = pseudobulks["T_cell"]
    # One donor has no T cells, and would count in the kinship and the variant filters of `run`.
    cells = anndata.read_h5ad(files.cells)
    cells = cells[cells.obs["donor"].isin(samples.obs["donor"])]
    run = cellqtl.run(cells, **COLUMNS, **inputs, cell_covariates=["sex"], out=tmp_path / "run")
    before = samples.copy()
    mapped = cellqtl.map(samples, **inputs, n_factors="auto", threads=1, out=tmp_path / "map")
    expected = run.genes.query("cell_type == 'T_cell' and status == 'tested'").reset_index(drop=True)
    pd.testing.assert_frame_equal(mapped.genes.query("status == 'tested'").reset_index(drop=True), expected)
    pd.testing.assert_frame_equal(mapped.pairs(cell_type="T_cell"), run.pairs(cell_type="T_cell"))

    folder = pseudobulks.folder / "T_cell"
    tables = {name: folder / f"{name}.tsv" for name in ("samples", "covariates")}
    from_files = cellqtl.factors(folder / "phenotypes.tsv.gz", **tables, n_factors=3, out=tmp_path / "a")
    samples.copy().write_h5ad(tmp_path / "samples.h5ad")
    for number, given in enumerate(
        [samples, tmp_path / "samples.h5ad", anndata.read_h5ad(tmp_path / "samples.h5ad", backed="r")]
    ):
        scores = cellqtl.factors(given, n_factors=3, out=tmp_path / f"b{number}").scores
        pd.testing.assert_frame_equal(scores, from_files.scores)
    assert scores.index.tolist() == samples.obs_names.tolist()
    curve = cellqtl.sweep(phenotypes=samples, **inputs, max_factors=2, threads=1, out=tmp_path / "sweep")
    assert set(curve["cell_type"]) == {"T_cell"}
    assert_unchanged(samples, before)
    assert capsys.readouterr().out == ""
    with pytest.raises(cellqtl.InputError, match="one cell type's AnnData"):
        cellqtl.factors(pseudobulks, out=tmp_path / "c")


def dense(matrix):
    matrix = matrix[:, :]  # which reads a backed one
    return matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix)


def assert_unchanged(now, before):
    pd.testing.assert_frame_equal(now.obs, before.obs)
    pd.testing.assert_frame_equal(now.var, before.var)
    assert (list(now.layers), list(now.uns), list(now.obsm)) == (
        list(before.layers),
        list(before.uns),
        list(before.obsm),
    )
    for ours, theirs in zip([now.X, *now.layers.values()], [before.X, *before.layers.values()], strict=True):
        np.testing.assert_array_equal(dense(ours), dense(theirs))


@pytest.mark.parametrize("kind", ["sparse", "dense", "view", "layer", "backed"])
def test_cells_are_left_as_they_were(files, tmp_path, kind):
    cells = anndata.read_h5ad(files.cells)
    of_one = cells[cells.obs["cell_type"] == "T_cell"]
    totals = pd.DataFrame(dense(of_one.X), columns=cells.var_names).sum()
    if kind == "dense":
        cells.X = dense(cells.X)
    elif kind == "view":
        cells = of_one
    elif kind == "layer":
        cells.layers["counts"], cells.X = cells.X, np.log1p(dense(cells.X))
    before = cells.copy()
    if kind == "backed":
        cells = anndata.read_h5ad(files.cells, backed="r")
    samples = cellqtl.pseudobulk(cells, **COLUMNS, min_cells=1, aggregate="mean", normaliser="library", out=tmp_path)[
        "T_cell"
    ]
    np.testing.assert_array_equal(samples.layers["counts"].sum(axis=0), totals[samples.var_names])
    assert (cells.is_view, cells.isbacked) == (kind == "view", kind == "backed")
    assert_unchanged(cells, before)


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_help_shows_every_setting(command):
    function = getattr(cellqtl, command)
    assert set(COMMANDS[command].settings.model_fields) <= set(inspect.signature(function).parameters)
    assert all(field.description in function.__doc__ for field in COMMANDS[command].settings.model_fields.values())


def test_cells_are_not_taken_for_samples(files, tmp_path):
    cells = anndata.AnnData(np.zeros((MOST_SAMPLES + 1, 1)))
    with pytest.raises(cellqtl.InputError, match="If they are cells"):
        cellqtl.map(cells, genotypes=files.genotypes, out=tmp_path)
    with pytest.raises(cellqtl.InputError, match="several cell types"):
        cellqtl.factors(files.cells, out=tmp_path)


def test_a_cell_type_without_samples_is_empty(files, tmp_path):
    cells = anndata.read_h5ad(files.cells)
    cells.obs["cell_type"] = ["NA", *["001"] * (cells.n_obs - 1)]
    samples = cellqtl.pseudobulk(cells, **COLUMNS, as_given=True, out=tmp_path)
    assert {name: own.n_obs > 0 for name, own in samples.items()} == {"NA": False, "001": True}


@pytest.mark.parametrize("command", sorted(COMMANDS))
def test_a_functions_type_hints_can_be_evaluated(command):
    assert "return" in typing.get_type_hints(getattr(cellqtl, command))


def test_several_anndata_objects_are_refused(tmp_path):
    cells = [anndata.AnnData(np.zeros((2, 1))) for _ in range(2)]
    with pytest.raises(cellqtl.InputError, match=r"one AnnData .* `anndata.concat` joins several"):
        cellqtl.pseudobulk(cells, donor="donor", out=tmp_path)
