"""What the commands print and write of held-out rows and standard errors."""

import re

import pandas as pd
import pytest
import statsmodels.formula.api as smf


@pytest.fixture(autouse=True)
def table(profits, tmp_path, random):
    table = profits[["age", "city", "profit"]].assign(noise=random.permutation(profits.profit))
    table.to_csv(tmp_path / "sales.csv", index=False)
    return table


def test_a_fit_is_judged_defended_and_given_intervals(talweg, table, tmp_path):
    options = "--ignore", "noise", "--cv", "4", "--errors", "classical", "--base", "city=Bern"
    printed = talweg("fit", "sales.csv", "--target", "profit", *options, "--out", "m").stdout
    assert re.search(r"Held out +400 rows: 4 folds\n.*a constant has .*% is explained", printed)
    expected = smf.ols("profit ~ age + city", table).fit()
    found = talweg("show", "m", "--json")
    assert found["standard_errors"].keys() == found["coefficients"].keys()
    assert found["p_values"]["city=Oslo"] == pytest.approx(expected.pvalues["city[T.Oslo]"])
    shown = talweg("show", "m").stdout
    assert re.search(r"city=Bern +0 +\(base\)\n", shown)
    assert re.search(rf"age +{expected.params.age:.6g} +{expected.bse.age:.4g} ", shown)
    talweg("predict", "m", "sales.csv", "--interval", "0.8", "--out", "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert table.profit.between(written.lower, written.upper).mean() == pytest.approx(0.8, abs=0.03)
    again = talweg(
        "fit", "sales.csv", "--target", "profit", "--warm-start", "m", "--out", "n", "--json"
    )
    assert again["left_out"] == {"noise": "ignored"}


def test_noise_is_said_to_be_no_better_than_a_constant(talweg):
    fitted = talweg("fit", "sales.csv", "--target", "noise", "--holdout", "0.3", "--out", "m")
    assert "NO BETTER than a constant" in fitted.stdout
    assert "NO BETTER than a constant" in talweg("evaluate", "m", "sales.csv").stdout
