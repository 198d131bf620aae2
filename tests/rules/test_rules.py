"""Every rule, on every back end that can run it here, against torch.optim or its equations."""

import numpy as np
import pytest
import torch
from torch_side.optimizer_cases import RATE, oracle

from talweg.compiling.kernels import specialise
from talweg.compiling.rebinding import rebind
from talweg.rules import RULES, grown_batch_size
from talweg.solvers import worker


def by_oracle(name, start, gradients):
    weights = torch.tensor(start)
    optimizer = oracle(name, [weights])
    for gradient in gradients:
        weights.grad = torch.tensor(gradient)
        optimizer.step()
    return weights.numpy()


def elementwise(update, rule, start, gradients):
    held = (start, *[start * 0] * len(rule.state))
    for step, gradient in enumerate(gradients, 1):
        held = update(held, gradient, step, RATE, tuple(rule.options.values()))
    return held[0]


def on_numbers(rule, start, gradients):
    return [elementwise(rule.update, rule, *one) for one in zip(start, gradients.T, strict=True)]


def on_tensors(rule, start, gradients):
    update = rebind(rule.update, {"sqrt": torch.sqrt, "exp": torch.exp, "where": torch.where})
    return elementwise(update, rule, torch.tensor(start), torch.tensor(gradients)).numpy()


def compiled(rule, start, gradients):
    apply = specialise(worker.move_weights, **worker.rule_ingredients(rule))
    held = np.vstack([start, np.zeros((len(rule.state), len(start)))])
    for step, gradient in enumerate(gradients, 1):
        apply(held, gradient.copy(), 0 * start, 0, len(start), (1.0, float(step), RATE))
    return held[0]


@pytest.mark.parametrize("back_end", [on_numbers, on_tensors, compiled])
@pytest.mark.parametrize("name", RULES)
def test_a_rule_agrees_with_its_oracle(name, back_end, random):
    start = random.normal(size=37)
    gradients = random.normal(size=(25, 37)) * np.logspace(-6, 3, 37)
    gradients[random.random(gradients.shape) < 0.1] = 0
    expected = by_oracle(name, start, gradients)
    np.testing.assert_allclose(back_end(RULES[name], start, gradients), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("adadb", -0.2163151), ("diffgrad", -0.1934271), ("adabelief", -0.2656175)],
)
def test_the_worked_example(name, expected):
    rule = RULES[name]
    assert elementwise(rule.update, rule, 0.0, [1, 3, -2, -1, 0, 0.5]) == pytest.approx(expected)


def test_the_batch_grows_every_few_epochs_up_to_its_cap():
    sizes = [grown_batch_size(32, 1.05, epoch, 5, cap=1000) for epoch in range(100)]
    assert sizes[:11] == [32] * 5 + [34] * 5 + [35]
    assert sizes[-1] == 81
    assert grown_batch_size(32, 2.0, 10**6, 5, cap=1000) == 1000
