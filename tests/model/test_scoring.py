"""Each way of reading a table to be scored: as one row, in blocks, and column by column."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from talweg import Classifier, Regressor, TalwegError, load

MODELS = Path(__file__).parents[1] / "stored"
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


def with_notes(predict, table):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        return predict(table), [str(note.message) for note in notes]


def by_hand(model, frame, means):
    effects, total = model.coefficients_, np.full(len(frame), model.intercept_)
    for name, cells in frame.items():
        missing = effects.get(f"{name}=(missing)", effects.get(name, 0) * means.get(name, 0))
        if name in effects:
            own = effects[name] * cells.astype(float)
        else:
            spelled = cells.astype(str).replace({"True": "true", "False": "false"})
            own = (f"{name}=" + spelled).map(effects).astype(float).fillna(model.fallbacks_[name])
        total += np.where(cells.isna(), missing, own)
    return total


@pytest.mark.parametrize("rows", SIZES)
def test_every_container_gives_the_coefficients_sum_and_the_same_notes(rows, model, trained):
    frame = draw(rows, 1)
    frame.loc[rows - 1, ["far", "city"]] = np.nan, "Quito"
    expected = by_hand(model, frame, {"far": trained[0].far.mean()})
    for name, convert in list(CONTAINERS.items())[: 5 if rows > 1_000 else None]:
        found, (far, city) = with_notes(model.predict, convert(frame))
        np.testing.assert_allclose(found, expected, atol=1e-8, err_msg=name)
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


def test_inexact_levels_score_as_they_do_from_a_file(trained, tmp_path):
    model = Regressor(categorical=["code"], null=["none"]).fit(*trained)
    cities = ["Quito", None, "OSLO", " Bern", "Quito", "Zürich", "NA", "Lima"]
    frame = draw(8, 3).assign(city=cities, plan=["gold", "none"] * 4, code=[9, 1, 7, 9] * 2)
    for rows in (frame, frame[:1], frame[1:2]):
        rows.to_parquet(path := tmp_path / "rows.parquet")
        expected, notes = with_notes(model.predict, path)
        for table in (rows, rows.to_dict("records"), pl.from_pandas(rows)):
            found, own_notes = with_notes(model.predict, table)
            np.testing.assert_allclose(found, expected)
            assert own_notes == notes


def test_one_row_of_arrow_backed_columns_is_not_cast(random):
    frame = pd.DataFrame({"x": random.normal(size=40), "key": 2**60 + np.arange(40) % 2})
    frame["city"] = random.choice(["Oslo", "Bern"], 40)
    for table in (frame, frame[["x", "key"]]):
        model = Regressor(categorical=["key"]).fit(table, np.arange(40.0) % 2)
        row = table[1:2].convert_dtypes(dtype_backend="pyarrow")
        np.testing.assert_allclose(model.predict(row), model.predict(table)[1])


def test_a_categorical_of_durations_is_read_in_seconds():
    frame = pd.DataFrame({"wait": np.arange(30).astype("m8[s]").astype("m8[ns]")})
    model = Regressor().fit(frame, np.arange(30.0))
    np.testing.assert_allclose(model.predict(frame.astype("category")), model.predict(frame))


def test_every_kind_of_dict_of_columns(model):
    frame = draw(20, 4).set_axis(range(50, 70))
    by_label = frame.to_dict() | {"gappy": frame.gappy[::-1].to_dict()}
    typed = dict(frame) | {"far": frame.far.to_numpy(), "city": list(frame.city)}
    arrow = {name: pa.array(cells) for name, cells in frame.items()}
    for columns in (by_label, typed, arrow, frame.to_dict("list")):
        np.testing.assert_allclose(model.predict(columns), model.predict(frame))


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("rows", [3, 300_000])
def test_rows_without_a_target_are_left_out_of_the_blocks(rows, random):
    X = random.normal(size=(300_000, 4))
    y = np.where(np.arange(len(X)) % 3 == 1, np.nan, X[:, 0] + random.normal(size=len(X)))
    model, kept = Regressor(l2=0).fit(X[:600], y[:600]), ~np.isnan(y[:rows])
    X, y = X[:rows], y[:rows]
    assert model.score(X, y) == pytest.approx(model.score(X[kept], y[kept]))
    X[1:3, 0] = np.inf
    with pytest.raises(TalwegError, match="row 3 of"):
        model.score(X, y)


def test_a_lone_surrogate_is_refused_by_its_column(model):
    rows = draw(9, 5).astype(object).to_dict("records")
    rows[0]["city"] = "Z\udcfcrich"
    for use in (model.predict, lambda table: Regressor().fit(table, "far")):
        with pytest.raises(TalwegError, match=r"column 'city': 'Z\\udcfcrich' is not valid"):
            use(rows)


def test_threads_share_a_model_and_a_pickle_holds_no_plan(model):
    frames = [draw(rows, rows).iloc[:, ::step] for rows in (1, 20, 300) for step in (1, -1)] * 9
    expected = list(map(model.predict, frames))
    pickled = pickle.dumps(model)
    assert b"Transformer" not in pickled
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(pickle.loads(pickled).predict, frames))
    np.testing.assert_array_equal(np.concatenate(found), np.concatenate(expected))
