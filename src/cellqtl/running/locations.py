"""Finds a run's inputs again, although its record, which gets shared, names no directory.

The record has each input's path relative to the output folder, with stars for the directories' names, as in
`../*/cells.h5ad`. Beside this pattern it has a key, a digest that tells the right match from others. The user's own
cache has the real paths under that key, so the search is needed only by another user or on another machine.
"""

import glob
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cellqtl.io.genotypes.cache import cache_folder
from cellqtl.results.files import read_json
from cellqtl.results.record import Fingerprint, Fingerprints, Location, RunRecord
from cellqtl.settings.base import as_list
from cellqtl.settings.reopening import INPUTS

_MOST_DIRECTORIES = 200_000
"""The most directories that are searched for one input, whose pattern could lead through a whole file system."""


def note_locations(settings: Mapping[str, object], inputs: Fingerprints, out: Path) -> dict[str, list[Location]]:
    """The locations of the inputs that are files, for the record in `out`. Their real paths go into the cache."""
    return {
        name: [_note_location(Path(path).absolute(), inputs[name], out) for path in as_list(settings[name])]
        for name in INPUTS
        if _are_files(inputs.get(name, []))
    }


def locations_for_copy(out: Path, folder: Path, record: RunRecord) -> dict[str, list[Location]]:
    """The locations of the inputs of the run in `folder`, for a copy of that run in `out`."""
    paths_by_setting = {name: paths for name in INPUTS if (paths := locate(name, folder, record))}
    inputs = {name: record["inputs"][name] for name in paths_by_setting}
    return record.get("locations", {}) | note_locations(paths_by_setting, inputs, out)


def locate(setting: str, folder: Path, record: RunRecord) -> list[Path] | None:
    """Where the paths of a run's setting are now, or None unless all are found. Their content is not checked."""
    files = record["inputs"].get(setting, [])
    if not _are_files(files):
        return None
    if "directory" in record:
        searches = [_places_in_first_format(path, folder, record) for path in as_list(record["settings"][setting])]
    else:
        searches = [_places(location, files, folder) for location in record.get("locations", {}).get(setting, [])]
    paths = [path for places in searches if (path := next(filter(_exists, places), None))]
    return paths if paths and len(paths) == len(searches) else None


def _are_files(fingerprints: list[Fingerprint]) -> bool:
    return bool(fingerprints) and all(fingerprint["path"] for fingerprint in fingerprints)


def _note_location(path: Path, files: list[Fingerprint], out: Path) -> Location:
    relative = _relative_path(out, path)
    key = _key(relative, files)
    with suppress(OSError):  # without a cache, the pattern has to do
        _cache_file(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _cache_file(key).write_text(json.dumps({"way": str(relative), "path": str(path)}))
    stars = [name if name == ".." else "*" for name in relative.parent.parts]
    return {"pattern": str(Path(*stars, relative.name)), "key": key}


def _relative_path(folder: Path, path: Path) -> Path:
    """From the folder to the path. Links below their common directory are kept, since they move with a project."""
    folder = folder.resolve()
    common = next(parent for parent in path.parents if folder.is_relative_to(parent.resolve()))
    return Path(os.path.normpath(os.path.relpath(common.resolve(), folder) / path.relative_to(common)))


def _key(relative: Path, files: list[Fingerprint]) -> str:
    return hashlib.sha256(json.dumps([str(relative), [file["sha256"] for file in files]]).encode()).hexdigest()[:32]


def _cache_file(key: str) -> Path:
    return cache_folder().with_name("inputs") / f"{key}.json"


def _places(location: Location, files: list[Fingerprint], folder: Path) -> Iterator[Path]:
    """Where an input may be, likeliest first."""
    with suppress(OSError):
        if cached := read_json(_cache_file(location["key"])):
            yield _follow(folder, str(cached["way"]))  # if the whole project has moved
            yield Path(str(cached["path"]))  # if only its results have
            return
    pattern = Path(location["pattern"])
    steps = pattern.parent.parts
    for directory in islice(_walk(folder.resolve(), Path(), steps), _MOST_DIRECTORIES):
        if len(directory.parts) == len(steps) and _key(directory / pattern.name, files) == location["key"]:
            yield _follow(folder, directory / pattern.name)


def _walk(folder: Path, start: Path, steps: tuple[str, ...]) -> Iterator[Path]:
    """`start`, and every directory that the steps lead through, relative to `folder`. A step is `..` or a star."""
    yield start
    if steps and steps[0] == "..":
        yield from _walk(folder, start / "..", steps[1:])
    elif steps:
        with suppress(OSError):
            for directory in _follow(folder, start).glob("*/"):
                yield from _walk(folder, start / directory.name, steps[1:])


def _places_in_first_format(as_typed: Path | str, folder: Path, record: RunRecord) -> Iterator[Path]:
    """The first format recorded the working directory, and the paths as they were typed there."""
    directory = Path(record["directory"])
    yield directory / as_typed
    yield _follow(folder, os.path.relpath(directory / as_typed, directory / str(record["settings"]["out"])))


def _follow(folder: Path, relative: Path | str) -> Path:
    return Path(os.path.normpath(folder.resolve() / relative))


def _exists(path: Path) -> bool:
    """Whether the path names a file, or the common prefix of PLINK's files."""
    with suppress(OSError):
        return path.exists() or any(path.parent.glob(f"{glob.escape(path.name)}.*"))
    return False
