import importlib

import numpy as np
import pytest
import torch
from optimizer_cases import PLACES


@pytest.fixture(params=PLACES, ids=str)
def place(request, monkeypatch):
    """Each back end of the optimizers, on each device that it can use here."""
    if request.param == ("triton", "cpu"):
        triton = pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        kernels = importlib.import_module("talweg.torch.backends.gpu_kernels")
        if isinstance(kernels.update, triton.JITFunction):  # An earlier test imported it.
            importlib.reload(kernels)
        monkeypatch.setattr(triton.language, "max", triton.jit(triton.language.max.fn))  # Likewise.
    with np.errstate(all="ignore"):  # The interpreter also computes in lanes that are masked off.
        yield request.param


@pytest.fixture(autouse=True)
def one_thread_for_narrow_networks(request):
    """On several threads, torch's channels_last convolutions overrun memory below 16 channels."""
    threads = torch.get_num_threads()
    if request.path.name.startswith("test_reproduce"):
        torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
