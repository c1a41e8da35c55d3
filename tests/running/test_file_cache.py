import errno
import os
import shutil
from types import SimpleNamespace

import anndata
import h5py
import numpy as np
import pytest

import cellqtl
from benchmarks.shared.cohorts import simulate_cohort, write_cohort
from cellqtl.io.cells import Cells
from cellqtl.results.tables import SAMPLES
from cellqtl.running import digests, file_cache
from cellqtl.running.file_cache import FileCache


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """A cache that takes the tests' files, although they are small and new."""
    monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(file_cache, "_LEAST_INPUT_BYTES", 0)
    monkeypatch.setattr(file_cache, "_CLOCK_TICK_NS", 0)
    return tmp_path / "cache"


class Reader:
    """Reads a file's bytes through the cache, and counts the times that it has to open the file."""

    def __init__(self, folder):
        self.path, self.cache, self.n_reads = folder / "input", FileCache(None, folder / "out"), 0
        self.path.write_bytes(b"a" * 1000)

    def __call__(self, key=None):
        return self.cache.array([self.path], self.read, key).tobytes()

    def read(self):
        self.n_reads += 1
        return np.fromfile(self.path, np.uint8)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def write_keeping_time(path, content):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_file_is_read_again_only_for_another_key_or_after_a_write(reader):
    assert (reader(), reader(), reader.n_reads) == (b"a" * 1000, b"a" * 1000, 1)
    reader("other")
    assert reader.n_reads == 2
    write_keeping_time(reader.path, b"b" * 1000)
    assert reader() == b"b" * 1000


def test_what_was_read_during_a_write_is_never_given_again(reader):
    def interrupted():
        write_keeping_time(reader.path, b"b" * 1000)
        return np.zeros(3, np.uint8)

    reader.cache.array([reader.path], interrupted, None)
    assert reader() == b"b" * 1000
    write_keeping_time(reader.path, b"a" * 1000)
    assert reader() == b"a" * 1000


@pytest.mark.parametrize(("limit", "value"), [("_CLOCK_TICK_NS", 10**12), ("_LEAST_INPUT_BYTES", 1001)])
def test_new_and_small_files_get_no_entry(reader, cache, monkeypatch, limit, value):
    monkeypatch.setattr(file_cache, limit, value)
    reader()
    assert not cache.exists()


@pytest.mark.parametrize("name", ["array.npy", "manifest.json"])
@pytest.mark.parametrize("damage", ["one byte", "cut", "deleted"])
def test_a_damaged_entry_is_made_again(reader, cache, name, damage):
    reader()
    (path,) = cache.glob(f"sums/*/{name}")
    if damage == "deleted":
        path.unlink()
    else:
        write_keeping_time(path, path.read_bytes()[:-1] + (b"" if damage == "cut" else b"z"))
    assert (reader(), reader(), reader.n_reads) == (b"a" * 1000, b"a" * 1000, 2)


@pytest.mark.parametrize("fault", ["unwritable", "full", "nearly full", "too large"])
def test_a_cache_without_room_keeps_nothing(reader, cache, monkeypatch, fault):
    def fill_the_disk(path, *_, **__):
        path.write_bytes(b"a part")
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "unwritable":
        cache.touch()
    elif fault == "full":
        monkeypatch.setattr(np, "save", fill_the_disk)
    elif fault == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5000))
    else:
        monkeypatch.setattr(file_cache, "_MOST_BYTES", 999)
    assert (reader(), reader(), reader.n_reads) == (b"a" * 1000, b"a" * 1000, 2)
    assert cellqtl.cache().n_bytes == 0


def test_the_entries_used_longest_ago_make_room(reader, cache, monkeypatch):
    monkeypatch.setattr(file_cache, "_MOST_BYTES", 3000)
    for key in ("first", "second", "first", "third"):
        for entry in cache.glob("sums/*"):
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        reader(key)
    assert 2000 < cellqtl.cache().n_bytes <= 3000
    reader("first")
    assert reader.n_reads == 3


@pytest.mark.parametrize("folder", ["out", "run"])
def test_nothing_is_kept_in_a_folder_of_results(reader, tmp_path, monkeypatch, folder):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").touch()
    monkeypatch.setenv("CELLQTL_CACHE", str(tmp_path / folder / "cache"))
    assert reader() == b"a" * 1000
    assert not (tmp_path / folder / "cache").exists()


