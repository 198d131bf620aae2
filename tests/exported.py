"""Models of an awkward table, and later rows that hold all that training did not."""

import warnings
from dataclasses import replace
from decimal import Decimal
from functools import cache
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg import Classifier, Regressor, TalwegWarning, api
from talweg.families.fm import FactorizationMachine
from talweg.neural.stages import Training

ZONE = "Europe/Paris"
AGE, TOWN = 'age "in" `years`\\', "town's -- naïve\n/* name */ _0_ {x} %s ?"
TOWNS = [
    "Paris",
    "Malmö",
    "O'Hare",
    'a"b\\c',
    "two\r\nlines",
    "-- x",
    "=1+1",
    "${env:HOME}",
    "東京",
]
GRADES = ["AAA", "Aaa", "aaa", "a", "A", "020", "20", "NA", "", "_1_"]
LATER_TOWNS = [
    " Paris ",
    "PARIS",
    "paris",
    "pArIs",
    "Malmo\u0308",
    "MALMÖ",
    "o'hare",
    "N/A",
    "Rome",
]
LATER_GRADES = ["AAa", " Aaa", "b", "20.0", "020.0", "0020", "na", "n/a", " ", "unknown", None]


def _with_gaps(random, values, kind=None, share=0.05):
    return pa.array(values, kind, mask=random.random(len(values)) < share)


def _features(random, rows, is_later):
    def levels(usual, later):
        return np.array(usual + later * is_later, object)[
            random.integers(len(usual + later * is_later), size=rows)
        ]

    spread, gaps = (6, 0.05) if is_later else (1, 0)
    ages = np.round(50 + spread * random.uniform(-30, 30, rows))
    depths = np.where(random.random(rows) < 0.03, -9999.0, random.normal(0, spread, rows))
    depths[random.random(rows) < 0.03] = np.nan
    depths[random.random(rows) < 0.01] = np.inf
    hours = random.integers(-9_000 * spread, 9_000 * spread, rows) + 470_000
    days = random.integers(-200 * spread**3, 200 * spread**3, rows).astype(np.int32)
    prices = [Decimal(f"{x:.2f}") for x in random.choice([*range(-1, 40), 0.7], rows)]
    return {
        AGE: _with_gaps(random, ages.astype(np.int64), share=gaps),
        "depth": _with_gaps(random, depths),
        "v1": _with_gaps(random, (spread * random.random(rows)).astype(np.float32), share=gaps),
        "select": pa.array(prices, pa.decimal128(9, 2)),
        TOWN: _with_gaps(random, levels([*TOWNS, "unknown"], LATER_TOWNS), pa.string()),
        "a.grade": pa.array(levels(GRADES, LATER_GRADES), pa.string()),
        "shop_id": _with_gaps(random, levels([*range(10**7, 10**7 + 30)], [5]), pa.int64()),
        "is_new": _with_gaps(random, random.random(rows) < 0.5, share=gaps),
        "when": _with_gaps(random, hours * 3_600 * 10**6, pa.timestamp("us", ZONE)),
        "day": _with_gaps(random, days, pa.date32(), gaps),
        "years": pa.array(random.uniform(0.2, 2, rows)),
        "shift": pa.array(random.normal(0, 0.1, rows)),
    }


@cache
def later_rows():
    return pa.table(_features(np.random.default_rng(1), 600, True))


@cache
def _training():
    random = np.random.default_rng(0)
    table = pa.table(_features(random, rows := 3_000, False))
    age, v1 = table[AGE].to_numpy(), table["v1"].to_numpy()
    depth = np.nan_to_num(table["depth"].to_numpy().clip(-3, 3), nan=1)
    hour, month = (part(table["when"]).fill_null(0).to_numpy() for part in (pc.hour, pc.month))
    score = np.sin(age / 9) + depth * (v1 - 0.5) + (hour > 11) + month / 12 + depth / 4
    score += (
        table["day"].cast(pa.int32()).to_numpy() / 400
        + table["select"].to_numpy().astype(float) / 40
    )
    for name in (TOWN, "a.grade", "shop_id", "is_new"):
        codes = table[name].combine_chunks().dictionary_encode().indices.fill_null(0).to_numpy()
        score += random.normal(0, 0.4, 40)[codes]
    return table, score - score.mean() + random.normal(0, 0.2, rows)


