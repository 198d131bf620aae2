"""Exported SQL against `predict`, in real DuckDB and PostgreSQL. Spark's tests are with Spark's."""

import os
from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pytest
import sqlglot
from databases import in_duckdb, in_postgres, load_postgres, postgres_folder, postgres_server
from exported import CASES, distance, fitted, in_other_types, later_rows, predicted, sql_of
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, load
from talweg.losses.registry import LOSSES

pytestmark = [
    pytest.mark.xdist_group("export"),
    pytest.mark.filterwarnings("ignore::talweg.TalwegWarning"),
]


@pytest.fixture(scope="module")
def postgres():
    if not postgres_folder():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with postgres_server() as connection:
        yield connection


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")

    def in_database(model, rows, **options):
        query = sql_of(model, folder, request.param, **options)
        if request.param == "duckdb":
            return in_duckdb(query, rows)
        load_postgres(connection := request.getfixturevalue("postgres"), rows)
        return in_postgres(connection, query)

    return in_database


def assert_equal(run, model, rows):
    assert distance(run(model, rows), predicted(model, rows)) < 1e-11


@pytest.mark.parametrize("case", CASES)
def test_it_equals_predict(run, case):
    assert_equal(run, fitted(case), later_rows())


def test_the_cases_have_every_family_and_kind_of_term():
    from talweg.terms.registry import TERM_KINDS

    models = {case: fitted(case).model_ for case in CASES}
    kinds = {term.kind for model in models.values() for term in model.encoder.terms}
    assert kinds == TERM_KINDS.keys() - {"sparse"}
    assert all(x.family.name == CASES[case].get("model", "linear") for case, x in models.items())
    assert any(number.sentinels for number in models["plain"].encoder.numbers)


def test_columns_may_have_other_types_than_in_training(run):
    for rows in in_other_types():
        assert_equal(run, fitted("curved"), rows)


@pytest.mark.parametrize("loss", [name for name, x in LOSSES.items() if not x.classifies])
def test_every_loss_with_an_exposure_and_an_offset(tmp_path, loss):
    model, own = Regressor(), fitted("monotone").model_
    model.model_ = replace(own, target=replace(own.target, loss=LOSSES[loss]))
    rows = later_rows()[:50]
    rows = rows.set_column(rows.column_names.index("years"), "years", pa.array(range(50)))
    found = in_duckdb(sql_of(model, tmp_path, "duckdb"), rows)
    assert distance(found, predicted(model, rows)) < 1e-11


@pytest.mark.parametrize("name", ["2-fm", "2-poisson", "3-fm"])
def test_stored_models(run, stored, name):
    rows = csv.read_csv(stored / f"format-{name[0]}.csv")
    assert_equal(run, load(stored / f"format-{name}.model"), rows)


_WORDS = st.sampled_from(["Oslo", "new york", "No", "aB", "true", "NA", "nan", "x1", "Éa", "7"])
_NUMBERS = st.from_regex(r"[+-]?0?[017](\.[05]?0?)?", fullmatch=True)
_CASED = st.builds(
    lambda word, case: case(word), _WORDS, st.sampled_from([str, str.upper, str.lower, str.title])
)
_TEXTS = st.one_of(_CASED, _NUMBERS)
_CELLS = st.builds(str.format, st.sampled_from(["{}", " {}", "{}\t"]), _TEXTS)


@given(st.lists(st.none() | _TEXTS, min_size=3, max_size=12), st.lists(_CELLS, min_size=10))
def test_levels_are_matched_as_predict_matches_them(run, levels, cells):
    table = pa.table({"x": [*levels, "one", "other"] * 12})
    model = Regressor(categorical=["x"], l2=1e-3)
    model.fit(table, np.tile(np.sqrt(np.arange(len(levels) + 2)), 12))
    assert_equal(run, model, pa.table({"x": [*cells, *levels, None]}))


def test_times_as_levels(run):
    rows = pa.table({"slot": [datetime(2024, 1, 1, x % 3) for x in range(30)], "y": [1, 2, 7] * 10})
    assert_equal(run, Regressor(categorical=["slot"], loss="squared").fit(rows, "y"), rows)


