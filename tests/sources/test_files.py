"""Files as people save them give the clean file's model, or an error that names the cause."""

import datetime as dt
import gzip
import signal
import subprocess
import sys
import time
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, load

pytestmark = pytest.mark.filterwarnings(
    "ignore:.* (far outside the training|alone gives the target)"
)


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def respelled(frame, column, spell, **options):
    return text(frame.assign(**{column: frame[column].map(spell, na_action="ignore")}), **options)


def continental(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


SAVED = {
    "plain": text,
    "tabs": lambda f: text(f, sep="\t"),
    "bars": lambda f: text(f, sep="|"),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "thousands points": lambda f: respelled(f, "price", continental, sep=";", decimal=","),
    "thousands commas": lambda f: respelled(f, "price", "${:,.2f}".format),
    "euros": lambda f: respelled(f, "price", "€{}".format),
    "accountant's negatives": lambda f: respelled(
        f, "change", lambda x: f"$ ({-x})" if x < 0 else x
    ),
    "typographic minus": lambda f: text(f).replace("-", "\N{MINUS SIGN}"),
    "NA": lambda f: text(f.fillna({"plan": ""}), na_rep="NA"),
    "spaces": lambda f: text(f).replace(",", " , "),
    "spaces and quotes": lambda f: text(f, quoting=1).replace(",", ", "),
    "Windows": lambda f: text(f, lineterminator="\r\n").encode("cp1252"),
    "old Mac": lambda f: text(f, lineterminator="\r"),
    "byte-order mark": lambda f: text(f).encode("utf-8-sig"),
    "UTF-16": lambda f: text(f, sep="\t").encode("utf-16"),
    "title": lambda f: "Profit, by customer\n\n" + text(f),
    "spreadsheet's title": lambda f: "profit,,,,,\nExported,2024-01-01,,,,\n,,,,,\n" + text(f),
    "details that name the target": lambda f: "target,profit,unit,EUR,2024\n" + text(f),
    "separator line": lambda f: "sep=;\n" + text(f, sep=";"),
    "blank lines": lambda f: text(f).replace("\n", "\n\n  \n", 9) + "\n\n",
    "trailing separators": lambda f: text(f, lineterminator=",\n"),
    "trailing separators below the header": lambda f: text(f, lineterminator=",\n").replace(
        ",\n", "\n", 1
    ),
    "header in capitals": lambda f: text(f.rename(columns=lambda name: name.upper() + " ")),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.filterwarnings("ignore:skipped . lines? of remarks")
def test_a_csv_file_gives_the_frames_model(save, profits, write):
    path, clean = write(save(profits)), Regressor().fit(profits, "profit")
    expected = clean.predict(profits)
    np.testing.assert_allclose(Regressor().fit(path, "profit").predict(profits), expected)
    np.testing.assert_allclose(clean.predict(path), expected)


def test_a_compressed_file_without_a_header(profits, write):
    path = write(gzip.compress(text(profits, header=False).encode()), "table.csv.gz")
    model = Regressor().fit(path, "column5")
    np.testing.assert_allclose(
        model.predict(path), Regressor().fit(profits, "profit").predict(profits)
    )
    with pytest.raises(
        TalwegError, match="no header, so its columns are called column0 to column5"
    ):
        Regressor().fit(path, "profit")


def test_symbols_in_utf_8_are_not_mistaken_for_windows_text(write):
    model = Regressor().fit(write("x,y\n" + "€€,1\n€,2\n" * 30), "y")
    assert list(model.coefficients_) == ["x=€", "x=€€"]


def test_a_blank_line_in_a_single_column_is_a_missing_cell(write):
    model = Regressor(l2=0).fit(write("x,y\n1,1\n2,2\n,7\n"), "y")
    assert model.predict(write("x\n1\n\n2\n")) == pytest.approx([1, 7, 2])


@pytest.mark.filterwarnings("ignore:skipped 1 line of remarks")
def test_a_total_is_not_a_row(profits, write):
    with pytest.warns(TalwegWarning, match="totals in row 401"):
        model = Regressor().fit(
            write(text(profits) + f"Total,,,,,{profits.profit.sum():.0f}\nSource: us,,,,,\n"),
            "profit",
        )
    assert model.summary_["rows"] == len(profits)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M",
     "%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%Y-%m-%dT%H:%M:%S%z", "%d.%m.%y %H:%M",
     "%d-%m-%y %H:%M", "%d%b%Y %H:%M", "%A, %B %d, %Y %H:%M"],
)  # fmt: skip
def test_dates_in_any_spelling(spelling, write):
    times = pd.Series(pd.date_range("2023-12-25", periods=50, freq="1301min", tz="UTC"))
    frame = pd.DataFrame({"when": times, "y": np.arange(50.0)})
    zoned = times.dt.tz_convert("Asia/Kolkata") if "%z" in spelling else times
    spelled = frame.assign(when=zoned.dt.strftime(spelling))
    model = Regressor(l2=0).fit(write(text(spelled)), "y")
    np.testing.assert_allclose(model.predict(frame), frame.y, atol=1e-6)
    # 2 January alone could be 1 February, so training has to have settled it.
    assert model.predict(write(text(spelled[9:10]))) == pytest.approx([9])


