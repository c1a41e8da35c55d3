import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from small_study import N_DONORS, N_GENES, SmallStudy

import cellqtl
from cellqtl.cis import mapping
from cellqtl.cis.joint import analysis
from cellqtl.cli.main import main
from cellqtl.followup import egenes
from cellqtl.results.joint_tables import JOINT, JOINT_TABLES, SHARING
from cellqtl.results.lineage import joint_summary
from cellqtl.running.reuse import digest_of

SHARED, ONLY_IN_B, SILENT_BUT_IN_A = 1, 4, 7
UNPLACED = [f"U{number}" for number in range(20)]
"""Genes that only make the counts broad enough to normalise."""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three types with correlated noise. The third lacks half of the donors, and a fourth is too rare to map."""
    small, rng = SmallStudy(tmp_path_factory.mktemp("joint")), np.random.default_rng(0)
    small.calls[:] = rng.binomial(2, 0.4, small.calls.shape)  # so few blocks of LD would pass for ancestry
    common, counts, cells = rng.normal(size=(N_DONORS, N_GENES)), [], []
    other = np.random.default_rng(1)
    for name, first in {"A": 0, "B": 4, "C": 30, "D": 57}.items():
        level = 0.5 * common + rng.normal(size=common.shape)
        level[:, SHARED] += 1.2 * small.calls[small.causal[SHARED]]
        level[:, ONLY_IN_B] += 2.5 * small.calls[small.causal[ONLY_IN_B]] * (name == "B")
        means = 30 * np.exp(0.2 * level[first:])
        means[:, SILENT_BUT_IN_A] *= name == "A"
        counts.append(rng.poisson(np.repeat(means, 10, axis=0)))
        counts[-1] = np.hstack([counts[-1], other.poisson(30, (len(counts[-1]), len(UNPLACED)))])
        cells.append(pd.DataFrame({"donor": np.repeat(small.donors[first:], 10), "type": name}))
    obs = pd.concat(cells, ignore_index=True).rename(index=str)
    var = pd.DataFrame(index=[*small.phenotypes.index, *UNPLACED])
    anndata.AnnData(np.vstack(counts), obs=obs, var=var).write_h5ad(small.folder / "cells.h5ad")
    files = small.files()
    inputs = {"cells": small.folder / "cells.h5ad", "genotypes": files["genotypes"], "genes": files["genes"]}
    return small, inputs | {"donor": "donor", "cell_type": "type", "n_factors": 0, "threads": 1}


@pytest.fixture(scope="module")
def run(study):
    return cellqtl.run(**study[1], out=study[0].folder / "run")


@pytest.fixture(scope="module")
def result(run):
    return cellqtl.joint(run.folder, out=run.folder.with_name("joint"), threads=1)


@pytest.fixture
def folder(run, tmp_path):
    return shutil.copytree(run.folder, tmp_path / "copy")


@pytest.fixture
def older_folder(folder):
    """A run that did not write the joint tables."""
    record = json.loads((folder / "run.json").read_text())
    for name in record.pop("joint")["sha256"]:
        record["files"].remove(name)
        (folder / name).unlink()
    (folder / "run.json").write_text(json.dumps(record | {"result_id": "older"}))
    return folder


def tables_in(folder):
    return {table.file: (folder / table.file).read_bytes() for table in JOINT_TABLES}


def assert_finds_the_eqtls(result):
    genes = result.genes.set_index("gene_id")
    assert set(genes.index[genes["q"] < 0.01]) == {f"G{SHARED}", f"G{ONLY_IN_B}"}
    assert genes.loc[f"G{SHARED}", "best_test"] == "shared"
    assert genes.loc[f"G{ONLY_IN_B}", ["best_test", "best_cell_type"]].tolist() == ["cell_type", "B"]


def test_shared_and_specific_eqtls_are_found_with_their_leads(study, run, result):
    assert_finds_the_eqtls(result)
    small, genes = study[0], result.genes.set_index("gene_id")
    shared = genes.loc[f"G{SHARED}"]
    assert shared["n_cell_types"] == 3
    assert shared["p_shared"] < shared["p_joint"] < shared["p_best_cell_type"]
    lead = int(shared["variant_id"].removeprefix("v"))
    assert shared["pos"] == small.positions[lead]
    assert np.corrcoef(small.calls[[lead, small.causal[SHARED]]])[0, 1] ** 2 > 0.8
    own = run.genes.set_index(["cell_type", "gene_id"])
    assert genes.loc[f"G{ONLY_IN_B}", "variant_id"] == own.loc[("B", f"G{ONLY_IN_B}"), "variant_id"]
    alone = genes.loc[f"G{SILENT_BUT_IN_A}"]
    assert (alone["n_cell_types"], alone["p_joint"]) == (1, own.loc[("A", f"G{SILENT_BUT_IN_A}"), "p_gene"])
    assert np.isnan(alone["p_shared"])


@pytest.mark.parametrize("options", [{"model": "nb"}, {"model": "cell-lmm"}, {"model": "lm", "gene_test": "min-p"}])
def test_other_models(study, options, tmp_path):
    assert_finds_the_eqtls(cellqtl.joint(cellqtl.run(**study[1], **options, out=tmp_path).folder, threads=1))


def assert_scores_are_private(folder, pattern):
    files = list(folder.rglob(pattern))
    assert files
    for file in files:
        assert any(not parent.stat().st_mode & 0o077 for parent in file.parents if folder in parent.parents)


def assert_has_no_scores(folder):
    assert not [*folder.rglob("*.scores"), *folder.glob("cellqtl-unfinished*")]


@pytest.fixture
def joined_chromosomes(monkeypatch):
    """The chromosomes of the joint test's batches. The second batch is interrupted."""
    real_batch, chromosomes = analysis.joint_batch, []

    def stopping(batch, **options):
        chromosomes.append(batch.chromosome)
        if len(chromosomes) == 2:
            raise KeyboardInterrupt
        return real_batch(batch, **options)

    monkeypatch.setattr(analysis, "joint_batch", stopping)
    return chromosomes


