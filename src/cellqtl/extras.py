"""Optional dependencies."""

from importlib.util import find_spec

from cellqtl.errors import InputError


def require_extra(extra: str, *, module: str, purpose: str) -> None:
    """Raise an `InputError` unless the module is installed. It is not imported, since that can take many seconds."""
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the module {module}, which is not installed. "
            f"In your clone of cellqtl, run: pip install '.[{extra}]'"
        )
