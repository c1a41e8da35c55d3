"""Settings of the whole process, which shorten a command. The library leaves those to its caller."""

import atexit
import gc
import importlib.util
import os
import sys


def prepare_process() -> None:
    """Call this before anything numerical is imported."""
    # Otherwise NumPy starts a thread per core of the machine, which we never use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects that live to the end; searching them for garbage, also at exit, slows a short run.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # SciPy copies all of NumPy's names, and would so import these two large packages without using them.
    for name in ("f2py", "testing"):
        _import_on_first_use("numpy", name)


def _import_on_first_use(package: str, name: str) -> None:
    spec = importlib.util.find_spec(f"{package}.{name}")
    if spec and spec.loader and spec.name not in sys.modules:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(sys.modules[package], name, module)
