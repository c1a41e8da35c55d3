"""A record as others may see it: its files keep their names, and lose the directories that they lie in."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import TypeVar, cast

from cellqtl.results.record import Invocation

_OUTPUT_SETTINGS = ("out", "folder", "cache")
_START_OF_WORD = r"""(?<![^\s'"(=,])"""
_DIRECTORIES = r"""(?:[^/\s'"]+/)"""


_AnyRecord = TypeVar("_AnyRecord", bound=Invocation)


def without_directories(record: _AnyRecord, *, also: Invocation | None = None) -> _AnyRecord:
    """A copy of the record that names no directory, in any setting or message.

    `also` is another command whose paths may turn up in this record.
    """
    if "directory" not in record:
        return record
    shorten = _shortener([*_paths_of(record), *(_paths_of(also) if also else [])])
    inputs = {
        name: [{**file, "path": file["path"] and PurePath(file["path"]).name} for file in files]
        for name, files in record["inputs"].items()
    }
    kept = {name: value for name, value in record.items() if name != "directory"} | {"inputs": inputs}
    shortened = {name: value if name == "files" else _with_texts(value, shorten) for name, value in kept.items()}
    return cast(_AnyRecord, shortened)


def _paths_of(record: Invocation) -> Iterator[PurePath]:
    """Every path that a command was given, both as it was typed and as an absolute path."""
    directory = PurePath(record["directory"])
    named: list[object] = [file["path"] for files in record["inputs"].values() for file in files]
    for name in (*_OUTPUT_SETTINGS, *record["inputs"]):
        value = record["settings"].get(name)
        named += value if isinstance(value, list) else [value]
    for path in (directory / text for text in named if isinstance(text, str)):
        yield path
        if path.is_relative_to(directory):
            yield path.relative_to(directory)


def _shortener(paths: list[PurePath]) -> Callable[[str], str]:
    """A function that takes the directories out of any absolute path in a text, and out of these relative paths."""
    absolute, stems_in = {"/"}, defaultdict(set)
    for path in paths:
        for step in [path, *path.parents][:-2]:
            if step.is_absolute():
                absolute.add(f"{step.parent}/")
            else:
                stems_in[f"{step.parent}/"].add(_stem(step.name))
    # Known directories may have spaces in their names. The longest has to be tried first.
    known = "|".join(map(re.escape, sorted(absolute - {"/"}, key=len, reverse=True)))
    absolute_directories = re.compile(rf"{_START_OF_WORD}(?:{known}|/{_DIRECTORIES}){_DIRECTORIES}*")
    relative = sorted(stems_in, key=len, reverse=True)

    def shorten(text: str) -> str:
        if "/" not in text:
            return text
        text = absolute_directories.sub("", text)
        for directory in (directory for directory in relative if directory in text):
            # Only before a file's name, since a cell type such as T/NK looks like a path too.
            stems = "|".join(map(re.escape, stems_in[directory]))
            text = re.sub(rf"{_START_OF_WORD}{re.escape(directory)}(?=(?:{stems})(?![^\W_]))", "", text)
        return text

    return shorten


def _stem(name: str) -> str:
    """A file's name up to its first dot, since PLINK's files are given by their common prefix."""
    return name.partition(".")[0] or name


def _with_texts(value: object, change: Callable[[str], str]) -> object:
    """The same JSON value, with `change` applied to every text in it."""
    if isinstance(value, dict):
        return {name: _with_texts(entry, change) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts(entry, change) for entry in value]
    return change(value) if isinstance(value, str) else value
