"""What the optimizers' tests share: the cases, the back ends and the oracles."""

import io
from typing import NamedTuple

import pytest
import torch

import talweg.torch

# One row here gives an optimizer every common test. The key is the rule that it must reach.
CASES = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "damped_momentum": ("SGD", {"momentum": 0.8, "dampening": 0.3}),
    "adagrad": ("Adagrad", {}),
    "slowing_adagrad": ("Adagrad", {"lr_decay": 0.2, "initial_accumulator_value": 0.3}),
    "adadelta": ("Adadelta", {}),
    "rmsprop": ("RMSprop", {}),
    "centered_rmsprop": ("RMSprop", {"centered": True, "alpha": 0.9}),
    "rmsprop_momentum": ("RMSprop", {"momentum": 0.7}),
    "centered_rmsprop_momentum": ("RMSprop", {"centered": True, "momentum": 0.7, "eps": 1e-3}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {}),
    "amsgrad": ("Adam", {"amsgrad": True}),
    "adabelief": ("AdaBelief", {}),
    "diffgrad": ("DiffGrad", {}),
    "adadb": ("Adadb", {}),
    "casgd": ("CASGD", {}),
}
NAMESAKES = [case for case, (name, _) in CASES.items() if hasattr(torch.optim, name)]
RATE = 0.1


class Equations(torch.optim.Optimizer):
    """The rules that torch lacks, as published, for float64 tensors."""

    def __init__(self, name, params, **options):
        usual = {"betas": (0.9, 0.999), "eps": 1e-8, "beta3": 0.999, "r": 0.1, "beta": 0.9}
        super().__init__(params, usual | {"weight_decay": 0, "maximize": False} | options)
        self.name = name

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                if w.grad is not None:
                    g = (-w.grad if group["maximize"] else w.grad) + group["weight_decay"] * w
                    w -= group["lr"] * self.direction(g, self.state[w], **group)

    def direction(self, g, state, betas, eps, beta3, r, beta, **_):
        t, m, v, g1, g2, g3 = state.get("held", (1, *[torch.zeros_like(g)] * 5))
        m = betas[0] * m + (1 - betas[0]) * g
        if self.name == "CASGD":
            v = beta * v + (1 - beta) * g**2
        elif self.name == "AdaBelief":
            v = betas[1] * v + (1 - betas[1]) * (g - m) ** 2 + eps
        else:
            v = betas[1] * v + (1 - betas[1]) * g**2
        state["held"] = t + 1, m, v, g, g1, g2
        adam = m / (1 - betas[0] ** t) / ((v / (1 - betas[1] ** t)).sqrt() + eps)
        s = (beta3 * (g1 - g) + beta3**2 * (g2 - g1) + beta3**3 * (g3 - g2)).abs().sigmoid()
        return {
            "CASGD": g / (eps + v).sqrt(),
            "AdaBelief": adam,
            "DiffGrad": adam * (g1 - g).abs().sigmoid(),
            "Adadb": adam * torch.where(g.sign() != g1.sign(), s, 1 + r * s),
        }[self.name]


def oracle(case, params, **options):
    name, own = CASES[case]
    options = {"lr": RATE} | own | options
    if case in NAMESAKES:
        return getattr(torch.optim, name)(params, **options)
    return Equations(name, params, **options)


def ours(case, params, **options):
    name, own = CASES[case]
    return getattr(talweg.torch, name)(params, **{"lr": RATE} | own | options)


class Place(NamedTuple):
    backend: str
    device: str

    def __str__(self):
        return "-".join(self)

    def tensors(self, shapes=((1100,), (3, 5), ()), dtype=torch.float32):
        """By default: whole blocks and a part of one, less than a vector, and a scalar."""
        draws = torch.Generator().manual_seed(0)
        return [torch.randn(shape, generator=draws).to(self.device, dtype) for shape in shapes]


NUMBA, PLAIN = Place("numba", "cpu"), Place("torch", "cpu")
HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
ON_GPU = [Place("triton", "cuda"), Place("torch", "cuda")]
PLACES = [NUMBA, PLAIN, *(ON_GPU if HAS_GPU else [Place("triton", "cpu")])]


def gradient(param, step, scale=1.0):
    """Seeded, with some exact zeros, and exact in every floating-point type."""
    draws = torch.Generator().manual_seed(1000 * step + param.numel())
    values = torch.randint(-24, 25, param.shape, generator=draws, device="cpu") / 8 * scale
    return values.to(param.device, param.dtype)


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def train(optimizers, steps, first=0, scale=1.0):
    for step in range(first, first + steps):
        for optimizer in optimizers:
            for param in params_of(optimizer):
                param.grad = gradient(param, step, scale)
            optimizer.step()


def doubles(params):
    return [param.detach().to("cpu", torch.float64, copy=True) for param in params]


def pair(case, place, params=None, **options):
    """Our optimizer over `params`, and the oracle over float64 copies."""
    params = place.tensors() if params is None else params
    expected = oracle(case, doubles(params), **options)
    return ours(case, params, backend=place.backend, **options), expected


def assert_agree(optimizer, expected, tolerance=3e-6):
    actual, wanted = doubles(params_of(optimizer)), doubles(params_of(expected))
    torch.testing.assert_close(actual, wanted, rtol=tolerance, atol=tolerance)


def snapshot(optimizer):
    states = [dict(optimizer.state.get(param, {})) for param in params_of(optimizer)]
    return torch.utils._pytree.tree_map(
        lambda x: x.detach().clone(), [params_of(optimizer), states]
    )


def through_a_file(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    file.seek(0)
    return torch.load(file, weights_only=True, map_location="cpu")


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
