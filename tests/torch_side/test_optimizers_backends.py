"""Which back end runs, what it compiles, and what only a GPU can show."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from optimizer_cases import (
    CASES,
    NUMBA,
    ON_GPU,
    RATE,
    assert_agree,
    doubles,
    gradient,
    needs_gpu,
    oracle,
    ours,
    pair,
    params_of,
    train,
)

from talweg import TalwegError, TalwegWarning
from talweg.compiling.tracing import trace
from talweg.rules import RULES, Rule
from talweg.rules.operations import power, where
from talweg.torch import AdaBelief, backends, fused
from talweg.torch.backends import cpu, foreach, plain
from talweg.torch.foreach_group import ForeachGroup
from talweg.torch.update_spec import UpdateSpec


def run(script, **environment):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"} | environment
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_default_is_fused_and_a_schedule_keeps_its_plan(device):
    weights = torch.ones(2, 3, 2, 2, device=device).contiguous(memory_format=torch.channels_last)
    optimizer = ours("adadb", [weights], weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    with (
        mock.patch.object(ForeachGroup, "gather") as take_step,
        mock.patch.object(fused, "Plan", wraps=fused.Plan) as plan,
    ):
        for step in range(4):
            train([optimizer], 1, step)
            schedule.step()
    assert (take_step.call_count, plan.call_count) == (0, 1)


def test_a_back_end_that_cannot_run_is_an_error_if_named_and_a_warning_if_not():
    backends.choose.cache_clear()
    with mock.patch.object(cpu, "obstacle", return_value="a reason"):
        with pytest.raises(TalwegError, match="backend='numba' cannot be used: a reason"):
            train(pair("adam", NUMBA), 1)
        optimizers = pair("adam", NUMBA._replace(backend="auto"))
        with pytest.warns(TalwegWarning, match="slower: a reason"):
            train(optimizers, 2)
    backends.choose.cache_clear()
    assert_agree(*optimizers)


def test_adadbs_history_is_a_ring_with_one_write_a_step(place):
    [param] = params = place.tensors([(5,)])
    optimizer = ours("adadb", params, backend=place.backend)
    train([optimizer], 5, first=1)
    for step in (3, 4, 5):
        assert optimizer.state[param][f"grad_ring_{step % 3}"].equal(gradient(param, step))


def test_a_rule_that_branches_is_refused():
    with pytest.raises(TypeError, match="use `where`"):
        trace(lambda _: lambda held, g, step, settings: [g if step > 1 else -g], 1, 0)


def test_what_a_tensor_shares_is_computed_once():
    program = UpdateSpec("adadb", "none", False, True).program
    assert [x.operation for x in program.once].count("power") == 2
    assert "power" not in [x.operation for x in program.each]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nesterov", "mul_ add_ add add_"),
        ("adam", "lerp_ mul_ addcmul_ mul sqrt_ add_ addcdiv_"),
    ],
)
def test_plain_operations_are_joined_and_in_place(name, expected):
    *_, calls = foreach.translated(UpdateSpec(name, "none", False, True))
    assert [call.function + "_" * call.in_place for call in calls] == expected.split()


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_a_new_rule_needs_only_its_function_and_its_name(backend, monkeypatch):
    def odd(held, g, step, lr, options):
        w, total = held
        total = where(step > 1, total, 1.0) + where(lr < g, g, 2 - g)
        return w - 1 / (lr + power(2.0, -total)), total

    monkeypatch.setitem(RULES, "odd", Rule(odd, ("total",), {}, 1.0, True))
    w, held = torch.zeros(1), (0.0, 0.0)
    optimizer = type("Odd", (AdaBelief,), {"rule": "odd"})([w], RATE, backend=backend)
    for step, g in enumerate([1.0, -1.0, 0.5], 1):
        w.grad = torch.tensor([g])
        optimizer.step()
        held = odd(held, g, step, RATE, ())
    assert w.item() == pytest.approx(held[0])


STEP = """
import sys
for name in ("duckdb", "pyarrow", "pyspark", "sklearn"):
    sys.modules[name] = None
import torch
from numba.core import event
import talweg.torch

with event.install_recorder("numba:compile") as compiled:
    for name in ("SGD", "Adagrad"):
        w = torch.zeros(1)
        w.grad = torch.tensor([4.0])
        getattr(talweg.torch, name)([w], lr=1.0).step()
        print(w.item())
print(len(compiled.buffer))
"""


def test_a_second_process_compiles_nothing_and_needs_no_compiler_or_table_library():
    train([ours(case, NUMBA.tensors()) for case in ("sgd", "adagrad")], 1)
    assert run(STEP, PATH="").split() == ["-4.0", "-1.0", "0"]


def test_a_missing_torch_gets_one_line():
    script = "import sys\nsys.modules['torch'] = None\ntry: import talweg.torch\n"
    script += "except ImportError as error: print(error)"
    assert run(script) == "talweg.torch needs PyTorch: pip install 'talweg[torch]'\n"


COMPILE = """
import json
from unittest import mock
import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from talweg.rules.updates import RULES, VARIANTS
from talweg.torch.backends import gpu, gpu_kernels
from talweg.torch.backends.table import Kind
from talweg.torch.update_spec import UpdateSpec

