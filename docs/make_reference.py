"""Writes what is made from the commands' settings and tables: python -m docs.make_reference

That is reference/options.md, reference/tables.md and the type stub of the Python API.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from cellqtl.cli.arguments import explanation, grouped_options, spelling, usage_of
from cellqtl.registry import COMMANDS
from cellqtl.results.table import Column, Table
from docs.api_stub import write_stub

REFERENCE = Path(__file__).with_name("reference")
OPTIONS_INTRODUCTION = """# Options

<!-- Written by docs/make_reference.py from the commands' settings. -->

`cellqtl COMMAND --help` shows the same. Each setting has one name as a flag (`--gene-test`), as a key of the TOML file
that every command takes as `--config` (`gene-test` or `gene_test`), and as a keyword of the command's Python function
(`gene_test`). Flags and keywords override the file, and the file overrides a [preset](../methods/presets.md).
"""
TABLES_INTRODUCTION = """# Tables and their columns

<!-- Written by docs/make_reference.py from the commands' declared tables. -->

Every table that a command writes; `map`, `merge` and `fdr` write those of `run`. A missing value is `NA`. R reads the
booleans `True` and `False` as text, so use `as.logical`. [Outputs](outputs.md) describes the folders as a whole.
"""


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def rows_of(command: str) -> dict[tuple[str, str], str]:
    """Each option's spelling and explanation, and the heading that it has in `--help`."""
    return {
        (spelling(option, field), explanation(field)): title
        for title, options in grouped_options(COMMANDS[command].settings).items()
        for option, field in options.items()
    }


def options_of(command: str) -> str:
    """A command that shares many options with `run` lists only its own."""
    rows, of_run = rows_of(command), rows_of("run")
    parts = [f"## {command}", f"    {usage_of(command)}", str(COMMANDS[command].settings.__doc__)]
    shared = [row for row in rows if row in of_run]
    if command != "run" and len(shared) > 10:
        flags = {usage.split()[0] for usage, _ in rows}
        lacking = [f"`{usage.split()[0]}`" for usage, _ in of_run if usage.split()[0] not in flags]
        if not lacking:
            parts.append("It takes the options of [run](#run).")
        elif len(lacking) < len(shared):
            parts.append(f"It takes the options of [run](#run), except {', '.join(lacking)}.")
        else:
            listed = ", ".join(f"`{usage.split()[0]}`" for usage, _ in shared)
            parts.append(f"It takes these options of [run](#run): {listed}.")
        rows = {row: title for row, title in rows.items() if row not in shared}
    if rows:
        cells = [(title, f"`{usage}`", meaning) for (usage, meaning), title in rows.items()]
        parts.append(markdown_table(["group", "option", "meaning"], cells))
    return "\n\n".join(parts) + "\n"


def options_page() -> str:
    commands = dict.fromkeys(["run", *COMMANDS])
    contents = ", ".join(f"[{command}](#{command})" for command in commands) + "\n"
    return "\n".join([OPTIONS_INTRODUCTION, contents, *map(options_of, commands)])


def column_row(column: Column) -> tuple[str, str, str]:
    return f"`{column.name}`", f"{column.type}, optional" if column.optional else column.type, column.meaning


def columns_of(table: Table) -> str:
    columns = [*table.columns, *filter(None, [table.further_columns])]
    listed = markdown_table(["column", "type", "meaning"], map(column_row, columns))
    return f"### {table.file}\n\nA row per {table.rows}.\n\n{listed}\n"


def tables_page() -> str:
    parts = [TABLES_INTRODUCTION]
    for command in COMMANDS.values():
        if command.tables:
            parts += [f"## {command.name}\n", *map(columns_of, command.tables)]
    return "\n".join(parts)


PAGES = {REFERENCE / "options.md": options_page, REFERENCE / "tables.md": tables_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
    write_stub()
