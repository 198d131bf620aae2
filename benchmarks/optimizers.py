"""Times the whole `step()` of each optimizer beside its peers, and prints Markdown tables."""

import argparse
import time
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from itertools import cycle
from statistics import median

import torch

import talweg.torch as ours

try:
    from torch_optimizer import DiffGrad as PeerDiffGrad
except ImportError:
    PeerDiffGrad = None


def resnet18():
    shapes, before = [(64, 3, 7, 7), (64,), (64,)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        convolutions = [(width, before, 3, 3), (width, width, 3, 3)]
        convolutions += [(width, before, 1, 1)] * (width != before)
        shapes += [shape for kernel in convolutions for shape in (kernel, (width,), (width,))]
        before = width
    return [*shapes, (10, 512), (10,)]


def gpt2():
    d = 768
    linear = [(d, 3 * d), (d, d), (d, 4 * d), (4 * d, d)]
    block = [(d,)] * 4 + [shape for matrix in linear for shape in (matrix, matrix[1:])]
    return [(50257, d), (1024, d), *block * 12, (d,), (d,)]


MODELS = {"resnet18": resnet18(), "gpt2": gpt2(), "tiny": [(16, 16), (16,)] * 250}

# The class, its options, and the bytes that a step must move for each parameter.
RULES = {
    "Adadb": ("Adadb", {}, 44),
    "Adadb-bf16": ("Adadb", {"bf16_history": True}, 36),
    "Adadb-16": ("Adadb", {"state_bits": 16}, 28),
    "Adadb-8": ("Adadb", {"state_bits": 8}, 20),
    "DiffGrad": ("DiffGrad", {}, 36),
    "AdaBelief": ("AdaBelief", {}, 28),
    "CASGD": ("CASGD", {}, 20),
    "Adam": ("Adam", {}, 28),
    "AMSGrad": ("Adam", {"amsgrad": True}, 36),
    "AdamW": ("AdamW", {}, 28),
    "AdamW-16": ("AdamW", {"state_bits": 16}, 20),
    "AdamW-8": ("AdamW", {"state_bits": 8}, 16),
    "RMSprop": ("RMSprop", {}, 20),
    "Adagrad": ("Adagrad", {}, 20),
    "Adadelta": ("Adadelta", {}, 28),
    "SGD": ("SGD", {}, 12),
    "Momentum": ("SGD", {"momentum": 0.9}, 20),
    "Nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}, 20),
}


class Bench:
    def __init__(self, shapes, device):
        self.on_gpu = device.type == "cuda"
        draw = partial(torch.randn, device=device)
        self.params = [draw(shape).requires_grad_() for shape in shapes]
        self.size = sum(param.numel() for param in self.params)
        # In rotation, so that each step meets other tensors at other addresses.
        self.gradients = cycle([[draw(shape) * 0.01 for shape in shapes] for _ in range(3)])
        self.burst = 30 if self.on_gpu or self.size < 10**6 else 1

    def seconds(self, work):
        """On a GPU, steps are queued back to back, as in training, and all the loop is counted."""
        self.wait()
        inside, began = 0, time.perf_counter()
        for _ in range(self.burst):
            for param, gradient in zip(self.params, next(self.gradients), strict=True):
                param.grad = gradient
            start = time.perf_counter()
            work()
            inside += time.perf_counter() - start
        self.wait()
        return (time.perf_counter() - began if self.on_gpu else inside) / self.burst

    def wait(self):
        if self.on_gpu:
            torch.cuda.synchronize()

    def race(self, works, repeats):
        """Median times. They take turns, so that a slow spell of the machine falls on all alike."""
        turns = [{n: self.seconds(work) for n, work in works.items()} for _ in range(2 + repeats)]
        return {name: median(turn[name] for turn in turns[2:]) for name in works}


def row(bench, label, copy, repeats, backend):
    name, options, moved = RULES[label]
    makers = {"ours": partial(getattr(ours, name), **options, backend=backend)}
    options = {key: value for key, value in options.items() if key != "state_bits"}
    if hasattr(torch.optim, name):
        makers["default"] = partial(getattr(torch.optim, name), **options)
    elif name in ("Adadb", "DiffGrad") and PeerDiffGrad:
        makers["diffgrad"] = PeerDiffGrad
    if name in ("Adadb", "Adam", "AdamW"):
        fused = getattr(torch.optim, name, torch.optim.Adam)
        makers["fused"] = partial(fused, fused=True, amsgrad="amsgrad" in options)
    works = {key: make(bench.params).step for key, make in makers.items()}
    times = bench.race(works | ({"copy": copy} if copy else {}), repeats)
    own = times["ours"]
    ratios = [times[key] / own if key in times else None for key in ("default", "diffgrad")]
    ratios.append(own / times["fused"] if "fused" in times else None)
    cells = [f"{ratio:.2f}" if ratio else "" for ratio in ratios]
    cells.append(f"{moved / own / (8 / times['copy']):.0%}" if copy else "")
    return [label, f"{own * 1e3:.3g}", *cells]


def beside_8_bit_peers(bench, repeats):
    makers = {"ours": partial(ours.AdamW, state_bits=8)}
    for package in filter(find_spec, ("torchao", "bitsandbytes")):
        makers[f"{package} {version(package)}"] = import_module(f"{package}.optim").AdamW8bit
    times = bench.race({key: make(bench.params).step for key, make in makers.items()}, repeats)
    for key, seconds in times.items():
        print(
            f"8-bit AdamW, {key}: {seconds * 1e3:.3g} ms, {seconds / times['ours']:.3g} times ours"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rules", nargs="*", choices=RULES, default=list(RULES))
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--backend", default="auto", help="torch times the plain operations")
    parser.add_argument("--peers", action="store_true", help="time other 8-bit AdamWs too")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    threads = f"{torch.get_num_threads()} threads"
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else threads
    print(f"torch {version('torch')}, {hardware}")
    if not PeerDiffGrad:
        print("torch-optimizer is not installed, so its column is empty.")
    header = ["Rule", "ms", "Speed-up on torch's default", "Speed-up on DiffGrad"]
    header += ["Time / fused Adam's", "Share of the copy rate"]
    for model in arguments.models:
        bench = Bench(MODELS[model], device)
        source = torch.ones(bench.size, device=device)
        copy = partial(torch.zeros_like(source).copy_, source) if bench.size > 10**6 else None
        print(f"\n{model}: {len(bench.params)} tensors, {bench.size:,} parameters\n")
        print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
        for label in arguments.rules:
            cells = row(bench, label, copy, arguments.repeats, arguments.backend)
            print(f"| {' | '.join(cells)} |", flush=True)
        if arguments.peers:
            beside_8_bit_peers(bench, arguments.repeats)


if __name__ == "__main__":
    main()
