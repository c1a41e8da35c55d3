"""The command line that the benchmark scripts share."""

import argparse
import ast
import inspect
import logging
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.shared import pages
from benchmarks.shared.jobs import MissingRequirementError
from benchmarks.shared.measure import CommandFailedError

Part = Callable[..., pages.Sections]
"""One measurement of a script. Its keywords' defaults are the settings that the evidence page describes."""


class CheckFailedError(RuntimeError):
    """A measured error rate is outside its bounds. The script then ends with status 1."""


def main(*parts: Part, **named_parts: Part) -> None:
    """Run the parts that the command line names, or all of them. A part goes by its function's name, or its keyword."""
    script = sys.modules["__main__"]
    by_name = {part.__name__: part for part in parts} | named_parts
    parser = _parser(script, by_name)
    arguments = parser.parse_args()
    settings = dict(map(_parse_setting, arguments.set))
    chosen = arguments.parts or list(by_name)
    for name in chosen:
        if name not in by_name:
            parser.error(f"there is no part {name!r}; choose from {', '.join(by_name)}")
        try:
            inspect.signature(by_name[name]).bind(**settings)
        except TypeError as error:
            parser.error(f"--set does not fit the part {name!r}: {error}")

    logging.disable(logging.WARNING)
    try:
        for name in chosen:
            words = ["python", "-m", script.__spec__.name]
            if len(by_name) > 1:
                words.append(name)
            if arguments.set:
                words += ["--set", *arguments.set]
            for section in by_name[name](**settings):
                pages.publish(section, command=shlex.join(words), write=arguments.write)
    except (CheckFailedError, CommandFailedError, MissingRequirementError) as error:
        sys.exit(str(error))


def _parser(script: object, parts: Mapping[str, Part]) -> argparse.ArgumentParser:
    lines = ["parts, with their settings:"]
    for name, part in parts.items():
        keywords = [p for p in inspect.signature(part).parameters.values() if p.kind != p.VAR_KEYWORD]
        lines.append(f"  {name}: " + " ".join(f"{keyword.name}={keyword.default!r}" for keyword in keywords))
    parser = argparse.ArgumentParser(
        description=script.__doc__, epilog="\n".join(lines), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE", help="change settings, such as seed=2")
    parser.add_argument("--write", action="store_true", help="also write the results into docs/evidence")
    return parser


def _parse_setting(assignment: str) -> tuple[str, object]:
    """A value is a Python literal, or else text."""
    name, _, value = assignment.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, which is removed with all that it holds."""
    with TemporaryDirectory() as folder:
        yield Path(folder)