def test_many_levels_and_their_sparse_cross(run, random):
    first, second = random.integers(3_000, size=(2, 2, 20_000))
    first[1], second[1] = first[0] + (first[1] < 300), second[0] + (second[1] < 300)
    train, later = (pa.table({"a_id": a, "b_id": b}) for a, b in zip(first, second, strict=True))
    model = Regressor(cross=["a_id:b_id"], l2=1e-3).fit(train, random.normal(size=20_000))
    assert_equal(run, model, later[:2_000])


def test_keys_come_first_and_rows_keep_their_order(run):
    rows = later_rows().append_column("V2", pa.array(range(600)))
    found = run(fitted("additive"), rows, keep=["V2", "depth"])
    assert found.column_names == ["V2", "depth", "prediction"]
    assert found["V2"].to_pylist() == list(range(600))


def test_labels_keep_their_type_and_far_rows_their_probability(run):
    x = np.arange(60.0)
    for labels in ([Decimal("0.10"), Decimal("1.25")], ["a", "A", "b"], [-1, 1], [0.5, 2.5]):
        y = pa.array(np.repeat(labels, 60 // len(labels)).tolist())
        model = Classifier(l2=0.01).fit(pa.table({"x": x, "y": y}), "y")
        assert_equal(run, model, pa.table({"x": [-1e9, 0, 25, 59, 1e9]}))


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_threshold_moves_the_cut(run, churn, loss):
    model = Classifier(loss=loss).fit(rows := pa.table(churn), "churned")
    found = run(model, rows, threshold=0.8)
    assert found["prediction"].to_pylist() == model.predict(rows, threshold=0.8).tolist()
    assert_equal(run, model, rows)


def test_a_model_of_no_column_gives_a_row_for_each(run):
    rows = pa.table({"x": [1.0] * 3, "y": [1.0, 2.0, 6.0]})
    assert_equal(run, Regressor().fit(rows, "y"), rows)


def test_text_that_only_talweg_reads_fails_and_is_never_misread(run, tmp_path):
    rows = pa.table(
        {
            "share": [f"{x}.5%" for x in range(28)],
            "day": [f"{x + 1:02}/02/2024" for x in range(28)],
            "y": np.sqrt(np.arange(28)),
        }
    )
    csv.write_csv(rows, tmp_path / "rows.csv")
    model = Regressor().fit(tmp_path / "rows.csv", "y")
    with pytest.warns(TalwegWarning, match="'share', 'day' held text"):
        model.export(tmp_path / "model.sql")
    typed = {"share": [0.015], "day": [date(2024, 2, 2)]}
    assert_equal(run, model, pa.table(typed))
    for name in typed:
        with pytest.raises((duckdb.Error, psycopg.Error), match=rows[name][0].as_py()):
            run(model, pa.table(typed | {name: rows[name][:1]}))


@pytest.mark.parametrize("table", ["order", "step1", 'my "table"; --'])
def test_a_tables_name_stays_a_name(tmp_path, table):
    model, rows = fitted("plain"), later_rows()
    found = in_duckdb(sql_of(model, tmp_path, "duckdb", table=f"main.{table}"), rows, table)
    assert distance(found, predicted(model, rows)) < 1e-11


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery"])
@pytest.mark.parametrize("case", ["classes", "additive"])
def test_the_dialects_that_cannot_run_here_parse(tmp_path, dialect, case):
    model = fitted(case)
    [query] = sqlglot.parse(sql_of(model, tmp_path, dialect, table="shop.sales"), dialect)
    assert query.named_selects == predicted(model, later_rows()).column_names
    first = query.ctes[0].this
    assert first.find(sqlglot.exp.Table).name.lower() == "sales"
    read = {".".join(part.name for part in x.parts) for x in first.find_all(sqlglot.exp.Column)}
    assert read - {"years"} == set(model.model_.encoder.used_names) - {"years"}


def test_names_that_differ_in_case(postgres, tmp_path, random):
    rows = pa.table(dict(zip("xXy", random.normal(size=(3, 50)), strict=True)))
    model = Regressor(l2=0).fit(rows, "y")
    with pytest.raises(TalwegError, match="duckdb dialect cannot tell the names 'x', 'X' apart"):
        model.export(tmp_path / "model.sql")
    load_postgres(postgres, rows)
    found = in_postgres(postgres, sql_of(model, tmp_path, "postgres"))
    assert distance(found, predicted(model, rows)) < 1e-11
