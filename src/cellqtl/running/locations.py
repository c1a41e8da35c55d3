"""Finds a run's inputs again, although its record, which gets shared, names no directory.

The record has each input's way from the output folder with stars for the names, as in `../*/cells.h5ad`, and a key that
tells the right match from others. The user's own cache has the real paths under that key.
"""

import glob
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from cellqtl.io.genotypes.cache import cache_folder
from cellqtl.results.record import read_json
from cellqtl.settings.base import as_list
from cellqtl.settings.reopening import INPUTS

_MOST_DIRECTORIES = 200_000
"""For each input. The way to one outside the project could otherwise lead through a whole file system."""

Locations = dict[str, list[dict[str, str]]]


def note_locations(settings: dict[str, Any], inputs: dict[str, list[dict[str, Any]]], out: Path) -> Locations:
    """For the record in `out`, of the inputs that are files."""
    return {
        name: [_note(Path(path).absolute(), inputs[name], out) for path in as_list(settings[name])]
        for name in INPUTS
        if inputs.get(name) and all(file["path"] for file in inputs[name])
    }


def locations_from(out: Path, folder: Path, record: dict[str, Any]) -> Locations:
    """For a copy in `out` of the run in `folder`."""
    found = {name: paths for name in INPUTS if (paths := locate(name, folder, record))}
    inputs = {name: record["inputs"][name] for name in found}
    return dict(record.get("locations", {})) | note_locations(found, inputs, out)


def locate(setting: str, folder: Path, record: dict[str, Any]) -> list[Path] | None:
    """Where the paths of a run's setting are now, or None. Their content is not checked."""
    files = record["inputs"].get(setting)
    if not files or not all(file["path"] for file in files):
        return None
    if "directory" in record:
        candidates = [_in_first_format(path, folder, record) for path in as_list(record["settings"][setting])]
    else:
        candidates = [_candidates(own, files, folder) for own in record.get("locations", {}).get(setting, [])]
    found = [path for own in candidates for path in islice(filter(_exists, own), 1)]
    return found if found and len(found) == len(candidates) else None


def _note(path: Path, files: list[dict[str, Any]], out: Path) -> dict[str, str]:
    way = _way(out, path)
    key = _key(way, files)
    with suppress(OSError):  # the stars then have to do
        _note_file(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _note_file(key).write_text(json.dumps({"way": str(way), "path": str(path)}))
    stars = [part if part == ".." else "*" for part in way.parent.parts]
    return {"pattern": str(Path(*stars, way.name)), "key": key}


def _way(folder: Path, path: Path) -> Path:
    """From the folder to the path. Links below their common directory are kept, since they move with a project."""
    folder = folder.resolve()
    common = next(parent for parent in path.parents if folder.is_relative_to(parent.resolve()))
    return Path(os.path.normpath(os.path.relpath(common.resolve(), folder) / path.relative_to(common)))


def _key(way: Path, files: list[dict[str, Any]]) -> str:
    return hashlib.sha256(json.dumps([str(way), [file["sha256"] for file in files]]).encode()).hexdigest()[:32]


def _note_file(key: str) -> Path:
    return cache_folder().with_name("inputs") / f"{key}.json"


def _candidates(location: dict[str, str], files: list[dict[str, Any]], folder: Path) -> Iterator[Path]:
    note = None
    with suppress(OSError):
        note = read_json(_note_file(location["key"]))
    if note:
        yield _follow(folder, note["way"])  # the project may have moved,
        yield Path(note["path"])  # or only its results
        return
    pattern = Path(location["pattern"])
    steps = pattern.parent.parts
    for way in islice(_ways(folder.resolve(), Path(), steps), _MOST_DIRECTORIES):
        if len(way.parts) == len(steps) and _key(way / pattern.name, files) == location["key"]:
            yield _follow(folder, way / pattern.name)


def _ways(folder: Path, way: Path, steps: tuple[str, ...]) -> Iterator[Path]:
    """`way`, and every directory that is passed in taking the steps from there. A step is `..` or a star."""
    yield way
    if not steps:
        return
    names = [".."] if steps[0] == ".." else _directories_in(_follow(folder, way))
    for name in names:
        yield from _ways(folder, way / name, steps[1:])


def _directories_in(directory: Path) -> Iterator[str]:
    with suppress(OSError):
        yield from (found.name for found in directory.glob("*/"))


def _in_first_format(typed: str, folder: Path, record: dict[str, Any]) -> Iterator[Path]:
    directory = Path(record["directory"])
    yield directory / typed
    yield _follow(folder, os.path.relpath(directory / typed, directory / record["settings"]["out"]))


def _follow(folder: Path, way: Path | str) -> Path:
    return Path(os.path.normpath(folder.resolve() / way))


def _exists(path: Path) -> bool:
    """PLINK's files may be named by their common start."""
    with suppress(OSError):
        return path.exists() or any(path.parent.glob(f"{glob.escape(path.name)}.*"))
    return False
