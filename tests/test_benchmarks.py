"""The benchmark scripts keep up with the source, and write their results into the evidence pages."""

import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.shared import pages

ROOT = Path(__file__).parents[1]
IN_OTHER_ENVIRONMENTS = {"cellregmap_pairs", "matrix_eqtl", "scanpy_sums"}
SCRIPTS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("benchmarks/*/*.py"))
    if path.stem not in {"__init__", *IN_OTHER_ENVIRONMENTS}
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_imports_and_says_what_it_is(script):
    assert import_module(script).__doc__


def test_each_section_stands_once_and_names_an_existing_script():
    text = "".join(page.read_text(encoding="utf-8") for page in pages.EVIDENCE.glob("*.md"))
    names = re.findall(r"<!-- ([\w-]+) -->", text)
    assert len(names) == len(set(names)) > 0
    for name in names:
        last_line = text.partition(f"\n\n<!-- /{name} -->")[0].splitlines()[-1]
        assert re.fullmatch(r"Measured with cellqtl \S+ by `python -m ([\w.]+).*`\.", last_line)[1] in SCRIPTS, name


def test_a_table_aligns_numbers_to_the_right():
    rows = [{"design": "10x", "FDR": "4.1%, 30"}, {"design": "plates", "FDR": ""}]
    assert pages.table(rows) == "| design | FDR |\n| --- | ---: |\n| 10x | 4.1%, 30 |\n| plates |  |"


def test_only_the_named_section_is_replaced(tmp_path):
    other = "<!-- b -->\nkept\n<!-- /b -->\n"
    (tmp_path / "page.md").write_text(f"before\n<!-- a -->\nold\n<!-- /a -->\n{other}")
    pages.replace_section("a", "new", tmp_path)
    assert (tmp_path / "page.md").read_text() == f"before\n<!-- a -->\n\nnew\n\n<!-- /a -->\n{other}"


@pytest.mark.parametrize("text", ["no section\n", "<!-- a -->\nno end\n"])
def test_a_page_without_both_comments_is_left_alone(tmp_path, text):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(LookupError, match="<!-- a -->"):
        pages.replace_section("a", "new", tmp_path)
    assert (tmp_path / "page.md").read_text() == text


def test_a_script_changes_its_page_only_when_asked(tmp_path):
    for folder in ("benchmarks", "docs/evidence"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    page = tmp_path / "docs/evidence/calibration.md"
    before = page.read_bytes()
    command = [sys.executable, "-m", "benchmarks.calibration.corrections", "--set", "replicates=3"]

    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "`python -m benchmarks.calibration.corrections --set replicates=3`" in printed
    assert page.read_bytes() == before

    subprocess.run([*command, "--write"], cwd=tmp_path, check=True, capture_output=True)
    assert f"<!-- corrections -->\n\n{printed}<!-- /corrections -->" in page.read_text(encoding="utf-8")
