"""No output shows the user's directories, and the inputs are still found."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from shared_files import files_that_show

import cellqtl
from cellqtl.results.shared_record import without_directories

SECRETS = ["my home", "cohort-dir", "results-dir"]


@pytest.fixture
def project(study, tmp_path):
    """With inputs in `cohort-dir/tables` and a run in `results-dir/run`."""
    project = tmp_path / "my home" / "project"
    files = study.files()
    tables = shutil.copytree(files["genes"].parent, project / "cohort-dir" / "tables")
    shutil.rmtree(files["genes"].parent)
    files = {name: tables / path.name for name, path in files.items()} | {"genotypes": tables / "g"}
    cellqtl.map(**files, out=project / "results-dir" / "run", permutations=100, threads=1)
    return project


def analyse(folder):
    return len(cellqtl.finemap(folder, overwrite=True, threads=1).credible_sets)


@pytest.mark.parametrize("same_cache", [True, False])
def test_a_moved_project_works_also_for_another_user(project, tmp_path, monkeypatch, same_cache):
    shutil.copytree(project / "cohort-dir", project / "another")
    (project / "another" / "tables" / "covariates.tsv").write_text("not these")
    moved = project.rename(tmp_path / "moved")
    if not same_cache:
        monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / "other cache"))
    assert analyse(moved / "results-dir" / "run")


def test_results_that_moved_alone_find_their_inputs(project, tmp_path):
    assert analyse((project / "results-dir" / "run").rename(tmp_path / "archived"))


def test_a_copied_project_reads_its_own_inputs(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy")
    (project / "cohort-dir" / "tables" / "covariates.tsv").write_text("edited since")
    assert analyse(copy / "results-dir" / "run")


def test_a_corrected_copy_moves_with_the_project(project, tmp_path):
    cellqtl.fdr(project / "results-dir" / "run", method="bonferroni", out=project / "strict", threads=1)
    assert analyse(project.rename(tmp_path / "moved") / "strict")


def test_a_cache_that_cannot_be_written_does_not_stop_a_run(study, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / "file" / "cache"))
    assert analyse(study.map(permutations=100, threads=1).folder)


def test_texts_lose_directories_and_nothing_else():
    inputs = {"genotypes": [{"path": "/my home/work/../T/g.bim"}], "cells": [{"path": "/my home/work/T/x.zarr/X/0"}]}
    settings = {"genotypes": ["../T/g"], "cells": ["T/x.zarr"], "out": "a/b", "label": "T/NK", "layer": "raw/X"}
    warnings = ["../T/g.bim and '/my home/work/T/x.zarr' differ.", "See /other/place/y.txt (1/2, CD4+/CD8+/x)."]
    record = {"directory": "/my home/work", "settings": settings, "inputs": inputs, "warnings": warnings}
    assert without_directories(record) == {
        "settings": {"genotypes": ["g"], "cells": ["x.zarr"], "out": "b", "label": "T/NK", "layer": "raw/X"},
        "inputs": {"genotypes": [{"path": "g.bim"}], "cells": [{"path": "0"}]},
        "warnings": ["g.bim and 'x.zarr' differ.", "See y.txt (1/2, CD4+/CD8+/x)."],
    }


@pytest.mark.slow
@pytest.mark.parametrize("absolute", [True, False])
def test_no_command_writes_a_directory(tmp_path, monkeypatch, absolute):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    home = (tmp_path if absolute else Path("..")) / "my home"
    data, out = home / "cohort-dir", home / "results-dir"
    design = {"technology": "demo", "n_donors": 30, "n_genes": 150, "cells_per_sample": 20, "variants_per_mb": 10}
    study = cellqtl.simulate(out=data / "study", bulk="matched", cell_types=2, mean_effect=1, threads=1, **design)
    cells = {"cells": study.cells, "donor": "donor", "cell_type": "cell_type", "threads": 1}
    genome = {"genotypes": study.genotypes, "genes": study.genes, "permutations": 100, "cache": data / "cache"}
    bulk = cellqtl.map(study.bulk, out=data / "bulk", threads=1, **genome).folder
    run = cellqtl.run(out=out / "run", reference=bulk, n_factors=1, **cells, **genome).folder
    cellqtl.map(study.bulk, out=out / "shards", shard="1/1", threads=1, **genome)
    cellqtl.merge(out / "shards", threads=1)
    cellqtl.pseudobulk(out=out / "samples", **cells)
    cellqtl.factors(study.bulk, n_factors=2, out=out / "factors", threads=1)
    cellqtl.sweep(phenotypes=study.bulk, max_factors=1, out=out / "sweep", threads=1, **genome)
    cellqtl.simulate(like=study.cells, donor="donor", n_donors=10, n_genes=50, out=out / "simulated", threads=1)
    references = [bulk, shutil.copytree(bulk, data / "again" / "bulk")]
    compared = cellqtl.compare(vary={"reference": references}, n_factors=0, out=out / "compared", **cells, **genome)
    assert set(compared.table["reference"]) == {"bulk (1)", "bulk (2)"}

    cellqtl.fdr(run, reference=bulk, out=out / "guided", threads=1)
    run = cellqtl.fdr(run, method="bh", out=out / "corrected", threads=1).folder
    gwas = pd.read_parquet(bulk / "pairs").drop_duplicates("variant_id")
    gwas[["chrom", "pos", "effect_allele", "other_allele", "beta", "se"]].to_csv(data / "gwas.csv", index=False)
    cellqtl.coloc(run, gwas=data / "gwas.csv", gwas_trait="binary", threads=1)
    cellqtl.replicate(run, reference=bulk, threads=1)
    cellqtl.interact(run, with_="cell-type", threads=1)
    for command in (cellqtl.joint, cellqtl.conditional, cellqtl.effects, cellqtl.trans):
        command(run, genes=study.genes, threads=1)
    for layout in ("tensorqtl", "eqtl-catalogue", "mashr"):
        cellqtl.export(run, format=layout, threads=1)
    (run / "replication.tsv").unlink()
    cellqtl.report(run)
    shutil.rmtree(genome["cache"])  # it is private, and tells `plot` where the genotypes are
    assert files_that_show(home, [*SECRETS, tmp_path.name]) == {}


def test_a_colleague_finds_inputs_among_many_directories_or_is_told_all_that_are_lost(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / "other cache"))
    for number in range(3000):
        (project / f"other{number}" / "tables").mkdir(parents=True)
    assert analyse(project / "results-dir" / "run")
    with pytest.raises(cellqtl.InputError, match=r"Cannot find.*--phenotypes.*--genotypes.*--genes.*--covariates"):
        analyse(shutil.copytree(project / "results-dir" / "run", project / "results-dir" / "archive" / "run"))
