"""The README's and the tutorial's code, run as a reader would."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import cellqtl
from benchmarks.shared.jobs import QTLTOOLS_EXAMPLE

ROOT = Path(__file__).parents[2]
INSTALLATION = re.compile(r"^.*(pip|apt-get) install.*$", re.MULTILINE)


def follow(page, folder):
    """Runs a page's blocks in turn, less the lines that install. A `text` block shows what the one before it prints."""
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    programs = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
    printed = ""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL):
        if language == "text":
            assert_shown(block, printed)
            continue
        command = [*programs[language], INSTALLATION.sub("", block)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, block + done.stderr
        printed = done.stdout


def assert_shown(block, printed):
    """Counts may move a little with the processor's rounding."""
    words = [r"(\d+)" if word.isdecimal() else re.escape(word) for word in block.split()]
    found = re.search(r"\s+".join(words), printed)
    assert found, printed
    shown = [int(word) for word in block.split() if word.isdecimal()]
    assert list(map(int, found.groups())) == pytest.approx(shown, rel=0.02)


def test_the_readme(tmp_path):
    follow("README.md", tmp_path)
    assert (tmp_path / "cellqtl-demo" / "report.html").exists()
    demo, own = (cellqtl.open(tmp_path / name).genes for name in ("cellqtl-demo", "results"))
    assert own["is_egene"].any()
    assert own.equals(demo)


@pytest.mark.skipif(not QTLTOOLS_EXAMPLE.exists(), reason="needs Debian's qtltools-example")
@pytest.mark.slow
def test_the_tutorial(tmp_path):
    follow("docs/tutorial.md", tmp_path)
    assert (tmp_path / "results" / "report.html").exists()
    default, bh = (cellqtl.open(tmp_path / name).genes for name in ("results", "results-bh"))
    assert 0 < bh["is_egene"].sum() < default["is_egene"].sum()
    assert (default["q"] >= default["p_gene"]).all()
