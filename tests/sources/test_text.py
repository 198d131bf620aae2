"""Text is read in blocks, and where they are cut changes nothing."""

import bz2
import csv
import gzip
import io
import json
import os
import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from talweg import Classifier, Regressor, TalwegError
from talweg.sources.parts import open_dataset
from talweg.tables.buffers import copy_decimals

WHOLE = 1 << 30
budgets = st.sampled_from([500, 2_000, 9_000, WHOLE])
words = st.text('ab,"\n\r\\é ', max_size=6)


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")

    def opened(content, name="table.csv", expected=("y",)):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_dataset(folder / name, expected, [])

    return opened


def columns(dataset, most_bytes=WHOLE):
    found = {name: [] for name in dataset.names}
    for part in dataset.parts(most_bytes):
        for name in found:
            found[name] += [cell for x in part.column(name).chunks() for cell in x.to_pylist()]
    return found


@given(st.lists(words, max_size=20), st.sampled_from(["\n", "\r\n", "\r"]), budgets)
def test_quoted_cells_may_hold_anything(opened, cells, ending, most_bytes):
    text = io.StringIO()
    rows = [["word", "y"], *([cell, at] for at, cell in enumerate(cells))]
    csv.writer(text, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    found = columns(opened(text.getvalue().removesuffix(ending)), most_bytes)
    assert found == {"word": [x or None for x in cells], "y": [str(x) for x in range(len(cells))]}


@given(
    st.lists(st.sampled_from(['5"', '{"a":1,"b":"c"}', 'say "hi", go', "a,b"]), min_size=1), budgets
)
def test_sparks_backslashes(opened, cells, most_bytes):
    lines = (cell.replace('"', '\\"').join('""') + ",C:\\dir\n" for cell in cells)
    found = columns(opened("word,y\n" + "".join(lines)), most_bytes)
    assert found == {"word": cells, "y": ["C:\\dir"] * len(cells)}


@given(st.lists(st.sampled_from(['5" disk', '"a\n\nb"', '"c,""\n"', "d"]), max_size=30), budgets)
def test_stray_quotes_beside_line_breaks_as_the_csv_module_reads_them(opened, cells, most_bytes):
    text = "y,word\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells))
    expected = [row["word"] for row in csv.DictReader(io.StringIO(text))]
    assert columns(opened(text), most_bytes)["word"] == expected


@given(
    st.lists(
        st.none() | st.from_regex(r"-?[0-9]{0,9}\.?[0-9]{0,9}[.e-]?", fullmatch=True), max_size=3
    )
)
def test_plain_decimals_are_exact_or_left_to_arrow(cells):
    out = np.empty(len(cells))
    if copy_decimals(pa.array(["7", *cells])[1:], out):
        np.testing.assert_array_equal(out, [float(cell or "nan") for cell in cells])
    out = np.empty(3)
    assert copy_decimals(pa.array(["-0.3", "1234567.8901234", None]), out)
    np.testing.assert_array_equal(out, [-0.3, 1234567.8901234, np.nan])
    assert not copy_decimals(pa.array(["007"]), out[:1])


def test_a_backslash_may_end_a_standard_cell(opened):
    assert columns(opened('y,x\n"C:\\a\\","b"\n"D:\\",5" disk\n')) == {
        "y": ["C:\\a\\", "D:\\"],
        "x": ["b", '5" disk'],
    }


def test_a_quote_after_a_space_protects_a_separator(opened):
    found = columns(opened('"x", "y"\n1, "a, b"\n2,  "c\nd"\n'), 500)
    assert [cell.strip() for cell in found["y"]] == ["a, b", "c\nd"]


@given(budgets)
def test_the_end_of_a_table_is_found_across_blocks(opened, most_bytes):
    rows = "".join(f"a,,,{n}\n" + ",,,\n" * (n == 20) * 30 for n in range(40))
    dataset = opened(f"c,u,v,y\n{rows}Total,,,780\nSource: us,,,\n" + ",,,\n" * 50)
    assert len(columns(dataset, most_bytes)["y"]) == 70
    remark, padding, total = [
        str(note) for part in dataset.parts(most_bytes) for note in part.notes
    ]
    assert "1 line of remarks" in remark and "50 rows of bare" in padding and "row 71" in total


@given(budgets)
def test_blank_lines_in_one_column_survive_any_cut(opened, most_bytes):
    found = columns(opened("y\r\n" + ("1\r\n" + "\r\n" * 9) * 4), most_bytes)
    assert found == {"y": ["1", *[None] * 9] * 4}


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("zst", lambda x: pa.compress(x, "zstd", True))],
)
def test_compressed_files_may_be_joined_but_not_cut_off(suffix, compress, opened):
    content = compress(b"x,y\n1,2\n") + compress(b"3,4\n")
    assert columns(opened(content, f"t.csv.{suffix}")) == {"x": ["1", "3"], "y": ["2", "4"]}
    with pytest.raises(TalwegError, match="damaged or cut off"):
        columns(opened(content[:-6], f"t.csv.{suffix}"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("shift", [0, 1])
def test_an_encoding_may_show_late_and_across_chunks(encoding, shift, opened):
    cells = ["a" * (1000 + shift)] * 1100 + ["é" * 999] * 600
    assert columns(opened("\n".join(["y", *cells]).encode(encoding))) == {"y": cells}


def test_a_pipe_can_be_read_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["x,y\n1,2\n"]).start()
    dataset = open_dataset(pipe, ["y"], [])
    assert columns(dataset) == columns(dataset) == {"x": ["1"], "y": ["2"]}


ADULTS = "".join(
    f"{20 + n}, {'ab'[n % 2]}, {n * n}, {'>50K' * (n % 3) or 'no'}\n" for n in range(9)
)


@pytest.mark.parametrize("title", ["", "|1x3 Cross validator\n"])
@pytest.mark.parametrize("target", ["last", "column3"])
def test_the_target_of_a_file_without_a_header(title, target, opened):
    dataset = opened(title + ADULTS, "adult.data", [target])
    assert dataset.resolve_target(target) == "column3"
    assert len(columns(dataset)["column3"]) == 9


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        (ADULTS, "income", "no header, so .* column0 to column3, and a target may also be"),
        (ADULTS, "3", "no header, so"),
        ("5,0,0\n1,0,9\n2,3,0\n", "0", "no header, so"),
        ("2019,2020\n1,2\n3,4\n", "last", "if it has no header, call them column0 to column1"),
    ],
)
def test_a_guess_at_a_nameless_target_is_guided(content, target, message, opened):
    with pytest.raises(TalwegError, match=message):
        opened(content, expected=[target]).resolve_target(target)


