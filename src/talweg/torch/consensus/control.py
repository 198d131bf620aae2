"""Control variates (SCAFFOLD; Karimireddy and others, 2020), for ranks whose data differ.

Each step adds to the gradient what all ranks' mean gradient had over this rank's in the last round.
In a deep network that difference is partly stale by then, and all of it can do more harm than none.
So each tensor's correction is scaled by how well the one before predicted it: their squared cosine,
pooled over the ranks so that the corrections still cancel. It tends to 1 as training settles.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from talweg.torch.consensus.ranks import Ranks, Transfer, combined
from talweg.torch.state import state_type


class ControlVariates:
    def __init__(self) -> None:
        self.gradient_sums: dict[str, Tensor] = {}
        self.corrections: dict[str, Tensor] = {}
        self.trust: dict[str, float] = {}
        self._products: dict[str, Tensor] = {}

    def step(
        self, optimizer: Optimizer, params: Mapping[str, Tensor], closure: Callable[[], Any] | None
    ) -> Any:
        """Take the optimizer's step on corrected gradients, and leave `.grad` as it was."""
        raw: dict[str, Tensor | None] = {}

        @torch.no_grad()
        def correct() -> None:
            for name, param in params.items():
                raw[name] = param.grad
                if name in self.corrections and param.requires_grad:
                    corrected = self.trust[name] * self.corrections[name]
                    if param.grad is not None:
                        corrected += param.grad
                    param.grad = corrected.to((param if param.grad is None else param.grad).dtype)

        def restore() -> None:
            for name, gradient in raw.items():
                params[name].grad = gradient

        def evaluate(closure: Callable[[], Any]) -> Any:
            restore()
            loss = closure()
            correct()
            return loss

        try:
            if closure is None:
                correct()
            loss = optimizer.step(closure and partial(evaluate, closure))
        finally:
            restore()
        for name, gradient in raw.items():
            if gradient is not None:
                self._sum_for(name, params[name]).add_(gradient.detach())
        return loss

    def transfers(
        self, params: Mapping[str, Tensor], steps: int, share: float
    ) -> Iterator[Transfer]:
        """This rank's part of the mean gradients. The means set the next round's corrections."""
        previous, self.corrections = self.corrections, {}

        def receive(name: str, own: Tensor, mean: Tensor) -> None:
            new = self.corrections[name] = mean - own if steps else own
            old = previous.pop(name, new)
            pairs = [(new, old), (new, new), (old, old)]
            products = [torch.vdot(x.flatten(), y.flatten()).real for x, y in pairs]
            self._products[name] = share * torch.stack(products)

        for name, param in params.items():
            own = self._sum_for(name, param).div_(max(steps, 1))
            yield share * own, partial(receive, name, own)
        self.gradient_sums = {}

    def pool_trust(self, ranks: Ranks) -> None:
        """Add up the ranks' inner products of their new and old corrections."""
        names = sorted(self._products)
        if not names:
            return
        device = self._products[names[0]].device
        products = torch.stack([self._products.pop(name).to(device) for name in names])
        totals = combined(ranks.sum, products).tolist()
        for name, (across, new, old) in zip(names, totals, strict=True):
            self.trust[name] = max(across, 0) ** 2 / (new * old) if new * old else 0.0
            if new == 0:  # Or a parameter that has fallen out of use would go on taking steps.
                del self.corrections[name]

    def _sum_for(self, name: str, param: Tensor) -> Tensor:
        if name not in self.gradient_sums:
            self.gradient_sums[name] = torch.zeros_like(param, dtype=state_type(param))
        return self.gradient_sums[name]
