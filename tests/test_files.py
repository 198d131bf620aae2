"""Files as people save them give the clean file's model, or an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from talweg import Classifier, Regressor, TalwegError, TalwegWarning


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
    "accountant's negatives": lambda f: respelled(f, "change", lambda x: f"({-x})" if x < 0 else x),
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
    "separator line": lambda f: "sep=;\n" + text(f, sep=";"),
    "blank lines": lambda f: text(f).replace("\n", "\n\n  \n", 9) + ",,,,,\n,,,,,\n\n",
    "trailing separators": lambda f: text(f, lineterminator=",\n"),
    "trailing separators below the header": lambda f: text(f, lineterminator=",\n").replace(
        ",\n", "\n", 1
    ),
    "header in capitals": lambda f: text(f.rename(columns=lambda name: name.upper() + " ")),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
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
    with pytest.raises(TalwegError, match="if it has no header, call them column0 to column5"):
        Regressor().fit(path, "profit")


def test_symbols_in_utf_8_are_not_mistaken_for_windows_text(write):
    model = Regressor().fit(write("x,y\n" + "€€,1\n€,2\n" * 30), "y")
    assert list(model.coefficients_) == ["x=€", "x=€€"]


def test_a_blank_line_in_a_single_column_is_a_missing_cell(write):
    model = Regressor(l2=0).fit(write("x,y\n1,1\n2,2\n,7\n"), "y")
    assert model.predict(write("x\n1\n\n2\n")) == pytest.approx([1, 7, 2])


def test_a_total_is_not_a_row(profits, write):
    with pytest.warns(TalwegWarning, match="last row"):
        model = Regressor().fit(write(text(profits) + "Total,,,,,99999\n"), "profit")
    assert model.summary_["rows"] == len(profits)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d %H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M", "%Y/%m/%d %H:%M",
     "%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%Y-%m-%dT%H:%M:%S%z"],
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
     (["-1", "+1"], ["-1", "+1"]), (["No", "Yes", "YES", "Yes"], ["No", "Yes"])],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:left out")
def test_the_labels_of_a_text_file(labels, classes, write):
    path = write("x,y\n" + "".join(f"{int(at > 0)},{y}\n" for at, y in enumerate(labels)) * 9)
    model = Classifier().fit(path, "y")
    assert model.classes_.tolist() == classes
    assert model.evaluate(path)["accuracy"] == 1


NUMBERS = "".join(f"{row}.5,{row}\n" for row in range(200))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "has no rows"),
        ("x,y\n1,\n2,\n", "no row has a target"),
        ("x,x,y\n1,2,3\n", "more than one column named 'x'"),
        (f"x,y\n{NUMBERS}1,2,3\n", "row 201 .* has 3 cells, but the header has 2"),
        (f"x,y\n1,2\n7\n{NUMBERS}", "row 2 .* has 1 cell,"),
        (f'y,x\n1,"open\n{NUMBERS}', "never closed"),
        (f"x,y\n{NUMBERS}about 12,1\n", "column 'x', row 201 .*'about 12' is not a number"),
        ("x,y\n" + NUMBERS.replace(",", " kg,"), "'0.5 kg' is a number with text attached"),
        ("x;y\n1.234;1\n950;2\n", "'1.234' may be 1.234 or 1234"),
        ("x,y\n01/02/2024,1\n01/03/2024,2\n", "day or the month first"),
        ("x,y\n" + "a" * (5 << 20) + ",1\n", "limit of 4 MiB"),
        (bytes(range(256)) * 9, "neither Parquet nor text"),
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
    write("{}", "more.jsonl")
    with pytest.warns(TalwegWarning, match="skipped 1 file .*'more.jsonl'"):
        Regressor().fit(tmp_path, "profit")


def test_a_name_with_brackets_is_no_pattern(profits, write):
    assert Regressor().fit(write(text(profits), "q[1] 'x'.csv"), "profit").converged_
