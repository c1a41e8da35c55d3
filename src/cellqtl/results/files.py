"""Single files of an output folder: naming them, writing them whole, and knowing cellqtl's own report."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

REPORT = "report.html"
REPORT_START = '<!DOCTYPE html><html lang="en"><head><meta name="generator" content="cellqtl">'
"""The report is in no record, since every analysis changes it. These first characters tell it from a user's file."""


def read_json(path: Path) -> dict[str, object] | None:
    """The JSON object in a file, or None if the file is missing or not whole, as after a power cut."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        content = json.loads(path.read_text())
        return content if isinstance(content, dict) else None
    return None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` once the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}")
    yield temporary
    temporary.replace(path)


def write_json(content: object, path: Path, *, indent: int | None = None) -> None:
    """Write a JSON file, under a temporary name until it is whole."""
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(content, indent=indent) + "\n")


def is_own_report(path: Path) -> bool:
    """Whether cellqtl wrote this file as a report, and so may replace it."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(REPORT_START)) == REPORT_START.encode()
    return False


def plain_names(labels: list[str]) -> dict[str, str]:
    """A file name of letters, digits and underscores for each label, distinct even where case is ignored."""
    plain = [_plain(label).lower() for label in labels]
    names: dict[str, str] = {}
    for label in labels:
        name = _plain(label)
        if plain.count(name.lower()) > 1:  # such as `CD16+ NK` and `CD16- NK`
            name = _plain(re.sub(r"(?<=\w)[-\u2212](?!\w)", " neg ", label.replace("+", " pos ")))
        n_alike = sum(taken.lower().split("-")[0] == name.lower() for taken in names.values())
        names[label] = f"{name}-{n_alike + 1}" if n_alike else name
    return names


def _plain(label: str) -> str:
    """Greek letters are spelt out and accents dropped. Letters of other scripts stay."""
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", label))
    spelt = re.sub("[\u0391-\u03a1\u03a3-\u03a9\u03b1-\u03c9]", _greek_name, unaccented)
    name = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", spelt)).strip("_")
    return name.encode()[:80].decode(errors="ignore") or "cell_type"


def _greek_name(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).split()[-1].lower()
    return f" {name.replace('lamda', 'lambda')} "
