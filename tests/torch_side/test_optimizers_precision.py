"""Stochastic rounding, and state in 16 and 8 bits."""

import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from optimizer_cases import (
    CASES,
    NUMBA,
    ON_GPU,
    PLAIN,
    assert_identical,
    doubles,
    gradient,
    needs_gpu,
    oracle,
    ours,
    params_of,
    snapshot,
    through_a_file,
    train,
)
from torch.testing._internal.two_tensor import TwoTensor

from talweg.torch import storage
from talweg.torch.quantization import Format

SIXTEEN = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


def widened(optimizer, case):
    """Its state, as an optimizer of 32 bits loads it."""
    wide = ours(case, params_of(optimizer))
    wide.load_state_dict(optimizer.state_dict())
    return [wide.state[param] for param in params_of(wide)]


def state_bytes(state_dict):
    return sum(x.nbytes for entry in state_dict["state"].values() for x in entry.values())


def relative_error(optimizer, expected, start):
    """Of the whole move from `start`."""
    actual, wanted, start = (
        torch.cat([x.flatten() for x in doubles(some)])
        for some in (params_of(optimizer), params_of(expected), start)
    )
    return (actual - wanted).norm() / (wanted - start).norm()


@SIXTEEN
def test_a_narrow_weight_becomes_one_of_its_two_neighbours(dtype, place):
    [narrow] = place.tensors([(1100,)], dtype)
    narrow[:3] = torch.tensor([torch.inf, torch.nan, 0])
    wide = narrow.float()
    optimizers = [ours("adadb", [x], backend=place.backend) for x in (narrow, wide)]
    for step in range(3):
        train(optimizers, 1, step)
        nearest = wide.to(dtype)
        beyond = nearest.nextafter(((wide - nearest).sign() * 1e4).to(dtype))
        assert ((narrow == nearest) | (narrow == beyond))[2:].all()
        assert narrow[0] == torch.inf and narrow[1].isnan()
        wide.copy_(narrow)
    torch.testing.assert_close(optimizers[0].state[narrow], optimizers[1].state[wide])


@SIXTEEN
@pytest.mark.parametrize("where", [NUMBA, PLAIN], ids=str)
def test_steps_far_below_the_last_bit_add_up_as_independent_coin_flips(dtype, where):
    w, steps, rate = torch.ones(200_000, dtype=dtype), 100, 1e-4
    w.grad, optimizer = torch.ones_like(w), ours("sgd", [w], lr=rate, backend=where.backend)
    for _ in range(steps):
        optimizer.step()
    gap = torch.finfo(dtype).eps / 2
    moves, probability = (1 - w.double()) / gap, rate / gap
    assert moves.mean() == pytest.approx(steps * probability, rel=0.01)
    assert moves.var() == pytest.approx(steps * probability * (1 - probability), rel=0.1)


def test_the_noise_depends_on_the_parameter_and_the_step_alone(place):
    def run(backend, seed, others_have_gradients):
        torch.manual_seed(seed)
        params = [torch.ones(11, 100, dtype=torch.bfloat16, device=place.device).T for _ in "ab"]
        optimizer = ours("sgd", params, lr=2**-11, backend=backend)
        for param in params[not others_have_gradients :]:
            param.grad = torch.ones_like(param)
        for _ in range(3):
            optimizer.step()
        return params

    first, second = run(place.backend, 0, True)
    assert_identical(second, run("torch", 1, False)[1])
    assert not first.equal(second)


@pytest.mark.parametrize("case", CASES)
def test_8_bits_follow_the_oracle_and_resume_bit_for_bit(case, place):
    start = place.tensors([(1100,), (3, 5), (), (0,)])
    expected = oracle(case, doubles(start))
    whole = ours(case, copy.deepcopy(start), state_bits=8, backend=place.backend)
    train([whole, expected], 3)
    resumed = ours(case, copy.deepcopy(params_of(whole)), state_bits=8, backend=place.backend)
    resumed.load_state_dict(through_a_file(whole.state_dict()))
    train([whole, resumed, expected], 2, first=3)
    assert_identical(snapshot(resumed), snapshot(whole))
    assert relative_error(whole, expected, start) < 0.05


