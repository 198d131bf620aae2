"""Where and how a network computes, and the CUDA graphs that make small steps fast."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from talweg.errors import TalwegError, quoted
from talweg.experiments.cifar.recipes import chosen

Step = Callable[[Tensor], None]
EAGER_STEPS = 3
"""Before a capture. They let cuDNN choose kernels, and compilers and the optimizer allocate."""


@dataclass
class Machine:
    device: torch.device
    bf16: bool
    compiled: bool
    graphs: bool
    together: int = 1
    """How many trials share the device. Each has a machine, and so a stream, of its own."""

    def __str__(self) -> str:
        on_gpu = self.device.type == "cuda"
        parts = [
            torch.cuda.get_device_name(self.device) if on_gpu else "CPU",
            f"torch {torch.__version__}",
            "bf16" if self.bf16 else "float32",
        ]
        parts += ["compiled"] * self.compiled + ["CUDA graphs"] * self.graphs
        return ", ".join(parts + [f"{self.together} trials at a time"] * (self.together > 1))

    def autocast(self) -> torch.autocast:
        # A cached cast would be taken for a constant by a graph.
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def repeating(self, step: Step) -> Step:
        """The fastest way to call `step` many times, within `working`, on inputs of one shape."""
        return _Replayed(step, self._stream) if self.graphs else step

    def working(self) -> AbstractContextManager[Any]:
        """A stream that can be captured. It keeps no order with the work outside the block."""
        return torch.cuda.stream(self._stream) if self.graphs else nullcontext()

    def wait(self) -> None:
        """For all work outside `working`."""
        if self.graphs:
            torch.cuda.current_stream().synchronize()

    @cached_property
    def _stream(self) -> Any:
        return torch.cuda.Stream()  # type: ignore[no-untyped-call]


def find_device(name: str | None) -> torch.device:
    """The named device, or else the GPU if there is one. It becomes the current one."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cpu":
        return torch.device("cpu")
    gpus = {f"cuda:{index}": index for index in range(torch.cuda.device_count())}
    if name.startswith("cuda") and not gpus:
        raise TalwegError(f"--device {quoted(name)} needs a GPU, and this torch finds none")
    index = chosen("--device", name, {"cpu": -1, "cuda": 0} | gpus)
    torch.cuda.set_device(index)
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda", index)


def best_machine(
    device: torch.device, precision: str | None, compiled: bool, graphs: bool = True
) -> Machine:
    on_gpu = device.type == "cuda"
    if precision is None:
        bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        bf16 = chosen("--precision", precision, {"bf16": True, "float32": False})
    return Machine(device, bf16, compiled, graphs and on_gpu)


class _Replayed:
    """A step that runs eagerly at first, and from then on as one graph.

    The eager steps are real training and a capture runs nothing, so no state has to be rolled
    back: a new batch size just takes a new `_Replayed`.
    """

    def __init__(self, step: Step, stream: Any) -> None:
        self._step, self._stream = step, stream
        self._eager_steps = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, argument: Tensor) -> None:
        if self._eager_steps < EAGER_STEPS:
            self._eager_steps += 1
            self._step(argument)
            return
        self._captured = self._captured or self._capture(argument.clone())
        graph, its_argument = self._captured
        its_argument.copy_(argument)
        graph.replay()

    def _capture(self, argument: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # Freeing an older graph in mid-capture would spoil this one.
        try:
            # Relaxed, because the optimizer may allocate pinned memory for its table meanwhile.
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="relaxed"):
                self._step(argument)
        finally:
            if collecting:
                gc.enable()
        return graph, argument
