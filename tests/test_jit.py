"""The kernels' cache gives the present code's numbers, whatever state it is in."""

import errno
import importlib
import sys

import pytest
from numba.core.caching import IndexDataCacheFile

import cellqtl
from cellqtl import jit

MODULES = {
    "sizes": "BLOCK = 512\n",
    "between": "from cellqtl.trial.sizes import (\n    BLOCK,\n)\n",
    "unrelated": "",
    "loops": "from cellqtl.jit import kernel\nfrom cellqtl.trial import between\n"
    "@kernel\ndef scaled(x):\n    return x * between.BLOCK\n",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """`cellqtl.trial`, whose kernel takes a constant from two imports away."""
    (folder := tmp_path / "trial").mkdir()
    for name, source in MODULES.items():
        (folder / f"{name}.py").write_text(source)
    (tmp_path / "jit.py").touch()
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path)
    monkeypatch.setattr(jit.numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cellqtl, "__path__", [*cellqtl.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield folder
    forget()


def forget():
    for name in [name for name in sys.modules if name.startswith("cellqtl.trial")]:
        del sys.modules[name]
    vars(cellqtl).pop("trial", None)
    jit._digest_with_imports.cache_clear()
    jit._digest_and_imports.cache_clear()


def in_a_new_process(x=1):
    """The kernel's answer, and whether it came from the cache."""
    forget()
    scaled = importlib.import_module("cellqtl.trial.loops").scaled
    return scaled(x), bool(scaled.stats.cache_hits)


def test_a_kernel_is_compiled_again_when_what_it_imports_changes_and_only_then(package):
    assert in_a_new_process() == (512, False)
    (package / "unrelated.py").write_text("NEW = 1\n")
    assert in_a_new_process() == (512, True)
    (package / "sizes.py").write_text("BLOCK = 128\n")
    assert in_a_new_process() == (128, False)
    assert len(list(package.rglob("*.nbc"))) == 1


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share_left", [0, 0.5])
def test_a_truncated_cache_is_mended(package, suffix, share_left):
    in_a_new_process()
    (path,) = package.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share_left * path.stat().st_size)])
    assert in_a_new_process() == (512, False)
    assert in_a_new_process() == (512, True)


@pytest.mark.parametrize(("step", "code"), [("_save_data", errno.ENOSPC), ("_save_index", errno.EACCES)])
def test_an_upgrade_with_a_full_or_unwritable_cache_gives_the_new_numbers(package, monkeypatch, step, code):
    def fail(*_):
        raise OSError(code, "cannot write")

    in_a_new_process()
    (package / "sizes.py").write_text("BLOCK = 128\n")
    monkeypatch.setattr(IndexDataCacheFile, step, fail)
    assert [in_a_new_process(), in_a_new_process()] == [(128, False)] * 2


def test_a_kernel_for_other_types_is_not_taken(package):
    in_a_new_process(1)
    in_a_new_process(0.5)
    for_integers, for_floats = sorted(package.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert in_a_new_process(0.5) == (256, False)
