"""Consensus in one process: its options, its stand-in role, and a round with nobody else."""

import copy
import pickle
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from optimizer_cases import assert_identical
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from talweg import TalwegError
from talweg.torch import SGD, Adadb, Adam, Consensus
from talweg.torch.consensus.compression import BLOCK, packed, unpacked

INPUTS = torch.linspace(-1, 2, 24).reshape(8, 3).sin()
EVERYTHING = {"tau": 3, "drift": 0.25, "server_momentum": 0.5, "control_variates": True}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2))


def loss_of(net):
    return (net(INPUTS) - INPUTS[:, :2]).square().mean()


def take_steps(net, optimizer, count):
    for _ in range(count):
        optimizer.zero_grad()
        loss_of(net).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tau": 0}, "tau must be a whole number from 1 up, not 0"),
        ({"tau": 2.5}, "not 2.5"),
        ({"drift": 1}, "at 1 the model would never move"),
        ({"drift": -0.1}, r"drift must be a number in \[0, 1\), not -0.1"),
        ({"server_momentum": 1}, r"server_momentum must be a number in \[0, 1\)"),
        ({"bits": 16}, "bits must be 32, 8 or 4, not 16"),
        ({"overlap": True, "control_variates": True}, "overlap cannot be used with control_var"),
        ({"weight": 0}, r"weight must be a number in \(0, inf\), not 0"),
    ],
)
def test_a_bad_option_is_named_with_its_range(options, message):
    net = network()
    with pytest.raises(TalwegError, match=message):
        Consensus(SGD(net.parameters()), net, **options)


def test_misuse_is_named():
    net = network()
    with pytest.raises(TalwegError, match="an optimizer and then a model, not Sequential and SGD"):
        Consensus(net, SGD(net.parameters()))
    optimizer = Consensus(SGD(net.parameters()), net)
    with pytest.raises(TalwegError, match="with Consensus"):
        optimizer.step()
    with (
        pytest.raises(TalwegError, match=r"0\.weight changed its shape.*one forward pass before"),
        optimizer,
    ):
        net.double()


@pytest.mark.parametrize("kind", [partial(torch.optim.LBFGS, max_iter=3), torch.optim.Adam])
def test_alone_it_is_the_wrapped_optimizer_with_its_closures_and_hooks(kind):
    def fitted(net, optimizer):
        def closure():
            optimizer.zero_grad()
            (loss := loss_of(net)).backward()
            return loss

        calls = []
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        return [optimizer.step(closure) for _ in range(5)], net.state_dict(), calls

    net, bare = network(), network()
    with Consensus(kind(net.parameters(), lr=0.1), net, 2, control_variates=True) as optimizer:
        assert_identical(fitted(net, optimizer), fitted(bare, kind(bare.parameters(), lr=0.1)))


def test_control_variates_leave_a_parameter_that_fell_out_of_use_alone():
    w = nn.ParameterList([torch.ones(())])
    with Consensus(
        SGD(w.parameters(), 0.5, weight_decay=1), w, 1, control_variates=True
    ) as optimizer:
        for gradient in (torch.zeros(()), None, None):
            w[0].grad = gradient
            optimizer.step()
    assert w[0].item() == 0.5


def test_a_scaler_unscales_for_a_wrapped_optimizer_that_would_do_so_itself():
    net, bare, scaler = network(), network(), torch.amp.GradScaler("cpu")
    with Consensus(torch.optim.SGD(net.parameters(), 0.1, fused=True), net) as optimizer:
        scaler.scale(loss_of(net)).backward()
        scaler.step(optimizer)
    take_steps(bare, SGD(bare.parameters(), 0.1), 1)
    torch.testing.assert_close(net.state_dict(), bare.state_dict())


def test_a_scheduler_on_the_wrapper_sets_the_rate_after_loading():
    w = nn.ParameterList([torch.zeros(())])
    with Consensus(SGD(w.parameters(), lr=1.0), w, tau=2) as optimizer:
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for _ in range(3):
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            w[0].grad = torch.ones(())
            optimizer.step()
            schedule.step()
    assert w[0].item() == -1.75


