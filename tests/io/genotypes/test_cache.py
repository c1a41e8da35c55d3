import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from genotype_files import random_calls, read_file, write_calls_as_vcf, write_vcf

from cellqtl.errors import InputError
from cellqtl.io.genotypes.cache import cache_folder, cache_size, clear_cache
from cellqtl.io.genotypes.conversion import Conversion
from cellqtl.io.genotypes.dataset import open_genotypes

KILL_AT_NOTES = "os.kill(os.getpid(), 9) if 'n_variants' in x else f(x)"


@pytest.fixture
def vcf(tmp_path, monkeypatch):
    monkeypatch.delenv("CELLQTL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    return write_vcf(tmp_path / "a.vcf", ["1 5 A GT:DS 0/1:0.5 0/0:0"])


def test_conversion_is_lazy_private_and_done_once(vcf, monkeypatch):
    assert cache_folder() == vcf.parent / "xdg" / "cellqtl" / "genotypes"
    assert open_genotypes([vcf]).donors == ["D0", "D1"]
    assert not cache_folder().exists()
    first = read_file(vcf)
    (entry,) = cache_folder().iterdir()
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (entry, entry.parent)} == {0o700}
    monkeypatch.delattr("cellqtl.io.genotypes.vcf.record_dosages")
    assert read_file(vcf).tolist() == first.tolist() == [[0.5, 0]]


def test_another_field_or_content_is_not_served_stale(vcf):
    assert read_file(vcf).tolist() == [[0.5, 0]]
    assert read_file(vcf, field="GT").tolist() == [[1, 0]]
    before = vcf.stat()
    vcf.write_text(vcf.read_text().replace("0.5", "1.5"))
    os.utime(vcf, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_file(vcf).tolist() == [[1.5, 0]]


def read_in_subprocess(path, setup):
    script = (
        "import os, resource, sys; from cellqtl.io.genotypes import conversion\n"
        "from cellqtl.io.genotypes.dataset import open_genotypes\n"
        f"{setup}\nopen_genotypes([sys.argv[1]]).variants"
    )
    return subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["variants.arrow", "genotypes.pgen", "notes.json", "manifest.json"])
@pytest.mark.parametrize("damage", ["cut", "changed", "removed"])
def test_a_damaged_entry_is_rebuilt(vcf, name, damage):
    read_file(vcf)
    (file,) = cache_folder().glob(f"*/{name}")
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 16]) * (damage == "changed"))
    os.utime(file, (1, 1))
    if damage == "removed":
        file.unlink()
    assert open_genotypes([vcf]).needs_conversion
    assert read_file(vcf).tolist() == [[0.5, 0]]
    assert not open_genotypes([vcf]).needs_conversion


def test_an_unwritable_cache_is_explained(vcf):
    with pytest.raises(InputError, match=r"a\.vcf/genotypes.*--cache"):
        read_file(vcf, cache=vcf)


@pytest.mark.parametrize("limit", [100, 20_000, 50_000])
def test_a_full_disk_is_explained_and_leaves_nothing(vcf, limit):
    path = write_calls_as_vcf(vcf, random_calls(1000, 400))
    setup = f"conversion._PART_ROWS = 300; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    stderr = read_in_subprocess(path, setup).stderr
    assert "Exception ignored" not in stderr
    message = stderr.splitlines()[-1]
    assert all(part in message for part in ("InputError", str(cache_folder()), "--cache"))
    assert list(cache_folder().iterdir()) == []


def test_a_killed_conversion_is_neither_served_nor_kept(vcf):
    killed = read_in_subprocess(vcf, "conversion.json.dumps = lambda x, f=conversion.json.dumps: " + KILL_AT_NOTES)
    assert killed.returncode == -signal.SIGKILL
    assert cache_size() > 0
    assert open_genotypes([vcf]).needs_conversion
    assert read_file(vcf).tolist() == [[0.5, 0]]
    assert [entry.suffix for entry in cache_folder().iterdir()] == [""]


def test_two_conversions_at_once_are_both_right_and_survive_clearing(vcf, monkeypatch):
    both, finish = Barrier(2, action=clear_cache, timeout=20), Conversion.finish
    monkeypatch.setattr(Conversion, "finish", lambda self: (both.wait(), finish(self)))
    with ThreadPoolExecutor(2) as pool:
        assert [dosages.tolist() for dosages in pool.map(read_file, [vcf, vcf])] == [[[0.5, 0]]] * 2
    assert len(list(cache_folder().iterdir())) == 1


@pytest.mark.parametrize("umask", [0, 0o027])
def test_the_argument_overrides_the_environment_and_all_is_private(vcf, monkeypatch, umask):
    monkeypatch.setenv("CELLQTL_CACHE", str(vcf.parent / "unused"))
    before = os.umask(umask)
    try:
        read_file(vcf, cache=vcf.parent / "new" / "cache")
    finally:
        os.umask(before)
    assert not (vcf.parent / "unused").exists()
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (vcf.parent / "new").rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_clearing_removes_only_our_own_entries(vcf):
    mine = vcf.parent / "genotypes" / ("a" * 32) / "genotypes.pgen"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    read_file(vcf, cache=vcf.parent)
    size = sum(file.stat().st_size for file in vcf.parent.glob("genotypes/cellqtl-*/*"))
    assert cache_size(vcf.parent) == clear_cache(vcf.parent) == size > 0
    assert cache_size(vcf.parent) == clear_cache(vcf.parent / "absent") == 0
    assert mine.read_text() == "mine"
