"""Shards and Dask give the tables of a run on one machine."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Timer

import pandas as pd
import psutil
import pytest
from small_study import tables_of

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.cis import mapping
from cellqtl.cis.cluster.shards import deal
from cellqtl.cli.main import main
from cellqtl.errors import InputError
from cellqtl.results.files import read_json
from cellqtl.results.locks import in_turn, locked
from cellqtl.running import digests


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """The options of a run, and its result."""
    folder = tmp_path_factory.mktemp("cohort")
    files = write_cohort(
        simulate_cohort(n_donors=40, n_genes=120, n_chromosomes=4, variants_per_mb=100, cells_per_sample=30), folder
    )
    options = {"cells": files.cells, "genotypes": files.genotypes, "genes": files.genes, "threads": 1}
    options |= {"donor": "donor", "run": "run", "cell_type": "cell_type"}
    local = cellqtl.run(**options, out=folder / "local")
    assert "sharing.tsv" in local.record["files"]
    return options, local


def assert_same(result, local):
    assert tables_of(result) == tables_of(local)
    ignored = {"seconds": 0, "settings": 0, "locations": 0}
    assert result.record | ignored == local.record | ignored
    assert not (result.folder / "cellqtl-unfinished").exists()


def test_shards_at_the_same_time_prepare_once(cohort, tmp_path):
    options, local = cohort
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, "-c", "from cellqtl.cli.main import main; main()", "run", *flags, "--out=out"]
    shards = [
        subprocess.Popen([*command, f"--shard={number}/2"], cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        for number in (1, 2)
    ]
    logs = [shard.communicate()[1] for shard in shards]
    assert [shard.returncode for shard in shards] == [0, 0], logs
    assert sum("Aggregating cells" in log for log in logs) == 1
    assert (tmp_path / "out/cellqtl-unfinished/prepared").stat().st_mode & 0o777 == 0o700
    main(["merge", str(tmp_path / "out")])
    assert_same(cellqtl.merge(tmp_path / "out"), local)


@pytest.mark.parametrize(
    "options",
    [{"n_factors": 2}, {"model": "spearman", "pairs": False}, {"fdr_method": "local"}, {"model": "nb"}],
    ids=str,
)
def test_shards_in_turn_even_more_than_gene_batches(study, tmp_path, options, monkeypatch):
    if options.get("model") == "nb":
        counts = (10 * 1.5**study.phenotypes).round()
        # Genes without a position make the counts broad enough to normalise.
        study.phenotypes = pd.concat([counts, (counts + 5).rename("unplaced_{}".format)])
    monkeypatch.chdir(tmp_path)
    options = {name: path.relative_to(tmp_path) for name, path in study.files().items()} | options
    local = cellqtl.map(**options, out=tmp_path / "local")
    for number in (3, 1, 2):
        cellqtl.map(**options, out="out", shard=f"{number}/3")
    monkeypatch.chdir(tmp_path / "local")
    assert_same(cellqtl.merge("../out"), local)


def test_an_interrupted_shard_resumes(study, tmp_path, monkeypatch):
    options, calls, map_batch = study.files() | {"threads": 1}, [], mapping.map_batch
    local = cellqtl.map(**options, out=tmp_path / "local")

    def fail_once(checkpoint, *others, **keywords):
        calls.append(checkpoint.batch.chromosome)
        if len(calls) == 2:
            raise KeyboardInterrupt
        map_batch(checkpoint, *others, **keywords)

    monkeypatch.setattr(mapping, "map_batch", fail_once)
    with pytest.raises(KeyboardInterrupt):
        cellqtl.map(**options, out=tmp_path / "out", shard="1/1")
    cellqtl.map(**options, out=tmp_path / "out", shard="1/1")
    assert_same(cellqtl.merge(tmp_path / "out"), local)
    assert calls == ["1", "2", "2"]


def test_missing_and_mismatched_shards_are_refused(study, tmp_path):
    out, options = tmp_path / "out", study.files()
    unfinished = out / "cellqtl-unfinished"

    def refused(message, **changed):
        with pytest.raises(InputError, match=message):
            cellqtl.map(**options, out=out, **changed) if changed else cellqtl.merge(out)

    refused("holds no shards")
    for shard in ("0/2", "3/2", "2"):
        refused("from 1 to N", shard=shard)
    cellqtl.map(**options, out=out, shard="1/2")
    refused("missing or unfinished: 2/2")
    refused("other maf", shard="2/2", maf=0.1)
    refused("which has 2 shards", shard="2/3")
    cellqtl.map(**options, out=tmp_path / "other", shard="2/2", seed=1)
    shutil.copy(tmp_path / "other/cellqtl-unfinished/shards/2.json", unfinished / "shards")
    refused("of another run: 2/2")
    cellqtl.map(**options, out=out, shard="2/2")
    (unfinished / "checkpoints/0000-000001.parquet").write_bytes(b"")
    refused("damaged files: '?2/2")
    cellqtl.map(**options, out=out, shard="2/2")
    os.truncate(unfinished / "prepared/0000.npz", 1000)
    refused("prepared is missing or damaged")
    cellqtl.map(**options, out=out, shard="1/2")
    (unfinished / "prepared").chmod(0o770)
    refused("open to others")
    (unfinished / "prepared").chmod(0o700)
    text = options["covariates"].read_text()
    options["covariates"].write_text(text.replace("age", "years"))
    refused("other covariates")
    options["covariates"].write_text(text)
    assert tables_of(cellqtl.merge(out)) == tables_of(study.map())


def test_later_shards_read_an_input_for_its_digest_only_if_it_was_written_to(study, tmp_path, monkeypatch):
    files, hashed, sha256_of = study.files(), [], digests.sha256_of
    options, covariates = files | {"out": tmp_path / "out"}, files["covariates"]
    cellqtl.map(**options, shard="1/2")
    monkeypatch.setattr(digests, "sha256_of", lambda path: hashed.append(path) or sha256_of(path))
    cellqtl.map(**options, shard="2/2")
    assert hashed == []
    text, before = covariates.read_text(), covariates.stat()
    covariates.write_text(text.replace("age", "bmi"))
    os.utime(covariates, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match="other covariates"):
        cellqtl.map(**options, shard="2/2")
    assert hashed == [covariates]
    covariates.write_text(text)
    cellqtl.merge(options["out"])
    assert set(hashed) >= set(files.values())


def test_shards_are_merged_after_their_directory_has_moved(study, tmp_path, monkeypatch):
    files = study.files()
    monkeypatch.chdir(files["genes"].parent)
    cellqtl.map(**{name: path.name for name, path in files.items()}, out="out", shard="1/1")
    monkeypatch.chdir(files["genes"].parent.rename(tmp_path / "moved"))
    assert tables_of(cellqtl.merge("out")) == tables_of(study.map())


def test_a_merge_without_shards_does_not_pass_off_an_earlier_result_as_new(study, caplog):
    cellqtl.merge(study.map().folder)
    assert "result of an earlier command" in caplog.text


def test_no_new_run_starts_beside_a_shard_of_a_discarded_one(study, tmp_path):
    options, refusals = study.files() | {"out": tmp_path / "out", "shard": "1/1"}, []

    def start_afresh(task, done):
        if task == "Mapping all" and done == 0:
            (tmp_path / "out/cellqtl-unfinished/identity.json").unlink()
            with pytest.raises(InputError, match="Another cellqtl run") as refusal:
                cellqtl.map(**options, seed=1)
            refusals.append(refusal)

    cellqtl.map(**options, progress=start_afresh)
    assert len(refusals) == 1


def test_a_model_of_cells_in_shards_and_shards_of_a_finished_run(cohort, tmp_path):
    options = cohort[0] | {"model": "cell-lmm", "n_factors": 1}
    local = cellqtl.run(**options, out=tmp_path / "local")
    for _ in range(2):
        cellqtl.run(**options, out=tmp_path / "out", shard="1/1")
        assert_same(cellqtl.merge(tmp_path / "out"), local)


def test_what_cannot_be_spread_is_refused(cohort, tmp_path):
    for changed, message in [
        ({"model": "zinb"}, "one machine"),
        ({"cells": object()}, "in memory"),
        ({"scheduler": "127.0.0.1:1"}, "Choose one"),
    ]:
        with pytest.raises(InputError, match=message):
            cellqtl.run(**cohort[0] | changed, out=tmp_path, shard="1/2")


def test_gene_batches_are_dealt_once_evenly_and_by_cell_type():
    shares = deal([[3] * 40, [], [1] * 120, [2] * 60], 6)
    assert [list(share) for share in shares] == [[0], [0], [2], [2], [3], [3]]
    assert [batch for share in shares for batches in share.values() for batch in batches] == [
        *range(40),
        *range(120),
        *range(60),
    ]
    assert [len(*share.values()) for share in shares] == [20, 20, 60, 60, 30, 30]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Cluster:
    """A scheduler and workers, each a process of its own."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *arguments):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *loopback, "--scheduler-file", "scheduler.json"]
        self.processes.append(psutil.Popen(command, cwd=self.folder))

    def stall_first_batch(self, out, stack):
        """Its worker waits until `stack` is closed. Returns a function that gives that worker, once there is one."""
        lock = out / "cellqtl-unfinished/checkpoints/0000-000000.lock"
        stack.enter_context(in_turn(lock))
        alive = [process for process in self.processes if process.poll() is None]
        return lambda: next((one for one in alive if str(lock) in (file.path for file in one.open_files())), None)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start("scheduler", "--port", "0")
        for _ in range(3):
            cluster.start("worker", "--no-nanny", "--nthreads", "1")
        address_file = cluster.folder / "scheduler.json"
        cluster.address = wait_for(lambda: read_json(address_file))["address"]
        with distributed.Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(3, timeout=120)
        yield cluster
    finally:
        for process in cluster.processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def listening(process):
    return {own.laddr for own in process.net_connections() if own.status == psutil.CONN_LISTEN}


