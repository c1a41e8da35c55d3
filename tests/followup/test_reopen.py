import json
import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
from small_study import SmallStudy

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.followup.analysis import ReopeningAnalysis
from cellqtl.followup.outcome import FollowUp
from cellqtl.models import model
from cellqtl.settings.base import Settings
from cellqtl.settings.reopening import ReopeningSettings


class Look(ReopeningAnalysis):
    name = "look"
    outputs = ()

    def work(self, session):
        self.cell_types = [cell_type for cell_type, _ in self.reopened.cell_types(session)]


def models_of(folder, **moved):
    analysis = Look(ReopeningSettings.resolve(folder=folder, overwrite=True, **moved))
    (analysis.settings.out / "look.json").unlink(missing_ok=True)  # or the work would be skipped as done
    analysis.launch(None, returning=FollowUp)
    return analysis.cell_types


def test_inputs_are_found_from_elsewhere_and_after_a_move_but_never_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {name: path.relative_to(tmp_path) for name, path in SmallStudy(tmp_path).files().items()}
    cellqtl.map(**files, n_factors=2, preset="cuomo2021", out="out")
    monkeypatch.chdir(tmp_path / "out")
    (first,) = models_of(".")
    assert first.design.covariates.shape == (80, 6)

    moved = shutil.move(tmp_path / files["covariates"], tmp_path / "moved.tsv")
    with pytest.raises(cellqtl.InputError, match=r"Cannot find.*--covariates"):
        models_of(".")
    np.testing.assert_array_equal(models_of(".", covariates=moved)[0].design.covariates, first.design.covariates)
    moved.write_text(moved.read_text().replace("\ta", "\tb"))
    with pytest.raises(cellqtl.InputError, match="--covariates has changed"):
        models_of(".", covariates=moved)


def test_cells_in_memory_are_asked_for_and_compared(tmp_path):
    files = write_cohort(simulate_cohort(n_donors=30, n_genes=40, variants_per_mb=20), tmp_path)
    cells = anndata.read_h5ad(files.cells)
    run = cellqtl.run(cells, genotypes=files.genotypes, genes=files.genes, donor="donor", out=tmp_path / "out")
    with pytest.raises(cellqtl.InputError, match="in memory"):
        models_of(run.folder)
    assert len(models_of(run.folder, cells=cells)) == 1
    with pytest.raises(cellqtl.InputError, match="not the one"):
        models_of(run.folder, cells=cells[100:].copy())


def test_the_kinship_is_mixed_by_the_runs_share_without_another_search(tmp_path, monkeypatch):
    small, path = SmallStudy(tmp_path), tmp_path / "kinship.tsv"
    kinship = np.kron(np.eye(30), [[1, 0.5], [0.5, 1]])
    pd.DataFrame(kinship, small.donors, small.donors).to_csv(path, sep="\t")
    monkeypatch.setattr(model, "independent_share", lambda *_, **__: 0.5)
    run = small.map(kinship=path, threads=1)
    monkeypatch.delattr(model, "independent_share")
    mixed = models_of(run.folder)[0].design.kinship
    assert mixed[0, 1] / mixed[0, 0] == pytest.approx(0.25, abs=0.02)


def test_a_first_format_run_is_reopened_with_each_files_own_counts(tmp_path):
    files = write_cohort(simulate_cohort(n_donors=30, n_genes=40, variants_per_mb=20, cell_types=1), tmp_path)
    cells, paths = anndata.read_h5ad(files.cells), [tmp_path / "a.h5ad", tmp_path / "b.h5ad"]
    first, second = cells[::2].copy(), cells[1::2].copy()
    second.layers["spliced"] = second.X * 2
    for part, path in zip((first, second), paths, strict=True):
        part.write_h5ad(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Settings, "first_format", True)
        inputs = {"genotypes": files.genotypes, "genes": files.genes, "donor": "donor"}
        run = cellqtl.run(paths, **inputs, permutations=0, out=tmp_path / "out", threads=1)
    # That format's search took a layer of any name where X held no counts.
    first.layers["spliced"], first.X = first.X, first.X.astype(float).log1p()
    first.write_h5ad(paths[0])
    record = run.record | {"format_version": 1}
    record["cells"]["counts"] = "layers/spliced, X"
    for file in record["inputs"]["cells"]:
        file["sha256"] = None
    (run.folder / "run.json").write_text(json.dumps(record))
    assert len(models_of(run.folder, cells=paths, genotypes=files.genotypes, genes=files.genes)) == 1
