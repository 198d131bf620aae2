"""What columns mean in training, and how they are matched at scoring."""

import datetime as dt
import json
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talweg import Classifier, Regressor, TalwegError, TalwegWarning

STEPS = np.arange(60) % 20
Y = STEPS * 2.0 + np.arange(60) % 3
DAYS = [dt.datetime(2024, 2, 20) + dt.timedelta(int(step)) for step in STEPS]


def fit(column, y=Y, **options):
    return Regressor(**options).fit(pa.table({"x": column, "y": y}), "y")


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(STEPS.astype(kind)) for kind in ("i1", "u2", "i4", "u8", "f2", "f4")),
        *(
            pa.array([Decimal(int(step) - 9) / 4 for step in STEPS], kind)
            for kind in (
                pa.decimal32(5, 2),
                pa.decimal128(9, 2),
                pa.decimal256(18, 2),
                pa.decimal128(38, 9),
            )
        ),
        *(
            pa.array(DAYS).cast(kind)
            for kind in (pa.date32(), pa.date64(), pa.timestamp("ns", "CET"))
        ),
        pa.array(STEPS, pa.duration("ms")),
        pa.array([dt.time(int(step)) for step in STEPS]),
        pa.array([day.isoformat() for day in DAYS]),
    ],
    ids=lambda column: str(column.type),
)
def test_every_kind_of_number_works_with_nulls_and_offsets(column, tmp_path):
    gaps = np.arange(60) % 7 == 0
    with_gaps = pa.concat_arrays([column[:3], column.take(pa.array(range(60), mask=gaps))])[3:]
    table = pa.table({"x": pa.chunked_array([with_gaps[:13], with_gaps[13:]]), "y": Y})
    plain = pa.table({"x": pa.array(STEPS, mask=gaps), "y": Y})
    expected = Regressor().fit(plain, "y").predict(plain)
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=25)
    for data in (table, tmp_path / "t.parquet"):
        np.testing.assert_allclose(Regressor().fit(data, "y").predict(data), expected, rtol=1e-8)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.bool_()])
def test_every_kind_of_category_works(kind, tmp_path):
    column = pa.array([True, False, None] * 20).cast(kind)
    pq.write_table(pa.table({"x": column, "y": Y}), tmp_path / "t.parquet")
    model = fit(column)
    assert list(model.coefficients_) == ["x=false", "x=true", "x=(missing)"]
    assert Regressor().fit(tmp_path / "t.parquet", "y").coefficients_ == model.coefficients_


def test_a_date_counts_in_days():
    assert fit(DAYS, STEPS * 2.0, l2=0).coefficients_ == pytest.approx({"x": 2})


def test_numbers_are_codes_when_stored_as_text_or_declared():
    for model in (
        fit(STEPS.astype(str)),
        fit(STEPS, categorical=["x"]),
        fit(pa.array(STEPS).dictionary_encode()),
    ):
        assert set(model.coefficients_) == {f"x={step}" for step in range(20)}


def test_measurements_stored_as_text_are_numbers(random):
    x = random.normal(size=500)
    assert fit(x.astype(str), 3 * x, l2=0).coefficients_ == pytest.approx({"x": 3})


def test_thousands_of_numeric_codes_are_announced():
    codes = (np.arange(6000) % 2000).astype(str)
    with pytest.warns(TalwegWarning, match="looks numeric.*2,000 levels"):
        fit(codes, np.arange(6000.0))


def test_columns_that_say_nothing_get_no_weight(profits):
    padded = profits.assign(one=1.5, word="same", nothing=None, rounding=[0.3, 0.1 + 0.2] * 200)
    model = Regressor().fit(padded, "profit")
    assert model.summary_["left_out"] == {
        "one": "constant",
        "word": "constant",
        "nothing": "empty",
        "rounding": "constant",
    }
    assert model.coefficients_["one"] == model.coefficients_["word"] == 0
    expected = Regressor().fit(profits, "profit").predict(profits)
    np.testing.assert_allclose(model.predict(profits), expected)


