"""An analysis lives as long as the results that it was made from, and only beside them."""

import shutil

import anndata
import pandas as pd
import pytest

import cellqtl
from cellqtl.results.table import Table
from cellqtl.running import session


@pytest.fixture
def options(study, tmp_path):
    return study.files() | {"out": tmp_path / "out", "threads": 1, "permutations": 100}


def analyse(folder):
    """Fine-mapping, an analysis that reads its table, and an export."""
    cellqtl.finemap(folder, threads=1)
    variants = pd.read_parquet(folder / "finemap_variants.parquet").drop_duplicates("variant_id")
    gwas = variants[["chrom", "pos", "effect_allele", "other_allele", "beta", "se"]]
    gwas.to_csv(folder.parent / "gwas.tsv", sep="\t", index=False)
    cellqtl.coloc(folder, gwas=folder.parent / "gwas.tsv", gwas_trait="binary", threads=1)
    cellqtl.export(folder, format="tensorqtl", threads=1)


def records_in(folder):
    return {path.stem for path in folder.glob("*.json")} - {"run", "report_data"}


def interrupt_finemap(folder):
    def stop(task, done):
        if done > 0 and not task.startswith("Modelling"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cellqtl.finemap(folder, progress=stop, threads=1)


def test_repeating_a_run_keeps_its_analyses_and_they_still_count_as_done(options, monkeypatch):
    folder = cellqtl.map(**options).folder
    analyse(folder)
    before = (folder / "finemap.json").read_text()
    (folder / "genes.tsv").write_text("damaged")
    cellqtl.map(**options, overwrite=True)
    analyse(folder)
    assert (folder / "finemap.json").read_text() == before
    assert "credible set" in (folder / "report.html").read_text()

    monkeypatch.setattr(session, "code_digest", lambda: "other code with the same numbers")
    assert "credible_sets" in cellqtl.map(**options, overwrite=True).tables


def test_repeating_a_run_on_data_in_memory_keeps_its_analyses_only_if_nothing_changed(study, options):
    options["phenotypes"] = anndata.AnnData(study.phenotypes.T, obs=study.samples.set_index("sample"))
    cellqtl.export(cellqtl.map(**options).folder, format="tensorqtl", threads=1)
    assert records_in(cellqtl.map(**options, overwrite=True).folder) == {"export-tensorqtl"}
    changed = options["phenotypes"].X.copy()
    changed[0, 0] += 3
    options["phenotypes"].X = changed
    assert records_in(cellqtl.map(**options, overwrite=True).folder) == set()


def test_the_same_command_with_other_numbers_takes_the_analyses_with_it(options, monkeypatch):
    folder = cellqtl.map(**options).folder
    analyse(folder)
    write = Table.write
    monkeypatch.setattr(Table, "write", lambda table, frame, folder: write(table, frame.round(3), folder))
    cellqtl.map(**options, overwrite=True)
    assert records_in(folder) == set()
    assert not {"credible_sets.tsv", "export-tensorqtl"} & {path.name for path in folder.iterdir()}


def test_what_was_made_from_an_analysis_goes_when_that_changes(options):
    folder = cellqtl.map(**options).folder
    analyse(folder)
    cellqtl.finemap(folder, overwrite=True, threads=1)
    assert records_in(folder) == {"finemap", "coloc", "export-tensorqtl"}
    cellqtl.finemap(folder, coverage=0.5, overwrite=True, threads=1)
    assert records_in(folder) == {"finemap", "export-tensorqtl"}
    assert not list(folder.glob("coloc*"))


def test_an_unfinished_analysis_is_kept_until_its_run_changes(options):
    folder = cellqtl.map(**options).folder
    interrupt_finemap(folder)
    cellqtl.map(**options, overwrite=True)
    with pytest.raises(cellqtl.InputError, match=r"unfinished work .*other coverage"):
        cellqtl.finemap(folder, coverage=0.5, threads=1)
    cellqtl.map(**options, maf=0.2, overwrite=True)
    assert not list(folder.glob("cellqtl-unfinished*"))


@pytest.mark.parametrize(
    "command", [cellqtl.finemap, lambda *run, **more: cellqtl.export(*run, format="tensorqtl", **more)]
)
def test_an_analysis_is_not_written_beside_another_run(options, tmp_path, command):
    folder = cellqtl.map(**options).folder
    other = cellqtl.map(**options | {"out": tmp_path / "other"}, shuffle_donors=True).folder
    with pytest.raises(cellqtl.InputError, match="holds another run"):
        command(folder, out=other, overwrite=True, threads=1)
    assert records_in(other) == set()
    copy = shutil.copytree(folder, tmp_path / "copy")
    command(folder, out=copy, threads=1)
    assert len(records_in(copy)) == 1


def test_a_run_is_not_written_beside_another_runs_analysis(options, tmp_path):
    apart = cellqtl.finemap(cellqtl.map(**options).folder, out=tmp_path / "apart", threads=1).folder
    other = options | {"out": apart, "shuffle_donors": True}
    with pytest.raises(cellqtl.InputError, match=r"analyses of another run \(finemap\)"):
        cellqtl.map(**other)
    assert records_in(cellqtl.map(**other, overwrite=True).folder) == set()


def test_an_analysis_that_was_copied_beside_another_run_is_not_shown_as_its_own(options, tmp_path):
    finemapped = cellqtl.finemap(cellqtl.map(**options).folder, threads=1)
    other = cellqtl.map(**options | {"out": tmp_path / "other"}, shuffle_donors=True)
    for name in [*finemapped.record["files"], "finemap.json"]:
        shutil.copy(finemapped.folder / name, other.folder)
    assert "credible_sets" not in other.tables
    assert "credible set" not in cellqtl.report(other.folder).read_text()
