"""The growing batch sampler, alone and under a DataLoader."""

import json
from itertools import chain, islice

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, RandomSampler

from talweg import TalwegError
from talweg.torch import GrowingBatchSampler

DATA = range(103)
WORKERS = [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}]


def doubling(**options):
    return GrowingBatchSampler(DATA, batch_size=4, growth=2, every=1, **options)


def batches_of(sampler, epoch):
    sampler.set_epoch(epoch)
    return list(sampler)


def loading(sampler, workers):
    return DataLoader(DATA, batch_sampler=sampler, collate_fn=list, **workers)


def test_the_default_is_adadbs_schedule_and_needs_no_set_epoch():
    sampler = GrowingBatchSampler(range(500))
    sizes = [len(next(iter(sampler))) for _ in range(100)]
    assert sizes == [round(32 * 1.05 ** (epoch // 5)) for epoch in range(100)]
    assert (sizes[-1], sampler.lr_scale(99)) == (81, 1)


@pytest.mark.parametrize(
    ("schedule", "rises"), [("adabatch", range(20, 201, 20)), ("adadiffgrad", [100, 150, 200])]
)
def test_doubling_schedules_lower_the_learning_rate(schedule, rises):
    sampler = GrowingBatchSampler(range(5000), 2, schedule=schedule)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, sampler.lr_scale)
    size, rate = 2, 0.1
    for epoch in range(201):
        if epoch in rises:
            size, rate = 2 * size, 0.75 * rate
        assert len(next(iter(sampler))) == sampler.current_batch_size == size
        assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)
        optimizer.step()
        scheduler.step()
    json.dumps(scheduler.state_dict())  # The dataset has not slipped into the checkpoint.


def test_the_order_depends_on_seed_and_epoch_alone():
    def order(epoch, **options):
        return tuple(chain(*batches_of(GrowingBatchSampler(DATA, **options), epoch)))

    assert order(3, seed=1) == order(3, seed=1, batch_size=7)
    assert len({order(epoch, seed=seed) for epoch in range(3) for seed in range(3)}) == 9
    assert order(3, shuffle=False) == tuple(DATA)


@settings(max_examples=300)
@given(
    samples=st.integers(8, 120),
    ranks=st.integers(1, 4),
    first=st.integers(1, 12),
    room=st.none() | st.integers(0, 6),
    epoch=st.integers(0, 4),
    drop_last=st.booleans(),
)
def test_ranks_share_each_sample_once_in_equally_many_batches(
    samples, ranks, first, room, epoch, drop_last
):
    cap = None if room is None else first + room
    options = {"max_batch_size": cap, "drop_last": drop_last, "num_replicas": ranks}
    samplers = [
        GrowingBatchSampler(range(samples), first, 1.5, 1, rank=rank, **options)
        for rank in range(ranks)
    ]
    shards = [batches_of(sampler, epoch) for sampler in samplers]
    size = min(round(first * 1.5**epoch), cap or samples, samples // ranks)
    sizes = [len(batch) for batch in chain(*shards)]
    seen = sorted(chain(*chain(*shards)))

    assert {len(shard) for shard in shards} == {len(sampler) for sampler in samplers}
    assert len({len(shard) for shard in shards}) == 1
    assert all(len(batch) == size for shard in shards for batch in shard[:-2])
    assert min(sizes) >= min(2, size) and max(sizes) <= size + 2
    if drop_last:
        assert set(sizes) == {size} and samples - size * ranks < len(set(seen)) == len(seen)
    else:
        assert seen == list(range(samples))
    if cap and size >= 4:
        assert max(sizes) <= cap


def test_a_last_sample_is_merged_or_under_a_cap_given_company():
    assert [len(batch) for batch in GrowingBatchSampler(range(65))] == [32, 33]
    capped = GrowingBatchSampler(range(65), max_batch_size=32)
    assert [len(batch) for batch in capped] == [32, 31, 2]


@pytest.mark.parametrize("workers", WORKERS)
def test_loaders_deliver_the_same_batches_and_know_how_many(workers):
    loader = loading(doubling(), workers)
    for epoch in range(3):
        expected = batches_of(doubling(), epoch)
        lengths, delivered = [len(loader)], []
        for batch in loader:
            delivered.append(batch)
            lengths.append(len(loader))
        assert delivered == expected
        assert set(lengths[:-1]) == {len(expected)}
    assert doubling().total_batches(3) == 26 + 13 + 7


def test_a_loop_that_calls_next_len_times_gets_each_epoch_whole():
    loader = loading(doubling(), {})
    for epoch in range(3):
        batches = iter(loader)
        assert [next(batches) for _ in range(len(loader))] == batches_of(doubling(), epoch)


@pytest.mark.parametrize(("workers", "processes"), [({}, 1), (WORKERS[1], 1), ({}, 2)])
def test_a_run_resumes_under_accelerate(workers, processes):
    prepare = pytest.importorskip("accelerate.data_loader").prepare_data_loader

    def prepared(sampler, workers):
        return prepare(loading(sampler, workers), num_processes=processes, process_index=0)

    sampler = doubling()
    sampler.set_epoch(1)
    states = [sampler.state_dict() for _ in prepared(sampler, workers)]
    expected = [batch for epoch in (1, 2) for batch in batches_of(doubling(), epoch)[::processes]]
    for done, state in enumerate(states, 1):
        loader = prepared(resumed := doubling(), {})
        resumed.load_state_dict(state)
        assert [batch for _ in range(resumed.epoch, 3) for batch in loader] == expected[done:]


def test_a_named_epoch_keeps_its_length_and_the_next_pass_moves_on():
    sampler = doubling()
    assert len(batches_of(sampler, 1)) == len(sampler) == 13
    assert list(sampler) == batches_of(doubling(), 2)


@pytest.mark.parametrize("workers", WORKERS)
def test_resuming_after_any_batch_neither_skips_nor_repeats(workers):
    sampler = doubling()
    sampler.set_epoch(1)
    states = [json.dumps(sampler.state_dict()) for _ in loading(sampler, workers)]
    second, third = batches_of(doubling(), 1), batches_of(doubling(), 2)
    for done, state in enumerate(states, 1):
        unnamed, named = doubling(), doubling()
        unnamed.load_state_dict(json.loads(state))
        named.load_state_dict(json.loads(state))
        assert len(unnamed) == (len(second) - done or len(third))
        rest = [batch for _ in range(unnamed.epoch, 3) for batch in unnamed]
        assert rest == batches_of(named, 1) + batches_of(named, 2) == second[done:] + third


def test_resuming_a_loader_whose_dataset_takes_whole_batches():
    def batches(sampler):
        loader = DataLoader(torch.arange(103), sampler=sampler, batch_size=None, num_workers=2)
        return (batch.tolist() for batch in loader)

    seen = list(islice(batches(sampler := doubling()), 5))
    (resumed := doubling()).load_state_dict(sampler.state_dict())
    assert [*seen, *batches(resumed)] == batches_of(doubling(), 0)


def test_batches_out_of_order_can_be_resumed_only_between_epochs():
    batches = iter(loading(sampler := doubling(), {"num_workers": 2, "in_order": False}))
    seen = [next(batches)]
    with pytest.raises(TalwegError, match="in_order=False"):
        sampler.state_dict()
    assert sorted(chain(*seen, *batches)) == list(DATA)
    (resumed := doubling()).load_state_dict(sampler.state_dict())
    assert list(resumed) == batches_of(doubling(), 1)


def test_a_resumed_epoch_can_be_left_and_resumed_again():
    state, seen = doubling().state_dict(), []
    for _ in range(3):
        sampler = doubling()
        sampler.load_state_dict(state)
        seen += islice(loading(sampler, {"num_workers": 1}), 5)
        state = sampler.state_dict()
    assert seen == batches_of(doubling(), 0)[:15]


def test_a_state_of_version_1_loads_unless_the_batches_would_differ():
    layout = {"samples": 103, "num_replicas": 1, "batch_size": 32, "seed": 0, "shuffle": True}
    state = {"version": 1, "epoch": 3, "batches_done": 3, "layout": layout | {"batches": 4}}
    sampler = doubling()
    sampler.load_state_dict(state)
    assert list(sampler) == batches_of(doubling(), 3)[3:]

    wider = doubling(num_replicas=2, rank=1)
    with pytest.raises(TalwegError, match="num_replicas was 1 and is now 2"):
        wider.load_state_dict(state)
    wider.load_state_dict(state | {"batches_done": 4})
    assert wider.epoch == 4
    with pytest.raises(TalwegError, match="version 2"):
        sampler.load_state_dict(state | {"version": 2})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number of 1 or more, not 0"),
        ({"batch_size": 2.5}, "not 2.5"),
        ({"growth": 0.05}, "growth must be a factor of 1 or more"),
        ({"growth": float("nan")}, "growth"),
        ({"every": 0}, "every"),
        ({"lr_factor": 0}, "lr_factor"),
        ({"max_batch_size": 16}, "max_batch_size must be a whole number of 32 or more"),
        ({"schedule": "adam"}, "'adabatch'"),
        ({"num_replicas": 2, "rank": 2}, "rank must be below"),
        ({"num_replicas": 2}, "needs a rank"),
        ({"dataset": []}, "0 samples"),
        ({"dataset": iter(DATA)}, "must have a length"),
        ({"dataset": RandomSampler(DATA)}, "RandomSampler"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(TalwegError, match=cause):
        list(GrowingBatchSampler(**{"dataset": DATA} | options))