def test_state_dicts_pass_to_and_from_the_bare_optimizer():
    net = network()
    take_steps(net, bare := Adadb(net.parameters()), 2)
    with Consensus(Adadb(net.parameters()), net) as optimizer:
        optimizer.load_state_dict(bare.state_dict())
        take_steps(net, optimizer, 1)
        bare.load_state_dict(optimizer.state_dict())
    assert [state["step"] for state in bare.state.values()] == [3] * 3


@pytest.mark.parametrize("options", [{"drift": 0.5}, {"server_momentum": 0.5}])
@pytest.mark.parametrize(("steps_before", "by_hand"), [(0, True), (0, False), (1, False)])
def test_weights_loaded_inside_the_block_are_not_progress(options, steps_before, by_hand):
    net, loaded = network(), torch.full((2, 3), 10.0)
    with Consensus(SGD(net.parameters(), lr=0), net, tau=2, **options) as optimizer:
        take_steps(net, optimizer, steps_before)
        if by_hand:
            net[0].weight.data.copy_(loaded)
        else:
            net[0].load_state_dict({"weight": loaded})
        take_steps(net, optimizer, 4)
        assert b"Rounds" not in pickle.dumps(net)
    assert_identical(net[0].weight.data, loaded)
    assert b"talweg" not in pickle.dumps(net)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_loading_into_a_scripted_model_is_noticed():
    net = torch.jit.script(nn.Linear(3, 2, bias=False))
    with Consensus(SGD(net.parameters(), lr=0), net, drift=0.5) as optimizer:
        take_steps(net, optimizer, 1)
        net.load_state_dict({"weight": torch.ones(2, 3)})
    assert (net.weight == 1).all()


def test_a_sparse_buffer_stays_with_its_rank():
    net = network()
    net.register_buffer("edges", torch.eye(2).to_sparse())
    with Consensus(SGD(net.parameters()), net, tau=1) as optimizer:
        take_steps(net, optimizer, 1)
    assert_identical(net.edges, torch.eye(2).to_sparse())


@pytest.mark.parametrize("options", [EVERYTHING, {"tau": 3, "drift": 0.25, "overlap": True}])
def test_a_deep_copy_resumes_in_mid_round(options):
    whole = network()
    with Consensus(Adadb(whole.parameters(), 0.1), whole, **options) as optimizer:
        take_steps(whole, optimizer, 4)
        twin, twins_optimizer = copy.deepcopy((whole, optimizer))
        take_steps(whole, optimizer, 4)
    with twins_optimizer:
        take_steps(twin, twins_optimizer, 4)
    assert_identical(twin.state_dict(), whole.state_dict())


def test_a_checkpoint_of_the_first_release_goes_on_with_its_round_and_its_momentum():
    saved = torch.load(Path(__file__).with_name("test_consensus_format-1.pt"), weights_only=True)
    net, entry = network(), saved["consensus"]
    optimizer = Consensus(Adadb(net.parameters()), net, **EVERYTHING)
    optimizer.load_state_dict(saved)
    again = optimizer.state_dict()
    assert_identical({key: again["consensus"][key] for key in entry}, entry)
    assert_identical(again["state"], saved["state"])
    optimizer.param_groups[0]["lr"] = 0
    with optimizer:
        take_steps(net, optimizer, 1)
        for name, param in net.named_parameters():
            assert_identical(param.data, entry["local"][name] - 0.5 * entry["velocities"][name])
        take_steps(net, optimizer, 1)
        assert optimizer.rounds == 2


