"""Every optimizer on every back end, against torch.optim or the equations in float64."""

import copy
import inspect
from pathlib import Path

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from optimizer_cases import (
    CASES,
    NAMESAKES,
    NUMBA,
    RATE,
    assert_agree,
    assert_identical,
    doubles,
    oracle,
    ours,
    pair,
    params_of,
    snapshot,
    through_a_file,
    train,
)

import talweg.torch
from talweg import TalwegError
from talweg.rules.updates import RULES, VARIANTS

every_case = pytest.mark.parametrize("case", CASES)
ONE = [(19,)]


def test_every_rule_has_a_case():
    assert set(CASES) == {*RULES, *VARIANTS}


@every_case
def test_it_agrees_with_its_oracle(case, place):
    optimizers = pair(case, place)
    train(optimizers, 5)
    assert_agree(*optimizers)


@every_case
def test_float64_with_coupled_decay_and_maximize(case, place):
    params = place.tensors(ONE, torch.float64)
    optimizers = pair(case, place, params, weight_decay=0.3, maximize=True)
    train(optimizers, 5)
    assert_agree(*optimizers, tolerance=1e-13)


@pytest.mark.parametrize("case", ["momentum", "rmsprop", "adadb"])
def test_decoupled_decay_shrinks_the_weights_and_not_the_gradient(case, place):
    params = place.tensors(ONE)
    expected = oracle(case, doubles(params))
    optimizer = ours(
        case, params, weight_decay=0.5, decoupled_weight_decay=True, backend=place.backend
    )
    for step in range(4):
        params_of(expected)[0].mul_(1 - RATE * 0.5)
        train([optimizer, expected], 1, step)
    assert_agree(optimizer, expected)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("adadb", [-0.0730862, -0.1736052, -0.1963267, -0.2021925, -0.2065307, -0.2163151]),
        ("diffgrad", [-0.0731059, -0.1539437, -0.1795615, -0.1835028, -0.1868340, -0.1934271]),
        ("adabelief", [-0.1111104, -0.2162346, -0.2438055, -0.2495258, -0.2543606, -0.2656175]),
    ],
)
def test_the_worked_example_with_one_gradient_buffer(case, expected, place):
    w = torch.zeros(1, device=place.device)
    w.grad, optimizer = torch.zeros_like(w), ours(case, [w], backend=place.backend)
    for gradient, after in zip([1, 3, -2, -1, 0, 0.5], expected, strict=True):
        w.grad.fill_(gradient)
        optimizer.step()
        assert w.item() == pytest.approx(after, abs=2e-7)


