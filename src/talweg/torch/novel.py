"""The optimizers that `torch.optim` lacks."""

from typing import Any

from torch.optim.optimizer import ParamsT

from talweg.torch.fused import FusedOptimizer, Number, given


class _Novel(FusedOptimizer):
    """Takes the keywords that `torch.optim.Adam` has beside its rule's own."""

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
        backend: str = "auto",
    ) -> None:
        super().__init__(**own, **given(locals(), "own"))


class _LikeAdam(_Novel):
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


class Adadb(_Novel):
    """Adam, slowed where a gradient changes sign and sped up a little where it does not.

    With `g1, g2, g3` the three gradients before `g`:

        s = sigmoid(|β3(g1 - g) + β3²(g2 - g1) + β3³(g3 - g2)|)
        w ← w - lr · (s if sign(g) ≠ sign(g1) else 1 + r·s) · m̂ / (√v̂ + eps)

    From Khan, Jawad and Khan, "Adadb: Adaptive Diff-Batch Optimization Technique for Gradient
    Descent", IEEE Access 2021. With `bf16_history`, the three old gradients are rounded to
    bfloat16, so a step moves 36 bytes for each weight in place of 44.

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


class CASGD(_Novel):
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
