"""Folders that cellqtl 0.1.0 wrote, in a project that has since moved. `first_format/make.py` made them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from shared_files import files_that_show

import cellqtl

PAIR = ["cell_type", "gene_id", "variant_id"]
ITS_DIRECTORIES = ["private place", "project/", "inputs/"]


@pytest.fixture
def project(tmp_path):
    with tarfile.open(Path(__file__).with_name("first_format") / "project.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path / "project"


@pytest.fixture(params=["run", "map"])
def old(project, request):
    return cellqtl.open(project / request.param)


def pairs_of_egenes(run):
    egenes = run.genes.loc[run.genes["is_egene"], PAIR[:2]]
    return pd.read_parquet(run.folder / "pairs").merge(egenes).set_index(PAIR).sort_index()


def test_it_opens_whole_with_its_analyses(project):
    run = cellqtl.open(project / "run")
    assert run.summary["n_egenes"].tolist() == [18, 18]
    assert {"genes", "significant_pairs", "credible_sets", "coloc", "replication"} <= set(run.tables)
    for name in set(run.tables) - {"sample_swaps"}:
        assert len(run.table(name))
    assert set(run.pairs("G24", region="X")["cell_type"]) == {"B", "T/NK"}


def test_its_report_is_rebuilt_whole_and_without_its_directories(project, old, tmp_path, caplog):
    assert files_that_show(old.folder / "report.html", ITS_DIRECTORIES)
    report = cellqtl.report(old.folder)
    assert "cannot be shown" not in caplog.text
    assert "independent signal" in report.read_text()
    assert not files_that_show(report, ITS_DIRECTORIES)


@pytest.mark.parametrize("layout", ["tensorqtl", "eqtl-catalogue", "mashr"])
def test_it_is_exported(project, layout, tmp_path):
    exported = cellqtl.export(project / "run", format=layout, out=tmp_path / "shared", threads=1)
    assert any(exported.iterdir())
    assert not files_that_show(tmp_path / "shared", [*ITS_DIRECTORIES, str(tmp_path)])


def test_it_is_corrected_again_and_the_copy_can_be_analysed(old, tmp_path):
    copy = cellqtl.fdr(old.folder, method="bh", out=tmp_path / "corrected" / "bh", threads=1)
    np.testing.assert_allclose(copy.genes["q"], old.genes["q"])
    assert not files_that_show(copy.folder, [*ITS_DIRECTORIES, str(tmp_path)])
    assert len(cellqtl.finemap(copy.folder, threads=1).credible_sets)


def test_its_model_is_made_again_with_the_same_variants_and_effects(old):
    cellqtl.finemap(old.folder, overwrite=True, threads=1)
    then, now = pairs_of_egenes(old), old.table("finemap_variants").set_index(PAIR).sort_index()
    assert "X" in set(then["chrom"])
    assert now.index.tolist() == then.index.tolist()
    np.testing.assert_allclose(now[["beta", "se"]], then[["beta", "se"]], rtol=1e-3, atol=1e-5)


def test_its_signals_are_found_again(old):
    then = old.table("conditional_signals").query("rank == 1")
    cellqtl.conditional(old.folder, overwrite=True, threads=1)
    now = old.table("conditional_signals").query("rank == 1")
    assert len(then.merge(now, on=PAIR)) >= 0.9 * len(then)


ANALYSES = {
    "joint": ("joint", {}),
    "effects": ("effects", {}),
    "trans": ("trans", {}),
    "interact with a trait": ("interact", {"with_": "age"}),
    "interact with the cell type": ("interact", {"with_": "cell-type"}),
    "coloc": ("coloc", {"gwas": "inputs/gwas.tsv", "gwas_trait": "binary"}),
    "replicate": ("replicate", {"reference": "map"}),
    "ase": ("ase", {"allele_counts": "inputs/allele_counts.tsv", "genotypes": "inputs/genotypes.vcf"}),
}


@pytest.mark.parametrize(("command", "options"), ANALYSES.values(), ids=ANALYSES)
def test_it_is_analysed(project, monkeypatch, caplog, command, options):
    monkeypatch.chdir(project)
    getattr(cellqtl, command)("run", overwrite=True, threads=1, **options)
    assert '"format_version": 2' in (project / "run" / f"{command}.json").read_text()
    assert {"credible_sets", "coloc", "replication"} <= set(cellqtl.open("run").tables)
    assert "cannot be shown" not in caplog.text and "no report" not in caplog.text


def test_its_colocalisation_goes_with_its_fine_mapping(project):
    cellqtl.finemap(project / "run", max_effects=1, overwrite=True, threads=1)
    assert not (project / "run" / "coloc.tsv").exists()


def test_mapping_it_again_takes_overwrite_and_its_analyses_with_it(project):
    inputs = project / "inputs"
    options = {name: inputs / f"{name}.tsv" for name in ("genes", "covariates")} | {"out": project / "map"}
    options |= {"genotypes": inputs / "genotypes.vcf", "n_factors": "auto", "permutations": 100, "threads": 1}
    logged = pd.read_table(inputs / "counts.tsv", index_col=0).pipe(np.log1p)
    logged.to_csv(inputs / "counts.tsv", sep="\t")
    with pytest.raises(cellqtl.InputError, match=r"other version of cellqtl.*--overwrite"):
        cellqtl.map(inputs / "counts.tsv", **options)
    assert "conditional_signals" not in cellqtl.map(inputs / "counts.tsv", **options, overwrite=True).tables


def test_its_settings_serve_as_a_settings_file(project, monkeypatch):
    """The record has every setting that the version knew."""
    monkeypatch.chdir(project)
    old = cellqtl.open("run")
    settings = {name: value for name, value in old.record["settings"].items() if value is not None}
    Path("settings.toml").write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()))
    again = cellqtl.run(config="settings.toml", out="again", threads=1)
    assert again.record["settings"]["fdr_method"] == settings["fdr_method"]
    assert again.summary["n_donors"].tolist() == old.summary["n_donors"].tolist()
