"""The optimizers. Those that `torch.optim` also has take its arguments, in its order.

`foreach`, `fused` and `capturable` change nothing: a step is always fused, and can be captured.
"""

from typing import Any

from torch.optim.optimizer import ParamsT, StateDict

from talweg.torch.fused import FusedOptimizer, Number, Options, given, in_use
from talweg.torch.state import State, complete


class SGD(FusedOptimizer):
    """`torch.optim.SGD`, fused: plain, with momentum, or with Nesterov's."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**given(locals()))

    def _rule_for(self, group: Options) -> str:
        if not in_use(group["momentum"]):
            return "sgd"
        if group["nesterov"]:
            return "nesterov"
        return "damped_momentum" if in_use(group["dampening"]) else "momentum"

    def _counts_steps(self, group: Options) -> bool:
        return self._rule_for(group) == "damped_momentum"

    def state_dict(self) -> StateDict:
        """Without the counts that only dampening needs, as torch's: a buffer tells as much."""
        saved = super().state_dict()
        for own, group in zip(self.param_groups, saved["param_groups"], strict=True):
            spec = self._spec(own)._replace(counts_steps=False)
            for param, key in zip(own["params"], group["params"], strict=True):
                if key in saved["state"] and not spec.for_weights(param.dtype).counts_steps:
                    saved["state"][key] = {
                        k: x for k, x in saved["state"][key].items() if k != "step"
                    }
        return saved


class Adagrad(FusedOptimizer):
    """`torch.optim.Adagrad`, fused."""

    rule = "slowing_adagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**given(locals()))

    def share_memory(self) -> None:
        """Move the sums to shared memory, for processes that train one model together."""
        for state in self._complete_all():
            state["sum"].share_memory_()

    def state_dict(self) -> StateDict:
        """With a sum for every parameter, used or not: torch 2.11's Adagrad expects them all."""
        self._complete_all()
        return super().state_dict()

    def _complete_all(self) -> list[State]:
        states = []
        for group in self.param_groups:
            for param in group["params"]:
                states.append(state := self.state[param])
                complete(state, param, self._spec(group), group["initial_accumulator_value"])
        return states


class Adadelta(FusedOptimizer):
    """`torch.optim.Adadelta`, fused."""

    rule = "adadelta"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        decoupled_weight_decay: bool = False,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**given(locals()))


class RMSprop(FusedOptimizer):
    """`torch.optim.RMSprop`, fused, with its centring and its momentum."""

    _optional_state = ("grad_avg", "momentum_buffer")

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**given(locals()))

    def _rule_for(self, group: Options) -> str:
        name = "centered_rmsprop" if group["centered"] else "rmsprop"
        return f"{name}_momentum" if in_use(group["momentum"]) else name


class Adam(FusedOptimizer):
    """`torch.optim.Adam`, fused, with AMSGrad."""

    _optional_state = ("max_exp_avg_sq",)
    _absent_in_torch = ()

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**given(locals()))

    def _rule_for(self, group: Options) -> str:
        return "amsgrad" if group["amsgrad"] else "adam"


class AdamW(Adam):
    """`torch.optim.AdamW`, fused: Adam with decoupled weight decay."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**given(locals()), decoupled_weight_decay=True)

    def _loaded_group(self, own: Options, saved: Options) -> dict[str, Any]:
        return {**super()._loaded_group(own, saved), "decoupled_weight_decay": True}


class _WithAdamsKeywords(FusedOptimizer):
    """Takes the keywords that `torch.optim.Adam` has beside its rule's own."""

    _absent_in_torch = ()

    def __init__(
        self,
        params: ParamsT,
        own: dict[str, Any],
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        state_bits: int = 32,
        backend: str = "auto",
    ) -> None:
        super().__init__(**own, **given(locals(), "own"))


class _LikeAdam(_WithAdamsKeywords):
    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **keywords: Any,
    ) -> None:
        super().__init__(params, given(locals(), "params", "keywords"), **keywords)


class AdaBelief(_LikeAdam):
    """Adam over the gradient's distance from its running mean, without rectification.

        v ← β2·v + (1 - β2)(g - m)² + eps

    From Zhuang and others, "AdaBelief Optimizer", NeurIPS 2020.
    """

    rule = "adabelief"


class DiffGrad(_LikeAdam):
    """Adam, slowed where the gradient is close to the one before it, `g1`.

        w ← w - lr · sigmoid(|g1 - g|) · m̂ / (√v̂ + eps)

    From Dubey and others, "diffGrad", IEEE TNNLS 2020.
    """

    rule = "diffgrad"


class Adadb(_WithAdamsKeywords):
    """Adam, slowed where a gradient changes sign and sped up a little where it does not.

    With `g1, g2, g3` the three gradients before `g`:

        s = sigmoid(|β3(g1 - g) + β3²(g2 - g1) + β3³(g3 - g2)|)
        w ← w - lr · (s if sign(g) ≠ sign(g1) else 1 + r·s) · m̂ / (√v̂ + eps)

    From Khan, Jawad and Khan, "Adadb: Adaptive Diff-Batch Optimization Technique for Gradient
    Descent", IEEE Access 2021. With `bf16_history`, the three old gradients are rounded to
    bfloat16, so a step moves 36 bytes for each weight in place of 44.

    Examples:
        >>> import torch
        >>> w = torch.zeros(1, requires_grad=True)
        >>> optimizer = Adadb([w], lr=0.1)
        >>> w.sum().backward()
        >>> optimizer.step()
        >>> round(w.item(), 6)
        -0.073086
    """

    rule = "adadb"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        beta3: float = 0.999,
        r: float = 0.1,
        bf16_history: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(params, given(locals(), "params", "keywords"), **keywords)


class CASGD(_WithAdamsKeywords):
    """The local rule of CASGD. Inside `Consensus(..., tau=10, drift=0.5)` it is the whole method.

        v ← β·v + (1 - β)g²
        w ← w - lr · g / √(eps + v)

    From Vaswani, "A Distributed Optimization Framework for Scalable Big Data Analytics Using
    Stochastic Gradient Descent".
    """

    rule = "casgd"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        beta: float = 0.9,
        eps: float = 1e-8,
        weight_decay: float = 0,
        **keywords: Any,
    ) -> None:
        super().__init__(params, given(locals(), "params", "keywords"), **keywords)
