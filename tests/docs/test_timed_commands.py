"""The benchmark of every command leaves none out, and a plain analysis needs no row of its own there."""

from pathlib import Path

from benchmarks.speed.commands import Row, rows, untimed
from cellqtl.commands.joint.settings import JointSettings
from cellqtl.registry import ANALYSES, COMMANDS, Command

INPUTS, OUT = Path("inputs"), Path("out")


def test_the_benchmark_has_every_command_and_function():
    assert untimed(rows(INPUTS, OUT, {})) == set()


def test_a_missing_row_is_noticed():
    assert {*COMMANDS, "open", "Result.pairs", "qq"} <= untimed([])
    assert untimed([row for row in rows(INPUTS, OUT, {}) if row.label != "`coloc`"]) == {"coloc"}


def test_a_new_analysis_that_needs_only_its_run_is_timed(monkeypatch):
    class NewAnalysis(Command):
        settings = JointSettings

    monkeypatch.setitem(COMMANDS, "new", NewAnalysis("new", ANALYSES, "JointSettings"))
    assert Row("`new`", [("new", {"folder": OUT / "run"})]) in rows(INPUTS, OUT, {})
