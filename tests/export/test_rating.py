"""Rating tables, read as a person would read them, with nothing but the file."""

import csv
import re
from collections import defaultdict
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from exported import AGE, CASES, GRADES, TOWN, TOWNS, fitted, later_rows, predicted
from scipy.special import expit, softmax

from talweg import Regressor, TalwegError, load

pytestmark = pytest.mark.xdist_group("export")


def read_csv(path):
    """The base's rows, and for each factor its axes and a row of values for each of their cells."""
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    factors = defaultdict(list)
    for row in rows:
        factors[row[0]].append([cell.removeprefix("'") for cell in row[1:]])
    return names[7:], factors


def weights_on(levels, name, reading, row):
    """Of each level of an axis, for one row."""
    part = re.match(r"its (month|day|weekday|hour)", reading)
    cell, weights = row[name.rpartition(".")[0] if part else name], np.zeros(len(levels))
    markers = re.findall(r"; (\S+) counts as missing", reading)
    if isinstance(cell, date):
        cell = pd.Timestamp(cell)
        if zone := re.search(r"clocks of ([^;]+)", reading):
            cell = cell.tz_convert(zone[1]).tz_localize(None) if cell.tz else cell
        cell = None if cell in map(pd.Timestamp, markers) else cell
    elif cell is not None and not reading.startswith("its level"):
        cell = None if cell != cell or cell in map(float, markers) else float(cell)
    if cell is None:
        level = "(missing)"
    elif part:
        level = cell.day_name() if part[1] == "weekday" else str(getattr(cell, part[1]))
    elif reading.startswith("its band"):
        level = next(x for x in levels if cell < float(x[:-1].split(", ")[1]))
    elif reading.startswith("its level"):
        level = str(cell).lower() if isinstance(cell, bool) else str(cell)
    else:
        number = (lambda x: pd.Timestamp(x).timestamp()) if isinstance(cell, date) else float
        points, cell = np.array(list(map(number, levels[:-1]))), number(cell)
        cell = cell if "straight on" in reading else np.clip(cell, points[0], points[-1])
        at = np.clip(points.searchsorted(cell) - 1, 0, len(points) - 2)
        way = (cell - points[at]) / (points[at + 1] - points[at])
        weights[at : at + 2] = 1 - way, way
        return weights
    weights[levels.index(level if level in levels else "(unseen)")] = 1
    return weights


def rated(path, rows):
    names, factors = read_csv(path)
    multiplies = names == ["relativity"]
    as_effects = np.log if multiplies else np.asarray
    [base], roles = factors.pop("(base)"), {}
    for role in ("(offset)", "(exposure)"):
        roles[role] = rows[factors.pop(role)[0][0]].to_numpy() if role in factors else None
    scores = np.tile(as_effects(np.array(base[6:], float)), (len(rows), 1))
    for cells in factors.values():
        axes = [
            (list(dict.fromkeys(x[at + 1] for x in cells)), cells[0][at], cells[0][at + 2])
            for at in (0, 3)
            if cells[0][at]
        ]
        table = as_effects(np.array([x[6:] for x in cells], float))
        for score, row in zip(scores, rows.to_pylist(), strict=True):
            first, *second = (weights_on(*axis, row) for axis in axes)
            score += np.outer(first, second or 1).ravel() @ table
    if roles["(offset)"] is not None:
        scores += roles["(offset)"][:, None]
    if multiplies:
        return np.exp(scores) * (1 if roles["(exposure)"] is None else roles["(exposure)"][:, None])
    return softmax(scores, 1) if len(names) > 1 else expit(scores) if "odds" in base[2] else scores