def test_a_constant_with_gaps_keeps_its_indicator():
    model = fit([5.0, None] * 30, [1.0, 3.0] * 30, l2=0)
    assert model.coefficients_ == pytest.approx({"x": 0, "x=(missing)": 2})


@pytest.mark.parametrize("method", ["auto", "casgd"])
def test_a_constant_target_gives_an_intercept(method):
    model = fit(STEPS, np.full(60, 0.1), method=method)
    assert (model.intercept_, model.coefficients_, model.converged_) == (0.1, {"x": 0}, True)


def test_a_table_of_only_a_target_gives_its_mean():
    table = pa.table({"y": [1.0, 2.0, 6.0]})
    assert Regressor().fit(table, "y").predict(table) == pytest.approx([3, 3, 3])


def test_ids_and_free_text_are_left_out_and_named(profits):
    rows = np.arange(len(profits))
    remarks = [f"Call number {row} went well" if row % 3 == 0 else "NA" for row in rows]
    frame = profits.assign(key=[f"k{row}" for row in rows], remark=remarks, order_id=rows, day=rows)
    with pytest.warns(TalwegWarning, match="'key', 'remark', 'order_id';"):
        model = Regressor().fit(frame, "profit")
    assert "day" in model.coefficients_
    kept = Regressor(categorical="key", ignore=["remark", "order_id"]).fit(frame, "profit")
    assert kept.summary_["categories"]["key"] == len(rows)


def test_unsupported_types_are_named_together():
    table = pa.table({"tags": [[1], [2]], "x": [1, 2], "blob": [b"a", b"b"], "y": [1.5, 2.5]})
    with pytest.raises(TalwegError, match=r"'tags' \(list.*'blob' \(binary\).*--ignore"):
        Regressor().fit(table, "y")
    assert list(Regressor(ignore=["tags", "blob"]).fit(table, "y").coefficients_) == ["x"]


@pytest.mark.parametrize("cell", [np.inf, -np.inf, 1e300])
@pytest.mark.parametrize("column", ["price", "profit"])
def test_an_absurd_cell_is_located(cell, column, profits):
    profits.loc[2, "profit"] = np.nan
    profits.loc[6, column] = cell
    with pytest.raises(TalwegError, match=f"column '{column}', row 7 of"):
        Regressor().fit(profits, "profit")


def test_a_marker_of_the_users_counts_as_missing_at_scoring_too(profits):
    marked = profits.fillna({"change": -999, "plan": "?"})
    model = Regressor(null=["-999", "?"]).fit(marked, "profit")
    expected = Regressor().fit(profits, "profit").predict(profits)
    np.testing.assert_allclose(model.predict(marked), expected)


def test_markers_and_masks_in_arrays():
    x = np.float32([[1], [2], [-999.9]])
    for X, null in [(x, "-999.9"), (np.ma.masked_less(x, 0), ())]:
        model = Regressor(l2=0, null=null).fit(X, [1, 2, 9])
        assert model.coefficients_ == pytest.approx({"x0": 1, "x0=(missing)": 9})


def test_an_empty_column_of_another_type_is_missing_at_scoring():
    with pytest.warns(TalwegWarning, match="mean stands in"):
        assert fit(DAYS).predict(pd.DataFrame({"x": [np.nan]})) == pytest.approx(Y.mean())


def test_rows_with_no_target_are_left_out_and_counted(profits):
    profits.loc[::4, "profit"] = np.nan
    profits.loc[0, ["city", "price"]] = "Quito", 1e9
    with pytest.warns(TalwegWarning, match="100 rows with no 'profit'"):
        model = Regressor().fit(profits, "profit")
    complete = Regressor().fit(profits.dropna(subset="profit"), "profit")
    assert model.coefficients_ == complete.coefficients_
    assert (model.summary_["rows"], model.evaluate(profits)["rows_without_target"]) == (300, 100)


