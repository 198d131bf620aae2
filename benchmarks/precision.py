"""The final test loss of three networks, with narrow state and with bfloat16 weights."""

import argparse
from pathlib import Path
from statistics import mean

import torch
from networks import TASKS, loss_of, spread, warm_cosine

import talweg.torch

# The weights' type and the state's bits. torch's own AdamW rounds to the nearest.
VARIANTS = {
    "float32": (torch.float32, 32),
    "16": (torch.float32, 16),
    "8": (torch.float32, 8),
    "bf16": (torch.bfloat16, 32),
    "bf16-8": (torch.bfloat16, 8),
    "bf16-torch": (torch.bfloat16, None),
}


def final_loss(task, variant, seed, arguments):
    dtype, bits = VARIANTS[variant]
    torch.manual_seed(seed)
    net, rate = task.network().to(dtype), task.rates[arguments.rate]
    if bits is None:
        optimizer = torch.optim.AdamW(net.parameters(), rate)
    else:
        kind = getattr(talweg.torch, arguments.optimizer)
        optimizer = kind(net.parameters(), rate, state_bits=bits)
    schedule = warm_cosine(optimizer, arguments.steps)
    for batch in task.batches(arguments.steps, seed):
        optimizer.zero_grad()
        loss_of(net, batch).backward()
        optimizer.step()
        schedule.step()
    return task.evaluate(net)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="it holds cifar10/ and tables/")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS)[1:])
    parser.add_argument("--optimizer", default="AdamW")
    parser.add_argument("--rate", choices=["low", "high"], default="low")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Network | Variant | Loss | Over float32's, % |\n| --- | --- | --- | --- |")
    for name in arguments.tasks:
        task, losses = TASKS[name](arguments.data), {}
        for variant in ("float32", *arguments.variants):
            own = [final_loss(task, variant, seed, arguments) for seed in range(arguments.seeds)]
            losses[variant] = own
            excess = [100 * (x / y - 1) for x, y in zip(own, losses["float32"], strict=True)]
            print(f"| {name} | {variant} | {mean(own):.4f} | {spread(excess)} |", flush=True)


if __name__ == "__main__":
    main()
