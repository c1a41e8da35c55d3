"""The text of `cellqtl/__init__.pyi`, made from the settings, so that editors know each function's keywords."""

import inspect
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import cellqtl

STUB = Path(cellqtl.__file__).with_suffix(".pyi")
HEAD = """# Written by docs/make_reference.py from the settings.
# ruff: noqa: I001
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, overload
from pandas import DataFrame
from cellqtl import plots as plots
from cellqtl._version import __version__ as __version__
from cellqtl.running.session import Progress
from cellqtl.settings.base import CellsInput, PhenotypesInput
"""
TYPES_BY_NAME = {
    "cells": ["CellsInput"],
    "phenotypes": ["PhenotypesInput"],
    "progress": ["Progress"],
    "config": ["Path", "str"],
    "vary": ["Mapping[str, object]", "Sequence[str]"],
    "design": ["Mapping[str, object]", "Sequence[str]"],
}
"""Parameters that accept more than their settings' annotations show."""


def accepted(annotation) -> list[str]:
    """The types that a setting accepts: also text for a path, and one item for a list of them."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return accepted(parts[0])
    if origin in (Union, UnionType):
        return [name for part in parts if part is not NoneType for name in accepted(part)]
    if origin is Literal:
        return [f"Literal{list(parts)}"]
    if origin is dict:
        return ["Mapping[str, object]"]
    if origin is list:
        item = accepted(parts[0])
        return [*(item if "str" in item else []), f"Sequence[{' | '.join(item)}]"]
    if annotation is Path:
        return ["Path", "str"]
    return [annotation.__name__ if annotation in (str, int, float, bool) else "object"]


def parameters_of(signature: inspect.Signature) -> dict[str, str]:
    written = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind == parameter.KEYWORD_ONLY:
            written.setdefault("*", "*")
        types = " | ".join(dict.fromkeys(TYPES_BY_NAME.get(name) or accepted(parameter.annotation)))
        written[name] = f"{name}: {types}" if parameter.default is parameter.empty else f"{name}: {types} | None = ..."
    return written


def definitions(name: str, function) -> Iterator[str]:
    signature = inspect.signature(function)
    parameters = parameters_of(signature)
    outcomes = [outcome.__name__ for outcome in outcomes_of(function)]

    def definition(parameters: dict[str, str], returned: str) -> str:
        summary = inspect.getdoc(function).partition("\n")[0]
        return f'def {name}({", ".join(parameters.values())}) -> {returned}:\n    """{summary}"""\n'

    if "shard" in parameters:
        yield "@overload\n" + definition(parameters | {"shard": "shard: None = ..."}, "Result")
        yield "@overload\n" + definition(parameters | {"shard": "shard: str"}, "Shard")
    else:
        yield definition(parameters, " | ".join(outcomes))


def outcomes_of(function) -> tuple[type, ...]:
    returned = inspect.signature(function).return_annotation
    return get_args(returned) or (returned,)


def stub_text() -> str:
    imports, functions = set(), []
    for name in sorted(set(cellqtl.__all__) - {"__version__", "plots"}):
        public = getattr(cellqtl, name)
        if inspect.isclass(public):
            imports.add(f"from {public.__module__} import {name} as {name}\n")
            continue
        functions += definitions(name, public)
        for outcome in outcomes_of(public):
            if outcome.__module__.startswith("cellqtl") and outcome.__name__ not in cellqtl.__all__:
                imports.add(f"from {outcome.__module__} import {outcome.__name__}\n")
    return HEAD + "".join(sorted(imports)) + "\n".join(functions)


def write_stub() -> None:
    STUB.write_text(stub_text())
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", STUB], check=True)