def test_the_unseen_falls_back_and_is_reported(profits):
    model = Regressor().fit(profits, "profit")
    rows = profits.iloc[[0] * 7].assign(
        city=["Oslo", "Bern", "Malmö", "Lima", "Quito", None, "Oslo"],
        age=[profits.age.mean()] * 6 + [None],
    )
    with pytest.warns(TalwegWarning) as caught:
        predicted = model.predict(rows)
    average = predicted[:4] @ profits.city.value_counts(normalize=True)[rows.city[:4]]
    assert predicted[4:] == pytest.approx([average, average, predicted[0]])
    age, city = (str(warning.message) for warning in caught)
    assert "'age'" in age and "1 missing cell" in age
    assert "'city' has 2 cells" in city and "'Quito'" in city


@pytest.mark.parametrize("count", [255, 256, 257])
def test_levels_at_the_edge_of_a_byte(count):
    codes = np.arange(count * 4) % count
    model = fit([f"k{code}" for code in codes], codes * 1.0, l2=0)
    with pytest.warns(TalwegWarning, match="unseen"):
        predicted = model.predict(pa.table({"x": ["k0", "k99", "new"]}))
    assert predicted == pytest.approx([0, 99, (count - 1) / 2], abs=1e-6)


@pytest.mark.parametrize(
    "given",
    [[20, 7], [20.0, 7.0], ["20", "7.0"], ["020", " 7 "], [Decimal("20.00"), Decimal("7.00")]],
)
def test_a_code_is_the_same_as_a_number_and_as_text(given):
    model = fit(["020", "7", "A1"] * 20, [1.0, 2.0, 9.0] * 20, l2=0)
    assert model.predict(pa.table({"x": given})) == pytest.approx([1, 2])


def test_large_whole_floats_match_their_integers():
    model = fit([10**10, 7, 8] * 20, [1.0, 2.0, 9.0] * 20, l2=0, categorical="x")
    assert model.predict(pa.table({"x": [1e10, 7.0]})) == pytest.approx([1, 2])


@pytest.mark.parametrize("pair", [("020", "20"), ("1.1", "1.10"), ("a", "A"), ("xK3", "xk3")])
def test_codes_that_only_look_alike_stay_apart(pair):
    model = fit(list(pair) * 30, [1.0, 2.0] * 30, l2=0)
    assert model.predict(pa.table({"x": pair})) == pytest.approx([1, 2])


def test_spellings_of_one_word_are_one_level(profits):
    untidy = profits.copy()
    untidy.loc[::5, "city"] = untidy.city[::5].str.upper() + " "
    untidy.loc[1::5, "city"] = untidy.city[1::5].str.normalize("NFD")
    with pytest.warns(TalwegWarning, match="'BERN ' as 'Bern'"):
        model = Regressor().fit(untidy, "profit")
    tidy = Regressor().fit(profits, "profit")
    assert model.coefficients_ == tidy.coefficients_
    assert np.array_equal(tidy.predict(untidy), tidy.predict(profits))


def test_columns_are_matched_by_name(profits):
    model = Regressor().fit(profits, "Profit")
    other = profits.iloc[:, ::-1].rename(columns=str.upper).assign(extra=[[1]] * len(profits))
    assert np.array_equal(model.predict(other), model.predict(profits))
    with pytest.raises(TalwegError, match="no column 'price'; did you mean 'prize'"):
        model.predict(profits.rename(columns={"price": "prize"}))


def test_a_missing_column_is_not_confused_with_one_in_another_case(random):
    frame = pd.DataFrame(random.normal(size=(20, 3)), columns=["t", "T", "y"])
    with pytest.raises(TalwegError, match="no column 'T'"):
        Regressor().fit(frame, "y").predict(frame[["t"]])


