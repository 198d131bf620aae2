"""The three ways to run a spec: numba on the CPU, Triton on CUDA, and plain torch anywhere.

The first two read a `table`. Plain torch is `foreach`, or else `plain` a tensor at a time.
"""

import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec

from talweg.errors import TalwegError, TalwegWarning
from talweg.torch.backends.table import Backend, Kind

NAMES = ("auto", "numba", "triton", "torch")


@cache
def choose(wanted: str, kind: Kind) -> Backend | None:
    """The fused back end for tensors of this kind, or None for plain operations."""
    if wanted == "torch":
        return None
    name = wanted if wanted != "auto" else "triton" if kind.device.type == "cuda" else "numba"
    obstacle: str | None = f"{name} is not installed"
    if find_spec(name):
        backend = import_module(f"{__name__}.{'gpu' if name == 'triton' else 'cpu'}")
        obstacle = backend.obstacle(kind)
        if obstacle is None:
            return backend
    if wanted != "auto":
        raise TalwegError(f"backend={wanted!r} cannot be used: {obstacle}")
    message = f"the optimizer uses plain torch operations, which are slower: {obstacle}"
    warnings.warn(message, TalwegWarning, stacklevel=1)
    return None
