"""A number cut at given edges, against `pandas.cut`."""

import numpy as np
import pandas as pd
import pytest

from talweg import Regressor, TalwegError, TalwegWarning, load


@pytest.mark.parametrize("memory", [None, "20KB"])
def test_bands_are_the_category_that_pandas_cuts(profits, memory):
    bands = {"age": [25, 40, 65.5], "change": [0]}
    cut = profits.assign(
        **{
            name: pd.cut(profits[name], [-np.inf, *edges, np.inf], right=False).astype(str)
            for name, edges in bands.items()
        }
    )
    model = Regressor(bands=bands, l2=0.01, memory=memory).fit(profits, "profit")
    expected = Regressor(l2=0.01).fit(cut, "profit").predict(cut)
    np.testing.assert_allclose(model.predict(profits), expected, atol=1e-5)
    assert [name for name in model.coefficients_ if name.startswith(("age", "change"))] == [
        *("change=(-inf, 0)", "change=[0, inf)", "change=(missing)"),
        *("age=(-inf, 25)", "age=[25, 40)", "age=[40, 65.5)", "age=[65.5, inf)"),
    ]


def test_an_empty_band_scores_as_the_average_row(profits):
    frame = profits[["age", "profit"]]
    with pytest.warns(TalwegWarning, match=r"no row in '\(-inf, 18\)'"):
        model = Regressor(bands="age=18,40").fit(frame, "profit")
    with pytest.warns(TalwegWarning, match="'age' has 2 rows with a level unseen"):
        predicted = model.predict(pd.DataFrame({"age": [17, None]}))
    assert predicted == pytest.approx([frame.profit.mean()] * 2)


def test_a_float32_on_an_edge_is_in_the_band_above():
    X, y = np.float32([[0.6], [0.7]] * 9), [0.0, 1.0] * 9
    model = Regressor(bands="x0=0.7", l2=1e-9).fit(X, y)
    assert model.predict(X) == pytest.approx(y, abs=1e-6)
    assert model.predict({"x0": X[1, 0]}) == model.predict({"x0": 0.7}) == pytest.approx(1)


def test_the_command_takes_bands(profits, talweg, tmp_path):
    profits.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--bands", "Age=25,40", "--bands", "price=1e3"]
    talweg("fit", "t.csv", "--target", "profit", "--out", "m", *flags)
    assert "age=[25, 40)" in talweg("show", "m").stdout
    talweg("report", "m", "t.csv", "--out", "r.html")
    assert "cut into 3 bands" in (tmp_path / "r.html").read_text()
    assert load(tmp_path / "m").bands == {"Age": [25, 40], "price": [1000]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"bands": x}, "as in age=18,25,40") for x in ("age", "age=", "age=3,2", "age=nan", 7)],
        ({"bands": ["age=1", "age=2"]}, "two sets of bands"),
        ({"bands": ["age=1", "AGE=2"]}, "two sets of bands"),
        ({"bands": "city=1"}, "'city' is a category"),
        ({"bands": "profit=1"}, "'profit' is the target"),
        ({"bands": "age=30", "spline": "age"}, "no spline or cross"),
    ],
)
def test_unfit_bands_are_refused(profits, options, message):
    with pytest.raises(TalwegError, match=message):
        Regressor(**options).fit(profits, "profit")