_CROSSES = [(AGE, "depth"), ("depth", TOWN), (TOWN, "a.grade"), ("v1", "v1")]
CASES = {
    "plain": {},
    "curved": {"spline": [AGE], "cross": _CROSSES, "bands": {"select": [0.7, 10, 20, 90]}},
    "monotone": {
        "loss": "poisson",
        "exposure": "years",
        "offset": "shift",
        "spline": [AGE],
        "bands": {"select": [0.7, 10, 90]},
        "increasing": [AGE, "select"],
        "time_zone": "-03:30",
    },
    "binary": {"loss": "logistic", "l1": 0.01, "weight": "years"},
    "classes": {"loss": "softmax", "spline": ["depth"], "cross": _CROSSES[1:3]},
    "additive": {
        "model": "additive",
        "loss": "poisson",
        "exposure": "years",
        "bands": {"select": [0.7, 10]},
        "cross": [*_CROSSES[:3], ("select", "v1")],
    },
    "additive classes": {"model": "additive", "loss": "softmax", "cross": _CROSSES[:2]},
    "fm": {"model": "fm", "like": "curved"},
    "fm classes": {"model": "fm", "like": "classes"},
}


@cache
def fitted(case, **changes):
    (table, score), options = _training(), CASES[case] | changes
    if "like" in options:
        return _with_factors(fitted(options["like"]))
    loss = options.get("loss")
    targets = {
        "poisson": np.random.default_rng(0).poisson(3 * np.exp(score / 2)),
        "logistic": score > 0,
        "softmax": np.array(["<=50K", "it's", "=high\\"])[np.digitize(score, [-0.6, 0.6])],
    }
    options["cross"] = [":".join(pair) for pair in options.get("cross", ())]
    estimator = Classifier if loss in ("logistic", "softmax") else Regressor
    with warnings.catch_warnings(action="ignore"):
        model = estimator(null=["unknown", "-1", "inf", "1970-01-05"], **options)
        return model.fit(table.append_column("y", pa.array(targets.get(loss, score))), "y")


def with_network(case):
    """It is kept whether it helps or not."""
    last = property(lambda training: training.stages[-1])
    with patch.object(Training, "chosen", last), patch.object(Training, "helps", True):
        return fitted(case, model="neural", epochs=3)


def _with_factors(linear):
    """Random ones, since a fit has kernels of its own to compile."""
    model, estimator = linear.model_, type(linear)()
    family = FactorizationMachine(model.family.features, model.family.outputs, rank=2)
    parameters = np.random.default_rng(0).normal(0, 0.1, family.size)
    family.linear(parameters)[:], family.blocks(parameters)["factors"][:, 0] = model.weights, 0
    estimator.model_ = replace(
        model,
        encoder=replace(model.encoder, clips_all=True),
        family=family,
        parameters=parameters,
    )
    return estimator


def predicted(model, rows):
    """What `talweg predict` writes."""
    parts = []
    api.write_predictions(model.model_, rows, model._caller(), parts.append, ())
    return pa.concat_tables(parts)


def distance(found, expected):
    """The largest, and relative for a prediction beyond 1. Labels have to be equal."""
    assert found.column_names == expected.column_names
    if len(expected.columns) > 1:
        assert found[0].to_pylist() == expected[0].to_pylist()
        found, expected = found.drop_columns("prediction"), expected.drop_columns("prediction")
    found, expected = (np.array([x.to_numpy() for x in each.columns]) for each in (found, expected))
    return np.max(np.abs(found - expected) / np.maximum(np.abs(expected), 1))


def sql_of(model, folder, dialect, **options):
    with warnings.catch_warnings(action="ignore", category=TalwegWarning):
        model.export(path := folder / "model.sql", dialect=dialect, **options)
    return path.read_text("utf-8")


def in_other_types():
    """The later rows, with most columns stored in another way than in training."""
    rows = later_rows()
    depths = pc.if_else(pc.is_nan(rows["depth"]), "n/a", rows["depth"].cast(pa.string()))
    days = pc.if_else(pc.greater(pc.year(rows["day"]), 1900), rows["day"], None)
    days = pc.if_else(pc.less(pc.year(days), 2100), days, None).cast(pa.timestamp("s"))
    compact = pc.strftime(days, "%Y%m%d").cast(pa.int64()).fill_null(0)
    instants = pc.strftime(
        rows["when"].cast(pa.timestamp("s", "+05:30")), "%Y-%m-%dT%H:%M:%S+05:30"
    )
    first = {
        "shop_id": rows["shop_id"].cast(pa.float64()).fill_null(np.nan),
        "is_new": rows["is_new"].cast(pa.int64()),
        "depth": depths,
        "day": compact,
        "when": pc.local_timestamp(rows["when"]),
    }
    second = {
        "shop_id": pc.utf8_lpad(rows["shop_id"].cast(pa.string()), 10, "0"),
        "is_new": pc.utf8_upper(rows["is_new"].cast(pa.string())),
        "a.grade": pa.array([20, 7, None] * (len(rows) // 3)),
        "day": rows["day"].cast(pa.string()).fill_null(""),
        "when": instants,
    }
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    return [pa.table(columns | changed) for changed in (first, second)]
