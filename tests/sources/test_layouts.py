"""Tables as other programs export them. Each line is a row, or is counted in a note."""

import csv
import datetime as dt
import gzip
import io
import lzma
import random
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st

from talweg import Regressor, TalwegError, TalwegWarning
from talweg.sources.location import Location
from talweg.sources.parts import open_dataset
from talweg.sources.read_options import ReadOptions

WHOLE = 1 << 30
TABLE = pd.DataFrame(
    {
        "site": ["north", "west end", "south"] * 20,
        "depth": [f"{n * 7 % 23 + 0.25}" for n in range(60)],
        "y": [f"{n * n % 17 - 5}" for n in range(60)],
    }
)
CELLS = TABLE.to_dict("list")
HEADER, *LINES = TABLE.to_csv(index=False).splitlines(keepends=True)
BODY = "".join(LINES)
CSV = HEADER + BODY


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")

    def read(content, target="y", name="t.txt", most_bytes=WHOLE, to_predict=False, **flags):
        """The columns that hold anything, and the notes."""
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        options = ReadOptions(**flags).for_predictions() if to_predict else ReadOptions(**flags)
        dataset = open_dataset(Location.of(folder / name, options), [target], [])
        found, notes = {name: [] for name in dataset.names}, []
        for part in dataset.parts(most_bytes):
            notes += part.notes
            for name, cells in found.items():
                for chunk in part.column(name).chunks():
                    cells += [x.strip() if isinstance(x, str) else x for x in chunk.to_pylist()]
        return {name: cells for name, cells in found.items() if any(cells)}, list(map(str, notes))

    return read


def remarks(notes):
    return sum(int(n) for note in notes for n in re.findall(r"skipped (\d+) lines? of", note))


def aligned(form, rule=None):
    header, *lines = (form.format(*line.strip().split(",")) + "\n" for line in [HEADER, *LINES])
    return header + (rule + "\n" if rule else "") + "".join(lines)


BORDER = "+----------+-------+----+"
EXPORTS = {
    "R": (TABLE.to_csv(index=False, sep=" "), 0),
    "left-aligned": (aligned("{:<10}{:<7}{}"), 0),
    "aligned below a title": ("Depths by site\n\n" + aligned("{:>9} {:>6} {:>4}"), 1),
    "sqlcmd": (aligned("{:<9} {:>6} {:>3}", "--------- ------ ---") + "\n(60 rows affected)\n", 2),
    "sqlcmd with commas": (HEADER + "----,-----,-\n" + BODY + "\n(60 rows affected)\n", 2),
    "psql": (aligned(" {:<8} | {:>5} | {:>2}", BORDER[1:-1]) + "(60 rows)\n\n", 2),
    "mysql": (f"{BORDER}\n{aligned('| {:<8} | {:>5} | {:>2} |', BORDER)}{BORDER}\n", 3),
    "Markdown": (aligned("| {} | {} | {} |", "|:---|---:|---:|"), 1),
    "Hive": (CSV.replace(",", "\x01"), 0),
    "two colons": (CSV.replace(",", "::"), 0),
    "NumPy": (f"# made in May\n# {CSV}", 1),
    "a long preamble": ("".join(f"# gauge {n}, hall 2, bay 1\n" for n in range(120)) + CSV, 120),
    "settings": (f"rate,100\ngain,2.5\n\n{CSV}", 2),
    "a logger": (f'"TOA5","roof","CR1000","7"\n{HEADER}"","m","mV"\n"","Avg","Smp"\n{BODY}', 3),
    "a bank": (f"Account;DE12\nFrom;01.02.2024;to\n\n{CSV.replace(',', ';')}", 2),
    "comments": (f"{HEADER}# reset\n{''.join(LINES[:9])}# 3, 4, 5, or 6\n# a, b, c\n"
                 + "".join(LINES[9:]), 3),
    "an office": (f'"Table 7: Depths"\n\n{CSV}\n"Footnotes:"\n"1","May is an estimate."\n'
                  '"Source: Survey Office, 2020"\nRetrieved on Monday, with thanks, from a store, '
                  "under an open licence\n", 5),
    "a spreadsheet": (f"Depths,,\n,,\n{CSV},,\nAll are in metres,,\n* estimate,,\n", 3),
    "some trailing separators": (HEADER + BODY.replace("\n", ",,\n", 7), 0),
    "joined files": (HEADER + "".join(LINES[:20]) + HEADER + "".join(LINES[20:]), 0),
    "a chat": (f"```csv\n{CSV}```\n", 2),
    "DOS's end of file": (CSV + "\x1a", 0),
}  # fmt: skip