@given(
    st.sampled_from(["adadb", "diffgrad", "adabelief", "amsgrad"]),
    st.lists(st.integers(0, 70), min_size=1, max_size=4),
    st.tuples(st.floats(0, 0.99), st.sampled_from([0.5, 0.999, 0.9999999])),
    st.integers(-30, 30),
)
def test_any_sizes_betas_and_scale_of_gradient(case, sizes, betas, exponent):
    # With next to no momentum AdaBelief divides by little but eps, and float32 cannot follow it.
    assume(case != "adabelief" or betas[0] > 0.1)
    optimizers = pair(case, NUMBA, NUMBA.tensors([(size,) for size in sizes]), betas=betas)
    train(optimizers, 6, scale=2.0**exponent)
    assert_agree(*optimizers, tolerance=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_a_bf16_history_is_the_exact_one_rounded(dtype, place):
    short, whole = (
        ours("adadb", place.tensors(dtype=dtype), bf16_history=flag, backend=place.backend)
        for flag in (True, False)
    )
    train([short, whole], 2)  # These gradients are exact in bfloat16.
    short.load_state_dict(through_a_file(short.state_dict()))
    train([short, whole], 3, first=2)
    torch.testing.assert_close(snapshot(short), snapshot(whole), check_dtype=False)
    train([short, whole], 1, first=5, scale=1.001)
    param, kept = params_of(short)[0], dtype if dtype == torch.float64 else torch.bfloat16
    assert_identical(short.state[param]["grad_ring_0"], param.grad.to(kept))


def test_groups_keep_their_own_options(place):
    def groups(first, second, third):
        own = {"lr": 0.01, "betas": (0.5, 0.9), "beta3": 0.5, "r": 0.7, "eps": 0.1}
        return [
            {"params": [first], **own},
            {"params": [second], "maximize": True},
            {"params": [third]},
        ]

    params = place.tensors()
    expected = oracle("adadb", groups(*doubles(params)))
    optimizer = ours("adadb", groups(*params), backend=place.backend)
    train([optimizer, expected], 4)
    assert_agree(optimizer, expected)


@every_case
def test_a_bfloat16_run_resumes_bit_for_bit(case, place):
    whole = ours(case, place.tensors(ONE, torch.bfloat16), backend=place.backend)
    train([whole], 2)
    resumed = ours(case, copy.deepcopy(params_of(whole)), lr=5.0, backend=place.backend)
    resumed.load_state_dict(through_a_file(whole.state_dict()))
    train([whole, resumed], 2, first=2)
    assert_identical(snapshot(resumed), snapshot(whole))


@pytest.mark.parametrize("case", NAMESAKES)
def test_state_dicts_pass_to_torch_and_back(case):
    params = NUMBA.tensors()
    expected, optimizer = oracle(case, doubles(params)), oracle(case, params)
    for turn, make in enumerate([ours, oracle, ours]):
        train([optimizer, expected], 2, first=2 * turn)
        saved, optimizer = through_a_file(optimizer.state_dict()), make(case, params, lr=5.0)
        optimizer.load_state_dict(saved)
    assert_agree(optimizer, expected)


def test_torchs_adagrad_gets_a_sum_for_a_parameter_with_no_gradient_yet():
    params = NUMBA.tensors()
    expected, optimizer = (oracle("slowing_adagrad", doubles(params)) for _ in range(2))
    saved = ours("slowing_adagrad", params).state_dict()
    assert len(saved["state"]) == len(params)
    optimizer.load_state_dict(saved)
    train([optimizer, expected], 2)
    assert_agree(optimizer, expected)


@pytest.mark.parametrize(
    ("case", "change"),
    [
        ("adamw", {"amsgrad": True}),
        ("rmsprop", {"momentum": 0.7, "centered": True}),
        ("sgd", {"momentum": 0.9}),
    ],
)
def test_a_run_resumes_just_after_an_option_was_turned_on(case, change):
    whole = ours(case, NUMBA.tensors(ONE), backend="torch")
    train([whole], 2)
    whole.param_groups[0].update(change)
    resumed = ours(case, copy.deepcopy(params_of(whole)), backend="torch")
    resumed.load_state_dict(through_a_file(whole.state_dict()))
    train([whole, resumed], 2, first=2)
    assert_identical(snapshot(resumed), snapshot(whole))


@pytest.mark.parametrize("name", sorted({CASES[case][0] for case in NAMESAKES}))
def test_a_namesake_has_torchs_arguments_and_defaults(name):
    own, theirs = (
        list(inspect.signature(getattr(module, name)).parameters.values())
        for module in (talweg.torch, torch.optim)
    )
    for mine, other in zip(own, theirs, strict=False):
        assert (mine.name, mine.kind, mine.default) == (other.name, other.kind, other.default)
    assert len(own) > len(theirs)


def test_checkpoints_of_the_first_release_still_resume():
    saved = torch.load(Path(__file__).with_name("test_optimizers_format-1.pt"), weights_only=True)
    for case, (weights, state_dict) in saved.items():
        expected = oracle(case, doubles(NUMBA.tensors([(5,)])))
        train([expected], 4)
        optimizer = ours(case, [weights], lr=5.0)
        optimizer.load_state_dict(state_dict)
        train([optimizer, expected], 4, first=4)
        assert_agree(optimizer, expected)


def test_loading_copies_the_state_and_shows_it_to_hooks():
    first, second = (ours("adadb", NUMBA.tensors(ONE)) for _ in range(2))
    train([first], 2)
    seen, before = [], snapshot(first)
    second.register_load_state_dict_pre_hook(lambda _, saved: seen.append(len(saved["state"])))
    second.register_load_state_dict_post_hook(lambda loaded: seen.append(len(loaded.state)))
    second.load_state_dict(first.state_dict())
    train([second], 1)
    assert seen == [1, 1]
    assert_identical(snapshot(first), before)


def test_a_deep_copy_goes_on_by_itself():
    original = ours("adadb", NUMBA.tensors(), backend="numba")
    train([original], 2)
    twin = copy.deepcopy(original)
    train([original, twin], 2, first=2)
    assert_identical(snapshot(twin), snapshot(original))
    assert twin.backend == "numba"


@pytest.mark.parametrize(
    ("case", "shape", "message"),
    [("momentum", (19,), "has no 'exp_avg'"), ("adam", (3,), r"shape \(3,\).*shape \(19,\)")],
)
def test_a_foreign_state_dict_is_refused_and_changes_nothing(case, shape, message):
    foreign, optimizer = oracle(case, NUMBA.tensors([shape])), ours("adam", NUMBA.tensors(ONE))
    train([foreign, optimizer], 1)
    before = snapshot(optimizer)
    with pytest.raises(TalwegError, match=message):
        optimizer.load_state_dict(foreign.state_dict())
    assert_identical(snapshot(optimizer), before)


def test_the_count_goes_on_past_what_float32_can_hold():
    early, late = (ours("adadb", NUMBA.tensors(ONE), betas=(0.0, 0.0)) for _ in range(2))
    train([early, late], 1)
    late.state[params_of(late)[0]]["step"] += 3 * 2**24
    train([early, late], 5, first=1)
    assert_identical(params_of(late), params_of(early))


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("adam", {"lr": -1}, r"lr must be a number in \[0, inf\), not -1"),
        ("adam", {"lr": float("nan")}, "lr .* not nan"),
        ("adam", {"lr": "1e-3"}, "lr .* not '1e-3'"),
        ("adam", {"lr": torch.ones(2)}, r"lr .* not tensor\(\[1., 1.\]\)"),
        ("adamw", {"betas": (0.9, 1.0)}, r"betas\[1\] must be a number in \[0, 1\), not 1.0"),
        ("diffgrad", {"betas": 0.9}, "betas must be two numbers"),
        ("adadb", {"beta3": 1.5}, r"beta3 must be a number in \[0, 1\], not 1.5"),
        ("adadb", {"r": -0.1}, "r must be"),
        ("adabelief", {"eps": -1e-8}, "eps must be"),
        ("adadelta", {"rho": 2}, "rho must be"),
        ("casgd", {"beta": 1}, "beta must be"),
        ("sgd", {"weight_decay": -1}, "weight_decay must be"),
        ("sgd", {"state_bits": 4}, "state_bits must be 32, 16 or 8, not 4"),
        ("adam", {"state_bits": 8, "differentiable": True}, "differentiable needs state_bits=32"),
        ("sgd", {"nesterov": True}, "nesterov needs a momentum above 0"),
    ],
)
def test_a_bad_option_is_named_with_its_range(case, options, message):
    with pytest.raises(ValueError, match=message):
        ours(case, NUMBA.tensors(), **options)
    with pytest.raises(ValueError, match=message):
        ours(case, [{"params": NUMBA.tensors(), **options}])


def test_unknown_keywords_and_back_ends_are_refused():
    with pytest.raises(TypeError, match="amsgrad"):
        ours("adadb", NUMBA.tensors(), amsgrad=True)
    with pytest.raises(TalwegError, match=r"'auto', 'numba', 'triton', 'torch', not 'cuda'"):
        ours("adadb", NUMBA.tensors(), backend="cuda")
