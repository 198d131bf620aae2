"""The `consensus` entry of a state dict. Later releases must go on reading format 1."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import StateDict

from talweg.errors import TalwegError
from talweg.torch.consensus.merge import Merge, Server
from talweg.torch.consensus.rounds import Rounds
from talweg.torch.state import state_type

FORMAT = 1
KEY = "consensus"


def save(rounds: Rounds, optimizer: Optimizer) -> StateDict:
    """The wrapped optimizer's state dict, with the entry beside its keys and in its first group.

    `torch.distributed.checkpoint` keeps only the state and the groups, stores one rank's value for
    each key, and loads only the keys that a new optimizer has. So in the group, all that is this
    rank's own lies under a key with its number, in a tuple, which is stored whole.
    """
    saved, entry = optimizer.state_dict(), _entry(rounds)
    first, *others = saved["param_groups"]
    states = [saved["state"].get(key) for key in _keys(saved)]
    first = {**first, KEY: {_rank_key(rounds): (entry, states)}}
    return {**saved, "param_groups": [first, *others], KEY: entry}


@torch.no_grad()
def load(rounds: Rounds, optimizer: Optimizer, saved: StateDict) -> None:
    wrapped = {**saved, "param_groups": [dict(group) for group in saved["param_groups"]]}
    entry, by_rank = wrapped.pop(KEY, None), wrapped["param_groups"][0].pop(KEY, {})
    own, states = by_rank.get(_rank_key(rounds), (None, ()))
    keys = _keys(wrapped)
    # A bare optimizer hands on a stale entry in its group, with none beside it and with no names.
    stale = entry is None and not all(isinstance(key, str) for key in keys)
    distributed = own is not None and own is not entry and not stale
    if distributed:
        entry = own
        wrapped["state"] = {key: x for key, x in zip(keys, states, strict=True) if x is not None}
    if entry:
        _check(rounds, entry)
    optimizer.load_state_dict(wrapped)
    if entry:
        _restore(rounds, entry)
        rounds.own_weights = dict(entry["local"]) if distributed else {}
        rounds.borrowed = bool(by_rank) and not own


def _keys(saved: StateDict) -> list[Any]:
    return [key for group in saved["param_groups"] for key in group["params"]]


def _rank_key(rounds: Rounds) -> str:
    return f"rank_{rounds.server.ranks.in_the_job}"


def _entry(rounds: Rounds) -> dict[str, Any]:
    server, replica = rounds.server, rounds.server.replica
    replica.refresh()
    # In mid-round the ranks' weights differ. With them here, the order of loading does not matter.
    apart = [*replica.anchors, *replica.frozen_but_written()] if rounds.under_way else []
    return {
        "format": FORMAT,
        "steps": rounds.steps,
        "rounds": server.rounds,
        "local": {name: replica.tensors[name].detach() for name in apart},
        "displaced": sorted(replica.displaced),
        "trust": dict(server.control.trust),
        "merge": rounds.merge.saved() if rounds.merge else (),
        **{part: dict(held) for part, held in _tensors(server).items()},
    }


def _check(rounds: Rounds, entry: dict[str, Any]) -> None:
    if entry["format"] > FORMAT:
        raise TalwegError(f"the checkpoint has format {entry['format']}: upgrade talweg to read it")
    if entry.get("merge") and not rounds.server.options.overlap:
        raise TalwegError("the checkpoint was saved during a merge: resume it with overlap=True")
    replica = rounds.server.replica
    replica.refresh()
    for name, tensor in (entry["anchors"] | entry["local"]).items():
        own = replica.tensors.get(name)
        if own is None or own.shape != tensor.shape:
            raise TalwegError(
                f"the checkpoint has {name} of shape {tuple(tensor.shape)}, and the model does not"
            )


def _restore(rounds: Rounds, entry: dict[str, Any]) -> None:
    server, own = rounds.server, rounds.server.replica.tensors
    rounds.steps, server.rounds = entry["steps"], entry["rounds"]
    server.replica.displaced = set(entry.get("displaced", ()))
    server.control.trust = dict(entry["trust"])
    for part, held in _tensors(server).items():
        held.clear()
        for name, tensor in entry.get(part, {}).items():
            dtype = own[name].dtype if part == "anchors" else state_type(own[name])
            held[name] = torch.empty_like(own[name], dtype=dtype).copy_(tensor)
    rounds.merge = Merge.restored(entry["merge"]) if entry.get("merge") else None
    if rounds.merge:
        rounds.merge.sent = {name: x.to(own[name]) for name, x in rounds.merge.sent.items()}
    rounds.just_resumed, rounds.just_loaded = rounds.under_way, True
    for name, tensor in entry["local"].items():
        own[name].copy_(tensor)


def _tensors(server: Server) -> dict[str, dict[str, Tensor]]:
    return {
        "anchors": server.replica.anchors,
        "velocities": server.velocities,
        "residuals": server.residuals,
        "gradient_sums": server.control.gradient_sums,
        "corrections": server.control.corrections,
    }
