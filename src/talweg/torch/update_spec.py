"""A rule together with its weight decay and its direction: the function that a back end runs."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from talweg.compiling.rebinding import rebind
from talweg.compiling.tracing import Program, Step, trace
from talweg.rules.updates import RULES, VARIANTS, Rule, decayed

Decay = Literal["none", "coupled", "decoupled"]


class UpdateSpec(NamedTuple):
    """What changes the code of a step. All else is a setting, which may change at any step."""

    name: str
    decay: Decay
    maximize: bool
    counts_steps: bool
    bf16_history: bool = False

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

    @property
    def narrow(self) -> tuple[str, ...]:
        """The keys of the state that is bfloat16 beside float32 arithmetic."""
        return self.state[-self.program.history :] if self.bf16_history else ()

    def settings(self, group: Mapping[str, Any]) -> list[Any]:
        """The learning rate, the weight decay and the rule's options: numbers or tensors."""
        if "betas" in group:
            group = {**group, "beta1": group["betas"][0], "beta2": group["betas"][1]}
        return [group[name] for name in ("lr", "weight_decay", *self.rule.options)]

    def bind(self, operations: Mapping[str, Any]) -> Step:
        """The whole step, computed with a back end's `operations`."""
        update = rebind(self.rule.update, operations)

        def take_step(held: Sequence[Any], g: Any, step: Any, settings: Sequence[Any]) -> Any:
            (w, *state), (lr, weight_decay, *options) = held, settings
            if self.maximize:
                g = -g
            if self.decay == "coupled":
                g = g + weight_decay * w
            elif self.decay == "decoupled":
                w = decayed(w, lr, weight_decay)
            return update((w, *state), g, step, lr, tuple(options))

        return take_step


@cache
def _program(spec: UpdateSpec) -> Program:
    return trace(spec.bind, 1 + len(spec.rule.state), 2 + len(spec.rule.options))


@cache
def _state(spec: UpdateSpec) -> tuple[str, ...]:
    names, length = spec.rule.state, spec.program.history
    if length == 1:
        return names
    # Checkpoints rely on this: step t's entry is in the slot numbered t % length.
    stem = names[-1].rpartition("_")[0]
    return *names[:-length], *(f"{stem}_ring_{slot}" for slot in range(length))
