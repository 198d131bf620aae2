"""A network's steps in PyTorch.

The backward pass is written out, into one flat gradient: at this size autograd and a tensor for
each layer would take a third of a step.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from talweg.compiling.rebinding import rebind
from talweg.losses.loss import Loss
from talweg.neural.blueprint import DEPTH, HANDED_OVER, WIDTH, Blueprint
from talweg.neural.embedding import add_embedding_gradient, embed
from talweg.torch import optimizers

OFFSET, TARGET, WEIGHT = -3, -2, -1
"""A batch has a line for each row: its positions, the scores below the network, and these."""

_DENSE = ("cuda",)
_JUDGED_ROWS, _DESIGN_CELLS = 2_048, 1 << 28
_ROUNDING = 1e-6  # Of a kink, which has no gradient.
_OPTIMIZERS: dict[str, Callable[..., Any]] = {
    "sgd": optimizers.SGD,
    "momentum": partial(optimizers.SGD, momentum=0.9),
    "nesterov": partial(optimizers.SGD, momentum=0.9, nesterov=True),
    "adagrad": optimizers.Adagrad,
    "adadelta": optimizers.Adadelta,
    "rmsprop": optimizers.RMSprop,
    "casgd": optimizers.CASGD,
    "adam": optimizers.Adam,
    "adamw": optimizers.Adam,
    "amsgrad": partial(optimizers.Adam, amsgrad=True),
    "adabelief": optimizers.AdaBelief,
    "diffgrad": optimizers.DiffGrad,
    "adadb": optimizers.Adadb,
}


def log(x: Tensor) -> Tensor:
    """Finite at 0, as the kernels' is."""
    return x.clamp(min=1e-37).log()


_ON_TENSORS = {
    "where": torch.where,
    "exp": torch.exp,
    "sqrt": torch.sqrt,
    "log": log,
    "log1p_of_fraction": torch.log1p,
}


@cache
def _derivatives(loss: Loss) -> Callable[..., tuple[Tensor, ...]]:
    return rebind(loss.derivatives, _ON_TENSORS)


def _product_type(device: str) -> torch.dtype:
    """bfloat16 where the processor multiplies it, three times as fast."""
    if device == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float32
    features = torch.cpu.get_capabilities()
    is_native = features.get("avx512_bf16") or features.get("amx_bf16")
    return torch.bfloat16 if is_native else torch.float32


