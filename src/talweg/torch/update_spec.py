"""A rule together with its weight decay and its direction: the function that a back end runs."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import torch

from talweg.compiling.rebinding import rebind
from talweg.compiling.tracing import Program, Step, trace
from talweg.rules.operations import maximum
from talweg.rules.updates import RULES, SQUARES, VARIANTS, Rule, decayed
from talweg.torch.quantization import Format

Decay = Literal["none", "coupled", "decoupled"]

VARIANCE, SQUARE, MEAN = "variance", "square_avg", "grad_avg"
"""A centred rule subtracts the mean's square from the mean square. If each were rounded by itself,
the difference could be negative. So in few bits, that difference is what is stored."""


class UpdateSpec(NamedTuple):
    """What changes the code of a step. All else is a setting, which may change at any step."""

    name: str
    decay: Decay
    maximize: bool
    counts_steps: bool
    bf16_history: bool = False
    state_bits: int = 32

    @property
    def rule(self) -> Rule:
        return RULES.get(self.name) or VARIANTS[self.name]

    @property
    def program(self) -> Program:
        return _program(self)

    @property
    def state(self) -> tuple[str, ...]:
        """The keys of a parameter's state tensors, without `step`."""
        return _state(self)

    @property
    def keys(self) -> tuple[str, ...]:
        """With `step`, if it is counted."""
        return self.state + ("step",) * self.counts_steps

    def for_weights(self, dtype: torch.dtype) -> "UpdateSpec":
        """Stochastic rounding draws its noise from the count of steps."""
        rounds = dtype.itemsize == 2 or (self.state_bits < 32 and bool(self.state))
        return self._replace(counts_steps=True) if rounds else self

    def formats(self, weight_type: str) -> tuple[Format, ...]:
        """Of the weights, and then of each tensor of their state."""
        return _formats(self, weight_type)

    def settings(self, group: Mapping[str, Any]) -> list[Any]:
        """The learning rate, the weight decay and the rule's options: numbers or tensors."""
        if "betas" in group:
            group = {**group, "beta1": group["betas"][0], "beta2": group["betas"][1]}
        return [group[name] for name in ("lr", "weight_decay", *self.rule.options)]

    def bind(self, operations: Mapping[str, Any]) -> Step:
        """The whole step, computed with a back end's `operations`."""
        update = rebind(self.rule.update, operations)
        largest = operations.get("maximum") or rebind(maximum, operations)
        centred = [self.rule.state.index(x) for x in (SQUARE, MEAN)] if self.centres else []

        def take_step(held: Sequence[Any], g: Any, step: Any, settings: Sequence[Any]) -> Any:
            (w, *state), (lr, weight_decay, *options) = held, settings
            if self.maximize:
                g = -g
            if self.decay == "coupled":
                g = g + weight_decay * w
            elif self.decay == "decoupled":
                w = decayed(w, lr, weight_decay)
            if not centred:
                return update((w, *state), g, step, lr, tuple(options))
            square, mean = centred
            state[square] = state[square] + state[mean] * state[mean]
            w, *state = update((w, *state), g, step, lr, tuple(options))
            state[square] = largest(state[square] - state[mean] * state[mean], 0.0)
            return w, *state

        return take_step

    @property
    def centres(self) -> bool:
        return self.state_bits < 32 and MEAN in self.rule.state


@cache
def _program(spec: UpdateSpec) -> Program:
    return trace(spec.bind, 1 + len(spec.rule.state), 2 + len(spec.rule.options))


@cache
def _state(spec: UpdateSpec) -> tuple[str, ...]:
    names, length = spec.rule.state, spec.program.history
    if spec.centres:
        names = tuple(VARIANCE if name == SQUARE else name for name in names)
    if length == 1:
        return names
    # Checkpoints rely on this: step t's entry is in the slot numbered t % length.
    stem = names[-1].rpartition("_")[0]
    return *names[:-length], *(f"{stem}_ring_{slot}" for slot in range(length))


@cache
def _formats(spec: UpdateSpec, weight_type: str) -> tuple[Format, ...]:
    wide = "float64" if weight_type == "float64" else "float32"
    # Old gradients are only copied, so their rounding errors do not add up.
    copied = spec.state[-spec.program.history :] if spec.program.history > 1 else ()
    formats = [Format(weight_type, stochastic=weight_type != wide)]
    for name in spec.state:
        if spec.state_bits == 8:
            dtype = "uint8" if name in (*SQUARES, VARIANCE) else "int8"
        elif spec.state_bits == 16 or (spec.bf16_history and name in copied and wide == "float32"):
            dtype = "bfloat16"
        else:
            dtype = wide
        formats.append(Format(dtype, stochastic=dtype != wide and name not in copied))
    return tuple(formats)
