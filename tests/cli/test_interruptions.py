"""Real processes that are killed, interrupted, or short of disk, and then run again."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from small_study import SmallStudy, tables_of

import cellqtl
from cellqtl.cis.plan import MOST_GENES
from cellqtl.results.folder import UNFINISHED

# Batches of a given size, and a kill just before the n-th change of a file's name: every state that a kill can leave.
DRIVER = """
import os, signal, sys
from cellqtl.cli.main import main
from cellqtl.cis import plan
plan.MOST_GENES = int(os.environ["GENES"])
left, out = int(os.environ["CHANGES"]), sys.argv[-1]
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "shutil.rmtree") and str(arguments[0]).startswith(out):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main()
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return SmallStudy(tmp_path_factory.mktemp("study")).files()


def start(files, out, *flags, genes=MOST_GENES, changes=0, **options):
    inputs = [word for name, path in files.items() for word in (f"--{name}", path)]
    command = [sys.executable, "-c", DRIVER, "map", *inputs, "--threads", "1", *flags, "--out", out]
    environment = os.environ | {"GENES": str(genes), "CHANGES": str(changes)} | options.pop("env", {})
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


def finish(process):
    messages = process.communicate(timeout=300)[1]
    assert "Traceback" not in messages, messages
    return process.returncode, messages


@pytest.fixture(scope="module")
def expected(files, tmp_path_factory):
    return tables_of(cellqtl.map(**files, out=tmp_path_factory.mktemp("undisturbed")))


@pytest.mark.slow
def test_a_kill_at_any_change_leaves_a_whole_result_or_none_and_resumes(files, expected, tmp_path):
    """The run replaces another's result, which is the longest way through."""
    older = cellqtl.map(**files, maf=0.3, pairs=False, out=tmp_path / "older")
    for changes in range(1, 100):
        out = shutil.copytree(older.folder, tmp_path / str(changes))
        status, _ = finish(start(files, out, "--overwrite", changes=changes))
        if (out / "run.json").exists():
            assert tables_of(cellqtl.open(out)) in (tables_of(older), expected)
        assert tables_of(cellqtl.map(**files, overwrite=True, out=out)) == expected
        assert not (out / UNFINISHED).exists()
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert 15 < changes < 99


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15), (signal.SIGKILL, -9)])
def test_a_signal_stops_the_run_and_it_resumes(files, tmp_path, sent, status):
    flags, options = ("--permutations", "100000"), {"genes": 1}
    assert finish(start(files, tmp_path / "whole", *flags, **options))[0] == 0
    out = tmp_path / "stopped"
    process = start(files, out, *flags, **options, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    while not list((out / UNFINISHED).glob("checkpoints/[0-9]*.json")) and process.poll() is None:
        time.sleep(0.002)
    process.send_signal(sent)
    assert finish(process)[0] == status
    assert [path.name for path in out.glob("[!.]*")] == [UNFINISHED]
    assert "Resuming" in finish(start(files, out, *flags, **options))[1]
    assert tables_of(cellqtl.open(out)) == tables_of(cellqtl.open(tmp_path / "whole"))


def test_a_full_disk_is_named_and_the_run_resumes(files, expected, tmp_path):
    if (
        not shutil.which("mount")
        or subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=160k", "small", tmp_path], capture_output=True
        ).returncode
    ):
        pytest.skip("a small file system cannot be mounted")
    try:
        status, messages = finish(start(files, tmp_path / "out"))
        assert status == 1
        assert "No space left on device. Make room" in messages
        subprocess.run(["mount", "-o", "remount,size=16m", tmp_path], check=True)
        assert tables_of(cellqtl.map(**files, out=tmp_path / "out")) == expected
    finally:
        subprocess.run(["umount", "-l", tmp_path], check=True)


def test_a_limit_on_file_size_is_named_and_the_run_resumes(files, expected, tmp_path):
    status, messages = finish(
        start(files, tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    )
    assert status == 1
    assert f"Cannot write to {tmp_path}" in messages
    assert tables_of(cellqtl.map(**files, out=tmp_path)) == expected


def test_checkpoints_that_a_power_cut_left_short_are_made_again(files, expected, tmp_path):
    finish(start(files, tmp_path, changes=10))
    next((tmp_path / UNFINISHED).glob("result/pairs/*0.parquet")).write_bytes(b"")
    next((tmp_path / UNFINISHED).glob("checkpoints/*1.json")).write_bytes(b"")
    assert tables_of(cellqtl.map(**files, out=tmp_path)) == expected


@pytest.mark.slow
def test_it_runs_where_neither_the_install_nor_the_home_folder_can_be_written(files, expected, tmp_path):
    """A file stands where each folder would go, which stops root too."""
    package = shutil.copytree(
        Path(cellqtl.__file__).parent, tmp_path / "site" / "cellqtl", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    nowhere = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "CELLQTL_CACHE"), str(package / "__pycache__")
    )
    assert finish(start(files, tmp_path / "out", env=nowhere | {"PYTHONPATH": str(package.parent)}))[0] == 0
    assert tables_of(cellqtl.open(tmp_path / "out")) == expected