@pytest.mark.parametrize(("given", "message"), [(["low"], "'low' is not a number"), (DAYS, "type")])
def test_a_column_of_another_kind_is_refused_at_scoring(given, message):
    with pytest.raises(TalwegError, match=message):
        fit(STEPS).predict(pa.table({"x": given}))


@pytest.mark.parametrize(
    "labels",
    [[" <=50K", " >50K"], [False, True], [-1, 1], [0.5, 2.5], [2**60, 2**60 + 1], ["EU", "NA"]],
)
def test_labels_come_back_as_given(labels):
    table = pa.table({"x": STEPS, "y": [labels[int(step < 10)] for step in STEPS]})
    model = Classifier().fit(table, "y")
    assert model.classes_.tolist() == labels
    assert model.predict(table).tolist() == table["y"].to_pylist()
    assert model.predict_proba(table)[0, 1] > 0.9


def test_an_unknown_label_is_named(churn):
    model = Classifier().fit(churn, "churned")
    churn.loc[3, "churned"] = 2
    with pytest.raises(TalwegError, match=r"row 4 .* unknown label 2; the model's labels are 0, 1"):
        model.evaluate(churn)


@pytest.mark.parametrize(
    ("estimator", "target", "message"),
    [
        (Classifier, "profit", "distinct values .* use the squared loss"),
        (Regressor, "city", "is not a number.* use the logistic loss"),
    ],
)
def test_a_target_that_does_not_suit_the_loss(estimator, target, message, profits):
    with pytest.raises(TalwegError, match=message):
        estimator().fit(profits, target)


def test_a_target_of_an_unusable_type():
    table = pa.table({"x": [1], "y": [[1]]})
    for use in (Regressor().fit, fit(STEPS).evaluate):
        with pytest.raises(TalwegError, match="a target cannot have the type list"):
            use(table, "y")


def test_a_boolean_target_is_a_number_to_a_regressor():
    assert fit(STEPS, STEPS > 9).coef_ == pytest.approx(fit(STEPS, 1.0 * (STEPS > 9)).coef_)


def test_dictionaries_in_another_order_match_by_value(tmp_path):
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array([0, 1, 1] * 10, kind), words)
        for kind, words in (("int8", ["a", "b", "unused"]), ("int8", ["b", "a"]))
    ]
    y = [1.0, 5.0, 5.0] * 10 + [5.0, 1.0, 1.0] * 10
    pq.write_table(pa.table({"x": pa.chunked_array(chunks), "y": y}), tmp_path / "t.parquet", 30)
    model = fit(pa.chunked_array(chunks), y, l2=0)
    assert model.coefficients_ == pytest.approx({"x=a": -2, "x=b": 2})
    assert model.predict(tmp_path / "t.parquet") == pytest.approx(y)


@pytest.mark.parametrize("memory", [None, "8KB"])
@pytest.mark.parametrize(
    ("values", "odd", "note"),
    [
        (5, "pending", "mostly numbers, but also 'pending'; it was read as a category"),
        (5, "5+", "mostly numbers, but also '5\\+'"),
        (60, "pending", "holds numbers, so 1 cell with a word counted as missing"),
    ],
)
def test_a_late_word_never_makes_categories_in_silence(values, odd, note, memory, tmp_path):
    lines = [f"{row % values},{row % 11}" for row in range(240)]
    (tmp_path / "t.csv").write_text("\n".join(["x,y", *lines, f"{odd},1"]))
    with pytest.warns(TalwegWarning, match=note):
        Regressor(memory=memory).fit(tmp_path / "t.csv", "y")


def test_a_text_column_of_only_null_markers_is_empty(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "NA,1\n,2\n?,4\n" * 5)
    assert Regressor().fit(tmp_path / "t.csv", "y").summary_["left_out"] == {"x": "empty"}


def test_a_model_that_has_scored_works_from_read_only_memory(profits, tmp_path):
    expected = (model := Regressor().fit(profits, "profit")).predict(profits)
    joblib.dump(model, tmp_path / "m")
    assert np.array_equal(joblib.load(tmp_path / "m", mmap_mode="r").predict(profits), expected)


