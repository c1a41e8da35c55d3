"""The one way in which loops are compiled, and their cache on disk. numba has no type stubs, hence the `Any`."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., object])

_PACKAGE = Path(__file__).parent
_CELLQTL_IMPORT = re.compile(r"^(?:from|import) cellqtl\b([\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function with numba on its first use, and cache the result on disk.

    A kernel releases the GIL, so that threads run it in parallel. It does not check bounds, and dividing by zero gives
    infinity or NaN, as in NumPy.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # numba caches beside the source, or else in the user's cache. If neither can be written, each run compiles.
    with suppress(RuntimeError, OSError):
        compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


class _KernelFiles(CompileResultCacheImpl):
    """Names a kernel's cache files by a digest of all the source that it can depend on.

    numba checks only the kernel's own module, but compiles other modules' constants and kernels into it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.digest = _digest_with_imports(Path(function.__code__.co_filename))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        # The digest goes in the name, since an index that is written to a full disk can point to older data.
        return f"{super().get_filename_base(fullname, abiflags)}-{self.digest}"


class _KernelCache(FunctionCache):
    """A cache that is damaged, full or unwritable costs a compilation, and never the run."""

    _impl_class = _KernelFiles

    def load_overload(self, argument_types: Any, target_context: Any) -> Any:
        try:
            # numba would first import all that it can compile, for a tenth of a second. This needs only its runtime.
            rtsys.initialize(target_context)
            compiled = self._load_overload(argument_types, target_context)
        except Exception:  # unpickling a damaged file can raise nearly anything
            with suppress(OSError):
                self.flush()
            return None
        # Processes that compile for different types at the same time can be given one file.
        return compiled if compiled and compiled.signature.args == tuple(argument_types) else None

    def save_overload(self, argument_types: Any, compiled: Any) -> None:
        name = self._impl.filename_base.partition("-")[0]
        with suppress(OSError):  # what was compiled from earlier source is never needed again
            for path in Path(self.cache_path).glob(f"{name}-*.nb[ic]"):
                if self._impl.digest not in path.name:
                    path.unlink()
        with suppress(Exception):  # it reads the index first, which may still be damaged
            super().save_overload(argument_types, compiled)


@cache
def _digest_with_imports(module: Path) -> str:
    """A digest of a module's source, and of every cellqtl module that it imports, directly or through others."""
    modules = {module}
    while further := {path for known in modules for path in _digest_and_imports(known)[1]} - modules:
        modules |= further
    return hashlib.sha256(b"".join(sorted(_digest_and_imports(path)[0] for path in modules))).hexdigest()[:16]


@cache
def _digest_and_imports(module: Path) -> tuple[bytes, list[Path]]:
    source = module.read_bytes()
    return hashlib.sha256(source).digest(), list(_imported_files(source.decode()))


def _imported_files(source: str) -> Iterator[Path]:
    """The files of the cellqtl modules that this source imports at its top level."""
    for dotted, names in _CELLQTL_IMPORT.findall(source):
        path = _PACKAGE.joinpath(*dotted.split("."))
        if path.is_dir():
            modules = (path / f"{name}.py" for name in ["__init__", *re.findall(r"\w+", names)])
            yield from filter(Path.exists, modules)
        else:
            yield path.with_suffix(".py")
