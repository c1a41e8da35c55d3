"""Shows a command's settings as the keywords of its function, for `help`, completion and the API reference."""

import inspect
from collections.abc import Callable
from pathlib import Path

from cellqtl.settings.base import Settings

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_RETURNS = "Returns\n-------"
_OTHER_PARAMETERS = {
    "config": "a TOML file of settings; keywords override it",
    "progress": "a function to call with a stage's name and the share of it that is done",
}


def show_keywords(function: Callable[..., object], settings: type[Settings]) -> None:
    """Replace `**options` in the function's signature by the settings, and list them in its docstring."""
    if hasattr(function, "__signature__"):
        return
    signature = inspect.signature(function)
    parameters = dict(signature.parameters)
    del parameters["options"]
    lines = ["Parameters", "----------"]
    for name, field in sorted(settings.model_fields.items(), key=lambda item: not item[1].is_required()):
        # None always stands for the default, and a required setting may come from `config`.
        default = None if field.is_required() or field.default_factory else field.default
        parameters.setdefault(name, inspect.Parameter(name, _KEYWORD, default=default, annotation=field.annotation))
        lines += [f"{name} : required" if field.is_required() else name, f"    {field.description}"]
    parameters["config"] = inspect.Parameter("config", _KEYWORD, default=None, annotation=Path | None)
    for name, meaning in _OTHER_PARAMETERS.items():
        lines += [name, f"    {meaning}"]
    description, heading, returned = (inspect.getdoc(function) or "").partition(_RETURNS)
    function.__doc__ = "\n\n".join([description.rstrip(), "\n".join(lines), heading + returned])
    function.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