def test_a_row_major_array_is_read_as_its_columns(random):
    X = random.normal(size=(40_000, 19))
    y = X @ np.arange(19.0)
    model = Regressor(l2=0, ignore=["x0"]).fit(X, y)
    assert model.coef_ == pytest.approx(np.arange(19))
    np.testing.assert_allclose(model.predict(X), model.predict(np.asfortranarray(X)), atol=1e-11)


def test_plain_python_rows_and_columns_are_tables(profits):
    model = Regressor().fit(profits, "profit")
    expected, rows = model.predict(profits), profits.to_dict("records")
    for table in (rows, profits.to_dict("list"), dict(profits.items())):
        np.testing.assert_allclose(model.predict(table), expected)
    assert Regressor().fit(rows, "profit").coefficients_ == pytest.approx(model.coefficients_)
    as_posted = {name: str(cell) for name, cell in rows[0].items()}
    assert [*model.predict(rows[0]), *model.predict(as_posted)] == pytest.approx([expected[0]] * 2)
    with pytest.raises(TalwegError, match="differ in length: 1, 2"):
        model.predict({"age": [30], "city": ["Oslo", "Bern"]})


def test_a_target_that_is_left_among_the_features_gets_a_note(profits):
    with pytest.warns(TalwegWarning, match="X has a column 'profit', as y is named"):
        Regressor().fit(profits, profits.profit)
    assert Regressor(ignore="profit").fit(profits, profits.profit).score(profits) < 0.9


def test_the_weights_are_found_as_any_other_column_is(profits):
    table = profits.rename(columns={"age": "row_weight"})
    model = Regressor(weight="row_weight").fit(table, "profit")
    respelled = table.rename(columns={"row_weight": "Row Weight"})
    assert model.evaluate(respelled) == model.evaluate(table)