@pytest.mark.parametrize(("bits", "tolerance"), [(16, 0.005), (8, 0.05)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("case", ["adadb", "centered_rmsprop_momentum"])
def test_narrow_state_beside_either_precision(case, dtype, bits, tolerance, place):
    start = place.tensors(dtype=dtype)
    optimizer = ours(case, copy.deepcopy(start), state_bits=bits, backend=place.backend)
    train([optimizer, expected := oracle(case, doubles(start))], 5, scale=1.001)
    assert 0 < relative_error(optimizer, expected, start) < tolerance


def test_every_back_end_writes_the_same_codes_and_leaves_its_neighbours_alone(place):
    def run(backend):
        [buffer] = place.tensors([(2400,)], torch.bfloat16)
        params = [buffer[1:1090], buffer[1100:1250].view(10, 15).T, buffer[1280:2304]]
        # With powers of two, no back end's arithmetic rounds.
        optimizer = ours("momentum", params, lr=0.125, momentum=0.5, state_bits=8, backend=backend)
        train([optimizer], 4)
        return buffer, snapshot(optimizer)

    assert_identical(run(place.backend), run("torch"))


@needs_gpu
@pytest.mark.parametrize("where", ON_GPU, ids=str)
@pytest.mark.parametrize("bits", [16, 8])
def test_a_graph_that_fills_the_card_writes_the_codes_of_the_cpu(bits, where):
    options = {"lr": 0.125, "momentum": 0.5, "state_bits": bits}
    optimizer, expected = (
        ours("momentum", x.tensors([(2**22 + 70,)], torch.bfloat16), backend=x.backend, **options)
        for x in (where, NUMBA)
    )
    train([optimizer], 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        optimizer.step()
    [param] = params_of(optimizer)
    for step in range(1, 5):
        param.grad.copy_(gradient(param, step, 2.0**step))  # So the scales change too.
        graph.replay()
    for step in range(5):
        train([expected], 1, step, 2.0**step)
    actual, wanted = snapshot(optimizer), snapshot(expected)
    torch.testing.assert_close(actual, wanted, rtol=0, atol=0, check_device=False)


@given(st.integers(1, 200), st.integers(-100, 100), st.sampled_from(["int8", "uint8"]))
def test_a_code_has_three_bits_of_mantissa_and_survives_another_encoding(size, exponent, dtype):
    draws = torch.Generator().manual_seed(size)
    x = 2 ** (exponent + 14 * torch.rand(size, generator=draws))
    x = x * torch.randint(-1, 2, (size,), generator=draws) if dtype == "int8" else x
    stored = storage.encoded(x, Format(dtype), x)
    decoded = storage.decoded(stored, x)
    mantissa, power = torch.frexp(x)
    nearest = torch.ldexp(mantissa.to(torch.float8_e4m3fn).float(), power)
    tied = mantissa * 16 % 1 == 0.5
    assert_identical(decoded[~tied], nearest[~tied])
    assert_identical(storage.decoded(storage.encoded(decoded, Format(dtype), x), x), decoded)


@pytest.mark.parametrize("bits", [16, 8])
def test_a_slow_average_neither_sticks_nor_drifts(bits):
    w = torch.zeros(10_000)
    optimizer = ours("adam", [w], state_bits=bits)
    for size, steps in [(3.0, 1000), (1.0, 1000)]:
        w.grad = torch.full_like(w, size)
        for _ in range(steps):
            optimizer.step()
    [state], kept = widened(optimizer, "adam"), 0.999**1000
    exact = 9 * (1 - kept) * kept + 1 - kept
    assert state["exp_avg_sq"].mean() == pytest.approx(exact, rel=0.02)
    assert state["exp_avg_sq"].std() < 0.3 * exact


@pytest.mark.parametrize("case", ["adam", "adadb", "centered_rmsprop", "adadelta"])
def test_gradients_of_any_sizes_in_one_block_make_no_step_explode(case):
    w, scales = torch.zeros(64), torch.cat([torch.zeros(4), 2.0 ** torch.linspace(-40, 10, 60)])
    optimizer, expected = ours(case, [w], state_bits=8), oracle(case, exact := doubles([w]))
    draws = torch.Generator().manual_seed(0)
    for _ in range(30):
        w.grad = scales * (1 + 0.2 * torch.randn(64, generator=draws))
        exact[0].grad = w.grad.double()
        optimizer.step()
        expected.step()
    assert (w[:4] == 0).all() and (w.abs() <= 1.5 * exact[0].abs()).all()
    in_range = scales > 2**-3
    torch.testing.assert_close(w[in_range].double(), exact[0][in_range], rtol=0.3, atol=0)


@pytest.mark.parametrize(("bits", "most"), [(32, 20.01), (16, 10.01), (8, 5.09)])
def test_adadbs_checkpoint_keeps_the_small_form(bits, most):
    optimizer = ours("adadb", NUMBA.tensors([(100, 100)]), state_bits=bits)
    train([optimizer], 1)
    assert most - 0.02 < state_bytes(through_a_file(optimizer.state_dict())) / 100**2 < most


@pytest.mark.parametrize("case", ["adadb", "centered_rmsprop_momentum"])
@pytest.mark.parametrize("widths", list(itertools.permutations([32, 16, 8], 2)), ids=str)
def test_a_checkpoint_loads_at_another_width_and_layout(case, widths):
    [start] = NUMBA.tensors([(20, 30)])
    first = ours(case, [start.T.contiguous().T], state_bits=widths[0])
    train([first, expected := oracle(case, doubles([start]))], 3)
    second, fresh = (
        ours(case, [params_of(first)[0].contiguous()], state_bits=widths[1]) for _ in range(2)
    )
    second.load_state_dict(through_a_file(first.state_dict()))
    train([fresh], 1)
    assert state_bytes(second.state_dict()) == state_bytes(fresh.state_dict())
    train([second, expected], 3, first=3)
    assert relative_error(second, expected, [start]) < 0.05


def test_a_group_keeps_its_own_width_whatever_it_loads():
    def make(first, others):
        one, *rest = NUMBA.tensors()
        return ours("adam", [{"params": [one], **first}, {"params": rest}], state_bits=others)

    train([saver := make({"state_bits": 32}, 8)], 1)
    for loader, types in [
        (make({}, 16), "bfloat16 bfloat16"),
        (copy.deepcopy(saver), "float32 int8"),
    ]:
        loader.load_state_dict(saver.state_dict())
        train([loader], 1)
        found = [loader.state[param]["exp_avg"].dtype for param in params_of(loader)[:2]]
        assert found == [getattr(torch, name) for name in types.split()]


def test_codes_follow_a_change_of_layout_even_while_out_of_use(place):
    [param] = place.tensors([(9, 20)])
    optimizer = ours("amsgrad", [param], state_bits=8, backend=place.backend)
    train([optimizer], 2)
    [before] = widened(optimizer, "amsgrad")
    param.data = param.data.T.contiguous().T
    optimizer.param_groups[0]["amsgrad"] = False
    train([optimizer], 1, first=2)
    optimizer.param_groups[0]["amsgrad"] = True
    [after] = widened(optimizer, "amsgrad")
    assert_identical(after["max_exp_avg_sq"], before["max_exp_avg_sq"])
    mean = before["exp_avg"].lerp(gradient(param, 2), 0.1)
    torch.testing.assert_close(after["exp_avg"], mean, rtol=2**-3, atol=1e-4)


@pytest.mark.parametrize("bits", [16, 8])
def test_complex_numbers_gaps_and_subclasses_have_narrow_state_too(bits):
    def make(**options):
        [x] = NUMBA.tensors([(70, 2)])
        params = [torch.view_as_complex(x.clone()), x.clone()[::2], TwoTensor(x.clone(), x.clone())]
        return ours("adam", params, **options)

    narrow, wide = make(state_bits=bits), make()
    for step, optimizer in itertools.product(range(4), [narrow, wide]):
        for param in params_of(optimizer):
            param.grad = param.sin() + step
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    torch.testing.assert_close(params_of(narrow), params_of(wide), rtol=0, atol=0.06)
    assert state_bytes(narrow.state_dict()) < 1.2 * bits / 32 * state_bytes(wide.state_dict())