def test_a_bare_optimizer_does_not_hand_on_a_stale_round():
    net = network()
    with Consensus(torch.optim.Adam(net.parameters()), net) as optimizer:
        take_steps(net, optimizer, 1)
        (bare := torch.optim.Adam(net.parameters())).load_state_dict(
            copy.deepcopy(optimizer.state_dict())
        )
    take_steps(net, bare, 2)
    before = copy.deepcopy(net.state_dict())
    (optimizer := Consensus(Adam(net.parameters()), net)).load_state_dict(bare.state_dict())
    assert_identical(net.state_dict(), before)
    assert [state["step"] for state in optimizer.state.values()] == [3] * 3


def test_a_step_that_a_scaler_leaves_out_can_be_counted():
    net, scaler = network(), torch.amp.GradScaler("cpu")
    with Consensus(SGD(net.parameters()), net, tau=2) as optimizer:
        for factor in (torch.inf, 1, 1, torch.inf):
            optimizer.zero_grad()
            scaler.scale(factor * loss_of(net)).backward()
            with optimizer.counting_a_step():
                scaler.step(optimizer)
            scaler.update()
        assert optimizer.rounds == 2


@pytest.mark.parametrize("options", [{}, {"bits": 4}, {"overlap": True}])
def test_a_merge_asks_the_device_for_no_float64(options):
    class NoFloat64(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            assert getattr(result, "dtype", None) != torch.float64, function
            return result

    net, options = network(), options or EVERYTHING
    with NoFloat64(), Consensus(torch.optim.SGD(net.parameters()), net, **options) as optimizer:
        take_steps(net, optimizer, 12)
    assert optimizer.rounds >= 2


@pytest.mark.parametrize("bits", [8, 4])
@given(st.integers(-60, 60), st.integers(0, 1000))
def test_a_quantized_change_is_within_half_a_level(bits, exponent, seed):
    blocks = torch.randn(3, BLOCK, generator=torch.Generator().manual_seed(seed)) * 2.0**exponent
    blocks[0] = 0
    rows = packed(blocks, bits)
    level = blocks.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
    assert rows.nbytes == 3 * (2 + BLOCK * bits // 8)
    assert ((unpacked(rows, bits) - blocks).abs() <= 0.51 * level).all()


def test_a_checkpoint_of_another_model_or_a_later_format_is_refused():
    net, other = network(), nn.Linear(3, 2)
    with Consensus(SGD(net.parameters()), net) as optimizer:
        saved = optimizer.state_dict()
    with pytest.raises(TalwegError, match=r"has 0\.weight of shape \(2, 3\)"):
        Consensus(SGD(other.parameters()), other).load_state_dict(saved)
    saved["consensus"]["format"] = 2
    with pytest.raises(TalwegError, match="upgrade talweg"):
        optimizer.load_state_dict(saved)


@pytest.mark.parametrize("between_blocks", [False, True])
def test_momentum_leaves_loaded_weights_alone(between_blocks):
    net = network()
    earlier = copy.deepcopy(net.state_dict())
    consensus = Consensus(torch.optim.SGD(net.parameters(), 0.1), net, 3, server_momentum=0.5)
    with consensus:
        take_steps(net, consensus, 3)
        consensus.param_groups[0]["lr"] = 0.0
        if not between_blocks:
            net.load_state_dict(earlier)
            take_steps(net, consensus, 1)
    if between_blocks:
        net.load_state_dict(earlier)
        with consensus:
            take_steps(net, consensus, 1)
    assert torch.equal(net[0].weight, earlier["0.weight"])


def test_momentum_survives_a_model_that_is_loaded_after_the_block_begins():
    nets = network(), network()
    first, second = (Consensus(SGD(x.parameters(), 0.1), x, 3, server_momentum=0.5) for x in nets)
    with first:
        take_steps(nets[0], first, 3)
        weights, state = copy.deepcopy((nets[0].state_dict(), first.state_dict()))
        take_steps(nets[0], first, 2)
    second.load_state_dict(state)
    with second:
        nets[1].load_state_dict(weights)
        take_steps(nets[1], second, 2)
    assert torch.equal(nets[0][0].weight, nets[1][0].weight)
