"""Scenarios that every rank runs, under torchrun. Its arguments: a scratch folder, a device."""

import copy
import os
import sys
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from optimizer_cases import assert_identical, gradient, through_a_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

from talweg import TalwegError
from talweg.torch import CASGD, SGD, Adadb, Consensus, GrowingBatchSampler
from talweg.torch.consensus import ranks
from talweg.torch.foreach_group import ForeachGroup

SCENARIOS, DEVICE = [], sys.argv[-1]


def scenario(function):
    SCENARIOS.append(function)
    return function


def network(seed=0, normalised=False):
    torch.manual_seed(seed)
    middle = nn.BatchNorm1d(5) if normalised else nn.Identity()
    return nn.Sequential(nn.Linear(3, 5), middle, nn.Tanh(), nn.Linear(5, 1)).double()


def loss_of(net, rank, step):
    draws = torch.Generator(DEVICE).manual_seed(100 * step + rank)
    inputs = torch.randn(6, 3, generator=draws, dtype=torch.float64) + rank
    return (net(inputs) - inputs[:, :1].sin()).square().mean()


def take_steps(net, optimizer, rank, steps):
    for step in steps:
        optimizer.zero_grad()
        loss_of(net, rank, step).backward()
        optimizer.step()


def of_all_ranks(value):
    dist.all_gather_object(values := [None, None], value)
    return values


def assert_ranks_equal(net):
    assert_identical(*of_all_ranks(net.state_dict()))


def simulated(counts, tau, make, drift=0, server_momentum=None, control=False, weights=(1, 1)):
    """Both ranks in one process, from the definitions, with a server that holds the model."""
    nets = [network(normalised=True) for _ in counts]
    optimizers = [make(net.parameters()) for net in nets]
    server, names = copy.deepcopy(nets[0].state_dict()), dict(nets[0].named_parameters())
    velocity, trust = dict.fromkeys(names, 0), dict.fromkeys(names, 0)
    corrections = dict.fromkeys(names, (0, 0))
    momentum, rate_factor, trust_region = server_momentum or 0, 1, torch.inf
    if server_momentum is None and not drift:
        others = 1 - 1 / tau
        momentum, rate_factor, trust_region = others / (others + 2 / 3), (1 + others) ** -0.5, 0.04
    for first in range(0, max(counts), tau):
        rounds = [range(first, min(first + tau, count)) for count in counts]
        work = torch.tensor([len(x) * w for x, w in zip(rounds, weights, strict=True)]).double()
        shares, means = work / work.sum(), [dict.fromkeys(names, 0) for _ in nets]
        for rank, (net, optimizer) in enumerate(zip(nets, optimizers, strict=True)):
            net.load_state_dict(server)
            for step in rounds[rank]:
                optimizer.zero_grad()
                loss_of(net, rank, step).backward()
                for name, param in net.named_parameters():
                    means[rank][name] += param.grad / len(rounds[rank])
                    param.grad += control * trust[name] * corrections[name][rank]
                optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
                optimizer.step()
                for name, param in net.named_parameters() if step == first > 0 else ():
                    ahead = momentum * velocity[name]
                    param.data += ahead * min(1, trust_region * param.norm().item() / ahead.norm())
        for name, old in server.items():
            one, other = (net.state_dict()[name] for net in nets)
            change = shares[0] * (one - old) + shares[1] * (other - old)
            if name in names:
                change = velocity[name] = (1 - drift) * change
                mean = shares[0] * means[0][name] + shares[1] * means[1][name]
                new = torch.stack([mean - own[name] for own in means])
                last, corrections[name] = corrections[name] if first else new, new
                both = [(x.reshape(2, -1) * shares[:, None].sqrt()).flatten() for x in (new, last)]
                trust[name] = torch.cosine_similarity(*both, dim=0, eps=1e-99).clamp(min=0) ** 2
            server[name] = old + change if old.is_floating_point() else one.maximum(other)
    return server


def assert_as_simulated(rank, counts, tau, make, control=False, weights=(1, 1), **options):
    net = network(seed=rank, normalised=True)
    wrapped = make(net.parameters())
    with Consensus(
        wrapped, net, tau, control_variates=control, weight=weights[rank], **options
    ) as optimizer:
        assert_ranks_equal(net)
        take_steps(net, optimizer, rank, range(counts[rank]))
    assert_ranks_equal(net)
    assert_close(
        net.state_dict(), simulated(counts, tau, make, control=control, weights=weights, **options)
    )