class Learner:
    """Between two rounds, all that matters of it is its `weights`, `state` and `count`."""

    def __init__(self, blueprint: Blueprint, rule: str, decay: float, device: str) -> None:
        self._blueprint, self._columns = blueprint, blueprint.embedding.columns
        self._type, self._is_dense = _product_type(device), device in _DENSE
        self.weights = torch.zeros(blueprint.size, dtype=torch.float32, device=device)
        self.weights.grad = torch.zeros_like(self.weights)
        self._table, *self._layers = blueprint.split(self.weights)
        self._of_table, *self._of_layers = blueprint.split(self.weights.grad)
        self._basis, self._paces = map(self.weights.new_tensor, (blueprint.basis, blueprint.paces))
        self._usual = self.weights.new_tensor(blueprint.usual).unbind()
        self._vectors = torch.empty_like(self._table)
        self._rate = self.weights.new_zeros((), dtype=torch.float64)
        self._optimizer = _OPTIMIZERS[rule](
            [self.weights], self._rate, weight_decay=decay, decoupled_weight_decay=True
        )
        self._optimizer.step()  # At a rate of 0, so that its state exists.
        state = dict(self._optimizer.state[self.weights])
        self.count, self.state = state.pop("step", torch.zeros(())), list(state.values())
        self._graphs: dict[int, tuple[Tensor, torch.cuda.CUDAGraph]] = {}

    def step(self, batch: Tensor, rate: float) -> None:
        self._rate.fill_(rate)
        if not batch.is_cuda:
            self._step(batch)
        elif len(batch) in self._graphs:
            static, graph = self._graphs[len(batch)]
            static.copy_(batch)
            graph.replay()
        else:
            static, graph = batch.clone(), torch.cuda.CUDAGraph()
            self._step(static)  # Capturing takes no step.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._step(static)
            self._graphs[len(batch)] = static, graph

    def losses(self, rows: Tensor, factors: Sequence[float]) -> Tensor:
        """For each factor of the network's outputs, the rows' weighted losses."""
        size = _DESIGN_CELLS // len(self._table) if self._is_dense else _JUDGED_ROWS
        return torch.hstack([self._losses(batch, factors) for batch in torch.split(rows, size)])

    def _losses(self, batch: Tensor, factors: Sequence[float]) -> Tensor:
        outputs = self._forward(batch, self._design(batch))[0][-1]
        below, factor = batch[:, self._columns : OFFSET], batch.new_tensor(factors).double()
        scores = below + factor[:, None, None] * self._added(below, outputs)
        batch = batch.double()
        return self._derivatives(scores, batch)[0].sum(dim=-1) * batch[:, WEIGHT]

    def _added(self, below: Tensor, outputs: Tensor) -> Tensor:
        return outputs.add(below.clamp(*self._usual), alpha=-HANDED_OVER)

    def _step(self, batch: Tensor) -> None:
        design = self._design(batch)
        sums, units, layers = self._forward(batch, design)
        below = batch[:, self._columns : OFFSET]
        scores = below + self._added(below, sums[-1])
        gradient = self._derivatives(scores, batch)[1] * (batch[:, WEIGHT, None] / len(batch))
        gradient = gradient.to(self._type)
        for at in reversed(range(DEPTH)):
            self._of_layers[at][:-1] = units[at].T @ gradient
            self._of_layers[at][-1] = gradient.sum(dim=0)
            gradient = torch.ops.aten.silu_backward(gradient @ layers[at][:-1].T, sums[at])
        if design is None:
            table = self._of_table.zero_().numpy()
            add_embedding_gradient(batch.numpy(), self._columns, gradient.float().numpy(), table)
        else:
            self._of_table.copy_(design.T @ gradient)
        curves = self._blueprint.embedding.curves(self._of_table)
        curves.copy_(self._basis.mT @ curves)
        self._of_table[self._blueprint.embedding.first_level :] *= self._paces
        self._optimizer.step()

    def _forward(
        self, batch: Tensor, design: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """The sums before and after each layer, the units that it reads, and the layer itself."""
        embedding = self._blueprint.embedding
        curves, levels = embedding.curves, slice(embedding.first_level, None)
        torch.bmm(self._basis, curves(self._table), out=curves(self._vectors))
        torch.mul(self._paces, self._table[levels], out=self._vectors[levels])
        if design is None:
            total = batch.new_empty((len(batch), WIDTH))
            embed(batch.numpy(), self._columns, self._vectors.numpy(), total.numpy())
        else:
            total = design @ self._vectors.to(self._type)
        sums, units, layers = [total.to(self._type)], [], [x.to(self._type) for x in self._layers]
        for layer in layers:
            units.append(torch.nn.functional.silu(sums[-1]))
            sums.append(torch.addmm(layer[-1], units[-1], layer[:-1]))
        return sums, units, layers

    def _derivatives(self, scores: Tensor, batch: Tensor) -> tuple[Tensor, ...]:
        scaling = self._blueprint.scaling
        loss, targets = scaling.loss, batch[:, TARGET, None]
        scores = scores + batch[:, OFFSET, None]
        if loss.link == "softmax":
            labels = torch.arange(scores.shape[-1], device=scores.device)
            scores, targets = scores.log_softmax(dim=-1), (targets == labels).to(scores.dtype)
        return _derivatives(loss)(scores, targets, (scaling.parameter, _ROUNDING))

    def _design(self, batch: Tensor) -> Tensor | None:
        """On a GPU, each row's share of every vector. Two products then replace the lookups."""
        if not self._is_dense:
            return None
        positions = batch[:, : self._columns]
        places, shares = positions.long(), positions.frac().to(self._type)
        design = shares.new_zeros((len(batch), len(self._table)))
        return design.scatter_add_(1, places, 1 - shares).scatter_add_(1, places + 1, shares)
