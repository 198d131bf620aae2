from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics

from talweg.losses.registry import LOSSES
from talweg.model.metrics import Tally


def in_parts(loss, cuts, scores, targets, weights):
    parts = np.split(np.arange(len(targets)), sorted(cuts))
    tallies = (
        Tally.of(loss, (0.0, 0.0), scores[None, x], targets[x], weights[x[: len(weights)]])
        for x in parts
    )
    return reduce(add, tallies).metrics(loss)


@given(st.integers(0, 99), st.lists(st.integers(0, 200), max_size=4), st.booleans())
def test_any_cut_into_parts_gives_scikit_learns_metrics(seed, cuts, is_weighted):
    random = np.random.default_rng(seed)
    scores, weights = (
        np.round(random.normal(size=200), 1),
        random.uniform(0.1, 2, 200 * is_weighted),
    )
    y, given = scores + random.normal(size=200), {"sample_weight": weights if is_weighted else None}
    found = in_parts(LOSSES["squared"], cuts, scores + 1e6, y + 1e6, weights)
    assert found["r2"] == pytest.approx(metrics.r2_score(y, scores, **given))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, scores, **given))
    found = in_parts(LOSSES["logistic"], cuts, scores, 1.0 * (y > 0), weights)
    assert found["loss"] == pytest.approx(metrics.log_loss(y > 0, expit(scores), **given))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y > 0, scores, **given))
    assert found["recall"] == pytest.approx(metrics.recall_score(y > 0, scores > 0, **given))


@pytest.mark.parametrize("most", [100, 10_000, 30_000])
def test_auc_keeps_its_digits_when_scores_are_pooled(most, random, assume):
    assume(most_ranked=most)
    scores = random.normal(-2, 1, 50_000)
    y = 1.0 * (scores + random.logistic(size=50_000) > 0)
    found = in_parts(LOSSES["logistic"], [20_000], scores, y, np.empty(0))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-6)