driver.set_active(mock.Mock(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
kinds = [(name, "float32", 32) for name in RULES | VARIANTS]
kinds += [("adadb", dtype, 32) for dtype in ("float16", "bfloat16", "float64")]
kinds += [("adadb", "float32", 8), ("adam", "bfloat16", 8), ("centered_rmsprop", "float64", 16)]
for name, dtype, bits in kinds:
    spec = UpdateSpec(name, "coupled", True, True, dtype == "float16", bits)
    kind = Kind(spec, torch.device("cpu"), dtype, dtype)
    for_advance, for_update = gpu.constants(kind)
    arrays = torch.zeros(1).long(), torch.zeros(1, dtype=getattr(torch, kind.precision))
    gpu_kernels.advance.warmup(*arrays, grid=(1,), **for_advance)
    code = gpu_kernels.update.warmup(*arrays, torch.zeros(1).int(), grid=(1,), **for_update).asm
    print(json.dumps([len(code["cubin"]) > 0, "ld.global.v" in code["ptx"]]))
"""


def test_every_rule_compiles_for_an_h100_with_wide_loads():
    pytest.importorskip("triton")
    results = [json.loads(line) for line in run(COMPILE).splitlines()]
    assert results == [[True, True]] * (len(CASES) + 6)


@needs_gpu
@pytest.mark.parametrize("where", ON_GPU, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_replaying_a_graph_advances_the_count_and_the_history(case, where):
    params, lr = where.tensors(), torch.tensor(RATE, device="cuda")
    expected, optimizer = (
        oracle(case, doubles(params)),
        ours(case, params, lr=lr, backend=where.backend),
    )
    train([optimizer, expected], 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    for step in range(1, 6):
        expected.param_groups[0]["lr"] = lr.fill_(RATE / step).item()
        for param in params:
            param.grad.copy_(gradient(param, step))
        graph.replay()
        train([expected], 1, step)
    train([optimizer, expected], 2, first=6)
    assert_agree(optimizer, expected)


@needs_gpu
@pytest.mark.parametrize("where", ON_GPU, ids=str)
@pytest.mark.parametrize("tensor_rate", [False, True])
def test_steps_never_wait_for_the_card_and_each_keeps_its_own_rate(where, tensor_rate):
    # So many tensors make a table that has to travel through pinned memory.
    for count in (2, 600) if where.backend == "triton" else (2,):
        optimizers = optimizer, expected = pair("adadb", where, where.tensors([(3,)] * count))
        rates = [torch.tensor(x, device="cuda") if tensor_rate else x for x in (0.5, 0.25)]
        for busy in (False, True):  # The first pass loads kernels and fills the allocators.
            train(optimizers, 1)
            torch.cuda._sleep(10**9)
            (slept := torch.cuda.Event()).record()
            for rate in rates:
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
            assert not (busy and slept.query())
            for rate in rates:
                expected.param_groups[0]["lr"] = float(rate)
                expected.step()
        assert_agree(optimizer, expected)


@needs_gpu
def test_state_follows_its_parameter_to_the_card_and_back():
    optimizers = pair("adadb", NUMBA._replace(backend="auto"))
    for turn, device in enumerate(["cpu", "cuda", "cpu"]):
        for param in params_of(optimizers[0]):
            param.data = param.data.to(device)
        train(optimizers, 2, first=2 * turn)
    assert_agree(*optimizers)


def test_a_capture_that_would_replay_wrongly_is_refused():
    fresh, on_the_host = (ours("adam", NUMBA.tensors(), lr=lr) for lr in (0.1, torch.tensor(0.1)))
    train([on_the_host], 1)
    with mock.patch.multiple(
        torch.cuda, is_initialized=lambda: True, is_current_stream_capturing=lambda: True
    ):
        with pytest.raises(TalwegError, match="take one step before capturing"):
            train([fresh], 1)
        with pytest.raises(TalwegError, match="must be on the GPU"):
            on_the_host.step()


@pytest.mark.parametrize("case", ["adadb", "damped_momentum", "slowing_adagrad"])
def test_plain_operations_work_with_a_count_and_a_rate_that_cannot_be_read(case):
    """As on a GPU, where they stay tensors."""
    optimizers = pair(case, NUMBA._replace(backend="torch"))
    with (
        mock.patch.object(plain, "_scalar", lambda x, _: torch.as_tensor(x, dtype=torch.float64)),
        mock.patch("talweg.torch.foreach_group.is_ordinary", return_value=False),
    ):
        train(optimizers, 5)
    assert_agree(*optimizers)