@scenario
def a_sampler_knows_its_shard_before_the_group_starts(rank):
    assert not dist.is_initialized()
    sampler = GrowingBatchSampler(range(8), batch_size=2, shuffle=False)
    assert (sampler.total_batches(3), next(iter(sampler))) == (6, [rank, rank + 2])


@scenario
def it_joins_torchruns_job_by_itself(rank):
    net = network(seed=rank)
    with Consensus(SGD(net.parameters()), net):
        assert_identical(net.state_dict(), network(seed=0).state_dict())


@scenario
def period_1_with_plain_sgd_is_ddp(rank):
    net, peer = network(seed=rank), network(seed=rank)
    with Consensus(SGD(net.parameters(), 0.1), net, tau=1) as optimizer:
        take_steps(net, optimizer, rank, range(8))
    take_steps(
        DistributedDataParallel(peer), torch.optim.SGD(peer.parameters(), 0.1), rank, range(8)
    )
    assert_close(net.state_dict(), peer.state_dict(), rtol=1e-12, atol=1e-12)


@scenario
def the_papers_method_with_batch_norm_buffers_averaged(rank):
    assert_as_simulated(rank, (20, 20), 10, lambda params: CASGD(params, 0.01), drift=0.5)


@scenario
def ranks_with_7_and_10_batches_or_none(rank):
    for counts in [(7, 10), (0, 5), (9, 1)]:
        assert_as_simulated(rank, counts, 4, lambda params: torch.optim.SGD(params, 0.1, 0.9))


@scenario
def decoupled_decay_shrinks_the_weights_as_under_ddp_and_the_groups_keep_their_options(rank):
    net = nn.ParameterList([torch.ones(3, dtype=torch.float64)])
    with Consensus(
        torch.optim.AdamW(net.parameters(), 0.01, weight_decay=0.1), net, 4
    ) as optimizer:
        for _ in range(400):
            net[0].grad = torch.zeros_like(net[0])
            optimizer.step()
    assert net[0][0].item() == pytest.approx(0.999**400, rel=0.01)
    assert [optimizer.param_groups[0][key] for key in ("lr", "weight_decay")] == [0.01, 0.1]


@scenario
def every_option_at_once_in_small_buckets(rank):
    options = {"drift": 0.2, "server_momentum": 0.6, "control": True, "weights": (3, 1)}
    with mock.patch.object(ranks, "BUCKET_BYTES", 64):
        assert_as_simulated(rank, (14, 7), 3, lambda params: SGD(params, 0.05), **options)


@scenario
def control_variates_reach_the_optimum_that_averaging_misses(rank):
    def error(control):
        w, (curvature, centre) = nn.ParameterList([torch.zeros(())]), [(1, 0), (4, 5)][rank]
        with Consensus(
            SGD(w.parameters(), 0.05), w, server_momentum=0, control_variates=control
        ) as optimizer:
            for _ in range(400):
                w[0].grad = raw = curvature * (w[0].detach() - centre)
                before = raw.clone()
                optimizer.step()
                assert w[0].grad is raw and raw == before
        return abs(w[0].item() - 4)

    assert error(True) < 1e-4 < 0.5 < error(False)


RESUMED = [
    {"drift": 0.3, "server_momentum": 0.5, "control_variates": True},
    {"bits": 4, "overlap": True},
]


def fresh(seed, options, kind=Adadb):
    net = network(seed, normalised=True)
    return net, Consensus(kind(net.parameters(), 0.01), net, tau=4, **options)


@scenario
def a_run_resumes_bit_for_bit_whatever_the_order_of_loading(rank):
    orders = ["model optimizer enter", "model enter optimizer", "optimizer enter model"]
    orders += ["enter model optimizer", "enter optimizer model"]
    for options, (stop, order) in product(RESUMED, zip(range(3, 13), orders * 2, strict=True)):
        whole, optimizer = fresh(0, options)
        with optimizer:
            take_steps(whole, optimizer, rank, range(stop))
            weights, saved = map(through_a_file, (whole.state_dict(), optimizer.state_dict()))
            take_steps(whole, optimizer, rank, range(stop, 14))
        net, optimizer = fresh(5 + rank, options)
        with ExitStack() as block:
            actions = {
                "model": partial(net.load_state_dict, weights),
                "optimizer": partial(optimizer.load_state_dict, saved),
                "enter": partial(block.enter_context, optimizer),
            }
            for action in order.split():
                actions[action]()
            take_steps(net, optimizer, rank, range(stop, 14))
        assert_identical(net.state_dict(), whole.state_dict())
        assert optimizer.rounds == 4


