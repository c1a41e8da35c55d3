"""Shows a command's settings as the keywords of its function, for `help` and completion."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cellqtl.settings.base import Settings

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def show_keywords(function: Callable[..., Any], settings: type[Settings]) -> None:
    if hasattr(function, "__signature__"):
        return
    signature = inspect.signature(function)
    parameters = {name: own for name, own in signature.parameters.items() if own.kind != own.VAR_KEYWORD}
    lines = [inspect.getdoc(function) or "", "", "Parameters", "----------"]
    for name, field in sorted(settings.model_fields.items(), key=lambda item: not item[1].is_required()):
        # None always stands for the default, and a required setting may come from `config`.
        default = None if field.is_required() or field.default_factory else field.default
        parameters.setdefault(name, inspect.Parameter(name, _KEYWORD, default=default, annotation=field.annotation))
        lines += [f"{name} : required" if field.is_required() else name, f"    {field.description}"]
    parameters.setdefault("config", inspect.Parameter("config", _KEYWORD, default=None, annotation=Path | None))
    function.__doc__ = "\n".join([*lines, "config", "    a TOML file of settings; keywords override it"])
    function.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
