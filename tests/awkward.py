"""Seeded tables of the kinds that trip a solver or a default penalty, for every loss."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from oracle import least_objective

from talweg import Classifier, Regressor

LOSSES = ["squared", "logistic", "softmax", "poisson", "gamma", "tweedie", "huber", "quantile"]


class Awkward(NamedTuple):
    loss: str
    kinds: list[str]
    train: pd.DataFrame
    new: pd.DataFrame


def _named(codes):
    return np.array([f"k{code}" for code in range(codes.max() + 1)], object)[codes]


def close_columns(random, size, rows):
    shared, margin = random.normal(size=(2, size))
    return {"begin": shared, "end": shared + margin / 10 ** random.uniform(1, 4.5)}, margin


def long_tail(random, size, rows):
    amount = random.lognormal(0, random.uniform(1, 3), size)
    return {"amount": amount}, np.minimum(amount, 4) - 1.5


def sentinel(random, size, rows):
    reading = random.normal(size=size)
    recorded = reading.copy()
    # Not nines, which would be read as missing and spare the solver.
    recorded[random.integers(rows, size=random.integers(1, 4))] = 10 ** random.integers(3, 10) - 2
    return {"reading": recorded}, reading


def chain(random, size, rows):
    links = max(3, rows // random.integers(15, 80))
    person = random.integers(links, size=size)
    firm = person + random.integers(2, size=size)
    effect = (firm - person - 0.5) + random.normal(0, 0.3, links)[person]
    return {"person": _named(person), "firm": _named(firm)}, effect


def rare_levels(random, size, rows):
    count = max(4, rows // random.integers(3, 30))
    shop = random.zipf(1.3, size) % count
    return {"shop": _named(shop)}, random.normal(0, random.choice([0.1, 1]), count)[shop]


def noise_columns(random, size, rows):
    noise = random.normal(size=(min(rows // random.integers(3, 30), 60), size))
    return {f"noise{at}": column for at, column in enumerate(noise)}, 0.0


KINDS = [close_columns, long_tail, sentinel, chain, rare_levels, noise_columns]


def _target(random, loss, score):
    size = len(score)
    if loss == "logistic":
        return 1 * (2 * score + random.logistic(size=size) > random.choice([0, 3]))
    if loss == "softmax":
        return np.argmax(np.outer(score, [2, 0, -2]) + random.gumbel(size=(size, 3)), axis=1)
    if loss in ("poisson", "gamma", "tweedie"):
        mean = np.exp(score / 2) * random.choice([0.2, 5])
        if loss == "gamma":
            return random.gamma(2, 100 * mean)
        claims = random.poisson(mean)
        return claims if loss == "poisson" else random.gamma(2 * claims, 50)
    noise = random.normal(size=size) if loss == "squared" else random.standard_t(3, size)
    return 100 * (score + noise * random.choice([0.1, 1, 3]))


def awkward(seed, most_rows=20_000, new_rows=20_000):
    """The target is `y`. Up to three kinds of trouble meet in a table."""
    random, loss = np.random.default_rng(seed), LOSSES[seed % len(LOSSES)]
    rows = int(np.exp(random.uniform(np.log(300), np.log(most_rows))))
    size = rows + new_rows
    kinds = random.choice(KINDS, random.integers(1, 4), replace=False)
    columns = {"plain": random.normal(size=size)}
    score = columns["plain"] / 2
    for kind in kinds:
        own, effect = kind(random, size, rows)
        columns, score = columns | own, score + effect * random.choice([0.3, 1])
    frame = pd.DataFrame(columns | {"y": _target(random, loss, score)})
    return Awkward(loss, [kind.__name__ for kind in kinds], frame[:rows], frame[rows:])


class Comparison(NamedTuple):
    converged: bool
    excess: float
    """Of the objective over the direct solver's, as a fraction."""
    regret: float
    """The loss on new rows, over that of the best fixed penalty."""
    regret_in_range: float
    """The same on the new rows whose numbers lie within those of training."""
    l2: float
    best_l2: float

    @property
    def is_false_claim(self):
        return self.converged and self.excess > 1e-3


def compared(table):
    kind = Classifier if table.loss in ("logistic", "softmax") else Regressor
    model = kind(loss=table.loss).fit(table.train, "y")
    summary, numbers = model.summary_, table.train.drop(columns="y").select_dtypes("number")
    new = table.new[numbers.columns]
    in_range = table.new[((new >= numbers.min()) & (new <= numbers.max())).all(axis=1)]

    def losses(fitted):
        try:
            return [fitted.evaluate(rows)["loss"] or np.inf for rows in (table.new, in_range)]
        except ValueError:  # A prediction overflowed.
            return [np.inf, np.inf]

    scale = table.train.y.mean() ** {"poisson": 1, "tweedie": 0.5}.get(table.loss, 0)
    penalties = scale * 10.0 ** np.r_[2:-5:-0.5, -5:-18:-2]
    fixed = np.array([losses(kind(loss=table.loss, l2=x).fit(table.train, "y")) for x in penalties])
    least = least_objective(table.train, table.loss, summary["l2"], summary.get("target_spread"))
    excess, regrets = float(summary["objective"] / least - 1), losses(model) / fixed.min(axis=0)
    best = penalties[fixed[:, 0].argmin()]
    return Comparison(summary["converged"], excess, *regrets.tolist(), summary["l2"], float(best))
