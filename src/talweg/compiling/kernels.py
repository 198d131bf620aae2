"""numba kernels whose disk cache follows everything that went into them.

numba keys its cache on a function's name and its own file's date. So it misses edits to a callee
in another file, and confuses two builds of one function. Here the name holds a digest of both.

Kernels run without the GIL and without reference counts, whose atomic updates make threads fight
over a cache line. They therefore cannot allocate: callers pass in scratch space.
"""

import hashlib
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

from talweg.compiling import intrinsics
from talweg.compiling.disk_cache import enable_caching
from talweg.compiling.rebinding import Function, rebind

F = TypeVar("F", bound=Function)

INGREDIENT: Any = None
"""The value of a global that `specialise` replaces, such as a kernel's loss."""

# A function of these alone is inlined, since a call would stop its caller's loop from vectorising.
_SCALARS = {float, bool, tuple[float, ...], tuple[float, float, float]}

_built: dict[str, Function] = {}


def kernel(function: F) -> F:
    """Compile `function`, and the plain functions that it calls, when it is first called."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return specialise(function)(*arguments)

    return cast(F, call)


@cache
def _specialise(function: Function, **ingredients: Any) -> Function:
    return _jit(rebind(function, ingredients, partial(_jit, inner=True)), inner=False)


def specialise(function: F, **ingredients: Any) -> F:
    """A kernel of `function` in which the named globals, at any depth, have the given values."""
    return cast(F, _specialise(function, **ingredients))


def reorders_sums(function: F) -> F:
    """Allow the additions in this function to be reordered, so that its sums vectorise."""
    function.__dict__["reorders_sums"] = True
    return function


def _jit(function: Function, inner: bool) -> Function:
    function.__qualname__ = f"{function.__name__}_{_digest(function)}{'_inner' * inner}"
    if function.__qualname__ not in _built:
        dispatcher = numba.njit(
            nogil=True,
            error_model="numpy",
            fastmath={"contract", "reassoc"} if "reorders_sums" in vars(function) else {"contract"},
            forceinline=inner and set(function.__annotations__.values()) <= _SCALARS,
            _nrt=False,
            no_cfunc_wrapper=True,
            no_cpython_wrapper=inner,
        )(function)
        enable_caching(dispatcher)
        _built.setdefault(function.__qualname__, dispatcher)
    return _built[function.__qualname__]


def _digest(function: Function) -> str:
    files = [__file__, intrinsics.__file__, function.__code__.co_filename]
    parts = list(map(_file_digest, files))
    parts += [repr(getattr(hint, "_fields", "")) for hint in function.__annotations__.values()]
    for name, value in function.__globals__.items():
        if is_jitted(value):
            parts.append(value.py_func.__qualname__)
        elif isinstance(value, int | float | tuple):
            parts.append(f"{name}={value}")
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:12]


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