def test_a_late_fraction_is_not_rounded(write):
    x = [*(np.arange(400_000) % 50).tolist(), 2.6]
    path = write("x,padding,y\n" + "".join(f"{v},{'-' * 10},{2 * v}\n" for v in x))
    assert Regressor(l2=0).fit(path, "y").predict(path)[-1] == pytest.approx(5.2)


def test_late_codes_make_a_column_a_category(write):
    path = write("x,y\n" + "1,1\n2,5\n3,2\n" * 500 + "A1,9\n" * 5)
    with pytest.warns(TalwegWarning, match="mostly numbers, but also 'A1'"):
        assert list(Regressor().fit(path, "y").coefficients_) == ["x=1", "x=2", "x=3", "x=A1"]


def test_leading_zeros_mark_codes(write):
    path = write("zip,y\n" + "02134,1\n10001,5\n" * 5)
    assert list(Regressor().fit(path, "y").coefficients_) == ["zip=02134", "zip=10001"]


@pytest.mark.parametrize("column", ["price", "age"])
@pytest.mark.parametrize("word", ["pending", "#DIV/0!"])
def test_a_stray_word_among_numbers_is_missing_and_reported(column, word, profits, write):
    stray = profits.astype({column: object})
    stray.loc[390, column] = word
    expected = Regressor().fit(stray.replace(word, None), "profit").coefficients_
    for data in (stray, write(text(stray))):
        with pytest.warns(TalwegWarning, match=f"'{column}' holds numbers, so 1 cell.*{word}"):
            assert Regressor().fit(data, "profit").coefficients_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["no", "yes", "NA"], ["no", "yes"]), (["EU", "NA"], ["EU", "NA"]), (["10", "9", ""], [9, 10]),
     (["0.0", "1.0"], [0.0, 1.0]),
     (["-1", "+1"], ["-1", "+1"]), (["No", "Yes", "YES", "Yes"], ["No", "Yes"])],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:left out|the target .* in two ways")
def test_the_labels_of_a_text_file(labels, classes, write):
    path = write("x,y\n" + "".join(f"{int(at > 0)},{y}\n" for at, y in enumerate(labels)) * 9)
    model = Classifier().fit(path, "y")
    assert model.classes_.tolist() == classes
    assert model.evaluate(path)["accuracy"] == 1


@pytest.mark.parametrize(
    "content",
    [
        "c,x\na,1\nb,2\nTotal,7\n",
        "c,x,u,v\na,1,,\nb,2,,\n,,,\n",
        "c,x\na,1\nb,2\n,\n",
        "c,x\n,\na,1\nb,2\n",
    ],
)
@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
def test_rows_that_only_look_like_padding_are_scored(content, write):
    model = Regressor().fit(write("c,x,y\na,1,1\nb,2,5\nTotal,4,2\n"), "y")
    assert len(model.predict(write(content))) == 3


def test_a_headerless_files_first_row_may_have_gaps(write):
    with pytest.warns(TalwegWarning, match="1 row with no"):
        assert Regressor().fit(write(",a,\n1,a,1\n2,b,5\n"), "column2").summary_["rows"] == 2


def test_a_label_is_not_taken_for_the_header(write):
    with pytest.raises(TalwegError, match="no column 'churn'"):
        Classifier().fit(write("plan,status\n" + "a,stay\nb,churn\n" * 9), "churn")