def test_a_cell_that_says_first_is_no_heading(opened):
    dataset = opened("1.5,first\n2,second\n3,first\n", expected=["first"])
    assert columns(dataset)[dataset.resolve_target("first")] == ["1.5", "2", "3"]


def test_the_last_column_of_a_file_with_a_header(opened):
    dataset = opened("x,price\n1.5,2\n3,4\n5,6\n", expected=["last"])
    assert columns(dataset)[dataset.resolve_target("last")] == ["2", "4", "6"]


@given(budgets)
def test_json_keys_may_be_absent_late_or_of_changing_type(opened, most_bytes):
    records = [{"n": 1, "day": "2024-01-01", "code": "007", "mix": 1}] * 20
    records += [{}, {"n": 2.5, "mix": "N/A", "late": True, "code": None, "id": 2**64 - 1}]
    dataset = opened("\n".join(map(json.dumps, records)) + "\n\n", "t")
    assert columns(dataset, most_bytes) == {
        "n": [1] * 20 + [None, 2.5],
        "day": ["2024-01-01"] * 20 + [None] * 2,
        "code": ["007"] * 20 + [None] * 2,
        "mix": ["1"] * 20 + [None, "N/A"],
        "late": [None] * 21 + [True],
        "id": [None] * 21 + [str(2**64 - 1)],
    }


