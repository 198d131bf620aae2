"""numba kernels whose disk cache follows everything that went into them.

numba keys its cache on a function's name and its own file's date. So it misses edits to a callee
in another file, and confuses two builds of one function. Here the name holds a digest of both.

Kernels run without the GIL and without reference counts, whose atomic updates make threads fight
over a cache line. They therefore cannot allocate: callers pass in scratch space.
"""

import hashlib
import inspect
import sys
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted

from talweg.compiling import intrinsics, short_vectors
from talweg.compiling.disk_cache import enable_caching
from talweg.compiling.rebinding import Function, rebind

F = TypeVar("F", bound=Function)

INGREDIENT: Any = None
"""The value of a global that `specialise` replaces, such as a kernel's loss."""

# A function of these alone is inlined, since a call would stop its caller's loop from vectorising.
_SCALARS = {float, bool, tuple[float, ...], tuple[float, float, float]}

_SOURCES = "".join(map(inspect.getsource, (intrinsics, short_vectors, sys.modules[__name__])))
_TOOLS = hashlib.sha256(_SOURCES.encode()).hexdigest()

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


def inlined(function: F) -> F:
    """For one that mostly calls others. By itself, it would compile their code once more."""
    function.__dict__["inlined"] = True
    return function


def called_from_c(function: F) -> F:
    """Give this function's kernel a C entry point, for `c_address`, instead of a Python one."""
    function.__dict__["called_from_c"] = True
    return function


def c_address(specialised: Any, signature: str) -> int:
    """Compile or load a kernel that is `called_from_c`, and return its function pointer."""
    specialised.compile(signature)
    [compiled] = specialised.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)


def _jit(function: Function, inner: bool) -> Function:
    function.__qualname__ = f"{function.__name__}_{_digest(function)}{'_inner' * inner}"
    if function.__qualname__ not in _built:
        dispatcher = numba.njit(
            nogil=True,
            error_model="numpy",
            fastmath={"contract", "reassoc"} if "reorders_sums" in vars(function) else {"contract"},
            forceinline=inner and set(function.__annotations__.values()) <= _SCALARS,
            inline="always" if "inlined" in vars(function) else "never",
            _nrt=False,
            no_cfunc_wrapper="called_from_c" not in vars(function),
            no_cpython_wrapper=inner or "called_from_c" in vars(function),
        )(function)
        enable_caching(dispatcher)
        _built.setdefault(function.__qualname__, dispatcher)
    return _built[function.__qualname__]


def _digest(function: Function) -> str:
    """Of the code as it was imported. Its file may have changed since."""
    code = function.__code__
    parts: list[Any] = [_TOOLS, code.co_code, code.co_consts, code.co_names, vars(function).keys()]
    parts += [getattr(hint, "_fields", "") for hint in function.__annotations__.values()]
    for value in function.__globals__.values():
        if is_jitted(value):
            parts.append(value.py_func.__qualname__)
        elif isinstance(value, int | float | tuple | np.ndarray):
            parts.append(np.array(value).tolist())
        elif hasattr(value, "made_from"):  # An intrinsic that was generated at run time.
            parts.append(value.made_from)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
