"""Ninefold from Python. Only these names are offered; all modules are internal: see docs/reference/compatibility.md."""

import importlib
from typing import TYPE_CHECKING, Any

from ninefold.release import __version__

if TYPE_CHECKING:
    from ninefold.errors import InputError, NinefoldError
    from ninefold_cli.library.client import Client
    from ninefold_cli.library.runs import Results, run_local

__all__ = ["Client", "InputError", "NinefoldError", "Results", "__version__", "run_local"]

_MODULES = {
    "Client": "ninefold_cli.library.client",
    "InputError": "ninefold.errors",
    "NinefoldError": "ninefold.errors",
    "Results": "ninefold_cli.library.runs",
    "run_local": "ninefold_cli.library.runs",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports a name on first use, so that no service loads the client."""
        if name not in _MODULES:
            raise AttributeError(f"module 'ninefold' has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)
