"""The flags of each command, made from its settings."""

import argparse
import textwrap
from itertools import groupby
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from cellqtl._version import __version__
from cellqtl.registry import COMMANDS, Command
from cellqtl.settings.base import Group, Settings, flag_of

_COMMON = (
    *("cells", "phenotypes", "genotypes", "genes", "donor", "run", "cell_type", "condition", "cell_covariates"),
    *("covariates", "samples", "out", "preset", "n_factors", "window", "maf", "fdr", "threads", "overwrite"),
)
CONFIG_HELP = "a TOML file of settings; flags override it"


def build_parser(first_word: str | None = None) -> argparse.ArgumentParser:
    """Only flags that were given appear in the result, so that they alone override a settings file.

    If the line's `first_word` is a command, the parser has only that one, and the others' settings are not imported.
    """
    rows = [COMMANDS[first_word]] if first_word in COMMANDS else list(COMMANDS.values())
    parser = argparse.ArgumentParser(
        prog="cellqtl",
        usage="cellqtl COMMAND [options]",
        description=f"Single-cell eQTL mapping.\n\n{_list_commands(rows)}",
        epilog="`cellqtl COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"cellqtl {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="cellqtl", help=argparse.SUPPRESS)
    for row in rows:
        name, settings = row.name, row.settings
        command = commands.add_parser(
            name,
            description=settings.__doc__,
            usage=usage_of(name),
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=False,
        )
        for title, options in grouped_options(settings).items():
            group = command.add_argument_group(title)
            for option, field in options.items():
                if _extra(field)["positional"]:
                    group.add_argument(option, **_argument(field))
                else:
                    group.add_argument(flag_of(option), dest=option, **_argument(field))
        general = command.add_argument_group("every command")
        general.add_argument("--config", metavar="FILE", help=CONFIG_HELP)
        general.add_argument("-h", "--help", action="help", help="show this help")
    return parser


def grouped_options(settings: type[Settings]) -> dict[str, dict[str, FieldInfo]]:
    """A command's options under their headings: the required ones, the common ones, then the others by subject."""
    groups: dict[str, dict[str, FieldInfo]] = {title: {} for title in ("required", "common", *Group)}
    fields = settings.model_fields
    for option in dict.fromkeys([*(name for name in _COMMON if name in fields), *fields]):
        field = fields[option]
        title = _extra(field)["group"]
        if field.is_required() or _extra(field)["positional"]:
            title = "required"
        elif option in _COMMON and title != Group.MOVED:
            title = "common"
        groups[title][option] = field
    groups["required"] = dict(sorted(groups["required"].items(), key=lambda item: not _extra(item[1])["positional"]))
    return {title: options for title, options in groups.items() if options}


def usage_of(command: str) -> str:
    required = grouped_options(COMMANDS[command].settings).get("required", {})
    return " ".join(["cellqtl", command, *(spelling(*item) for item in required.items()), "[options]"])


def spelling(option: str, field: FieldInfo) -> str:
    """An option as it is typed: `--maf N`, `--no-pairs` or `DIR`."""
    if field.annotation is bool:
        return flag_of(f"no_{option}" if field.default else option)
    argument = _argument(field)
    value = argument["metavar"] + ("..." if "nargs" in argument else "")
    return value if _extra(field)["positional"] else f"{flag_of(option)} {value}"


def explanation(field: FieldInfo) -> str:
    """An option's description, with its default."""
    if field.annotation is bool:
        return f"{field.description} (default: yes)" if field.default else str(field.description)
    shown = not field.is_required() and field.default_factory is None and field.default not in (None, [])
    return f"{field.description} (default: {field.default})" if shown else str(field.description)


def _list_commands(rows: list[Command]) -> str:
    width = max(map(len, COMMANDS)) + 4
    lines = []
    for title, commands in groupby(rows, key=lambda command: command.group):
        lines += ["", f"{title}:"]
        for command in commands:
            purpose, name = str(command.settings.__doc__), f"  {command.name}".ljust(width)
            lines += textwrap.wrap(purpose, 100, initial_indent=name, subsequent_indent=" " * width)
    return "\n".join(lines[1:])


def _extra(field: FieldInfo) -> Any:
    """How `settings.base.option` asked for the option to be shown."""
    return field.json_schema_extra


def _argument(field: FieldInfo) -> dict[str, Any]:
    """The keywords of argparse's `add_argument` for an option."""
    # argparse reads a percent sign as the start of a placeholder.
    help_text = explanation(field).replace("%", "%%")
    if field.annotation is bool:
        return {"action": argparse.BooleanOptionalAction if field.default else "store_true", "help": help_text}
    argument = {"metavar": _extra(field)["metavar"], "help": help_text}
    if get_origin(field.annotation) is Literal:
        argument["metavar"] = "|".join(get_args(field.annotation))
    if get_origin(field.annotation) is list or _extra(field)["several"]:
        argument |= {"nargs": "+", "action": "extend"}
    return argument
