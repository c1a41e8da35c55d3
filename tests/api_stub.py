"""Writes `cellqtl/__init__.pyi` from the settings, so that editors know each keyword: python tests/api_stub.py"""

import inspect
import subprocess
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import cellqtl
from cellqtl.registry import COMMANDS

STUB = Path(cellqtl.__file__).with_suffix(".pyi")
HEAD = """# Made from the settings by tests/api_stub.py.
# ruff: noqa: I001
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from pandas import DataFrame
from cellqtl import plots as plots
from cellqtl.running.session import Progress
"""


def accepted(kind):
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return accepted(parts[0])
    if origin in (Union, UnionType):
        return [name for part in parts if part is not NoneType for name in accepted(part)]
    if origin is Literal:
        return [f"Literal{list(parts)}"]
    if origin is list:
        one = accepted(parts[0])
        return [*(one if "str" in one else []), f"Sequence[{' | '.join(one)}]"]
    if kind is Path:
        return ["Path", "str"]
    return [kind.__name__ if kind in (str, int, float, bool) else "Any"]


def stub_text():
    imports, functions = {"cellqtl._version import __version__ as __version__"}, []
    for name in sorted(set(cellqtl.__all__) - {"__version__", "plots"}):
        found = getattr(cellqtl, name)
        if inspect.isclass(found):
            imports.add(f"{found.__module__} import {name} as {name}")
            continue
        signature, parameters = inspect.signature(found), []
        for own in signature.parameters.values():
            if own.kind == own.KEYWORD_ONLY and "*" not in parameters:
                parameters.append("*")
            kinds = ["Progress"] if own.name == "progress" else accepted(own.annotation)
            kinds += ["str"] * (own.name == "config") + ["None"] * (own.default is not own.empty)
            kind = "Any" if "Any" in kinds else " | ".join(dict.fromkeys(kinds))
            parameters.append(f"{own.name}: {kind}" + " = ..." * (own.default is not own.empty))
        outcomes = get_args(signature.return_annotation) or [signature.return_annotation]
        for outcome in outcomes:
            if outcome.__module__.startswith("cellqtl") and outcome.__name__ not in cellqtl.__all__:
                imports.add(f"{outcome.__module__} import {outcome.__name__}")
        summary = COMMANDS[name].settings.__doc__ if name in COMMANDS else found.__doc__
        returned = " | ".join(outcome.__name__ for outcome in outcomes)
        functions.append(f'def {name}({", ".join(parameters)}) -> {returned}:\n    """{summary}"""\n')
    return HEAD + "".join(f"from {line}\n" for line in sorted(imports)) + "\n".join(functions)


if __name__ == "__main__":
    STUB.write_text(stub_text())
    subprocess.run(["ruff", "format", STUB], check=True)