@pytest.mark.parametrize(("content", "skipped"), EXPORTS.values(), ids=EXPORTS)
@pytest.mark.parametrize("target", ["y", "last"])
def test_an_export_gives_its_cells_and_counts_its_other_lines(content, skipped, target, read):
    for most_bytes, to_predict in (WHOLE, False), (3_000, True):
        cells, notes = read(content, target, most_bytes=most_bytes, to_predict=to_predict)
        assert (cells, remarks(notes)) == (CELLS, skipped)


KINDS = [
    ["-1.25", "3.5", "17", "0.125"],
    ["4,5", "-12,75", "3,0"],
    ["2020-01-13 10:00", "2021-11-02 08:30"],
    ["Oslo", "São Paulo", "Rio de Janeiro"],
    ["Smith, Ann", "Lee, Bo"],
    ["#1207", "#88"],
    ["it came; 'late'", 'fine, "mostly"', 'so; "so"', "two\nlines"],
]


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("target", ["y", "last", None])
def test_random_tables_as_the_csv_module_saves_them(separator, target, read):
    draw = random.Random(0).choice
    for _ in range(25):
        kinds = [*(draw(KINDS) for _ in range(draw([2, 3, 6]))), KINDS[0]]
        headings = [*(f"size {at}" for at in range(len(kinds) - 1)), "y"]
        rows, text = [list(map(draw, kinds)) for _ in range(30)], io.StringIO()
        padding = [""] * (len(kinds) - 1) * (separator != " ")
        title = [["Report for May", *padding], [*padding, ""] if padding else []]
        writer = csv.writer(text, delimiter=separator, quoting=draw([0, csv.QUOTE_ALL]))
        writer.writerows([*draw([[], title]), *[headings] * bool(target), *rows])
        encoding = draw(["utf-8", "utf-8-sig", "cp1252", "utf-16"])
        cells, _ = read(text.getvalue().encode(encoding), target or "last")
        assert list(map(list, zip(*cells.values(), strict=True))) == rows, text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "2020-01-01 10:00,3\n2020-01-02 11:30,4\n2020-01-03 09:00,1\n",
        "ann,31,2\nbob,25,7\ncyd,40,1\n",
        "5,0,2,\n1,4,7,\n3,3,1,\n",
        '18.0   8   307.0\t"big one"\n15.0  6  97.5\t"small"\n9.0  4  80.0\t"small"\n',
        "# depths, in metres, by site\n1.5,2,3\n2.5,7,1\n4,1,1\n",
        "a,x,no\nb,x,yes\na,z,no\n",
        "Exported,today\nAuthor,Ann\n\n1,a,2.5\n4,b,1\n3,a,7\n",
        "Depths,,\n,,\nann,31,2\nbob,25,7\ncyd,40,1\n",
        "1.5\n2.5,7,1\n4,1,1\n",
    ],
)
def test_the_first_row_of_a_file_without_a_header_is_data(content, read, tmp_path):
    cells, _ = read(content, "last")
    (tmp_path / "t").write_text(content)
    assert open_dataset(tmp_path / "t", ["last"], []).resolve_target("last") == list(cells)[-1]
    assert len(cells) > 1 and len(cells["column0"]) == 3


