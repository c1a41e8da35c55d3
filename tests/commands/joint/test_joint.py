import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from small_study import N_DONORS, N_GENES, SmallStudy

import cellqtl
from cellqtl.cli.main import main
from cellqtl.commands.joint import command
from cellqtl.followup import egenes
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
    return cellqtl.joint(run.folder, threads=1)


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
    assert shared["p_joint"] < shared["p_best_cell_type"] / 10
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


def test_an_interrupted_command_resumes_and_threads_change_nothing(run, result, tmp_path, monkeypatch):
    real_batch, real_bases, chromosomes, n_donors_fitted = command.joint_batch, egenes.build_bases, [], []

    def stopping(batch, **options):
        chromosomes.append(batch.chromosome)
        if len(chromosomes) == 2:
            raise KeyboardInterrupt
        return real_batch(batch, **options)

    monkeypatch.setattr(command, "joint_batch", stopping)
    with pytest.raises(KeyboardInterrupt):
        cellqtl.joint(run.folder, out=tmp_path, threads=1)
    cut_short = next(tmp_path.rglob(f"{digest_of('Fitting genes in B')[:16]}/0.parquet"))
    cut_short.write_bytes(cut_short.read_bytes()[:200])

    def noting(design, **options):
        n_donors_fitted.append(len(design.donor_of_sample))
        return real_bases(design, **options)

    monkeypatch.setattr(egenes, "build_bases", noting)
    cellqtl.joint(run.folder, out=tmp_path, threads=2)
    assert chromosomes == ["1", "2", "2"]
    assert n_donors_fitted == [run.record["cell_types"]["B"]["n_donors"]]
    assert (tmp_path / "joint.tsv").read_bytes() == (result.folder / "joint.tsv").read_bytes()
    assert not list(tmp_path.rglob("*.parquet"))


def test_the_command_prints_its_count(run, result, tmp_path, capsys):
    folder = shutil.copytree(run.folder, tmp_path / "copy")
    assert not main(["joint", str(folder), "--fdr", "0.01", "--fdr-method", "bh", "--overwrite", "--threads", "1"])
    assert f"2 of {len(result.genes)} tested genes" in capsys.readouterr().out


def test_one_cell_type_is_refused(tmp_path):
    with pytest.raises(cellqtl.InputError, match="two cell types"):
        cellqtl.joint(SmallStudy(tmp_path).map(threads=1).folder)
