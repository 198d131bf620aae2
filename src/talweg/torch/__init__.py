"""Fused drop-in optimizers, a growing batch size and consensus across ranks, for PyTorch."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ModuleNotFoundError(
        "talweg.torch needs PyTorch: pip install 'talweg[torch]'", name="torch"
    )

from talweg.torch.consensus import Consensus
from talweg.torch.optimizers import (
    CASGD,
    SGD,
    AdaBelief,
    Adadb,
    Adadelta,
    Adagrad,
    Adam,
    AdamW,
    DiffGrad,
    RMSprop,
)
from talweg.torch.sampler import GrowingBatchSampler

__all__ = [
    "CASGD",
    "SGD",
    "AdaBelief",
    "Adadb",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Consensus",
    "DiffGrad",
    "GrowingBatchSampler",
    "RMSprop",
]
