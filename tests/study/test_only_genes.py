"""Testing some of the genes, and counts that hold only some."""

import anndata
import numpy as np
import pandas as pd
import pytest
from cell_data import make_adata
from small_study import SmallStudy, pairs_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.errors import InputError

OF_A_GENE = ["gene_id", "variant_id", "n_variants", "beta", "se", "p_nominal", "p_gene"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    cohort = simulate_cohort(
        n_donors=40, n_genes=100, n_chromosomes=2, variants_per_mb=40, cells_per_sample=30, cell_types=1
    )
    files = write_cohort(cohort, tmp_path_factory.mktemp("cohort"))
    return {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes, "donor": "donor", "threads": 1}


def rows_tested(result):
    return result.genes.query("status == 'tested'").reset_index(drop=True)


@pytest.mark.parametrize("options", [{}, {"n_factors": "greedy", "max_factors": 5}, {"model": "nb"}])
def test_listed_genes_get_the_full_runs_tests(inputs, options, tmp_path):
    full = cellqtl.run(**inputs, **options, out=tmp_path / "full")
    wanted = rows_tested(full)[3::17].reset_index(drop=True)
    names = [*wanted["gene_id"][::2], *wanted["gene_name"][1::2], "UNKNOWN"]
    (tmp_path / "genes.txt").write_text("\r\n".join(names))
    some = cellqtl.run(**inputs, **options, only_genes=tmp_path / "genes.txt", out=tmp_path / "some")
    pd.testing.assert_frame_equal(rows_tested(some)[OF_A_GENE], wanted[OF_A_GENE], check_exact=True)
    pairs = pairs_of(full).query("gene_id in @wanted.gene_id")
    np.testing.assert_allclose(pairs_of(some)["p_nominal"], pairs["p_nominal"], rtol=1e-9)
    assert (some.genes["status"] == "not_selected").sum() >= len(rows_tested(full)) - len(wanted)
    assert any("'UNKNOWN'" in warning for warning in some.record["warnings"])


def test_shards_and_later_analyses_do_without_the_list(tmp_path):
    study, out = SmallStudy(tmp_path), tmp_path / "out"
    (tmp_path / "genes.txt").write_text("gene_id\nG3\nG4\nG21\n")
    files = study.files()
    for shard in ("1/2", "2/2"):
        cellqtl.map(**files, only_genes=tmp_path / "genes.txt", shard=shard, out=out)
    (tmp_path / "genes.txt").unlink()
    expected = rows_tested(study.map()).query("gene_id in ['G3', 'G4', 'G21']")
    assert rows_tested(cellqtl.merge(out))["p_gene"].tolist() == expected["p_gene"].tolist()
    cellqtl.trans(out, threshold=0.01, distance=1_000_000, threads=1)
    in_trans = set(pd.read_csv(out / "trans_pairs.tsv.gz", sep="\t")["gene_id"])
    assert in_trans and in_trans <= {"G3", "G4", "G21"}


def test_check_counts_the_listed_genes_and_a_list_must_match(inputs, tmp_path):
    genes = anndata.read_h5ad(inputs["cells"]).var_names
    report = cellqtl.check(**inputs, only_genes=[f"{genes[0]}", f"{genes[9]}"], out=tmp_path)
    assert report.genes == {"can be mapped": 2, "not_selected": 98}
    for names, message in ((["TP53"], "None of the 1 genes of --only-genes"), ([], "is empty")):
        with pytest.raises(InputError, match=message):
            cellqtl.run(**inputs, only_genes=names, out=tmp_path / "out")


@pytest.mark.parametrize("command", [cellqtl.run, cellqtl.check])
def test_cells_cut_down_to_a_locus_are_refused(inputs, command, tmp_path):
    locus = anndata.read_h5ad(inputs["cells"])[:, :5].copy()
    with pytest.raises(InputError, match=r"to normalise.*--only-genes"):
        command(**inputs | {"cells": locus}, out=tmp_path)


def two_cell_types():
    counts = np.random.default_rng(0).poisson(2, (240, 60))
    return make_adata(counts, donor=np.arange(240) % 12, kind=np.repeat(["broad", "odd"], 120))


def test_a_narrow_cell_type_costs_no_other(tmp_path):
    cells = two_cell_types()
    cells.X[120:, 29:] = 0
    result = cellqtl.pseudobulk(cells, donor="donor", cell_type="kind", out=tmp_path)
    assert pd.read_csv(result.folder / "cell_types.tsv", sep="\t")["n_genes"].tolist() == [60, 0]


def test_a_gene_with_most_reads_bars_only_normalisers_that_divide_by_all(tmp_path):
    cells = two_cell_types()
    cells.X[:, 7] *= 300
    options = {"donor": "donor", "out": tmp_path, "overwrite": True}
    with pytest.raises(InputError, match=r"'gene7'.* hold 8\d% of the reads"):
        cellqtl.pseudobulk(cells, aggregate="mean", normaliser="library", **options)
    for aggregate in ("sum", "mean"):
        folder = cellqtl.pseudobulk(cells, aggregate=aggregate, **options).folder
        assert len(pd.read_csv(folder / "all" / "phenotypes.tsv.gz", sep="\t")) == 60
