"""A row's contributions sum to its score, and each is its own column's."""

import warnings
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import talweg as package
from talweg import Classifier, Regressor, TalwegError, TalwegWarning


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 2000
    a, days = random.uniform(0, 4, rows), random.integers(0, 900, rows)
    b, shop = a / 2 + random.normal(size=rows), random.choice(["x", "y", None], rows)
    day = pd.Timestamp("2020") + pd.to_timedelta(days, "D")
    y = np.sin(2 * a) + (a - 2) * b + (shop == "x") * (1 + b) + (day.day_of_week > 4) + days / 500
    y = y + random.normal(0, 0.3, rows)
    a[random.random(rows) < 0.1] = np.nan
    kind, w = random.choice(list("pqr"), rows), random.uniform(0.2, 3, rows)
    return pd.DataFrame({"a": a, "b": b, "shop": shop, "kind": kind, "day": day, "w": w, "y": y})


def quietly(call, *arguments):
    with warnings.catch_warnings(action="ignore", category=TalwegWarning):
        return call(*arguments)


@pytest.mark.parametrize(
    ("options", "pairs"),
    [
        ({}, []),
        ({"spline": "a", "cross": ["a:b", "b:shop", "shop:kind", "b:b"]},
         ["a:b", "b:shop", "shop:kind"]),
        ({"bands": {"a": [1, 2]}, "increasing": ["a", "b"], "spline": "b"}, []),
        ({"model": "additive"}, ["a:b"]),
        ({"model": "fm", "rank": 4, "cross": "b:shop"}, ["b:shop"]),
    ],
)  # fmt: skip
def test_contributions_are_centred_and_sum_to_the_score(frame, options, pairs):
    model = quietly(Regressor(loss="squared", weight="w", **options).fit, frame, "y")
    found = model.explain(frame)
    assert list(found)[:4] == ["base", "a", "b", "shop"] and {*pairs, "day"} <= set(found)
    assert not [name for name in found if "." in name or "(" in name or name == "b:b"]
    np.testing.assert_allclose(np.average(found.iloc[:, 1:], 0, frame.w), 0, atol=1e-6)
    np.testing.assert_allclose(found.base, np.average(model.predict(frame), 0, frame.w), atol=1e-6)
    strange = frame[:50].assign(shop=["new", "x"] * 25, b=[np.nan, 99] * 25, day=frame.day.max())
    for rows in (frame, strange, strange[7:8]):
        sums = quietly(model.explain, rows).sum(axis=1)
        np.testing.assert_allclose(sums, quietly(model.predict, rows), atol=1e-11)
        assert sums.index.equals(rows.index)
    if options.get("model") != "fm":
        moved = model.explain(frame.assign(a=frame.a[::-1].to_numpy())) - found
        assert {name for name in moved if moved[name].any()} == {
            name for name in found if "a" in name.split(":")
        }


def test_a_linear_models_are_its_coefficients(profits):
    model = Regressor().fit(profits, "profit")
    found, coefficients = model.explain(profits), model.coefficients_
    city = profits.city.map(lambda level: coefficients[f"city={level}"])
    change = (profits.change * coefficients["change"]).fillna(coefficients["change=(missing)"])
    for name, own in (("city", city), ("change", change)):
        np.testing.assert_allclose(found[name], own - own.mean(), atol=1e-9)


def test_an_fms_are_shapley_values_up_to_a_constant(frame):
    names, rows = ["b", "w", "kind"], frame[:6]
    table = frame[names].assign(y=frame.b * frame.w + frame.b * (frame.kind == "p"))
    model = Regressor(model="fm", rank=4).fit(table, "y")
    assert model.summary_["model"] == "fm"
    average = {"b": frame.b.mean(), "w": frame.w.mean(), "kind": "unseen"}

    def worth(known):
        others = {name: average[name] for name in names if name not in known}
        return quietly(model.predict, rows.assign(**others))

    for name in names:
        groups = [x for size in range(3) for x in combinations(set(names) - {name}, size)]
        shapley = sum((worth({*x, name}) - worth(x)) / (3 * comb(2, len(x))) for x in groups)
        assert np.ptp(model.explain(rows)[name] - shapley) < 1e-9


@pytest.mark.parametrize("kind", ["linear", "additive"])
def test_each_class_has_a_row(frame, kind):
    table = frame.assign(y=pd.qcut(frame.y + 3 * frame.w, 3, ["low", "mid", "top"]).astype(str))
    model = Classifier(model=kind, ignore="w").fit(table, "y")
    found = model.explain(table[5:9], keep="w")
    assert list(found)[:3] == ["w", "class", "base"]
    assert list(found.index) == [5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8, 8]
    assert list(found["class"]) == ["low", "mid", "top"] * 4
    assert list(found.w) == list(table.w[found.index])
    sums = found.iloc[:, 2:].sum(axis=1).to_numpy().reshape(-1, 3)
    np.testing.assert_allclose(sums, model.decision_function(table[5:9]), atol=1e-11)


