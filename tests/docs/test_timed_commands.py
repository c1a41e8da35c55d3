from pathlib import Path

from benchmarks.speed.commands import rows, untimed


def test_the_benchmark_has_every_command_and_function():
    listed = rows(Path("inputs"), Path("out"), {})
    assert untimed(listed) == set()
    assert {"demo", "check", "cache", "open", "Result.pairs", "qq"} <= untimed([])
    assert untimed([row for row in listed if row.label != "`trans`"]) == {"trans"}
