"""The allowed range of each numeric option, and the one place that checks it."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor

from talweg.errors import TalwegError, quoted


class Range(NamedTuple):
    """From 0 to `top`."""

    top: float
    closed: bool = False

    def check(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and value.numel() == 1:
            value = value.item()
        if isinstance(value, Real) and (
            0 <= float(value) < self.top or (self.closed and value == self.top)
        ):
            return
        allowed = f"[0, {self.top:g}{']' if self.closed else ')'}"
        raise TalwegError(f"{name} must be a number in {allowed}, not {quoted(value)}")


NOT_NEGATIVE, BELOW_ONE, UP_TO_ONE = Range(math.inf), Range(1), Range(1, closed=True)

_RANGES = {
    **dict.fromkeys(("lr", "eps", "weight_decay", "momentum", "r"), NOT_NEGATIVE),
    **dict.fromkeys(("lr_decay", "initial_accumulator_value"), NOT_NEGATIVE),
    **dict.fromkeys(("alpha", "rho", "dampening", "beta3"), UP_TO_ONE),
    "beta": BELOW_ONE,
}


def check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name in _RANGES:
            _RANGES[name].check(name, value)
    bits = options.get("state_bits", 32)
    if bits not in (32, 16, 8):
        raise TalwegError(f"state_bits must be 32, 16 or 8, not {quoted(bits)}")
    if bits != 32 and options.get("differentiable"):
        raise TalwegError(
            f"differentiable needs state_bits=32, not {bits}: rounding has no gradient"
        )
    if "betas" in options:
        betas = options["betas"]
        if not hasattr(betas, "__len__") or len(betas) != 2:
            raise TalwegError(f"betas must be two numbers in [0, 1), not {quoted(betas)}")
        for index, beta in enumerate(betas):
            BELOW_ONE.check(f"betas[{index}]", beta)
    if options.get("nesterov") and (options["momentum"] == 0 or options["dampening"] != 0):
        raise TalwegError(
            "nesterov needs a momentum above 0 and a dampening of 0, "
            f"not momentum={options['momentum']} and dampening={options['dampening']}"
        )
