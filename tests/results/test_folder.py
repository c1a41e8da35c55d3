"""A result is never lost, stale or mistaken for finished."""

import pytest
from small_study import tables_of

import cellqtl
from cellqtl.cis import mapping, plan
from cellqtl.results.folder import OutputFolder
from cellqtl.running import session


@pytest.fixture
def options(study, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "MOST_GENES", 4)
    return study.files() | {"out": tmp_path / "out", "threads": 1}


@pytest.fixture
def batches_mapped(monkeypatch):
    mapped, map_batch = [], mapping.map_batch
    monkeypatch.setattr(mapping, "map_batch", lambda *given, **named: mapped.append(map_batch(*given, **named)))
    return mapped


def interrupt(options):
    def stop(task, done):
        if task.startswith("Mapping") and done > 0:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cellqtl.map(**options, progress=stop)


def test_an_interrupted_run_resumes(options, batches_mapped, tmp_path):
    expected = tables_of(cellqtl.map(**options | {"out": tmp_path / "undisturbed"}))
    n_batches = len(batches_mapped)
    interrupt(options)
    assert n_batches < len(batches_mapped) < 2 * n_batches
    with pytest.raises(cellqtl.InputError, match="no finished run"):
        cellqtl.open(options["out"])
    assert tables_of(cellqtl.map(**options)) == expected
    assert len(batches_mapped) == 2 * n_batches


def test_another_runs_unfinished_work_is_neither_reused_nor_discarded_unasked(options, batches_mapped, tmp_path):
    interrupt(options)
    parts = sorted(options["out"].rglob("*.parquet"))
    options["covariates"].write_text(options["covariates"].read_text().replace("\ta\n", "\tb\n"))
    with pytest.raises(cellqtl.InputError, match=r"unfinished work .*\(other covariates\).*--overwrite"):
        cellqtl.map(**options)
    assert parts and sorted(options["out"].rglob("*.parquet")) == parts
    afresh = tables_of(cellqtl.map(**options | {"out": tmp_path / "fresh"}))
    assert tables_of(cellqtl.map(**options, overwrite=True)) == afresh


def test_a_command_that_stopped_before_any_work_can_be_corrected_without_overwrite(options):
    with pytest.raises(cellqtl.InputError, match="No cell type can be mapped"):
        cellqtl.map(**options, genotype_pcs=59)
    assert options["out"].exists()
    cellqtl.map(**options)


@pytest.mark.parametrize("begin", [interrupt, lambda options: cellqtl.map(**options, shard="1/2")])
@pytest.mark.parametrize("resume", [{}, {"shard": "2/2"}])
def test_work_of_other_code_under_the_same_version_is_not_resumed(options, monkeypatch, begin, resume):
    begin(options)
    monkeypatch.setattr(session, "code_digest", lambda: "upgraded")
    with pytest.raises(cellqtl.InputError, match=r"unfinished work .*other version of cellqtl"):
        cellqtl.map(**options, **resume)


def test_shards_of_other_code_are_not_merged(options, monkeypatch):
    cellqtl.map(**options, shard="1/1")
    monkeypatch.setattr(session, "code_digest", lambda: "upgraded")
    with pytest.raises(cellqtl.InputError, match="other version of cellqtl"):
        cellqtl.merge(options["out"])


def test_only_overwrite_replaces_a_different_result_and_only_its_files(options):
    first = tables_of(cellqtl.map(**options))
    (options["out"] / "notes.txt").write_text("mine")
    assert tables_of(cellqtl.map(**options | {"threads": 2})) == first
    with pytest.raises(cellqtl.InputError, match=r"different run \(other maf\)"):
        cellqtl.map(**options, maf=0.2)
    assert tables_of(cellqtl.open(options["out"])) == first
    cellqtl.map(**options, maf=0.2, pairs=False, overwrite=True)
    names = {path.name for path in options["out"].glob("[!.]*")}
    assert names == {
        "report.html",
        "report_data.json",
        "gene_plots.parquet",
        "genes.tsv",
        "significant_pairs.tsv.gz",
        "samples_used.tsv",
        "sample_swaps.tsv",
        "candidates",
        "run.json",
        "notes.txt",
    }


def test_a_users_file_is_never_replaced(options):
    with pytest.raises(cellqtl.InputError, match=r"genes\.tsv is not from a cellqtl run"):
        cellqtl.map(**options | {"out": options["genes"].parent}, overwrite=True)


def test_two_runs_cannot_share_a_folder(options):
    with (
        OutputFolder(options["out"]).claimed({}, overwrite=False),
        pytest.raises(cellqtl.InputError, match="Another"),
    ):
        cellqtl.map(**options)


def test_an_input_that_changes_during_the_run_gives_no_result(options):
    def edit(task, done):
        with options["covariates"].open("a") as file:
            file.write("\n")

    with pytest.raises(cellqtl.InputError, match="changed while it was being read"):
        cellqtl.map(**options, progress=edit)
    assert not list(options["out"].glob("[!.]*"))