@given(
    st.lists(st.sampled_from([1, 2, 3, 3]), min_size=1, max_size=40), st.sampled_from([900, WHOLE])
)
def test_short_rows_keep_their_places(read, widths, most_bytes):
    rows = [[str(at), "5", "7"][:width] for at, width in enumerate([3, *widths])]
    content = "n,m,y\n" + "".join(",".join(row) + "\n" * (1 + len(row) % 2) for row in rows)
    cells, notes = read(content, most_bytes=most_bytes, to_predict=True)
    assert list(zip(*cells.values(), strict=True)) == [(*x, None, None)[:3] for x in rows]
    assert sum(int(re.search(r"(\d+) rows? shorter", note)[1]) for note in notes) == sum(
        width < 3 for width in widths
    )


@pytest.mark.parametrize(
    "last", ["Total,1,2", ",,", "#1 site,1,2", "#N/A,,", "far west end,,", "east", "Note: deep,4,2"]
)
def test_a_last_row_is_predicted(last, read):
    assert len(read(f"{CSV}{last}\n", to_predict=True)[0]["y"]) == 61


def test_a_fit_skips_the_empty_rows_that_end_a_sheet(read):
    cells, [note] = read("a,b,c,y\n1,2,3,4\n,,,\n,,,\n")
    assert cells["y"] == ["4"] and "2 rows of bare separators" in note


def test_free_text_is_never_a_remark(read):
    texts = ["it came on time and works well"] * 9 + ["# one of the best", "Note: it is " * 9]
    assert read("\n".join(["text,y", *(f"{x}," for x in texts)]), to_predict=True)[0]["text"] == [
        text.strip() for text in texts
    ]


def test_a_stray_word_in_the_first_row_makes_it_no_header(read):
    assert read("a,b,c\n1,none,3\n" + "4,5,6\n" * 9, "last")[0]["a"][0] == "1"


def test_a_fit_leaves_out_a_total_unless_it_is_a_level(read):
    cells, [note] = read(CSV + "Total,1,2\n")
    assert cells == CELLS and "totals in row 61" in note
    assert len(read(f"{HEADER}total,3,4\n{BODY}Total,1,2\n")[0]["y"]) == 62


def test_aligned_cells_may_hold_a_time_if_two_spaces_part_them(read):
    times = [f"2020-01-{day} 10:00" for day in range(10, 30)]
    frame = pd.DataFrame({"when": times, "x": "1.5", "y": "7"})
    assert read(frame.to_string())[0]["when"] == times
    for unclear in frame.to_string(index=False), frame.assign(x=["1.5", ""] * 10).to_string():
        with pytest.raises(TalwegError, match="--separator"):
            read(unclear)


def test_one_column_may_hold_spaces_and_remarks(read):
    cells = ["west end", "# of 3", "Source: a long way off", "a b"]
    assert read("\n".join(["y", *cells])) == ({"y": cells}, [])
    assert read("y\n1 234\n2 345\n") == ({"y": ["1 234", "2 345"]}, [])


def test_repeated_headings_are_numbered(read):
    cells, [note] = read("x,y,x,x\n1,2,3,4\n")
    assert cells == {"x": ["1"], "y": ["2"], "x.1": ["3"], "x.2": ["4"]} and "'x.1'" in note