def test_rs_row_names_are_no_feature(write):
    path = write('"x"\t"y"\n' + "".join(f'"{n}"\t{n % 4}\t{n % 4}\n' for n in range(1, 20)))
    with pytest.warns(TalwegWarning, match="Unnamed: 0"):
        assert Regressor(l2=0).fit(path, "y").coefficients_ == pytest.approx({"x": 1})


@pytest.mark.parametrize("separator", ";\t")
def test_the_decimal_mark_of_training_settles_a_later_file(separator, write, tmp_path):
    content = "x;y\n1,5;1,5\n2.000;2000\n".replace(";", separator)
    Regressor(l2=0).fit(write(content), "y").save(tmp_path / "model")
    later = write("x;note\n2.500;a\n1,250;b\n".replace(";", separator))
    assert load(tmp_path / "model").predict(later) == pytest.approx([2500, 1.25])


def test_files_with_different_decimal_marks(write, tmp_path):
    write("x;y\n1,5;3\n2,25;4,5\n", "a.csv")
    write("x,y\n0.5,1\n4.5,9\n", "b.csv")
    assert Regressor(l2=0).fit(tmp_path, "y").coefficients_ == pytest.approx({"x": 2})
    write("x,y\n1.250,2.5\n", "c.csv")
    with pytest.raises(TalwegError, match=r"may be 1\.25 or 1250"):
        Regressor().fit(tmp_path, "y")


def test_one_padded_cell_leaves_numbers_numbers(write):
    path = write("x,y\n05,5\n" + "".join(f"{n},{n}\n" for n in range(200)))
    assert Regressor(l2=0).fit(path, "y").coefficients_ == pytest.approx({"x": 1})


def test_codes_with_digits_are_neither_dates_nor_units(write):
    rows = (f"A{n % 30}.0,iOS 1.{n % 30},Junior 10-1{n % 3},{n}\n" for n in range(120))
    model = Regressor().fit(write("icd,system,league,y\n" + "".join(rows)), "y")
    assert model.summary_["categories"] == {"league": 3, "icd": 30, "system": 30}


def test_a_folder_is_read_once_and_without_its_leftovers(write, tmp_path):
    for name in ("2024/d.csv", "2024/d.csv.bak", "_temporary/0/d.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write("x,y\n1,1\n2,3\n", name)
    write("", "2024/part-0.csv")
    (tmp_path / "latest").symlink_to("2024")
    assert Regressor().fit(f"{tmp_path}/**/*.csv", "y").summary_["rows"] == 2
    with pytest.warns(TalwegWarning, match=r"d\.csv\.bak"):
        assert Regressor().fit(tmp_path, "y").summary_["rows"] == 2
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(TalwegError, match="Delta table"):
        Regressor().fit(tmp_path, "y")
    with pytest.raises(FileNotFoundError):
        Regressor().fit("", "y")


def test_files_that_store_a_category_in_different_types(write, tmp_path):
    pq.write_table(pa.table({"on": [True, False], "y": [1, 2]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"on": [1, 0], "y": [3, 5]}), tmp_path / "b.parquet")
    with pytest.warns(TalwegWarning, match="two ways"):
        assert Regressor().fit(tmp_path, "y").summary_["categories"] == {"on": 2}


def test_codes_stay_apart_when_all_files_hold_text(write, tmp_path):
    codes = pa.array(["020", "20", "A1"])
    for name, column in [("a", codes.cast(pa.large_string())), ("b", codes.dictionary_encode())]:
        pq.write_table(pa.table({"code": column, "y": [1, 2, 3]}), tmp_path / f"{name}.parquet")
    write("code,y\n020,1\n20,2\n")
    assert Regressor().fit(tmp_path, "y").summary_["categories"] == {"code": 3}


@pytest.mark.filterwarnings("ignore:skipped 1 line of remarks")
def test_evaluate_finds_the_header_by_the_target_too(write):
    path = write("Exported,today\nx,y\n1,1\n1,3\n")
    assert Regressor().fit(path, "y").evaluate(path)["loss"] == pytest.approx(1)


def test_sparks_timestamps_and_a_date_that_means_missing(tmp_path):
    days = [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 3), dt.datetime(9999, 12, 31)]
    table, path = pa.table({"until": days, "y": [1.0, 3.0, 9.0]}), tmp_path / "t.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert Regressor(l2=0, null="9999-12-31").fit(path, "y").coefficients_[
        "until"
    ] == pytest.approx(1)


