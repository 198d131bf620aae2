"""Each option is obeyed, or a note says that it was not."""

import re

import pytest

from talweg import Classifier, Regressor, TalwegWarning, load


@pytest.mark.parametrize(
    ("option", "value", "loss"),
    [("quantile", 0.5, "quantile"), ("huber_delta", 2, "huber"), ("tweedie_power", 1, "poisson")],
)
def test_an_option_of_a_loss_names_that_loss(option, value, loss, profits, tmp_path):
    Regressor(**{option: value}).fit(profits, "age").save(tmp_path / "m")
    assert load(tmp_path / "m").fit(profits, "age").summary_["loss_function"] == loss


@pytest.mark.parametrize(
    ("model", "unused"),
    [
        (Regressor(loss="squared", quantile=0.9, huber_delta=2), ["huber_delta", "quantile"]),
        (Regressor(huber_delta=2, tweedie_power=1.2), ["huber_delta"]),
        (Classifier(quantile=0.9), ["quantile"]),
        (Regressor(time_zone="Europe/Oslo"), ["time_zone"]),
        (Regressor(separator=";", header_row=0), ["separator", "header_row"]),
        (Regressor(categorical="age", ignore="age"), ["categorical"]),
        (Regressor(categorical=["age", "churned"], weight="age"), ["categorical"] * 2),
        (Regressor(batch_growth=2, epochs=3), ["batch_growth"]),
    ],
)
def test_an_option_without_effect_is_named(model, unused, churn):
    with pytest.warns(TalwegWarning) as caught:
        model.fit(churn, "churned")
    assert [re.match(r"(\w+) had no effect", str(x.message))[1] for x in caught] == unused


def test_a_warm_start_says_that_it_skips_the_rounds(profits):
    model = Regressor(warm_start=True, optimizer="adam").fit(profits, "profit")
    with pytest.warns(TalwegWarning, match="optimizer had no effect .* no consensus rounds"):
        model.fit(profits, "profit")


def test_the_command_names_an_option_without_effect(profits, talweg, tmp_path):
    profits.to_parquet(tmp_path / "t.parquet")
    flags = "--target", "profit", "--out", "m", "--loss", "squared", "--quantile", 0.9
    assert "quantile had no effect" in talweg("fit", "t.parquet", *flags).stderr
