"""The base of every optimizer: all that `torch.optim.Optimizer` asks of a subclass."""

from collections.abc import Callable, Mapping
from itertools import chain, compress
from operator import attrgetter
from types import NoneType
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT, StateDict

from talweg.errors import TalwegError, listed, quoted
from talweg.torch import backends
from talweg.torch.options import check_options
from talweg.torch.plan import Group, Plan
from talweg.torch.state import State, exported, is_capturing, restored
from talweg.torch.update_spec import Decay, UpdateSpec

Number = float | Tensor
Options = Mapping[str, Any]


def given(arguments: Options, *others: str) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`, without the `others`."""
    return {name: x for name, x in arguments.items() if name not in ("self", "__class__", *others)}


def in_use(option: Number) -> bool:
    """A tensor counts whatever it holds, since reading it would stall a GPU."""
    return isinstance(option, Tensor) or option != 0


class FusedOptimizer(Optimizer):
    """What every optimizer takes, beside its rule's own options.

    Args:
        weight_decay: Adds that multiple of the weight to the gradient.
        decoupled_weight_decay: Shrinks the weight instead. `AdamW` always does.
        maximize: Climbs.
        differentiable: Lets autograd see the step, which then uses plain operations.
        state_bits: 32, 16 or 8, for each number of the state. A group may have its own.
        backend: "auto", "numba", "triton" or "torch".
        foreach: Accepted where `torch.optim` has it, and ignored. So are `fused` and `capturable`.
    """

    rule: ClassVar[str]
    """A key of `RULES` or `VARIANTS`. `_rule_for` may choose another for a group."""
    _optional_state: ClassVar[tuple[str, ...]] = ()
    """What a parameter lacks if it has taken no step since an option was turned on."""
    _absent_in_torch: ClassVar[tuple[str, ...]] = ("decoupled_weight_decay",)
    """Options that groups hold only if they are on. `torch.distributed.checkpoint` wants each key
    of a group in the checkpoint that it loads, which `torch.optim` may have written."""
    state_bits = 32

    def __init__(
        self, params: ParamsT, backend: str = "auto", state_bits: int = 32, **defaults: Any
    ) -> None:
        if backend not in backends.NAMES:
            raise TalwegError(
                f"backend must be one of {listed(backends.NAMES)}, not {quoted(backend)}"
            )
        check_options({**defaults, "state_bits": state_bits})
        defaults = {k: x for k, x in defaults.items() if k not in self._absent_in_torch or x}
        self.backend, self.state_bits = backend, state_bits
        self._plan: Plan | None = None
        self._captured: list[Plan] = []
        super().__init__(params, defaults)

    def _rule_for(self, group: Options) -> str:
        return self.rule

    def _counts_steps(self, group: Options) -> bool:
        return True

    def _spec(self, group: Options) -> UpdateSpec:
        coupled: Decay = "coupled" if in_use(group["weight_decay"]) else "none"
        return UpdateSpec(
            self._rule_for(group),
            "decoupled" if group.get("decoupled_weight_decay") else coupled,
            bool(group["maximize"]),
            self._counts_steps(group),
            bool(group.get("bf16_history")),
            int(group.get("state_bits", self.state_bits)),
        )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a gradient. Returns what `closure` returns."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        differentiable = self.defaults.get("differentiable", False)
        with torch.set_grad_enabled(differentiable):
            self._update("torch" if differentiable else self.backend)
        return loss

    def _update(self, backend: str) -> None:
        params, gradients, groups, settings = [], [], [], []
        for group in self.param_groups:
            active, found = _with_gradients(group["params"])
            params += active
            gradients += found
            spec, initial = self._spec(group), group.get("initial_accumulator_value", 0)
            groups.append(Group(spec, backend, initial, len(active)))
            settings.append(spec.settings(group))
        if capturing := is_capturing():
            _refuse_tensors_on_the_host(settings)
        plan, work = (
            self._plan,
            (gradients, settings, self.state, capturing or bool(self._captured)),
        )
        if not (plan and plan.covers(groups, params) and plan.run(*work)):
            everyone = chain.from_iterable(group["params"] for group in self.param_groups)
            seeds = {param: position for position, param in enumerate(everyone)}
            plan = Plan(groups, params, gradients, self.state, seeds)
            plan.run(*work)
            # Under capture, a plan's tensors get their contents only when the graph is replayed.
            self._plan = None if capturing else plan
        if capturing:
            self._captured.append(plan)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if isinstance(param_group, dict):
            own = {name: param_group.get(name, x) for name, x in self.defaults.items()}
            check_options(own | {"state_bits": param_group.get("state_bits", self.state_bits)})
        super().add_param_group(param_group)

    def state_dict(self) -> StateDict:
        def export(_: Optimizer, saved: StateDict) -> None:
            for own, group in zip(self.param_groups, saved["param_groups"], strict=True):
                spec = self._spec(own)
                for param, key in zip(own["params"], group["params"], strict=True):
                    if key in saved["state"]:
                        saved["state"][key] = exported(saved["state"][key], param, spec)

        with torch.no_grad(), self.register_state_dict_post_hook(export, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Load what this optimizer saved, or its namesake in `torch.optim`, at any width."""
        states: dict[Tensor, State] = {}

        def take_states(_: Optimizer, saved: StateDict) -> StateDict:
            groups, others = [], dict(saved["state"])
            for own, group in zip(self.param_groups, saved["param_groups"], strict=False):
                groups.append(group := self._loaded_group(own, group))
                for param, key in zip(own["params"], group["params"], strict=False):
                    if key in others:
                        entry, spec = others.pop(key), self._spec(group)
                        states[param] = restored(entry, param, spec, self._optional_state)
            groups += saved["param_groups"][len(groups) :]
            return {**saved, "state": others, "param_groups": groups}

        # Hooks, so that the user's own hooks see the real state, both before and after.
        with (
            torch.no_grad(),
            self.register_load_state_dict_pre_hook(take_states),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(states), True),
        ):
            super().load_state_dict(state_dict)

    def _loaded_group(self, own: Options, saved: Options) -> dict[str, Any]:
        """Options that the checkpoint lacks keep their values, and so does `state_bits`."""
        names = *self.defaults, *self._absent_in_torch
        group = {**{name: own[name] for name in names if name in own}, **saved}
        group.pop("state_bits", None)
        return group | {name: own[name] for name in own.keys() & {"state_bits"}}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "backend": self.backend, "state_bits": self.state_bits}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._plan = None
        self.__dict__.setdefault("_captured", [])


def _with_gradients(params: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    gradients = list(map(attrgetter("grad"), params))
    if NoneType not in map(type, gradients):
        return params, gradients
    present = [gradient is not None for gradient in gradients]
    return list(compress(params, present)), list(compress(gradients, present))


def _refuse_tensors_on_the_host(settings: list[list[Any]]) -> None:
    if any(isinstance(x, Tensor) and x.is_cpu for group in settings for x in group):
        raise TalwegError(
            "in a CUDA graph, a tensor lr or option must be on the GPU: "
            "replays would not see it change on the CPU"
        )