def state_of(net, optimizer):
    return dict(zip(["model", "optimizer"], get_state_dict(net, optimizer), strict=True))


def load_distributed(net, optimizer, folder):
    dcp.load(saved := state_of(net, optimizer), checkpoint_id=folder)
    set_state_dict(
        net, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )


@scenario
def a_distributed_checkpoint_gives_each_rank_its_own_place_back(rank):
    kinds = [partial(Adadb, state_bits=8), torch.optim.SGD]
    for number, (options, kind, stop) in enumerate(product(RESUMED, kinds, [6, 8])):
        folder, (whole, optimizer) = Path(sys.argv[1], str(number)), fresh(0, options, kind)
        with optimizer:
            take_steps(whole, optimizer, rank, range(stop))
            optimizer.zero_grad()
            dcp.save(state_of(whole, optimizer), checkpoint_id=folder)
            take_steps(whole, optimizer, rank, range(stop, 14))
        net, optimizer = fresh(5 + rank, options, kind)
        with ExitStack() as block:
            actions = [
                partial(load_distributed, net, optimizer, folder),
                partial(block.enter_context, optimizer),
            ]
            for action in actions[:: 1 if number % 3 else -1]:
                action()
            take_steps(net, optimizer, rank, range(stop, 14))
        assert_identical(net.state_dict(), whole.state_dict())


def on_a_slope(rank, counts, dtype=torch.float64, lr=1.0, **options):
    """Each rank's gradient is constant, so the result does not depend on when they merge."""
    net = nn.ParameterList([torch.ones(size, dtype=dtype) for size in (3000, 7, 5000, 1, 900)])
    slopes = [
        [torch.arange(len(w)).mul(1 + k).sin().to(dtype) + 0.5 for w in net] for k in range(2)
    ]
    local = SGD(net.parameters(), lr)
    with Consensus(local, net, 10, server_momentum=0, **options) as optimizer:
        before = optimizer.bytes_exchanged
        for _ in range(counts[rank]):
            for w, slope in zip(net, slopes[rank], strict=True):
                w.grad = slope
            optimizer.step()
    assert_ranks_equal(net)
    expected = 1 - lr * counts[0] * (torch.cat(slopes[0]) + torch.cat(slopes[1])) / 2
    return torch.cat(list(net)) - expected, optimizer.bytes_exchanged - before


@scenario
def few_bits_save_traffic_and_their_errors_do_not_add_up(rank):
    _, whole = on_a_slope(rank, (300, 300), torch.float32)
    for bits, overlap in product([8, 4], [False, True]):
        error, sent = on_a_slope(rank, (300, 300), torch.float32, bits=bits, overlap=overlap)
        level = 10 * 1.5 / (2 ** (bits - 1) - 1)
        assert error.abs().max() < 1.5 * level and sent < 1.2 * whole * bits / 32
    assert on_a_slope(rank, (20, 20), torch.complex64, bits=8)[0].abs().max() < 0.2


@scenario
def overlap_loses_no_step_and_lets_uneven_ranks_finish(rank):
    for count in (3, 10, 37):
        assert on_a_slope(rank, (count, count), overlap=True)[0].abs().max() < 1e-12
    for counts in [(7, 25), (31, 0)]:
        net = network(normalised=True)
        with Consensus(Adadb(net.parameters()), net, 4 + 8 * rank, overlap=True) as optimizer:
            take_steps(net, optimizer, rank, range(counts[rank]))
        assert_ranks_equal(net)


@scenario
def with_overlap_a_step_does_not_wait_for_the_other_rank(rank):
    net, signal = network(), dist.new_group(backend="gloo", timeout=timedelta(seconds=60))
    with Consensus(SGD(net.parameters()), net, tau=20, overlap=True) as optimizer:
        take_steps(net, optimizer, rank, range(23 * rank))
        dist.barrier(signal)  # One rank is past the end of a round that the other has not begun.
        take_steps(net, optimizer, rank, range(23 * rank, 40))
    assert_ranks_equal(net)