@pytest.mark.parametrize("loss", ["poisson", "negative-binomial", "squared"])
def test_an_offset_and_an_exposure(frame, random, loss):
    table = frame[["a", "b", "w"]].assign(y=random.poisson(frame.w * np.exp(frame.b / 3)))
    model = quietly(Regressor(loss=loss, exposure="w", offset="b").fit, table, "y")
    found = model.explain(table := table.assign(w=[0.0, *table.w[1:]]))
    assert found.b.equals(table.b)
    if loss == "squared":
        np.testing.assert_allclose(found.sum(axis=1) * table.w, model.predict(table))
    else:
        assert list(found) == ["base", "a", "b", "w"]
        np.testing.assert_allclose(np.exp(found.sum(axis=1)), model.predict(table))


def test_names_do_not_clash(frame):
    table = frame[["a", "b", "y"]].assign(**{"base": frame.w, "a:b": frame.kind})
    model = Regressor(cross="a:b").fit(table, "y")
    found = model.explain(table, keep=["base", "b"])
    assert list(found) == ["base''", "b'", "base", "a", "b", "base'", "a:b", "a:b'"]
    assert found["base''"].equals(frame.w) and found["b'"].equals(frame.b)
    assert (found.base.nunique(), found["a:b"].nunique()) == (1, 3)


@pytest.mark.parametrize(("kind", "width"), [("linear", 5), ("fm", 5), ("linear", 1001)])
def test_a_sparse_feature_adds_nothing_where_it_is_absent(random, kind, width):
    X = sparse.random_array((600, width), density=2 / width, rng=random, format="csr")
    dense = X.toarray()
    model = Regressor(model=kind).fit(X, dense[:, 0] * dense[:, 1] * 9 + dense.sum(axis=1))
    found = model.explain(X).to_pandas()
    np.testing.assert_allclose(found.sum(axis=1), model.predict(X), atol=1e-11)
    if width == 5:
        assert ((found[[f"x{at}" for at in range(5)]] == 0) == (dense == 0)).all(axis=None)
    else:
        assert list(found) == ["base", "(sparse features)"]


@pytest.mark.parametrize(
    ("name", "rows"),
    [("2-fm", "2.csv"), ("2-poisson", "2.csv"), ("2-sparse", "2.svm"), ("3-fm", "3.csv")],
)
def test_stored_models(stored, name, rows):
    model, path = package.load(stored / f"format-{name}.model"), stored / f"format-{rows}"
    found = quietly(model.explain, path).to_pandas().drop(columns="class", errors="ignore")
    scores = quietly(getattr(model, "decision_function", model.predict), path)
    scores = np.log(scores) if model.model_.target.loss.link == "log" else scores
    np.testing.assert_allclose(found.sum(axis=1), scores.ravel(), atol=1e-11)


def test_the_command_in_parts(profits, talweg, tmp_path):
    model = Regressor().fit(profits, "profit")
    model.save(tmp_path / "m")
    many = pd.concat([profits] * 300, ignore_index=True).assign(id=range(120_000))
    many.to_parquet(tmp_path / "t.parquet", row_group_size=10_000)
    flags = "--out", "e.parquet", "--keep", "id", "--memory", "300MB"
    assert "sums to its prediction" in talweg("explain", "m", "t.parquet", *flags).stdout
    assert pq.ParquetFile(tmp_path / "e.parquet").num_row_groups > 1
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "e.parquet"), model.explain(many, "id")
    )
    many.drop(columns="age").to_parquet(tmp_path / "t.parquet")
    assert "age" in talweg("explain", "m", "t.parquet", "--out", "e.csv", fails=True)
    assert not (tmp_path / "e.csv").exists()


def test_kinds_of_table_and_faults(profits):
    model = Regressor().fit(profits, "profit")
    assert isinstance(model.explain(pl.from_pandas(profits)), pl.DataFrame)
    assert model.explain(pa.table(profits)[:0]).column_names == list(model.explain(profits))
    with pytest.warns(TalwegWarning, match="has 400 cells with a level unseen"):
        np.testing.assert_allclose(model.explain(profits.assign(city="?!")).city, 0, atol=1e-9)
    with pytest.raises(TalwegError, match="'age', row 1"):
        model.explain(profits.assign(age=np.inf))