@pytest.mark.parametrize("most_bytes", [3_000, WHOLE])
def test_tabs_without_quoting(most_bytes, read):
    words = ["a"] * 20 + ['"big', "b", 'small"', '"open'] + ["c"] * 20
    content = "word\ty\n" + "".join(f"{word}\t{at}\n" for at, word in enumerate(words))
    assert read(content, most_bytes=most_bytes)[0]["word"] == words


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "west, end,1,2\n", "row 61 .* has 4 cells, but the table has 3.* --separator"),
        (CSV + "west, end,1,\n", "row 61 .* has 4 cells"),
        ("x y z\n" + "1 2 3\n" * 400 + "1 3\n", "row 401 .* has 2 cells"),
        (CSV + '"big,1,2\nsmall",3,4\n', "row 61 .* takes in the next 1 row"),
        (b"<stata_dta><header>", "a Stata file"),
        (b"HEADER RECORD*******LIBRARY", "a SAS file"),
        (b"$FL2@(#) SPSS DATA FILE", "an SPSS file"),
        (gzip.compress(b"% about\n\n@RELATION iris\n"), "an ARFF file"),
        (b"1 0:3:1 1:9:0.5\n", "a libffm file"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"old Excel workbook \(.xls\)"),
        (lzma.compress(CSV.encode())[:-9], "damaged or cut off"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_what_cannot_be_read_is_named(content, message, read):
    with pytest.raises(TalwegError, match=message):
        read(content)


def test_flags_are_obeyed(read):
    assert read(CSV.replace(",", "¦"), separator="¦") == (CELLS, [])
    assert read("a,b\ty\n1,2\t3\n", "a", separator="tab")[0] == {"a,b": ["1,2"], "y": ["3"]}
    assert read(f'"open\n\n{HEADER}{CSV}', header_row=4)[0] == CELLS
    assert read("1,2\n3,4\n", header_row=0)[0] == {"column0": ["1", "3"], "column1": ["2", "4"]}
    assert read("1.5,0\n3,4\n5,6\n", "last", header_row=1)[0] == {
        "1.5": ["3", "5"],
        "0": ["4", "6"],
    }
    for encoding in "cp1250", "utf-16-le":
        assert read("y\nŁódź\n".encode(encoding), encoding=encoding)[0] == {"y": ["Łódź"]}


@pytest.mark.parametrize(("decimal", "slope"), [(",", 1), (".", 1000)])
def test_the_decimal_flag(decimal, slope, tmp_path):
    (path := tmp_path / "t.csv").write_text("x;y\n1.250;1250\n3.125;3125\n4.500;4500\n")
    model = Regressor(l2=0, loss="squared", decimal=decimal).fit(path, "y")
    assert model.coefficients_ == pytest.approx({"x": slope})


@pytest.mark.parametrize(
    "flag", [{"separator": ""}, {"header_row": -1}, {"encoding": "rot13"}, {"decimal": "comma"}]
)
def test_a_bad_flag_is_named(flag):
    with pytest.raises(TalwegError, match=f"--{next(iter(flag)).replace('_', '-')} must be"):
        ReadOptions(**flag)


def test_a_flag_that_does_not_apply_gets_a_note(read):
    assert read(CSV, sheet="a")[1] == ["--sheet does not apply to delimited text"]
    assert read(TABLE.to_parquet(), decimal=",")[1] == ["--decimal does not apply to Parquet"]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_a_zip_of_one_table(read):
    assert read(zipped({"a/t.csv": CSV, "__MACOSX/a/._t.csv": "\0"})) == (CELLS, [])
    assert "only 't.csv'" in read(zipped({"README": "hello", "t.csv": CSV}))[1][0]
    with pytest.raises(TalwegError, match=r"one table, but has 'a\.csv', 'b\.csv'"):
        read(zipped({"a.csv": CSV, "b.csv": CSV}))
    with pytest.raises(TalwegError, match="damaged or cut off"):
        read(zipped({"t.csv": CSV})[:-30])


def workbook(**sheets):
    """Each sheet is given by its rows, or by its cells' addresses."""
    book = openpyxl.Workbook()
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for each in content:
            sheet.append(each) if isinstance(content, list) else sheet.__setitem__(
                each, content[each]
            )
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_workbooks_cells(read):
    rows = [[], [None, "Depths"], [None, "day", "code", "on", "y"]]
    rows += [[None, dt.date(2024, 1, 2), "007", True, 0.1], [None, None, 'a,"b', False, 10**15]]
    content = workbook(About=[["Made in May"]], Data=rows)
    cells, notes = read(content)
    assert cells == {
        "day": ["2024-01-02", None],
        "code": ["007", 'a,"b'],
        "on": ["True", "False"],
        "y": ["0.1", str(10**15)],
    }
    assert "read the sheet 'Data'" in notes[-1]
    assert read(content, "last", sheet="data", header_row=3)[0] == cells
    with pytest.raises(TalwegError, match=r"no sheet 'Dat'; --sheet may be .*'About', 'Data'"):
        read(content, sheet="Dat")


def test_other_containers_give_the_frames_model(profits, tmp_path):
    table = pa.table(profits)
    profits.to_excel(tmp_path / "t.xlsx", index=False)
    profits.to_feather(tmp_path / "t.feather", chunksize=70)
    with pa.ipc.new_stream(tmp_path / "t.arrows", table.schema) as writer:
        writer.write(table)
    expected = Regressor().fit(profits, "profit").predict(profits)
    for data in (*tmp_path.iterdir(), table.to_reader(50), ds.dataset(table)):
        np.testing.assert_allclose(Regressor().fit(data, "profit").predict(data), expected)
    (tmp_path / "t.feather").write_bytes((tmp_path / "t.feather").read_bytes()[:-20])
    with pytest.raises(TalwegError, match="damaged or cut off"):
        Regressor().fit(tmp_path / "t.feather", "profit")


def test_a_period_is_its_first_moment():
    months = pd.Series(pd.period_range("2015-01", periods=30, freq="M")).mask(np.arange(30) == 4)
    frame = pd.DataFrame({"month": months, "y": np.arange(30.0)})
    expected = Regressor().fit(frame.assign(month=months.dt.start_time), "y").coefficients_
    assert Regressor().fit(frame, "y").coefficients_ == pytest.approx(expected)


CAPPED = """
import resource, sys
from talweg.errors import TalwegError
from talweg.sources.parts import open_dataset
import psutil, python_calamine
cap = psutil.Process().memory_info().vms + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    try:
        list(open_dataset(path, ["y"], []).parts(1 << 26))
    except TalwegError as error:
        print(error)
"""


def with_sheet(rows):
    with zipfile.ZipFile(io.BytesIO(workbook())) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    sheet = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    return zipped(members | {"xl/worksheets/sheet1.xml": sheet})


def test_what_would_fill_the_memory_is_refused_under_a_cap(tmp_path):
    cell, bomb = "<c><v>1</v></c>", zipped({"t.csv": "x,y\n" + "1,2\n" * (10 << 20)})
    size = (4 + (40 << 20)).to_bytes(4, "little")
    files = {
        "inflates to 40 MiB": bomb,
        "damaged or cut off": bomb.replace(size, (1000).to_bytes(4, "little")),
        "row 1,048,576 and column 16,384": workbook(a={"A1": "y", "A2": 1, "XFD1048576": 1}),
        "row 900,000 and column 26": workbook(a={"A1": "y", "A2": 1, "Z900000": 1}),
        "column 9,000": with_sheet(f'<row>{cell * 9000}</row><row r="999999">{cell}</row>'),
    }
    for at, content in enumerate(files.values()):
        (tmp_path / str(at)).write_bytes(content)
    command = [sys.executable, "-c", CAPPED, *map(str, range(len(files)))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    for message, line in zip(files, done.stdout.splitlines(), strict=True):
        assert message in line


def test_a_far_off_cell_that_is_only_styled_is_no_fault(tmp_path):
    book = openpyxl.load_workbook(io.BytesIO(workbook(a=[["x", "y"], [1, 2], [2, 4]])))
    book["a"]["XFD1048576"].number_format = "0.0"
    book.save(tmp_path / "t.xlsx")
    with pytest.warns(TalwegWarning, match="read the sheet 'a'"):
        assert Regressor(l2=0).fit(tmp_path / "t.xlsx", "y").coefficients_ == pytest.approx(
            {"x": 2}
        )
