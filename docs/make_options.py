"""Writes options.md from the commands' settings."""

from pathlib import Path

from cellqtl.cli.arguments import explanation, grouped_options, spelling, usage_of
from cellqtl.registry import COMMANDS

PAGE = Path(__file__).with_name("options.md")
INTRODUCTION = """# Options

<!-- Written by make_options.py from the settings in src/cellqtl/workflow/settings. -->

`cellqtl COMMAND --help` shows the same. Each setting has one name as a flag (`--gene-test`), as a key of the TOML file
that every command takes as `--config` (`gene-test` or `gene_test`), and as a keyword of the command's Python function
(`gene_test`). Flags and keywords override the file, and the file overrides a [preset](model.md#presets).
"""


def rows_of(command: str) -> dict[tuple[str, str], str]:
    """Each option's spelling and explanation, and the heading that it has in `--help`."""
    return {
        (spelling(option, field), explanation(field)): title
        for title, options in grouped_options(COMMANDS[command].settings).items()
        for option, field in options.items()
    }


def section(command: str) -> str:
    """A command that shares many options with `run` lists only its own."""
    rows, of_run = rows_of(command), rows_of("run")
    parts = [f"## {command}", f"    {usage_of(command)}", str(COMMANDS[command].settings.__doc__)]
    shared = [row for row in rows if row in of_run]
    if command != "run" and len(shared) > 10:
        own = {usage.split()[0] for usage, _ in rows}
        lacking = [usage.split()[0] for usage, _ in of_run if usage.split()[0] not in own]
        listed, words = (
            (lacking, "the options of [run](#run)" + ", except" * bool(lacking))
            if len(lacking) < len(shared)
            else ([usage.split()[0] for usage, _ in shared], "these options of [run](#run):")
        )
        parts.append(" ".join(["It takes", words, ", ".join(f"`{flag}`" for flag in listed)]).rstrip() + ".")
        rows = {row: title for row, title in rows.items() if row not in shared}
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in (title, f"`{usage}`", meaning)) + " |"
        for (usage, meaning), title in rows.items()
    ]
    if lines:
        parts.append("\n".join(["| group | option | meaning |", "|---|---|---|", *lines]))
    return "\n\n".join(parts) + "\n"


def page() -> str:
    commands = dict.fromkeys(["run", *COMMANDS])
    contents = ", ".join(f"[{command}](#{command})" for command in commands) + "\n"
    return "\n".join([INTRODUCTION, contents, *map(section, commands)])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