def test_parquets_json_is_unsupported_and_its_uuids_are_ids(tmp_path):
    keys = pa.array([uuid.UUID(int=n).bytes for n in range(20)], pa.uuid())
    table = pa.table({"key": keys, "extra": pa.array(["1"] * 20, pa.json_()), "y": range(20)})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=False)
    with pytest.raises(TalwegError, match="cannot use: 'extra'"):
        Regressor().fit(tmp_path, "y")
    with pytest.warns(TalwegWarning, match="ids or free text: 'key'"):
        Regressor(ignore="extra").fit(tmp_path, "y")


def line(write, rows="1.5,1.5\n2.25,2.25\n", **options):
    """A model that predicts its `x`."""
    header = "x;y\n" if ";" in rows else "x,y\n"
    return Regressor(l2=0, **options).fit(write(header + rows, "training.csv"), "y")


def test_real_decimals_in_another_column_settle_the_mark(write):
    path = write("price;x;y\n120.75;7.041;7.041\n3.5;2;2\n")
    model = Regressor(l2=0, ignore="price").fit(path, "y")
    assert model.coefficients_ == pytest.approx({"x": 1})
    assert model.predict(pa.table({"x": [5]})) == pytest.approx([5])


@pytest.mark.parametrize(
    ("trained", "content", "expected"),
    [
        (",", "x;version\n4,125;1.2\n", [4.125]),
        (",", "x;other\n4,125;120.75\n", [4.125]),
        (",", '{"x": "4,125"}\n', [4.125]),
        (",", '{"x": 4.125}\n{"x": "2"}\n', [4.125, 2]),
        (",", 'x,c\n"4,125",a\n', [4.125]),
        (",", "x,c\n4.125,a\n", [4.125]),
        (",", 'x,other\n"4,125","1,234.5"\n', [4125]),
        (",", "x;c\n4.125;a\n3.375;a\n2.5;a\n", [4.125, 3.375, 2.5]),
        (".", "x;c\n4.125;a\n", [4.125]),
        (".", "x;c\n4,125;a\n3,375;a\n2,5;a\n", [4.125, 3.375, 2.5]),
    ],
)
def test_own_cells_then_training_then_the_file_settle_the_mark(trained, content, expected, write):
    model = line(write, "1.5;1.5\n2.25;2.25\n".replace(".", trained))
    assert model.predict(write(content)) == pytest.approx(expected)


def test_decimal_commas_elsewhere_put_a_trained_point_in_doubt(write):
    with pytest.raises(TalwegError, match=r"may be 4125 or 4\.125"):
        line(write).predict(write("x;other\n4,125;2,5\n"))


@pytest.mark.parametrize("memory", [None, "30KB"])
def test_the_order_of_dates_never_changes_within_a_table(memory, write):
    mixed = write("x\n" + "13/02/2023\n14/02/2023\n" * 150 + "01/02/2023\n" * 300 + "02/13/2023\n")
    for rows in ("13/01/2023,1\n15/01/2023,3\n", "2023-01-13,1\n2023-01-15,3\n"):
        with pytest.raises(TalwegError, match=r"row 601 .* puts the month first"):
            line(write, rows, memory=memory).predict(mixed)
    model = line(write, "13/01/2023,1\n15/01/2023,3\n", memory=memory)
    with pytest.raises(TalwegError, match="puts the month first"):
        model.predict(write("x\n01/02/2023\n02/13/2023\n"))


@pytest.mark.parametrize("memory", [None, "30KB"])
def test_a_run_of_words_is_judged_with_the_whole_column(memory, write):
    model, words = line(write, memory=memory), "pending\n" * 900
    with pytest.warns(TalwegWarning, match="900 "):
        assert len(model.predict(write(f"x\n{words}1\n{'2' * 9}\n"))) == 902
    with pytest.raises(TalwegError, match="nor is any other cell"):
        model.predict(write(f"x\n{words}"))
    with pytest.raises(TalwegError, match="'pending' is not a number"):
        line(write, "1,pending\n" * 900, memory=memory, loss="squared")


@pytest.mark.parametrize("y", [[1, 2, 3], [1, 1, 1, 3], [2**n for n in range(15)]])
def test_a_sum_by_chance_is_a_row(y, write):
    assert line(write, "".join(f"{n},{n}\n" for n in y)).summary_["rows"] == len(y)