def test_json_as_python_writes_it(opened):
    records = [
        {"km/h": 1, "é": float("nan"), "note": 'a, NaN, "km/h": 2', "in": {"a": 1}},
        {"km/h": "?", "é": 2.5, "note": "\ud83d cut 😀 \\ud83d", "in": {"a": "x"}},
    ]
    assert columns(opened("\n".join(map(json.dumps, records)), "t")) == {
        "km/h": ["1", "?"],
        "é": [None, 2.5],
        "note": [records[0]["note"], "? cut 😀 \\ud83d"],
        "in": ['{"a": 1}', '{"a": "x"}'],
    }


@pytest.mark.parametrize("cell", ["£1.5", "€€", "★☆😀", "°µ", "東京", "charset=cp1252 é"])
def test_valid_utf_8_is_never_taken_for_another_encoding(cell, opened):
    assert columns(opened(f"{cell},y\n{cell},1\n" + "a,2\n"))[cell] == [cell, "a"]


def test_a_long_json_id_keeps_its_digits(opened):
    for long in 2**64 - 1, -(2**63) - 1, 10**30:
        found = columns(opened(json.dumps({"id": long, "n": 2**63 - 1, "x": 1e-20}), "t"))
        assert found == {"id": [str(long)], "n": [2**63 - 1], "x": [1e-20]}


def test_json_numbers_in_quotes_are_numbers(tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(f'{{"x": "{n}.5", "y": {n}}}\n' for n in range(9)))
    assert Regressor(l2=0).fit(tmp_path, "y").coefficients_ == pytest.approx({"x": 1})