@scenario
def a_merge_keeps_moves_below_the_last_bit_of_bfloat16(rank):
    net = nn.ParameterList([torch.ones(50_000, dtype=torch.bfloat16)])
    with Consensus(SGD(net.parameters(), 2**-8), net, tau=1) as optimizer:
        for _ in range(20):
            net[0].grad = torch.full_like(net[0], rank)
            optimizer.step()
    assert_ranks_equal(net)
    assert net[0].double().mean().item() == pytest.approx(1 - 10 * 2**-8, abs=5e-4)


@scenario
def synchronize_lets_uneven_epochs_end_in_another_collective(rank):
    net = network(normalised=True)
    with Consensus(Adadb(net.parameters()), net, tau=4) as optimizer:
        for _ in range(2):
            take_steps(net, optimizer, rank, range(3 + 7 * rank))
            optimizer.synchronize()
            assert_ranks_equal(net)
        loss_of(net, rank, 0)  # This moves the BatchNorm buffers, with no step.
    assert_ranks_equal(net)


@scenario
def a_round_is_one_bucket_of_what_moved(rank):
    net = nn.Sequential(*(nn.Linear(40, 40) for _ in range(4)))
    net[0].requires_grad_(False)
    net.register_buffer("mask", torch.full((999,), -torch.inf))
    net.register_buffer("cache", torch.zeros(1 + rank), persistent=False)
    with Consensus(SGD(net.parameters()), net, tau=5) as optimizer:
        for layers in (3, 4):
            before = optimizer.bytes_exchanged
            with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as all_reduce:
                for _ in range(5):
                    net(torch.randn(2, 40) + rank).sum().backward()
                    optimizer.step()
            sizes = [call.args[0].nbytes for call in all_reduce.call_args_list]
            assert sizes == [layers * 41 * 40 * 4]
            assert 0 < optimizer.bytes_exchanged - before - sum(sizes) < 30
            assert_ranks_equal(net)
            net[0].requires_grad_(True)


@scenario
def weights_that_one_rank_loads_do_not_keep_the_ranks_apart(rank):
    choices = [{}, {"drift": 0.5, "server_momentum": 0.5}, {"bits": 8, "overlap": True}]
    for steps_before, steps_after, options in product([0, 1, 4], [0, 4], choices):
        net = network()
        with Consensus(SGD(net.parameters()), net, 3, **options) as optimizer:
            take_steps(net, optimizer, rank, range(steps_before))
            if rank:
                net.load_state_dict(network(seed=1).state_dict())
            take_steps(net, optimizer, rank, range(steps_after))
        assert_ranks_equal(net)


@scenario
def a_frozen_parameter_is_averaged_only_if_the_ranks_differ_in_it(rank):
    net = nn.ParameterList([torch.zeros(size) for size in (1, 3, 3, 1000)]).requires_grad_(False)
    student, teacher, unversioned, backbone = net
    with Consensus(SGD([student.requires_grad_()]), net, tau=1, drift=0.5) as optimizer:
        before = optimizer.bytes_exchanged
        backbone.fill_(7)
        for count in (1, 2):
            teacher += 2 * rank
            unversioned.data += 2 * rank
            optimizer.step()
            assert (teacher == count).all()
    assert (unversioned == 2).all()
    assert optimizer.bytes_exchanged - before < backbone.nbytes


@scenario
def any_type_and_layout_and_a_parameter_that_one_rank_never_uses(rank):
    types = [torch.bfloat16, torch.float16, torch.complex64, torch.float32]
    net = nn.ParameterList([torch.full((3, 2), rank, dtype=dtype).T for dtype in types])
    net.append(torch.zeros(0))
    net.register_buffer("flags", torch.tensor([bool(rank), False, False]))
    outside = torch.tensor(float(rank), requires_grad=True)
    local = SGD([*net, outside], lr=1.0)
    with Consensus(local, net, control_variates=True, server_momentum=0) as optimizer:
        for param in [*net, *[outside] * rank]:
            param.grad = torch.full_like(param, 1 + rank)
        optimizer.step()
        net.flags[1 + rank] = True
    assert all((param == -1.5).all() for param in net) and outside == -1
    assert net.flags.tolist() == [False, True, True]


@scenario
def ranks_that_disagree_all_say_so(rank):
    net, wider = network(), nn.Linear(2, 2 + rank)
    for model, drift in [(wider, 0), (net, rank / 2)]:
        with pytest.raises(TalwegError, match="the ranks differ"):
            Consensus(SGD(model.parameters()), model, drift=drift).__enter__()
    with Consensus(SGD(net.parameters()), net) as optimizer:
        take_steps(net, optimizer, rank, range(1))
        saved = copy.deepcopy(optimizer.state_dict())
    optimizer = Consensus(SGD(net.parameters()), net)
    if rank:
        optimizer.load_state_dict(saved)
    with pytest.raises(TalwegError, match="only some ranks loaded"):
        optimizer.__enter__()
    with pytest.raises(TalwegError, match="pass the bare model"):
        Consensus(SGD(net.parameters()), DistributedDataParallel(net))


