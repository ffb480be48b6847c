"""Finds the compiled code, which the full package has and the pure Python one lacks."""

import functools
import importlib.machinery
import importlib.util
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).absolute().parent / "bundle" / "bin"
PROGRAM = _FOLDER / "moegate"


def is_installed() -> bool:
    return PROGRAM.exists()


@functools.cache
def extension() -> Any:
    """Returns the extension module. embedded/python/*_methods.cc describe its functions."""
    if not is_installed():
        raise ImportError(
            "running experts in this process needs moegate's compiled code, and this is the pure "
            "Python package; install the one at the root of the repository: pip install '.[serve]'"
        )
    loader = importlib.machinery.ExtensionFileLoader("extension", str(_FOLDER / "extension.so"))
    spec: Any = importlib.util.spec_from_loader(loader.name, loader)
    module = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def new_threads(count: int | None = None) -> Any:
    """Starts compute threads, by default one for each core that this process may use."""
    return extension().new_threads(extension().host()[0] if count is None else count)


def available_memory() -> int:
    """Returns the bytes that can be allocated without swapping or passing a container's limit."""
    return int(extension().host()[1])