def test_json_lines_give_the_frames_model(profits, tmp_path):
    first, second = profits[profits.plan.isna()].drop(columns="plan"), profits.dropna(subset="plan")
    first.to_json(tmp_path / "a.json", orient="records", lines=True)
    lines = [json.dumps(row | {"tags": [1, {}]}) for row in second.to_dict("records")]
    (tmp_path / "b.json.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    (tmp_path / "c.json.gz").write_bytes(gzip.compress(b""))
    with pytest.raises(TalwegError, match="cannot use: 'tags'"):
        Regressor().fit(tmp_path, "profit")
    np.testing.assert_allclose(
        Regressor(ignore="tags").fit(tmp_path, "profit").predict(profits),
        Regressor().fit(profits, "profit").predict(profits),
    )


@given(budgets, st.booleans())
def test_libsvm_as_scikit_learn_writes_it(opened, most_bytes, zero_based):
    matrix = sparse.random(30, 12, 0.2, "csr", random_state=0).toarray().round(9)
    text = io.BytesIO()
    dump_svmlight_file(
        matrix, np.arange(30), text, zero_based=zero_based, comment="a: 1", query_id=[3] * 30
    )
    dataset = opened(text.getvalue(), "a9a.t")
    assert columns(dataset, most_bytes) == {dataset.resolve_target("y"): list(map(str, range(30)))}
    found = np.zeros((30, 13))
    for part in dataset.parts(most_bytes):
        found[part.first_row :][: part.rows, : part.sparse.shape[1]] = part.sparse.toarray()
    np.testing.assert_allclose(found[:, 1 - zero_based :][:, :12], matrix, 1e-15)


def test_libsvm_as_people_write_it(opened):
    dataset = opened("+1\n\n-1\t3:.5  1:-2e1 # 4:4\r\n 2:1\n+1 3:1#", "t.txt")
    [part] = dataset.parts(WHOLE)
    assert columns(dataset) == {"label": ["1", "-1", None, "1"]}
    assert part.sparse.toarray().tolist() == [[0] * 4, [0, -20, 0, 0.5], [0, 0, 1, 0], [0, 0, 0, 1]]
    assert part.sparse.indices.tolist() == [1, 3, 2, 3]


def test_a_libsvm_file_takes_any_name_for_its_label(tmp_path):
    (tmp_path / "a9a").write_text("+1 1:1 4:1\n-1 2:1\n" * 9)
    (tmp_path / "a9a.t").write_text("+1 1:1\n-1 2:1\n")
    model = Classifier(validation=str(tmp_path / "a9a.t")).fit(tmp_path / "a9a", "y")
    assert model.predict(tmp_path / "a9a.t").tolist() == [1, -1]
    assert model.score(tmp_path / "a9a.t", "y") == 1


@pytest.mark.filterwarnings("ignore:skipped 1 line of remarks")
def test_a_headerless_test_file_with_a_title_and_other_labels(tmp_path):
    (tmp_path / "adult.data").write_text(ADULTS * 2)
    (tmp_path / "adult.test").write_text("|1x3 Cross validator\n" + ADULTS.replace("\n", ".\n"))
    model = Classifier().fit(tmp_path / "adult.data", "last")
    expected = model.predict_proba(tmp_path / "adult.data")[:9]
    np.testing.assert_array_equal(model.predict_proba(tmp_path / "adult.test"), expected)
    with pytest.raises(TalwegError, match=r"unknown label 'no\.'"):
        model.evaluate(tmp_path / "adult.test")


ROWS, ENTRIES, OBJECTS = "x,y\n" + "1,2\n" * 50, "# a\n" + "1 1:1\n" * 50, "\n" + '{"y":1}\n' * 50


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ROWS + "1,2,3\n", "row 51 .* has 3 cells"),
        (ROWS + '1,"a\n1,2\n', "row 51 .* never closed"),
        (ROWS + '1,"big\n3,a\n4,b\n5,"a"\n6,b\n', "row 51 .* next 3 rows"),
        *(
            (f"{ENTRIES}1 1:1 {odd} 7:1\n1 2:1", f"line 52 .* has '{odd}', which is neither")
            for odd in ("x:1", "7", "-2:1", "2:1,5", "2:", "2:nan")
        ),
        (ENTRIES + "1\n1,3 2:1\n", "line 53 .* '1,3', which is neither its one label"),
        (ENTRIES + f"1 {2**64 + 1}:1\n", "line 52 .* index above"),
        (ENTRIES + "1 2:1e999\n", "line 52 .* not finite"),
        (ENTRIES + "1 2:1 5:1 2:3\n", "line 52 .* index twice"),
        (OBJECTS + '{"y":1,"y":2}\n{}', "line 52 .* repeats a key"),
        (OBJECTS + '{"y":', "line 52 .* not one whole JSON object"),
        (OBJECTS + "[1]\n", "line 52 .* not one whole JSON object"),
        ('[\n  {\n    "y": 1\n  }\n]', "line 1 .* not one whole JSON object"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_fault_is_placed_whatever_the_cut(content, message, opened):
    for most_bytes in (2_000, WHOLE):
        with pytest.raises(TalwegError, match=message):
            columns(opened(content, "t.txt"), most_bytes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: ROWS * 9 + "a" * (5 << 20), "line 460 .* limit of 4 MiB"),
        (lambda: ROWS * 9 + '1,"a\n' + "1,2\n" * (5 << 20), "row 451 .* never closed"),
        (
            lambda: "y\né\n".encode() + (b"a" * 63 + b"\n") * 90_000 + b"\xe9\n",
            "line 90003 .* not in utf-8.* --encoding",
        ),
        (lambda: ",".join(f"c{n}" for n in range(100_001)) + ",y\n", "the limit is 100,000"),
        (lambda: "".join(f'{{"{n}":1}}\n' for n in range(100_001)), "limit of 100,000"),
        (lambda: b"PK\3\4" + bytes(99), "damaged or cut off"),
    ],
)
def test_limits_and_foreign_bytes(content, message, opened):
    with pytest.raises(TalwegError, match=message):
        columns(opened(content()))
