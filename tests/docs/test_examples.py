"""The code of the README, the tutorial and the guides, run as a reader would."""

import os
import re
import runpy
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
    follow("docs/start/tutorial.md", tmp_path)
    assert (tmp_path / "results" / "report.html").exists()
    default, bh = (cellqtl.open(tmp_path / name).genes for name in ("results", "results-bh"))
    assert 0 < bh["is_egene"].sum() < default["is_egene"].sum()
    assert (default["q"] >= default["p_gene"]).all()


NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?)")


def words_and_numbers(output):
    pieces = NUMBER.split(output)
    return " ".join(pieces[::2]).split(), [float(number.replace(",", "")) for number in pieces[1::2]]


@pytest.mark.slow
def test_the_guides_show_what_their_examples_print(tmp_path, monkeypatch):
    """Numbers may move a little with the processor's rounding, and a small count by one."""
    examples = runpy.run_path(str(ROOT / "docs" / "make_examples.py"))
    monkeypatch.chdir(tmp_path)
    examples["make_inputs"]()
    for page in examples["PAGES"]:
        for example, printed in examples["run_examples"](page):
            advice = f"Run: python docs/make_examples.py {page.relative_to(ROOT)}"
            (words, numbers), (shown_words, shown_numbers) = map(words_and_numbers, [printed, example[3]])
            assert words == shown_words, advice
            for number, shown in zip(numbers, shown_numbers, strict=True):
                assert number == pytest.approx(shown, rel=0.1, abs=1 if shown.is_integer() else 0), advice
