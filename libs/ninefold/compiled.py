"""Loops that numba compiles, for work that does not vectorise."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compiles a function on first use. It releases the interpreter's lock, so that a worker's heartbeat goes on."""
    try:
        return cast(Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))
    except RuntimeError:  # no folder for the cache can be written
        return cast(Function, numba.njit(function, nogil=True, error_model="numpy"))


def inlined(function: Function) -> Function:
    return cast(Function, numba.njit(function, forceinline=True, error_model="numpy"))