@pytest.mark.slow
def test_dask_survives_a_killed_worker_and_opens_no_port(cohort, cluster, tmp_path):
    (options, local), out = cohort, tmp_path / "out"
    begun, sums, mapped, before = [], [], [], listening(psutil.Process())

    def progress(task, done):
        if task == "Preparing on a worker" and done == 0:
            begun.append(cluster.stall_first_batch(out, stalled))
            sums.extend(out.glob("cellqtl-unfinished/*/sums-*.npz"))
        mapped.append(task == "Mapping on the workers" and done > 0)

    with ThreadPoolExecutor(1) as pool, ExitStack() as stalled:
        run = pool.submit(cellqtl.run, **options, out=out, scheduler=cluster.address, progress=progress)
        wait_for(lambda: any(mapped) or (run.done() and run.result()))
        assert listening(psutil.Process()) == before
        assert {address.ip for process in cluster.processes for address in listening(process)} == {"127.0.0.1"}
        worker = wait_for(begun[0])
        worker.kill()
        worker.wait()
    assert_same(run.result(), local)
    assert len(sums) == 3


def test_no_other_run_gets_the_files_of_an_interrupted_commands_tasks(study, cluster, tmp_path):
    out, workers = tmp_path / "out", []
    options = study.files() | {"out": out}

    def interrupt(task, done):
        if task == "Preparing on a worker" and done == 0:
            workers.append(cluster.stall_first_batch(out, stalled))
        elif task == "Mapping on the workers" and done > 0:
            wait_for(workers[0])
            raise KeyboardInterrupt

    def is_free():
        with suppress(InputError), locked(out):
            return True

    with ExitStack() as stalled:
        with pytest.raises(KeyboardInterrupt):
            cellqtl.map(**options, scheduler=cluster.address, progress=interrupt)
        with pytest.raises(InputError, match="Another cellqtl run"):
            cellqtl.map(**options, maf=0.2)
    wait_for(is_free)
    assert tables_of(cellqtl.map(**options, maf=0.2, overwrite=True)) == tables_of(study.map(maf=0.2))


def test_a_worker_with_other_inputs_is_refused(study, cluster, tmp_path):
    files = study.files()

    def change(task, done):
        files["covariates"].write_text(files["covariates"].read_text().replace("age", "bmi"))

    with pytest.raises(InputError, match="A worker finds other data in --covariates"):
        cellqtl.map(**files, out=tmp_path / "out", scheduler=cluster.address, progress=change)


def test_a_lost_scheduler_is_named(study, tmp_path):
    pytest.importorskip("distributed")
    cluster = Cluster(tmp_path)
    cluster.start("scheduler", "--port", "0")
    [scheduler] = cluster.processes
    try:
        address = wait_for(lambda: read_json(tmp_path / "scheduler.json"))["address"]
        with pytest.raises(InputError, match="The scheduler was lost"):
            cellqtl.map(
                **study.files(),
                out=tmp_path / "out",
                scheduler=address,
                progress=lambda *_: Timer(1, scheduler.terminate).start(),
            )
    finally:
        with suppress(psutil.NoSuchProcess):
            scheduler.kill()
        scheduler.wait()