@pytest.fixture
def options(tmp_path):
    """Two files of cells, which share barcodes. One cell lacks a donor, and one donor has too few cells."""
    files = write_cohort(simulate_cohort(n_donors=30, n_genes=40, variants_per_mb=20), tmp_path)
    cells = anndata.read_h5ad(files.cells)
    donors = cells.obs["donor"]
    cells = cells[(donors != donors.iloc[-1]) | ~donors.duplicated()].copy()
    cells.obs.loc[cells.obs_names[0], "donor"] = np.nan
    paths = [tmp_path / "first.h5ad", tmp_path / "second.h5ad"]
    for start, path in enumerate(paths):
        half = cells[start::2].copy()
        half.obs_names = [f"cell{number}" for number in range(len(half))]
        half.write_h5ad(path)
    return {"cells": paths, "genotypes": files.genotypes, "genes": files.genes, "donor": "donor", "threads": 1}


def content(result):
    record = {key: result.record[key] for key in ("cells", "cell_types", "warnings", "inputs")}
    return record, sorted(result.record["files"]), (result.folder / "genes.tsv").read_text()


def test_after_a_run_no_input_is_hashed_or_summed_and_the_results_are_the_same(options, cache, tmp_path, monkeypatch):
    first = cellqtl.run(**options, out=tmp_path / "a")
    assert any("lack a donor" in warning for warning in first.record["warnings"])
    assert not any(path.stat().st_mode & 0o077 for path in (cache / "sums").rglob("*"))
    hashed, sha256_of = [], digests.sha256_of
    with monkeypatch.context() as patch:
        patch.setattr(digests, "sha256_of", lambda path: hashed.append(path.name) or sha256_of(path))
        patch.delattr(Cells, "for_each_block")
        assert content(cellqtl.run(**options, out=tmp_path / "b")) == content(first)
        from_cache = cellqtl.effects(first.folder, out=tmp_path / "c").effects
    assert hashed == ["genes.tsv"]
    assert cellqtl.cache(clear=True).n_bytes > 0
    assert not list((cache / "sums").iterdir())
    assert len(from_cache)
    assert cellqtl.effects(first.folder, out=tmp_path / "d").effects.equals(from_cache)


def test_other_samples_layers_and_counts_are_summed_anew(options, tmp_path):
    for path in options["cells"]:
        cells = anndata.read_h5ad(path)
        cells.layers["more"] = 2 * cells.X
        cells.write_h5ad(path)

    def reads(name, **changes):
        cellqtl.run(**options, **changes, permutations=0, out=tmp_path / name)
        return SAMPLES.read(tmp_path / name)["n_reads"].sum()

    n_reads = reads("a")
    assert reads("b", layer="more") == 2 * n_reads
    assert reads("c", min_cells=1) > n_reads
    cells.X = cells.layers["more"]
    cells.write_h5ad(path)
    assert reads("d") > n_reads
    with pytest.raises(cellqtl.InputError, match="--cells has changed"):
        cellqtl.effects(tmp_path / "a")


@pytest.mark.parametrize("link", ["matrix", "values", "virtual"])
def test_counts_that_an_h5ad_keeps_in_another_file_are_summed_every_time(options, tmp_path, link):
    path, other = options["cells"][0], tmp_path / "counts.h5"
    with h5py.File(path, "r+") as file, h5py.File(other, "w") as counts:
        file.copy("X", counts)
        name, values = "X" if link == "matrix" else "X/data", counts["X/data"]
        del file[name]
        if link == "virtual":
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[:] = h5py.VirtualSource(values)
            file.create_virtual_dataset(name, layout)
        else:
            file[name] = h5py.ExternalLink(other, name)

    def reads(name):
        cellqtl.run(**options | {"cells": path}, permutations=0, out=tmp_path / name)
        return SAMPLES.read(tmp_path / name)["n_reads"].sum()

    n_reads = reads("a")
    with h5py.File(other, "r+") as counts:
        counts["X/data"][:] *= 2
    assert reads("b") == 2 * n_reads
