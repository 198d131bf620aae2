"""The negative binomial loss and its dispersion, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from talweg import Regressor, TalwegError, load


def claims(random, dispersion, rate=1.0, rows=3_000):
    frame = pd.DataFrame({"age": random.normal(size=rows), "car": random.choice(list("abc"), rows)})
    frame["years"] = random.uniform(0.1, 3, rows)
    means = rate * frame.years * np.exp(0.4 * frame.age + 0.7 * (frame.car == "b"))
    frame["y"] = random.poisson(means * random.gamma(1 / dispersion, dispersion, rows))
    return frame


def design(frame):
    return np.column_stack([np.ones(len(frame)), frame.age, frame.car == "b", frame.car == "c"])


@pytest.mark.parametrize(
    ("dispersion", "rate", "memory"), [(0.5, 1, None), (4, 0.2, "60KB"), (0.02, 5_000, None)]
)
def test_it_is_the_maximum_likelihood(dispersion, rate, memory, random, tmp_path):
    frame = claims(random, dispersion, rate)
    options = {"loss": "negative-binomial", "exposure": "years", "l2": 1e-12, "memory": memory}
    Regressor(**options).fit(frame, "y").save(tmp_path / "model")
    model, X, years = load(tmp_path / "model"), design(frame), frame.years
    start = [np.log(rate), 0.4, 0.7, 0, dispersion]
    oracle = sm.NegativeBinomial(frame.y, X, exposure=years).fit(start, "newton", disp=False)
    assert model.converged_
    assert model.summary_["dispersion"] == pytest.approx(oracle.params.iloc[-1], rel=1e-3)
    means = oracle.predict(X, exposure=years)
    np.testing.assert_allclose(model.predict(frame), means, rtol=1e-4)
    family = sm.families.NegativeBinomial(alpha=model.summary_["dispersion"])
    deviance = pytest.approx(family.deviance(frame.y, means) / len(frame), rel=1e-6)
    assert model.summary_["loss"] == deviance and model.evaluate(frame)["loss"] == deviance
    assert model.evaluate(frame)["log_likelihood"] == pytest.approx(oracle.llf / len(frame))
    assert (np.diff([x["loss"] for x in model.summary_["curve"]]) < 1e-6).all()


def test_weights_count_as_repeated_rows(random):
    frame, times = claims(random, 1.5, rows=600), random.integers(0, 4, 600)
    model = Regressor(loss="negative-binomial", l2=0.01)
    repeated = model.fit(frame.loc[frame.index.repeat(times)], "y").summary_["dispersion"]
    assert model.fit(frame, "y", times).summary_["dispersion"] == pytest.approx(repeated, rel=1e-3)


def test_counts_with_no_extra_spread_give_the_poisson_model(random):
    frame = claims(random, 1).assign(y=lambda x: random.binomial(9, 0.3 + 0.1 * (x.car == "b")))
    models = [Regressor(loss=x, l2=1e-3).fit(frame, "y") for x in ("negative-binomial", "poisson")]
    assert models[0].summary_["dispersion"] < 1e-4
    np.testing.assert_allclose(*(model.predict(frame) for model in models), rtol=1e-3)


def test_a_negative_count_is_refused(random):
    with pytest.raises(TalwegError, match="needs targets that are zero or more"):
        Regressor(loss="negative-binomial").fit(claims(random, 1).eval("y = y - 1"), "y")