@pytest.mark.parametrize("case", [case for case in CASES if "fm" not in case])
def test_a_prediction_can_be_recomputed(tmp_path, case):
    model, rows = fitted(case), later_rows()
    rows = rows.filter(pc.is_in(rows[TOWN], pa.array([*TOWNS, "Rome", None])))
    rows = rows.filter(pc.is_in(rows["a.grade"], pa.array([*GRADES, "b"])))[:40]
    model.export(path := tmp_path / "tariff.csv")
    expected = predicted(model, rows)
    expected = np.array(expected.columns[len(expected.columns) > 1 :]).T
    has_cubics = "spline" in CASES[case] and "increasing" not in CASES[case]
    assert rated(path, rows) == pytest.approx(expected, 1e-9, 3e-3 if has_cubics else 1e-9)


def test_the_base_rate_is_that_of_the_commonest_level_at_a_round_mean(tmp_path, random):
    rows = pd.DataFrame({"age": random.integers(18, 80, 500), "years": 0.5})
    rows["fuel"] = random.choice(["diesel", "petrol"], 500, p=[0.2, 0.8])
    claims = random.poisson(np.exp(rows.age / 50 + (rows.fuel == "diesel")))
    model = Regressor(exposure="years").fit(rows, claims)
    model.export(path := tmp_path / "tariff.xlsx")
    sheets = {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}
    assert list(sheets) == ["base", "1 age", "2 fuel"]
    ages, fuels = dict(sheets["1 age"][1:]), dict(sheets["2 fuel"][1:])
    assert list(ages) == [*range(18, 80), "(missing)"]
    mean = round(rows.age.mean())
    assert ages[mean] == fuels["petrol"] == 1
    risks = pd.DataFrame({"age": [mean, 30], "fuel": ["petrol", "diesel"], "years": 1})
    base = sheets["base"][1][3]
    assert [base, base * ages[30] * fuels["diesel"]] == pytest.approx(model.predict(risks))


def test_a_chosen_base_level_is_the_tariffs_too(tmp_path, profits):
    for city in ("Lima", "Oslo"):
        model = Regressor(errors="classical", base=[f"city={city}"]).fit(profits, "profit")
        model.export(path := tmp_path / "tariff.csv")
        assert [x[1] for x in read_csv(path)[1]["city"] if not float(x[-1])] == [city]


@pytest.mark.parametrize("case", ["curved", "additive classes"])
def test_a_workbook_has_the_same_values_and_no_formula(tmp_path, case):
    for name in ("tariff.csv", "tariff.xlsx"):
        fitted(case).export(tmp_path / name)
    names, factors = read_csv(tmp_path / "tariff.csv")
    sheets = openpyxl.load_workbook(tmp_path / "tariff.xlsx").worksheets
    assert all(cell.data_type != "f" for sheet in sheets for row in sheet for cell in row)
    assert "=1+1" in {row[0] for sheet in sheets for row in sheet.values}
    assert '"\'=1+1"' in (tmp_path / "tariff.csv").read_text("utf-8")
    for sheet, cells in zip(sheets[1:], list(factors.values())[1:], strict=True):
        rows, values = list(sheet.values), np.array([x[6:] for x in cells], float)
        if is_pair := bool(cells[0][3]):
            values = values.reshape(len({x[1] for x in cells}), -1, len(names))
            values = values.swapaxes(0, 1) if values.shape[0] < values.shape[1] else values
        found = np.array([row[1:] for row in rows[1 + is_pair :]])
        assert found.ravel() == pytest.approx(values.ravel())
    assert {AGE, "depth"} in [{x["A1"].value, x["A2"].value} for x in sheets]


def test_a_stored_model(tmp_path, stored):
    model, rows = load(stored / "format-2-poisson.model"), pd.read_csv(stored / "format-2.csv")
    rows = pa.table(rows.assign(when=pd.to_datetime(rows.when)))
    model.export(path := tmp_path / "tariff.csv")
    assert rated(path, rows)[:, 0] == pytest.approx(rows["poisson"].to_numpy(), 3e-3)


def test_a_factorization_machine_is_refused(tmp_path):
    with pytest.raises(TalwegError, match="rating tables cannot hold a factorization machine"):
        fitted("fm").export(tmp_path / "tariff.xlsx")
    assert not any(tmp_path.iterdir())