def test_an_interrupted_run_keeps_its_scores_private_and_resumes(study, run, joined_chromosomes, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        cellqtl.run(**study[1], out=tmp_path)
    assert_scores_are_private(tmp_path, "*.scores")
    cut_short = min(tmp_path.rglob("*.scores"))
    cut_short.write_bytes(cut_short.read_bytes()[:200])
    cellqtl.run(**study[1] | {"threads": 3}, out=tmp_path)
    assert joined_chromosomes == ["1", "2", "2"]
    assert tables_in(tmp_path) == tables_in(run.folder)
    assert_has_no_scores(tmp_path)


def test_shards_give_the_same_tables(study, run, tmp_path):
    for shard in ("2/2", "1/2"):
        cellqtl.run(**study[1], out=tmp_path, shard=shard)
    assert_scores_are_private(tmp_path, "*.scores")
    cellqtl.merge(tmp_path, threads=2)
    assert tables_in(tmp_path) == tables_in(run.folder)
    assert_has_no_scores(tmp_path)


def test_the_inputs_give_the_runs_tables_after_an_interruption(run, older_folder, joined_chromosomes, monkeypatch):
    real_bases, n_donors_fitted = egenes.build_bases, []
    with pytest.raises(KeyboardInterrupt):
        cellqtl.joint(older_folder, threads=1)
    checkpoint = f"{digest_of('Fitting genes in B')[:16]}/0.parquet"
    assert_scores_are_private(older_folder, checkpoint)
    cut_short = next(older_folder.rglob(checkpoint))
    cut_short.write_bytes(cut_short.read_bytes()[:200])

    def noting(design, **options):
        n_donors_fitted.append(len(design.donor_of_sample))
        return real_bases(design, **options)

    monkeypatch.setattr(egenes, "build_bases", noting)
    record = cellqtl.joint(older_folder, threads=2).record
    assert joined_chromosomes == ["1", "2", "2"]
    assert n_donors_fitted == [run.record["cell_types"]["B"]["n_donors"]]
    for table in JOINT_TABLES:
        pd.testing.assert_frame_equal(table.read(older_folder), table.read(run.folder), rtol=1e-3, atol=1e-6)
    assert_has_no_scores(older_folder)
    assert cellqtl.joint(older_folder, threads=1).record == record


def test_the_command_prints_its_count(folder, result, capsys):
    assert not main(["joint", str(folder), "--fdr", "0.01", "--fdr-method", "bh", "--threads", "1"])
    assert f"2 eGenes: genes with an eQTL in any cell type, of {len(result.genes)} tested" in capsys.readouterr().out


def test_the_runs_rule_gives_the_runs_tables(run, result):
    assert tables_in(result.folder) == tables_in(run.folder)


def test_run_and_joint_replace_each_others_tables(study, run, folder):
    cellqtl.joint(folder, fdr=0.5)
    assert joint_summary(folder)["fdr"] == 0.5
    assert tables_in(folder) != tables_in(run.folder)
    assert cellqtl.run(**study[1], out=folder).record == run.record
    assert joint_summary(folder)["fdr"] == 0.5
    with pytest.raises(cellqtl.InputError, match="other fdr"):
        cellqtl.joint(folder)

    cellqtl.run(**study[1], out=folder, overwrite=True)
    assert not (folder / "joint.json").exists()
    assert tables_in(folder) == tables_in(run.folder)


def test_a_run_replaces_an_older_folder_with_its_joint_tables(study, run, older_folder):
    cellqtl.joint(older_folder, fdr=0.5, threads=1)
    cellqtl.run(**study[1], out=older_folder, overwrite=True)
    assert not (older_folder / "joint.json").exists()
    assert tables_in(older_folder) == tables_in(run.folder)


def test_deleted_tables_are_made_again(folder):
    (folder / JOINT.file).unlink()
    assert_finds_the_eqtls(cellqtl.joint(folder, threads=1))


def test_a_users_file_is_not_replaced(study, older_folder):
    (older_folder / SHARING.file).write_text("mine")
    with pytest.raises(cellqtl.InputError, match="in the way"):
        cellqtl.joint(older_folder, overwrite=True)
    with pytest.raises(cellqtl.InputError, match="in the way"):
        cellqtl.run(**study[1], out=older_folder, overwrite=True)
    assert (older_folder / SHARING.file).read_text() == "mine"


def test_a_filtered_table_is_neither_corrected_nor_replaced(folder, result, tmp_path):
    JOINT.write(JOINT.read(folder).query("is_egene"), folder)
    with pytest.raises(cellqtl.InputError, match="not as the run wrote it"):
        cellqtl.joint(folder)
    corrected = cellqtl.fdr(folder, out=tmp_path / "fdr")
    assert "joint" not in corrected.record
    assert not (corrected.folder / JOINT.file).exists()
    assert len(cellqtl.joint(folder, overwrite=True, threads=1).genes) == len(result.genes)


def test_a_kill_at_any_rename_loses_nothing(run, folder, tmp_path, monkeypatch):
    real_replace = Path.replace
    cellqtl.joint(folder, fdr=0.01)
    expected = tables_in(cellqtl.joint(run.folder, out=tmp_path / "expected", fdr=0.5).folder)
    for n_renames in itertools.count():
        copy, renames = shutil.copytree(folder, tmp_path / str(n_renames)), itertools.count()

        def dying(path, target, renames=renames, n_renames=n_renames):
            if next(renames) == n_renames:
                raise KeyboardInterrupt
            return real_replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                cellqtl.joint(copy, fdr=0.5, overwrite=True)
                break
            except KeyboardInterrupt:
                pass
        if summary := joint_summary(copy):
            assert (summary["fdr"] == 0.5) == (tables_in(copy) == expected)
        cellqtl.joint(copy, fdr=0.5, overwrite=True)
        assert tables_in(copy) == expected
    assert n_renames > len(JOINT_TABLES)


def assert_own_calls_are_the_runs(run):
    own_calls = SHARING.read(run.folder).query("is_own_call")
    pairs = [
        set(zip(rows["cell_type"], rows["gene_id"], strict=True)) for rows in (own_calls, run.genes.query("is_egene"))
    ]
    assert pairs[0] == pairs[1]


def test_fdr_makes_the_calls_that_a_run_would(study, run, folder, tmp_path):
    before = tables_in(folder)
    corrected = cellqtl.fdr(folder, out=tmp_path / "fdr", fdr=0.5, method="bh")
    mapped = cellqtl.run(**study[1], out=tmp_path / "run", fdr=0.5, fdr_method="bh")
    assert tables_in(corrected.folder) == tables_in(mapped.folder) != before == tables_in(folder)
    assert joint_summary(corrected.folder) == joint_summary(mapped.folder)
    assert_own_calls_are_the_runs(corrected)


def test_fdr_takes_the_tables_of_joint(older_folder, tmp_path):
    cellqtl.joint(older_folder, threads=1)
    corrected = cellqtl.fdr(older_folder, out=tmp_path / "fdr", fdr=0.5)
    assert joint_summary(corrected.folder)["fdr"] == 0.5
    assert_own_calls_are_the_runs(corrected)


def test_own_calls_follow_the_reference(study, tmp_path, monkeypatch):
    """So few genes leave a reference unused, so the correction is given a larger FDR in its place."""
    real_correction = mapping.correct_run
    monkeypatch.setattr(
        mapping, "correct_run", lambda session, rule, guides: real_correction(session, replace(rule, level=0.9), guides)
    )
    guided = cellqtl.run(**study[1], out=tmp_path, reference="other-cell-types")
    assert guided.genes.query("is_egene")["q"].max() > 0.05
    assert joint_summary(tmp_path)["fdr_method"] == "bh"
    assert_own_calls_are_the_runs(guided)


def test_one_cell_type_has_no_tables_and_is_refused(tmp_path):
    mapped = SmallStudy(tmp_path).map(threads=1)
    assert not any((mapped.folder / table.file).exists() for table in JOINT_TABLES)
    with pytest.raises(cellqtl.InputError, match="two cell types"):
        cellqtl.joint(mapped.folder)


def test_a_run_that_maps_one_cell_type_has_no_tables(study, tmp_path):
    assert "joint" not in cellqtl.run(**study[1], out=tmp_path, min_donors=N_DONORS).record
    assert not any((tmp_path / table.file).exists() for table in JOINT_TABLES)
    assert_has_no_scores(tmp_path)
