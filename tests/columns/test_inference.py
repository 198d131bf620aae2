"""Keys, codes, spellings, dates and numbers: each means the same whole and in parts."""

import datetime as dt
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_parts import assert_same, at_once, cut, in_parts

from talweg import Regressor, TalwegError, TalwegWarning, load
from talweg.columns.dates import parse_dates
from talweg.columns.fitted import CategoryColumn, LeftOut
from talweg.tables.table import DecimalMark

RANDOM, ROWS = np.random.default_rng(0), np.arange(600)
KEYS = {
    "counted": ROWS + 1,
    "with gaps": RANDOM.choice(10**7, 600, replace=False),
    "floats": np.where(ROWS % 50, 1e6 + ROWS, np.nan),
    "a few duplicates": np.where(ROWS % 7, ROWS, ROWS + 1),
    "in threes": ROWS // 3,
}


def parts(columns, typed):
    table = pa.table({k: pa.array(v, from_pandas=True) for k, v in columns.items()})
    table = table.append_column("y", [np.arange(len(table)) % 13 / 2])
    table = table if typed else table.cast(pa.schema(dict.fromkeys(table.column_names, "string")))
    return cut(table, [len(table) // 10, len(table) // 2], typed)


def kinds(columns, typed=True, **options):
    """What each column becomes, once it is shown that parts agree with the whole."""
    encoding, _ = assert_same(parts(columns, typed), **options)
    names = {LeftOut: "left out", CategoryColumn: "category"}
    return {x.name: names.get(type(x)) or x.kind for x in encoding.encoder.columns}


def named(names, cells, typed=True):
    return kinds(dict.fromkeys(names.split(), cells), typed)


def csv(tmp_path, cells, y=None, name="t.csv"):
    y = np.arange(len(cells)) / 2 if y is None else y
    pd.DataFrame({"x": cells, "y": y}).to_csv(tmp_path / name, index=False)
    return tmp_path / name


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("cells", KEYS.values(), ids=KEYS)
def test_only_the_name_tells_a_key_from_a_measurement(cells, typed):
    keys = "IDpol InvoiceNo memberid PassengerId SK_ID_CURR Order rownames Sr.No. # index"
    assert set(named(keys, cells, typed).values()) == {"left out"}
    others = "price year t week_no time_id amount_paid MaxBid humid valid user_id_count"
    assert set(named(others, cells, typed).values()) == {"number"}


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("cells", [ROWS % 100, ROWS // 60 * 1.0], ids=["interleaved", "sorted"])
def test_ids_that_recur_are_categories(cells, typed):
    ids = "movieId store_nbr ZipCode id_loja region_code Dept"
    assert set(named(ids, cells, typed).values()) == {"category"}
    assert set(named("birth_order Order room_number", cells, typed).values()) == {"number"}


def test_an_ids_name_yields_to_its_cells_and_to_a_spline():
    late = {
        "pipe_id": np.append(ROWS[1:] % 9, 2.5),
        "zip": [*map(str, 10_000 + ROWS[1:] % 30), "01234"],
        "item_code": [*map(str, ROWS[1:] % 30), "12B"],
        "shop_id": ["NA"] * 100 + [*map(str, ROWS[100:] % 30)],
        "index": pd.date_range("2020", periods=600).strftime("%F"),
        "batch_id": 20240101 + ROWS % 28,
    }
    assert [*kinds(late, typed=False).values()] == [
        *("number", "category", "category", "category", "date", "category")
    ]
    assert kinds({"user": ROWS % 30}, spline="user") == {"user": "number"}


def test_keys_and_ids_beyond_the_sample():
    rows = np.arange(120_000)
    heavy = np.where(rows % 2, rows, rows % 6)  # Half of the rows belong to three users.
    columns = {"order_id": rows // 2, "item_id": rows % 20_000, "user_id": heavy // 4}
    assert [*kinds(columns).values()] == ["left out", "category", "category"]


def test_an_id_scores_alike_however_it_is_stored(tmp_path):
    model = Regressor(l2=0).fit({"store_id": ROWS % 5}, (ROWS % 5 - 2.0) ** 2)
    for cells in ([0, 3], [0.0, 3.0], ["0", "3.0"]):
        assert model.predict({"store_id": cells}) == pytest.approx([4, 1])


def test_hours_and_weekdays_that_go_all_the_way_round_are_categories():
    columns = {"hr": ROWS // 25, "DayOfWeek": ROWS % 7 + 1, "hour": ROWS % 9, "HR": 60 + ROWS % 24}
    assert [*kinds(columns).values()] == ["category", "category", "number", "number"]


@pytest.mark.parametrize("typed", [True, False])
def test_codes_beside_numbers_are_a_category(typed):
    cells = [f"{row % 150 + 200}.{row % 3}" for row in ROWS[:-12]] + ["V57", "E909.1"] * 6
    assert kinds({"diagnosis": cells}, typed) == {"diagnosis": "category"}
    assert kinds({"x": [*cells[:-12], "pending", "pending"]}, typed) == {"x": "number"}
    with pytest.raises(TalwegError, match=r"'O12.5' is not a number"):
        kinds({"x": [*cells[:-12], "O12.5"]}, typed)


def test_digits_stored_as_text_are_numbers_where_that_was_no_choice():
    columns = {
        "amount": (ROWS**2).astype(str),
        "power": [*map(str, ROWS[1:] % 60 * 3), "?"],
        "grade": (ROWS % 60 * 3).astype(str),
        "stamp": (10**6 + ROWS).astype(str),
    }
    assert [*kinds(columns).values()] == ["number", "number", "category", "left out"]


@pytest.mark.parametrize(
    "counts", [{"Aaa": 3, "AAA": 90}, {"Dd/Rr": 20, "DD/RR": 70}, {"Polish": 40, "polish": 60}]
)
def test_spellings_that_are_common_or_no_words_stay_apart(counts):
    cells = np.repeat(list(counts), list(counts.values()))
    model = Regressor(l2=0).fit({"x": cells}, 1.5 * (cells == cells[0]))
    assert model.predict({"x": list(counts)}) == pytest.approx([1.5, 0], abs=1e-9)


def test_serial_numbers_may_run_past_the_end_of_a_month():
    serials = 20240101 + np.arange(31)
    model = Regressor().fit({"x": serials}, np.arange(31.0))
    with pytest.warns(TalwegWarning, match="mean"), pytest.warns(match="no such day.*20240132"):
        assert model.predict({"x": [20240132]}) == pytest.approx([15])


FORMATS = [
    *("%Y%m%dT%H%M%S", "%Y%m%d_%H%M%SZ", "%d%b%Y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0000"),
    *("%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT", "%B %dth, %Y at %I:%M %p"),
    *("%d.%m.%Y %H:%M:%S.%f", "%Y-%b-%d", "%d-%b-%y", "%b %Y", "%m/%Y", "%Y/%m/%d %H:%M%z"),
]


@pytest.mark.parametrize("form", FORMATS)
@given(st.lists(st.datetimes(dt.datetime(1970, 1, 1), dt.datetime(2031, 12, 31)), min_size=1))
def test_dates_are_read_as_python_reads_them(form, times):
    zone = dt.timezone(-dt.timedelta(hours=3, minutes=30))
    cells = [time.replace(tzinfo=zone).strftime(form) for time in times]
    read = [dt.datetime.strptime(cell, form) for cell in cells]
    seconds = [time.replace(tzinfo=time.tzinfo or dt.UTC).timestamp() for time in read]
    found = parse_dates(pa.array(cells), day_first=True)[0]
    np.testing.assert_allclose(found * 86_400, seconds, rtol=0, atol=1e-4)


def test_two_digit_years_of_birth_do_not_leap_a_century(tmp_path):
    born = pd.date_range("1941-03-01", "2004-01-01", periods=600).floor("D")
    cells = born.strftime("%d-%b-%y")
    assert kinds({"born": cells}, typed=False) == {"born": "date"}
    model = Regressor().fit(csv(tmp_path, cells), "y")
    expected = Regressor().fit({"x": born}, ROWS / 2).predict({"x": born})
    np.testing.assert_allclose(model.predict({"x": born}), expected)
    np.testing.assert_allclose(model.predict({"x": cells[:9]}), expected[:9])


def test_what_is_no_day_is_not_read():
    cells = ["31/02/2024", "29 Feb 2023", "2024-04-31", "1.2.10", "Jan 31 12:30:00", "Junior 10-11"]
    assert np.isnan(parse_dates(pa.array(cells), None)[0]).all()


@pytest.mark.parametrize("form", ["%H:%M:%S", "%H:%M", "%I:%M %p"])
def test_times_of_day_are_seconds_unless_they_are_a_few_slots(form, tmp_path):
    times = pd.date_range("2024", periods=600, freq="2min")
    model = Regressor(l2=0).fit(csv(tmp_path, times.strftime(form), ROWS * 2.0), "y")
    assert model.predict({"x": [dt.time(13, 5)]}) == pytest.approx([785])
    columns = {"at": times.strftime(form), "slot": times.floor("h").strftime(form)}
    assert kinds(columns, typed=False) == {"at": "number", "slot": "category"}


def marked(cells, mark):
    def read(part, name):
        return replace(part.read(name), mark=mark) if name == "x" else part.read(name)

    return [replace(x, read=partial(read, x)) for x in parts({"x": cells}, typed=False)]


@pytest.mark.parametrize("read", [at_once, in_parts])
def test_thousands_points_are_refused_until_the_mark_is_given(read):
    counts = np.arange(4_000, 200, -19)
    cells = [f"{count:,}".replace(",", ".") for count in counts]
    with pytest.raises(TalwegError, match=r"thousands point; .*--decimal"):
        read(parts({"x": cells}, typed=False))
    for mark, mean in ((",", counts.mean()), (".", np.array(cells, float).mean())):
        encoding = read(marked(cells, DecimalMark(mark, mark, True)))[0]
        assert encoding.encoder.columns[0].mean == pytest.approx(mean)


def test_cells_do_not_overrule_a_given_mark():
    with pytest.raises(TalwegError, match=r"'4,5' is not a number.*--decimal"):
        at_once(marked([f"{row}.25" for row in ROWS] + ["4,5"], DecimalMark(".", ".", True)))
    encoding, _ = at_once(marked(["4,5", "5,5", "6,5", "1,234"] * 9, DecimalMark(".", ".", True)))
    assert "another mark than that of --decimal; it was read as a category" in str(
        encoding.notes[0]
    )


def test_lakhs_and_crores(tmp_path):
    path = csv(tmp_path, ["4,50,000", "1,20,00,000", "75,000", "80"], [4.5, 120, 0.75, 0.0008])
    assert Regressor(l2=0).fit(path, "y").coefficients_ == pytest.approx({"x": 1e-5})


def test_a_bare_number_among_percentages_is_refused(tmp_path):
    cells = ["0"] * 100 + [f"{row}%" for row in ROWS[100:]]
    assert kinds({"x": cells}, typed=False) == {"x": "number"}
    with pytest.raises(TalwegError, match="'35' has no % sign"):
        in_parts(parts({"x": ["35"] * 60 + cells[60:]}, typed=False))
    Regressor(l2=0).fit(csv(tmp_path, cells, ROWS * (ROWS > 99)), "y").save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict({"x": ["35%", "0"]}) == pytest.approx([35, 0], abs=1e-6)
    with pytest.raises(TalwegError, match="'35' has no % sign"):
        model.predict({"x": ["35"]})
    with pytest.raises(TalwegError, match="held percentages in training"):
        model.predict({"x": [350]})


FLAGGED = [f"{row * 137}{('', ' e', ' bp')[row % 3]}" for row in ROWS]


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("read", [at_once, in_parts])
def test_one_error_names_every_column_at_fault(read, typed):
    columns = {
        "early": [np.inf, *ROWS[1:]],
        "flagged": FLAGGED,
        "when": ["01/02/2024", "03/04/2024"] * 300,
        "late": [*map(str, ROWS[1:] / 4), "about 7"],
    }
    message = "'early'.*--null.*'flagged'.*--numeric 'flagged'.*'when'.*YYYY.*'late'.*--null"
    with pytest.raises(TalwegError, match=message):
        read(parts(columns, typed))


def test_one_error_at_scoring_too():
    model = Regressor().fit({f"c{at}": ROWS % (at + 2) for at in range(25)}, ROWS / 2)
    with pytest.raises(TalwegError, match=r"'c0'.*'c19'.*Also at fault: 'c20'.*'c24'"):
        model.predict({f"c{at}": ["7 or so"] for at in range(25)})


def test_a_declared_number_is_one_whatever_its_name_or_flags():
    columns = {"id": ROWS, "zip": [f"{row % 9:03}" for row in ROWS], "flagged": FLAGGED}
    columns["share"] = [f"{row}%" for row in ROWS]
    assert set(kinds(columns, numeric=list(columns)).values()) == {"number"}
    with pytest.warns(TalwegWarning, match="400 cells lost the text beside the number: '137 e'"):
        model = Regressor(l2=0, numeric="x").fit({"x": FLAGGED}, ROWS * 137.0)
    with pytest.warns(TalwegWarning, match="2 cells lost"):
        assert model.predict({"x": ["12.5 p", "EUR 7"]}) == pytest.approx([12.5, 7])


@pytest.mark.parametrize("memory", [None, "20KB"])
def test_a_noun_is_a_key_only_if_its_numbers_fill_their_range(memory, profits, random):
    amounts = random.choice(10**6, len(profits), replace=False)
    frame = profits.assign(invoice=np.arange(len(profits)) + 7_000, loan=amounts)
    with pytest.warns(TalwegWarning, match="left out as unique ids or free text: 'invoice';"):
        assert "loan" in Regressor(memory=memory).fit(frame, "profit").summary_["numbers"]
