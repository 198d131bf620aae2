"""Checkpoints and warm starts."""

import signal
import subprocess
import sys
import time
from shutil import copytree

import numpy as np
import pytest

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, load
from talweg.solvers.checkpoint import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def interrupt(estimator, *data, after):
    keep, kept = Checkpoint.keep, []

    def keep_and_stop(*arguments, **arrays):
        keep(*arguments, **arrays)
        kept.append(1)
        if len(kept) == after:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "keep", keep_and_stop)
        estimator.fit(*data)


@pytest.mark.parametrize(
    ("options", "after"),
    [({"method": "casgd", "epochs": 30}, 4), ({"epochs": 20}, 3), ({}, 4), ({"model": "fm"}, 3)],
)
def test_a_resumed_fit_is_the_undisturbed_one(options, after, random, tmp_path):
    X = random.normal(size=(2000, 3))
    y = X[:, 0] + 3 * X[:, 1] * X[:, 2] + random.logistic(size=2000) > 0
    expected = Classifier(workers=2, **options).fit(X, y)
    model = Classifier(workers=2, checkpoint=tmp_path / "state", **options)
    interrupt(model, X, y, after=after)
    with pytest.warns(TalwegWarning, match="resumed from the checkpoint"):
        model.fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)
    assert model.summary_["consensus_rounds"] == expected.summary_["consensus_rounds"]
    assert not any((tmp_path / "state").iterdir())


def test_a_killed_process_resumes(talweg, profits, tmp_path):
    profits.to_parquet(tmp_path / "data.parquet")
    fit = "fit data.parquet --target profit --method casgd --epochs 2000 --out model"
    command = [sys.executable, "-m", "talweg", *fit.split(), "--checkpoint", "state"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not any(tmp_path.glob("state/rounds*")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert talweg(*command[3:], "--json")["resumed"]
    expected = Regressor(method="casgd", epochs=2000).fit(profits, "profit")
    assert load(tmp_path / "model").coefficients_ == expected.coefficients_


def test_another_fits_checkpoint_is_refused_and_kept(profits, tmp_path):
    interrupt(Regressor(checkpoint=tmp_path), profits, "profit", after=2)
    with pytest.raises(TalwegError, match="with other l2"):
        Regressor(checkpoint=tmp_path, l2=1).fit(profits, "profit")
    with pytest.raises(TalwegError, match="with other data"):
        Regressor(checkpoint=tmp_path).fit(profits.assign(age=profits.age[::-1].values), "profit")
    next(tmp_path.iterdir()).write_bytes(b"PK")
    with pytest.raises(TalwegError, match="is damaged"):
        Regressor(checkpoint=tmp_path).fit(profits, "profit")


def test_a_checkpoint_of_format_1_resumes(tmp_path, stored):
    """Its files are never rewritten."""
    X = np.arange(600.0).reshape(200, 3) ** 1.5 % 7
    options = {"method": "casgd", "epochs": 40, "workers": 2}
    copytree(stored / "checkpoint-1", tmp_path / "state")
    with pytest.warns(TalwegWarning, match="resumed"):
        model = Regressor(checkpoint=tmp_path / "state", **options).fit(X, X.sum(axis=1))
    assert model.summary_["l2"] == 1 / 200  # As the checkpoint has it.
    expected = Regressor(l2=1 / 200, **options).fit(X, X.sum(axis=1))
    assert model.coef_ == pytest.approx(expected.coef_)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_warm_start_ends_at_the_same_optimum_sooner(classes, churn, tmp_path):
    today = churn.assign(churned=churn.churned + (classes - 2) * (churn.age > 80) * churn.churned)
    Classifier().fit(today[today.city != "Lima"], "churned").save(tmp_path / "yesterday")
    cold = Classifier().fit(today, "churned")
    warm = Classifier(warm_start=tmp_path / "yesterday").fit(today, "churned")
    np.testing.assert_allclose(warm.predict_proba(today), cold.predict_proba(today), atol=1e-8)
    assert warm.summary_["consensus_objective"] < cold.summary_["consensus_objective"]
    assert warm.set_params(warm_start=True).fit(today, "churned").summary_["newton_steps"] == 0


def test_a_warm_start_may_gain_a_class_but_not_change_its_link(churn):
    earlier = Classifier().fit(churn, "churned")
    today = churn.assign(churned=churn.churned + (churn.age > 80) * churn.churned)
    assert Classifier(warm_start=earlier).fit(today, "churned").converged_
    with pytest.raises(TalwegError, match="has the logistic loss, but this fit has the squared"):
        Regressor(warm_start=earlier).fit(churn, "churned")