@scenario
def a_failing_rank_leaves_at_once_and_the_other_names_its_wait(rank):
    # At a timeout, NCCL ends the process instead.
    net, group = network(), dist.new_group(timeout=timedelta(seconds=60), backend="gloo")
    expected = (KeyError, "own") if rank else (RuntimeError, "the other ranks in round 1")
    with (
        pytest.raises(expected[0], match=expected[1]),
        Consensus(SGD(net.parameters()), net, process_group=group),
    ):
        group.set_timeout(timedelta(seconds=0.3))
        if rank:
            raise KeyError("own")


def on_both_ranks_batches(steps):
    net = network()
    optimizer = Adadb(net.parameters(), 0.05, backend="torch")
    for step in range(steps):
        optimizer.zero_grad()
        ((loss_of(net, 0, step) + loss_of(net, 1, step)) / 2).backward()
        optimizer.step()
    return list(net.parameters())


@scenario
def the_optimizers_under_ddp(rank):
    net = DistributedDataParallel(network(), gradient_as_bucket_view=True)
    take_steps(net, Adadb(net.parameters(), 0.05), rank, range(5))
    assert_close(list(net.parameters()), on_both_ranks_batches(5))


@scenario
def ranks_under_ddp_round_alike(rank):
    net = DistributedDataParallel(nn.Linear(30, 30).bfloat16())
    optimizer = Adadb(net.parameters(), 1e-4, state_bits=8)
    torch.manual_seed(rank)
    for _ in range(5):
        net(torch.randn(4, 30).bfloat16()).sum().backward()
        optimizer.step()
    assert_ranks_equal(net)


@scenario
def the_optimizers_under_fsdp2_are_fused_and_resume_from_a_distributed_checkpoint(rank):
    def sharded(seed, bits):
        net = fully_shard(network(seed), mesh=init_device_mesh(DEVICE, (2,)))
        return net, Adadb(net.parameters(), 0.05, state_bits=bits)

    for bits, tolerance in [(32, 1e-7), (8, 0.03)]:
        with mock.patch.object(ForeachGroup, "gather", side_effect=AssertionError("not fused")):
            take_steps(*(whole := sharded(0, bits)), rank, range(2))
            dcp.save(state_of(*whole), checkpoint_id=(folder := Path(sys.argv[1], f"fsdp{bits}")))
            net, optimizer = sharded(1, bits)
            load_distributed(net, optimizer, folder)
            take_steps(net, optimizer, rank, range(2, 5))
            take_steps(*whole, rank, range(2, 5))
        ended = [[param.full_tensor() for param in x.parameters()] for x in (net, whole[0])]
        assert_identical(*ended)
        assert_close(ended[0], on_both_ranks_batches(5), rtol=0, atol=tolerance)
    with pytest.raises(TalwegError, match="not DTensor shards"):
        Consensus(optimizer, net)


@scenario
def the_optimizers_sum_a_partial_gradient_first(rank):
    mesh, whole = init_device_mesh(DEVICE, (2,)), torch.zeros(5)
    shards = [distribute_tensor(whole.clone(), mesh, [Shard(0)]) for _ in range(2)]
    optimizers = [Adadb([whole]), Adadb(shards[:1]), Adadb(shards[1:], backend="torch")]
    for step in range(4):
        whole.grad = 3 * gradient(whole, step)
        for shard in shards:
            shard.grad = DTensor.from_local((1 + rank) * gradient(whole, step), mesh, [Partial()])
        for optimizer in optimizers:
            optimizer.step()
    assert_close([shard.full_tensor() for shard in shards], [whole] * 2)


if __name__ == "__main__":
    if DEVICE == "cuda":
        # Two ranks may share one card only if NCCL takes them for two hosts.
        os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo")
        torch.set_default_device(DEVICE)
    for function in SCENARIOS:
        function(int(os.environ["RANK"]))
        if dist.is_initialized():
            dist.barrier()
        sys.stdout.write(f"{function.__name__}\n")
        sys.stdout.flush()