def test_months_are_dates_and_seasons_are_not(write):
    assert line(write, "2024-01,0\n2024-02,31\n").coefficients_ == pytest.approx({"x": 1})
    seasons = "".join(f"20{n:02}-{n + 1:02},{n}\n" for n in range(5, 14))
    assert line(write, seasons * 2).summary_["categories"] == {"x": 9}


@pytest.mark.parametrize(
    ("spelling", "note"), [("week 2 of Jan 20{:02}", "looks like dates"), ("{}K", "text attached")]
)
def test_what_is_nearly_a_number_is_no_category_in_silence(spelling, note, write):
    with pytest.warns(TalwegWarning, match=f"{note}.* 15 levels"):
        line(write, "".join(f"{spelling.format(n % 15 + 40)},{n}\n" for n in range(60)))


@pytest.mark.parametrize("memory", [None, "8KB"])
def test_a_repeated_header_is_skipped(memory, write):
    content = "x,y\n" + "1,no\n2,yes\n2,no\n" * 40
    with pytest.warns(TalwegWarning, match="2 rows that repeated the header"):
        model = Classifier(memory=memory).fit(write(content * 2 + "\ufeff" + content), "y")
    assert model.classes_.tolist() == ["no", "yes"]


def test_a_row_of_values_that_are_also_headings_is_data(write):
    path = write("x,y\n" + "x,y\nx,n\nz,y\n" * 5)
    assert Classifier().fit(path, "y").summary_["rows"] == 15


def test_a_header_above_positional_columns_gets_a_note(write):
    model = Regressor(l2=0).fit(write("a,1.5,1.5\na,2,2\na,4,4\n"), "last")
    with pytest.warns(TalwegWarning, match="skipped the header"):
        assert model.predict(write("g,x\na,4.5\na,6.5\n")) == pytest.approx([4.5, 6.5])


def test_a_null_date_is_in_the_order_of_its_column(write):
    model = line(write, "01/13/2023,1\n01/15/2023,3\n01/02/1900,9\n", null="01/02/1900")
    typed = pa.table({"x": [dt.date(1900, 1, 2), dt.date(2023, 1, 14)], "y": [9, 2]})
    assert model.predict(typed) == pytest.approx([9, 2])
    with pytest.raises(TalwegError, match="may put the day or the month first"):
        Regressor(null="01/02/1900").fit(typed, "y")


def test_a_feature_does_not_stand_in_for_a_role(random):
    frame = pd.DataFrame(random.uniform(1, 2, (30, 3)), columns=["W", "w", "y"])
    model, without = Regressor(weight="w").fit(frame, "y"), frame.drop(columns="w")
    loss = model.evaluate(without)["loss"]
    assert loss == pytest.approx(model.evaluate(frame.assign(w=1))["loss"])
    with pytest.raises(TalwegError, match="no column 'w'"):
        Regressor(offset="w").fit(frame, "y").predict(without)


@pytest.mark.parametrize("half", ["d800", "dc00"])
def test_half_a_surrogate_pair_in_a_key(half, write):
    path = write(f'{{"x":1,"y":1}}\n{{"x":2,"y":2,"\\u{half}":null}}\n')
    assert Regressor(l2=0).fit(path, "y").coefficients_ == pytest.approx({"x": 1})


def test_names_match_without_their_spaces_except_between_digits(write):
    model = Regressor().fit(write("x1_1,NetProfit\n1,1\n2,3\n"), "net_profit")
    with pytest.raises(TalwegError, match="no column 'x1_1'"):
        model.predict(pa.table({"x11": [1]}))


def test_a_typed_time_of_day_is_scored_from_text(write):
    model = Regressor(l2=0).fit(pa.table({"x": [dt.time(0), dt.time(1)], "y": [0, 3600]}), "y")
    assert model.predict(write("x\n11:59:06\n00:00:01.5\n")) == pytest.approx([43146, 1.5])


def test_a_hangup_leaves_no_files_behind(write, tmp_path, monkeypatch):
    line(write).save(tmp_path / "model")
    (folder := tmp_path / "out").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    command = [sys.executable, "-m", "talweg", "predict", "model", "/dev/stdin", "--out=out/p.csv"]
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        signal.signal(signal.SIGHUP, before)
        while process.poll() is None and not any(folder.glob("talweg-*")):
            time.sleep(0.05)
        time.sleep(0.1)
        process.send_signal(signal.SIGHUP)
        assert process.wait(30) == 128 + signal.SIGHUP
    assert not any(folder.iterdir())


