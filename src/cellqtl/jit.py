"""The one way in which loops are compiled, and their cache on disk."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_OWN_IMPORT = re.compile(r"^(?:from|import) cellqtl\b([\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels release the GIL, so that our own threads run them in parallel."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # numba caches beside the source, or else in the user's cache. If neither can be written, each run compiles.
    with suppress(RuntimeError, OSError):
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


class _KernelFiles(CompileResultCacheImpl):
    """numba checks only a kernel's own module, but compiles other modules' constants and kernels into it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.digest = _digest_with_imports(Path(function.__code__.co_filename))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # In the name, since an index that is written to a full disk can point to the data of an earlier one.
        return f"{super().get_filename_base(fullname, abiflags)}-{self.digest}"


class _KernelCache(FunctionCache):
    """A cache that is damaged, full or unwritable costs a compilation, and never the run."""

    _impl_class = _KernelFiles

    def load_overload(self, argument_types: Any, target_context: Any) -> Any:
        try:
            found = super().load_overload(argument_types, target_context)
        except Exception:  # unpickling a damaged file can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None
        # Processes that compile for different types at the same time can be given one file.
        return found if found and found.signature.args == tuple(argument_types) else None

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        name = self._impl.filename_base.partition("-")[0]
        with suppress(OSError):
            for path in Path(self.cache_path).glob(f"{name}-*.nb[ic]"):
                if self._impl.digest not in path.name:
                    path.unlink()
        with suppress(Exception):  # it reads the index first, which may still be damaged
            super().save_overload(argument_types, compiled)


@cache
def _digest_with_imports(module: Path) -> str:
    """Of a module, and of all of cellqtl's that it imports, directly or through others."""
    found = {module}
    while further := {path for known in found for path in _digest_and_imports(known)[1]} - found:
        found |= further
    return hashlib.sha256(b"".join(sorted(_digest_and_imports(path)[0] for path in found))).hexdigest()[:16]


@cache
def _digest_and_imports(module: Path) -> tuple[bytes, list[Path]]:
    source = module.read_bytes()
    return hashlib.sha256(source).digest(), list(_imported_files(source.decode()))


def _imported_files(source: str) -> Iterator[Path]:
    for dotted, names in _OWN_IMPORT.findall(source):
        place = _PACKAGE.joinpath(*dotted.split("."))
        if place.is_dir():
            modules = (place / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names)])
            yield from filter(Path.exists, modules)
        else:
            yield place.with_suffix(".py")
