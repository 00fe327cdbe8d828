"""Loads job code. For a small job, that is most of what a worker does."""

import gc
import importlib
import sys
from types import ModuleType


class _WithoutPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def load(module: str) -> ModuleType:
    """Arrow looks for pandas once, and loads it if it can. No stage needs it, but a user's module may import it."""
    if module in sys.modules:
        return importlib.import_module(module)
    finder = _WithoutPandas()
    sys.meta_path = [finder, *sys.meta_path]
    gc.disable()  # imports make many objects, and no garbage
    try:
        loaded = importlib.import_module(module)
        importlib.import_module("pyarrow").array([0])
        return loaded
    except OSError as error:  # as torch raises for a shared library that it lacks
        raise ImportError(str(error)) from None
    finally:
        sys.meta_path = [one for one in sys.meta_path if one is not finder]
        gc.freeze()
        gc.enable()