NUMBERS = "".join(f"{row}.5,{row}\n" for row in range(200))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "has no rows"),
        ("x,y\n1,\n2,\n", "no row has a target"),
        (f"x,y\n{NUMBERS}1,2,3\n", "row 201 .* has 3 cells, but the table has 2.* --separator"),
        (f'y,x\n1,"open\n{NUMBERS}', "never closed"),
        (f"x,y\n{NUMBERS}about 12,1\n", "column 'x', row 201 .*'about 12' is not a number"),
        ("x,y\n" + NUMBERS.replace(",", " kg,"), "'0.5 kg' is a number with text attached"),
        ('x,y\n1.250,1\n3.125,3\n4.500,4\n"2,5",2\n', "'2,5' is not a number"),
        ('y,x\n1,a\n2,"big\n3,a\n4,b\n5,"a"\n6,b\n', "row 2 .* next 3 rows"),
        ("x,y\n" + NUMBERS.replace(".5,", " kg,"), "'0 kg' is a number with text attached"),
        ("x;y\n1.234;1\n950;2\n", "'1.234' may be 1.234 or 1234"),
        ("m;x;y\n02.2023;7.041;1\n11.2023;950;2\n", "'7.041' may be 7.041 or 7041"),
        ("v;x;y\n1.2;7.041;1\n1.10;950;2\n", "'7.041' may be 7.041 or 7041"),
        ("x,y\n" + NUMBERS.replace(".5,", "kg,"), "'0kg' is a number with text attached"),
        ("x,y\n24-01-30,1\n24-01-31,2\n", "day or the year first"),
        ("x,y\n01/02/2024,1\n01/03/2024,2\n", "day or the month first"),
        ("x,y\n" + "a" * (5 << 20) + ",1\n", "limit of 4 MiB"),
        (bytes(range(256)) * 9, "no format that is read.* --encoding"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_faulty_file_is_refused_with_its_cause(content, message, write):
    with pytest.raises(TalwegError, match=message):
        Regressor().fit(write(content), "y")


def test_a_cut_off_parquet_file(profits, write):
    with pytest.raises(TalwegError, match=r"t\.parquet is damaged, cut off"):
        Regressor().fit(write(profits.to_parquet()[:-50], "t.parquet"), "profit")


def test_files_may_differ_in_order_type_and_format(profits, tmp_path):
    first, second, third = profits[:100], profits[100:250], profits[250:]
    first.to_parquet(tmp_path / "a.parquet", row_group_size=7, index=False)
    second = second.astype({"age": float, "city": "category"}).iloc[:, ::-1]
    second.to_parquet(tmp_path / "b.parquet", index=False)
    third.to_csv(tmp_path / "c.csv", index=False)
    third[:0].to_parquet(tmp_path / "d.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    expected = Regressor().fit(profits, "profit").predict(profits)
    for data in (tmp_path, f"{tmp_path}/*"):
        np.testing.assert_allclose(Regressor().fit(data, "profit").predict(data), expected)


def test_a_file_that_lacks_a_column_is_named(profits, tmp_path):
    profits.drop(columns="age").to_parquet(tmp_path / "a.parquet")
    profits.to_parquet(tmp_path / "b.parquet")
    with pytest.raises(TalwegError, match=r"a\.parquet has no column 'age'"):
        Regressor().fit(tmp_path, "profit")


def test_hive_partitions_are_columns(profits, tmp_path):
    pq.write_to_dataset(pa.table(profits), tmp_path, partition_cols=["city", "plan"])
    expected = Regressor().fit(profits, "profit").coefficients_
    assert Regressor().fit(tmp_path, "profit").coefficients_ == pytest.approx(expected)


def test_other_files_in_a_folder_are_announced(profits, write, tmp_path):
    write(text(profits))
    write("{}", "more.json")
    with pytest.warns(TalwegWarning, match="skipped 1 file .*'more.json'"):
        Regressor().fit(tmp_path, "profit")


def test_a_name_with_brackets_is_no_pattern(profits, write):
    assert Regressor().fit(write(text(profits), "q[1] 'x'.csv"), "profit").converged_
