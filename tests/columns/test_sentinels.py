"""A feature's nines, far from its other values, are missing cells."""

import numpy as np
import pandas as pd
import pytest

from talweg import Classifier, Regressor, TalwegWarning, load


@pytest.mark.parametrize("memory", [None, "20KB"])
@pytest.mark.parametrize("kind", ["float64", "float32", "csv"])
@pytest.mark.parametrize("codes", [[999_999], [-999.9] * 20, [-9_999, 9_999]])
def test_the_model_is_that_of_empty_cells(codes, kind, memory, churn, tmp_path):
    empty = churn.assign(age=churn.age.astype(float if kind == "csv" else kind))
    coded, rows = empty.copy(), np.arange(len(codes)) * 17 + 3
    empty.loc[rows, "age"], coded.loc[rows, "age"] = np.nan, np.array(codes, coded.age.dtype)
    coded.to_csv(path := tmp_path / "t.csv", index=False)
    table, options = path if kind == "csv" else coded, {"memory": memory, "l2": 0.01}
    with pytest.warns(TalwegWarning, match=f"'age' has {codes[0]}.* read as missing"):
        Classifier(**options).fit(table, "churned").save(tmp_path / "m")
    model = load(tmp_path / "m")
    expected = Classifier(**options).fit(empty, "churned").predict_proba(empty)
    np.testing.assert_allclose(model.predict_proba(table), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(coded.iloc[3].to_dict()), expected[3:4], 1e-5)


def test_an_arrays_sentinel_is_missing_too(random):
    X = random.normal(size=(200, 3))
    y, X[5, 1] = X @ [1, 2, 3], -999
    with pytest.warns(TalwegWarning, match="'x1' has -999"):
        model = Regressor(l2=1e-12).fit(X, y)
    assert model.coef_ == pytest.approx([1, 2, 3]) and model.predict(X) == pytest.approx(y)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([*range(0, 200, 2), 999], {}),
        ([0, 999] * 50, {}),
        ([1, 2, 999], {}),
        ([1, 2, 999, 999, 999] * 20, {}),
        ([1, 2] * 50 + [999], {"numeric": "x"}),
    ],
)
def test_other_nines_are_numbers(cells, options):
    frame = pd.DataFrame({"x": cells}).eval("y = 2 * x")
    assert Regressor(l2=0, **options).fit(frame, "y").coefficients_ == pytest.approx({"x": 2})