def test_a_later_part_settles_the_order_of_day_and_month(tmp_path):
    days = [dt.date(2024, 3, 1 + row // 100) for row in range(1500)]
    model, path = fit(DAYS), tmp_path / "t.csv"
    expected = model.predict({"x": days})
    model.set_params(memory="20KB")
    path.write_text("x\n" + "".join(f"{day:%d/%m/%Y}\n" for day in days))
    with pytest.warns(TalwegWarning, match="with the day first"):
        np.testing.assert_allclose(model.predict(path), expected)
    path.write_text("x\n" + "".join(f"{day:%d/%m/%Y}\n" for day in days[:1200]))
    with pytest.raises(TalwegError, match=r"row 1 of .* may put the day or the month first"):
        model.predict(path)


@pytest.mark.parametrize(
    ("trained", "cells"),
    [
        ([1.5, 2, 4], ["4,5", "5,5"] * 50 + ["4,125"] * 900),
        (["1,5", "2", "4"], ["1.234"] * 900 + ["4,5", "5,5", 7]),
    ],
    ids=["strings", "mixed"],
)
@pytest.mark.filterwarnings("ignore:.*outside the training range")
def test_json_lines_keep_one_decimal_mark_in_all_parts(trained, cells, tmp_path):
    training, path = tmp_path / "t.csv", tmp_path / "t.jsonl"
    training.write_text("x;y\n" + "".join(f"{x};{y}\n" for y, x in enumerate(trained)))
    path.write_text("".join(json.dumps({"x": cell}) + "\n" for cell in cells))
    model = Regressor().fit(
        pa.table({"x": trained, "y": [0, 1, 2]}) if 2 in trained else training, "y"
    )
    whole = model.predict(path)
    np.testing.assert_allclose(model.set_params(memory="20KB").predict(path), whole)


@pytest.mark.parametrize("memory", [None, "20KB"])
@pytest.mark.parametrize("kind", ["int64", "float64", "string", "csv"])
def test_eight_digits_may_be_a_date(kind, memory, tmp_path):
    def stored(cells):
        table = pa.table({"x": cells, "y": np.tile(Y, 10)})
        if kind == "csv":
            table.to_pandas().to_csv(tmp_path / "t.csv", index=False)
            return tmp_path / "t.csv"
        return table.set_column(0, "x", table["x"].cast(kind))

    days = [None, *(DAYS * 10)[1:]]
    digits = [day and int(f"{day:%Y%m%d}") for day in days]
    typed, model = fit(days, np.tile(Y, 10)), Regressor(memory=memory).fit(stored(digits), "y")
    assert model.coefficients_ == pytest.approx(typed.coefficients_, abs=1e-4)
    np.testing.assert_allclose(typed.predict(stored(digits)), typed.predict({"x": days}))
    for never in (0, 99991231):
        marked = Regressor(memory=memory).fit(stored([never, *digits[1:]]), "y")
        assert marked.coefficients_ == pytest.approx(typed.coefficients_, abs=1e-4)
        assert marked.predict({"x": [never]}) == pytest.approx(marked.predict({"x": days})[0])
    for codes in ([*digits[:-1], 20240132], [20010101, 20010102, 20020304] * 200):
        model = Regressor(memory=memory).fit(stored(codes), "y")
        assert list(model.summary_["categories" if kind == "string" else "numbers"]) == ["x"]


def test_eight_digits_in_a_bare_array_are_a_number():
    digits = np.array([[float(f"{day:%Y%m%d}")] for day in DAYS * 10])
    assert Regressor().fit(digits, np.tile(Y, 10)).coef_.shape == (1,)


@pytest.mark.parametrize(
    "form", ["%d/%m/%Y", "%a, %b %d, %Y %I:%M:%S %p", "%d%b%y %H:%M-01:30", "%Y%m%d"]
)
def test_a_lone_date_scores_as_it_does_among_many(form):
    times = pd.date_range("2024-01-01", periods=200, freq="1613min")
    cells = list(times.strftime(form))
    model = fit(cells, np.arange(200.0) % 17)
    alone = [model.predict({"x": [cell]})[0] for cell in cells[:30]]
    np.testing.assert_allclose(alone, model.predict({"x": cells})[:30])


def test_a_few_numbers_with_one_unit_get_a_note():
    with pytest.warns(TalwegWarning, match=r"numbers with text attached; .* 3 levels"):
        fit(["51kg", "60kg", "72.5kg"] * 20)
    fit(["51kg", "60kg", "72.5kg"] * 20, categorical="x")
    fit(["36 months", "60 months"] * 30)
    fit(["1st", "2nd", "3rd"] * 20)


def test_a_first_missing_level_is_called_missing():
    with pytest.warns(TalwegWarning, match=r"average row: '\(missing\)'"):
        fit(["a", "b"] * 30).predict({"x": None})


def test_numbers_in_blocks_mean_what_they_do_in_a_file(random, tmp_path):
    columns = {
        "gappy": np.where(random.random(200) < 0.1, np.nan, random.normal(1e9, 1, 200)),
        "small": random.integers(0, 9, 200, np.uint8),
        "single": random.normal(size=200).astype(np.float32),
        "day": 20240101 + random.integers(0, 28, 200),
        "order_id": np.arange(200),
        "one": np.ones(200),
        "none": np.full(200, np.nan),
        "w": random.random(200),
    }
    frame = pd.DataFrame(columns).assign(y=random.normal(size=200))
    frame.to_parquet(path := tmp_path / "t.parquet")
    with pytest.warns(TalwegWarning, match="order_id"):
        ours, theirs = (Regressor(weight="w", spline="single").fit(X, "y") for X in (frame, path))
    assert ours.coefficients_ == theirs.coefficients_
    assert ours.summary_["dates"] == ["day"]
    assert ours.summary_["left_out"] == theirs.summary_["left_out"]
