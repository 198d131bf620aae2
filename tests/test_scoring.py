"""Each way of reading a table to be scored: as objects, in blocks, and column by column."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from talweg import Classifier, Regressor, TalwegError, load

MODELS = Path(__file__).parent / "models"
SIZES = [1, 5, 100, 1_000, 60_000]
CONTAINERS = {
    "pandas": lambda frame: frame,
    "reordered": lambda frame: frame.iloc[:, ::-1].assign(other="x"),
    "nullable": lambda frame: frame.convert_dtypes(),
    "polars": pl.from_pandas,
    "Arrow": lambda frame: pa.table(frame.reset_index(drop=True)),
    "objects": lambda frame: frame.to_numpy(object),
}


def draw(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "far": random.normal(1e6, 1, rows),
            "city": random.choice(["Oslo", "Bern", "Lima"], rows),
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            "one": 1,
            "count": random.integers(0, 99, rows, np.int16),
            "single": random.normal(size=rows).astype(np.float32),
            "plan": random.choice(["basic", "plus", None], rows),
            "flag": random.random(rows) < 0.5,
            "code": random.integers(0, 4, rows),
        }
    )


@pytest.fixture(scope="module")
def trained():
    frame = draw(300, 0)
    return frame, frame.far - 1e6 + frame.gappy.fillna(3) + frame.flag + (frame.city == "Oslo")


@pytest.fixture(scope="module")
def model(trained):
    return Regressor(categorical=["code"]).fit(*trained)


def by_hand(model, frame, means):
    effects, total = model.coefficients_, np.full(len(frame), model.intercept_)
    for name, cells in frame.items():
        missing = effects.get(f"{name}=(missing)", effects.get(name, 0) * means.get(name, 0))
        if name in effects:
            own = effects[name] * cells.astype(float)
        else:
            spelled = cells.astype(str).replace({"True": "true", "False": "false"})
            own = (f"{name}=" + spelled).map(effects).astype(float).fillna(0)
        total += np.where(cells.isna(), missing, own)
    return total


@pytest.mark.parametrize("rows", SIZES)
def test_every_container_gives_the_coefficients_sum_and_the_same_notes(rows, model, trained):
    frame = draw(rows, 1)
    frame.loc[rows - 1, ["far", "city"]] = np.nan, "Quito"
    expected = by_hand(model, frame, {"far": trained[0].far.mean()})
    for name, convert in list(CONTAINERS.items())[: 5 if rows > 1_000 else None]:
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            found = model.predict(convert(frame))
        np.testing.assert_allclose(found, expected, atol=1e-8, err_msg=name)
        far, city = (str(note.message) for note in notes)
        assert "'far'" in far and "1 missing cell" in far
        assert "1 cell with a level unseen" in city and "Quito" in city


@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("value", [-np.inf, 1e200])
def test_an_absurd_number_is_named_with_its_row(rows, value, model):
    frame = draw(rows, 2)
    frame.loc[rows - 1, "gappy"] = value
    with pytest.raises(TalwegError, match=f"'gappy', row {rows} of the table: .* absurd"):
        model.predict(frame)


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
@pytest.mark.parametrize("kind", ["softmax", "fm"])
def test_a_row_scores_alike_alone_and_among_others(kind, trained):
    frame, y = trained
    if kind == "fm":
        model = load(MODELS / "format-2-fm.model")
        frame = pd.concat([pd.read_csv(MODELS / "format-2.csv")] * 300)[:300]
    else:
        model = Classifier().fit(frame, np.digitize(y, [0, 2]))
    together = model.decision_function(frame)
    for alone in (frame[7:8], frame.to_dict("records")[7], pl.from_pandas(frame)[7:8]):
        np.testing.assert_allclose(model.decision_function(alone)[0], together[7], atol=1e-9)
    np.testing.assert_allclose(model.decision_function(frame[:20]), together[:20], atol=1e-9)


@pytest.mark.parametrize("rows", [1, 100, 60_000])
def test_null_markers_are_missing_and_the_array_is_not_changed(rows, random):
    X = random.normal(size=(60_000, 2)).astype(np.float32)
    X[::7, 0] = -0.1
    model = Regressor(null=["-0.1", "?"]).fit(X[:99], X[:99].sum(axis=1))
    found = model.predict(X[:rows])
    np.testing.assert_allclose(found, model.predict(np.where(X[0, 0] == X, np.nan, X)[:rows]))
    assert "x0=(missing)" in model.coefficients_ and not np.isnan(X).any()


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("rows", [1, 3, 20])
def test_neighbouring_columns_of_unlike_types_lose_no_digit(convert, rows, random):
    whole, single = 2**30 + random.integers(0, 9, 20, np.int32), random.random(20, np.float32)
    columns = {"whole": whole, "single": single, "other": single**2, "y": random.random(20)}
    for ignored in ([], ["other"], ["whole"]):
        model = Regressor(ignore=ignored).fit(convert(columns), "y")
        expected = sum(columns[x].astype(float) * c for x, c in model.coefficients_.items())
        found = model.predict(convert(columns)[:rows])
        np.testing.assert_allclose(found, model.intercept_ + expected[:rows], atol=1e-6)


def test_any_layout_and_type_of_matrix(random):
    X = random.integers(0, 100, (30_000, 40)).astype(float)
    X[:, 3] = 1
    model = Regressor().fit(X[:500], random.normal(size=500))
    views = X, np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X[::-1].copy()[::-1]
    for same in (*views, *map(X.astype, ("f4", "u1", ">f8")), sparse.csr_array(X)):
        np.testing.assert_allclose(model.predict(same), X @ model.coef_ + model.intercept_)
