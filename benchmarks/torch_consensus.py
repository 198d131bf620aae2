"""Trains three networks by DistributedDataParallel, by Consensus and by its peers. Needs Linux.

torchrun --standalone --nproc-per-node 4 benchmarks/torch_consensus.py --data FOLDER
"""

import argparse
import os
import socket
import struct
import time
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from statistics import mean

import torch
import torch.distributed as dist
from networks import TASKS, loss_of, spread, warm_cosine
from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook, powerSGD_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.nn.parallel import DistributedDataParallel

from talweg.torch import AdamW, Consensus


def ddp(net, optimizer, _):
    return DistributedDataParallel(net), nullcontext(optimizer)


def power_sgd(net, optimizer, _, rank=2):
    model = DistributedDataParallel(net)
    state = powerSGD_hook.PowerSGDState(None, rank, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return model, nullcontext(optimizer)


def post_local_sgd(net, optimizer, tau, warm_up=0):
    """Its averager runs after each step, which is all that `PostLocalSGDOptimizer` adds."""
    model = DistributedDataParallel(net)
    state = post_localSGD_hook.PostLocalSGDState(None, None, warm_up, False)
    model.register_comm_hook(state, post_localSGD_hook.post_localSGD_hook)
    averager = PeriodicModelAverager(tau, warmup_steps=warm_up + tau - 1)
    optimizer.register_step_post_hook(lambda *_: averager.average_parameters(net.parameters()))
    return model, nullcontext(optimizer)


def consensus(net, optimizer, tau, **options):
    return net, Consensus(optimizer, net, tau, **options)


METHODS = {
    "ddp": ddp,
    "default": consensus,
    "bits8": partial(consensus, bits=8),
    "bits4": partial(consensus, bits=4),
    "overlap8": partial(consensus, bits=8, overlap=True),
    "mean": partial(consensus, server_momentum=0),
    "control": partial(consensus, control_variates=True),
    "post-local": post_local_sgd,
    "power": power_sgd,
}


def bytes_received():
    """By all of this process's TCP sockets, as the kernel counts them."""
    total = 0
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if str(descriptor.readlink()).startswith("socket:"):
                with socket.socket(fileno=os.dup(int(descriptor.name))) as connection:
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
                    total += struct.unpack_from("Q", info, 128)[0]  # tcpi_bytes_received
    return total


def train(task, method, rate, seed, arguments):
    """The test loss and accuracy, the megabytes that this rank received, and the seconds."""
    method, _, steps = method.partition(":")
    steps, place = int(steps or arguments.steps), (dist.get_rank(), dist.get_world_size())
    torch.manual_seed(seed)
    net = task.network()
    local = AdamW(net.parameters(), task.rates[rate])
    schedule = warm_cosine(local, steps)
    model, block = METHODS[method](net, local, arguments.tau)
    with block as optimizer:
        dist.barrier()
        before, began = bytes_received(), time.perf_counter()
        for batch in task.batches(steps, seed, *place, arguments.by_class):
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()
            schedule.step()
    seconds, megabytes = time.perf_counter() - began, (bytes_received() - before) / 1e6
    return *(task.evaluate(net) if place[0] == 0 else (1, 0)), megabytes, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="it holds cifar10/ and tables/")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rates", nargs="+", choices=["low", "high"], default=["low", "high"])
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["ddp", "default", "bits8"],
        help=f"of {', '.join(METHODS)}; the first is the baseline, and NAME:N takes N steps",
    )
    parser.add_argument("--by-class", action="store_true", help="give each rank other classes")
    parser.add_argument("--tau", type=int, default=25)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    show = partial(print, flush=True) if dist.get_rank() == 0 else lambda _: None
    header = ["Network", "Rate", "Method", "Loss", "Over the first, %", "Accuracy, %", "MB", "s"]
    show(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for name in arguments.tasks:
        task = TASKS[name](arguments.data)
        for rate in arguments.rates:
            first = None
            for method in arguments.methods:
                runs = [train(task, method, rate, x, arguments) for x in range(arguments.seeds)]
                losses, accuracies, megabytes, seconds = zip(*runs, strict=True)
                first = first or losses
                excess = [100 * (x / y - 1) for x, y in zip(losses, first, strict=True)]
                cells = [name, rate, method, f"{mean(losses):.4f}", spread(excess)]
                cells += [f"{mean(x):.2f}" for x in (accuracies, megabytes, seconds)]
                show(f"| {' | '.join(cells)} |")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
