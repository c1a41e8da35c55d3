"""A record as others may see it: its files keep their names, and lose the directories that they lie in."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

_OUTPUT_SETTINGS = ("out", "folder", "cache")
_START_OF_WORD = r"""(?<![^\s'"(=,])"""
_DIRECTORIES = r"""(?:[^/\s'"]+/)"""


def without_directories(record: dict[str, Any], *, also: dict[str, Any] | None = None) -> dict[str, Any]:
    """`record` has `settings` as they were typed in its `directory`, and `inputs` with absolute paths.

    `also` is another such record, whose paths may turn up in this one.
    """
    if "directory" not in record:
        return record
    shorten = _shortener([*_paths_of(record), *(_paths_of(also) if also else [])])
    inputs = {
        name: [file | {"path": file["path"] and PurePath(file["path"]).name} for file in files]
        for name, files in record["inputs"].items()
    }
    kept = {name: value for name, value in record.items() if name != "directory"} | {"inputs": inputs}
    return {name: value if name == "files" else _with_texts(value, shorten) for name, value in kept.items()}


def _paths_of(record: dict[str, Any]) -> Iterator[PurePath]:
    """Each as it was typed, and as an absolute path."""
    directory = PurePath(record["directory"])
    named = [file["path"] for files in record["inputs"].values() for file in files]
    for name in (*_OUTPUT_SETTINGS, *record["inputs"]):
        value = record["settings"].get(name)
        named += value if isinstance(value, list) else [value]
    for path in (directory / text for text in named if isinstance(text, str)):
        yield path
        if path.is_relative_to(directory):
            yield path.relative_to(directory)


def _shortener(paths: list[PurePath]) -> Callable[[str], str]:
    """Takes the directories out of any absolute path in a text, and out of the relative ones among these."""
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
    """PLINK's files go by their common start."""
    return name.partition(".")[0] or name


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _with_texts(own, change) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return [_with_texts(own, change) for own in value]
    return change(value) if isinstance(value, str) else value
