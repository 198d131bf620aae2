"""The table from which a fused kernel learns its work: a row of 64-bit cells for each tensor."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

from talweg.arrays import Integers
from talweg.torch.quantization import Format
from talweg.torch.update_spec import UpdateSpec

START, STOP = 0, 1
"""The tensor's range of blocks, counted through all rows."""
SIZE = 2
COUNTER = 3
"""The address of its float64 step count, or 0."""
STEP = 4
"""That count, which the kernel advances and copies here."""
SEED = 5
"""Gives each parameter its own noise for rounding."""
GRADIENT = 6
HELD = 7
"""The first of the addresses of the weights and their state. The settings follow, as float64."""


class Kind(NamedTuple):
    """What the rows of one table have in common."""

    spec: UpdateSpec
    device: torch.device
    weight_type: str
    gradient_type: str

    @property
    def precision(self) -> str:
        """Of the arithmetic."""
        return "float64" if self.weight_type == "float64" else "float32"

    @property
    def formats(self) -> tuple[Format, ...]:
        return self.spec.formats(self.weight_type)

    @property
    def first_setting(self) -> int:
        return HELD + len(self.spec.program.held)

    @property
    def width(self) -> int:
        return self.first_setting + len(self.spec.program.settings)


LateSetting = tuple[slice, int, torch.Tensor]
"""Rows, a column, and a value for them that must not leave its device."""
Launch = Callable[[list[LateSetting]], None]


class Backend(Protocol):
    BLOCK: int
    """The number of elements in a block."""

    def prepare(self, kind: Kind, table: Integers) -> Launch:
        """A function that takes one step, with the gradients and settings then in this table."""
