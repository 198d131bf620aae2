"""The tables that the benchmarks fit, made once in a work folder."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from talweg.experiments.tpcds import generate_tables, write_tpcds


@dataclass(frozen=True)
class Task:
    title: str
    train: Path
    test: Path
    target: str
    loss: str


def _task(folder, name, title, loss, make_tables):
    """`make_tables` returns the training and test rows, with a target named `y`."""
    paths = folder / f"{name}-train.parquet", folder / f"{name}-test.parquet"
    if not all(path.exists() for path in paths):
        for path, table in zip(paths, make_tables(), strict=True):
            pq.write_table(table, path)
    return Task(title, *paths, "y", loss)


def with_doubles(table):
    """For its decimals, which pandas would hold as objects."""
    kinds = [(x.name, pa.float64()) if pa.types.is_decimal(x.type) else x for x in table.schema]
    return table.cast(pa.schema(kinds))


def _every_fifth(table):
    held_out = np.arange(len(table)) % 5 == 4
    return table.filter(~held_out), table.filter(held_out)


def tpcds(folder):
    paths = folder / "tpcds" / "train.parquet", folder / "tpcds" / "test.parquet"
    if not all(path.exists() for path in paths):
        write_tpcds(1, folder / "tpcds")

    def labelled():
        random = np.random.default_rng(0)
        tables = [pq.read_table(path) for path in paths]
        profits = [table["net_profit"].cast(pa.float64()).to_numpy() for table in tables]
        for table, profit in zip(tables, profits, strict=True):
            label = 2.5 * profit / profits[0].std() - 3.5 + random.logistic(size=len(table)) > 0
            yield table.drop_columns("net_profit").append_column("y", [label.astype(np.int8)])

    return [
        Task("TPC-DS, squared", *paths, "net_profit", "squared"),
        _task(folder, "tpcds-logistic", "TPC-DS, logistic", "logistic", labelled),
    ]


_CATALOG_KEYS = {
    "item": "cs_item_sk = i_item_sk",
    "date_dim": "cs_sold_date_sk = d_date_sk",
    "ship_mode": "cs_ship_mode_sk = sm_ship_mode_sk",
    "warehouse": "cs_warehouse_sk = w_warehouse_sk",
    "call_center": "cs_call_center_sk = cc_call_center_sk",
    "customer_address": "cs_bill_addr_sk = ca_address_sk",
    "customer_demographics": "cs_bill_cdemo_sk = cd_demo_sk",
}
_CATALOG_SALES = f"""
SELECT cs_quantity, cs_wholesale_cost, cs_list_price, cs_sales_price, cs_coupon_amt,
    cs_ext_ship_cost, i_current_price, cd_purchase_estimate, i_category, i_class, i_brand, sm_type,
    sm_carrier, w_warehouse_name, cc_name, d_day_name, ca_state, cd_education_status, cd_gender,
    cd_credit_rating, cs_net_profit AS y
FROM catalog_sales {" ".join(f"LEFT JOIN {name} ON {key}" for name, key in _CATALOG_KEYS.items())}
WHERE y IS NOT NULL AND (cs_order_number % 5 = 0) = $held_out
ORDER BY cs_order_number, cs_item_sk
"""


def catalog_sales(folder):
    """As DuckDB writes it."""
    import duckdb

    paths = folder / "catalog-train.parquet", folder / "catalog-test.parquet"
    if not all(path.exists() for path in paths):
        with TemporaryDirectory(dir=folder) as raw:
            generate_tables(names := ["catalog_sales", *_CATALOG_KEYS], 1, Path(raw))
            for name in names:
                duckdb.read_parquet(f"{raw}/{name}.parquet").create_view(name)
            for held_out, path in zip((False, True), paths, strict=True):
                duckdb.sql(_CATALOG_SALES, params={"held_out": held_out}).write_parquet(str(path))
    return Task("Catalog sales", *paths, "y", "squared")


def _mixed_columns(random, rows):
    """Ten numbers of mixed scale and ten categories, and the score that they add up to."""
    columns, score = {}, np.zeros(rows)
    for index in range(10):
        values = random.normal(size=rows)
        columns[f"number{index}"] = values * 10.0 ** (index % 5) + index
        score += 0.4 * random.normal() * values
    for index, levels in enumerate([3, 4, 5, 7, 8, 12, 20, 30, 50, 100]):
        codes = random.integers(levels, size=rows)
        columns[f"category{index}"] = pa.array([f"v{n}" for n in range(levels)]).take(codes)
        score += 0.4 * random.normal(size=levels)[codes]
    return columns, score


def _drawn(loss, score, random):
    """A target of the kind that the loss is for."""
    rows, mean = len(score), np.exp(score / 3)
    if loss == "softmax":
        slopes = np.linspace(-1, 1, 5)
        return np.argmax(np.outer(score, slopes) + random.gumbel(size=(rows, 5)), axis=1)
    draw = {
        "squared": lambda: score + random.normal(size=rows),
        "logistic": lambda: (score + random.logistic(size=rows) > 0).astype(np.int8),
        "poisson": lambda: random.poisson(mean / 2),
        "gamma": lambda: random.gamma(2, 500 * mean),
        "tweedie": lambda: random.gamma(2 * random.poisson(mean / 4), 500),
    }
    return draw.get(loss, lambda: score + random.standard_t(2.5, rows))()


def mixed(folder, name, loss, rows):
    def tables():
        random = np.random.default_rng(1)
        columns, score = _mixed_columns(random, rows * 5 // 4)
        return _every_fifth(pa.table(columns | {"y": _drawn(loss, score, random)}))

    return _task(folder, f"{name.lower()}-{loss}", f"{name}, {loss}", loss, tables)


def clicks(folder):
    """Five million training rows of 30 hashed ids, whose frequencies follow Zipf's law."""

    def tables():
        random, rows = np.random.default_rng(4), 5_500_000
        columns, score = {}, np.full(rows, -2.0)
        for index, levels in enumerate(np.geomspace(3, 400_000, 30).round().astype(int)):
            codes = ((levels + 1.0) ** random.random(rows) - 1).astype(np.int32)
            names = pa.array([f"{code:08x}" for code in random.choice(2**32, levels, False)])
            columns[f"id{index}"] = names.take(codes)
            score += random.normal(0, random.uniform(0.05, 0.4), levels)[codes]
        table = pa.table(columns | {"y": _drawn("logistic", score, random)})
        return table[:5_000_000], table[5_000_000:]

    return _task(folder, "clicks", "Clicks", "logistic", tables)


def _read_adult(data):
    options = arrow_csv.ReadOptions(autogenerate_column_names=True)
    table = arrow_csv.read_csv(data / "adult" / "adult.data", options)
    label = pc.equal(table["f14"], " >50K").cast(pa.int8())
    return table.drop_columns("f14").append_column("y", label)


def _read_bank(data):
    options = arrow_csv.ParseOptions(delimiter=";")
    table = arrow_csv.read_csv(data / "bank" / "bank-additional-full.csv", parse_options=options)
    return table.drop_columns("y").append_column("y", pc.equal(table["y"], "yes").cast(pa.int8()))


def _read_flights(data):
    table = arrow_csv.read_csv(data / "flights" / "flights.csv.gz")
    table = table.filter(table["arr_delay"].is_valid())
    kept = ["dep_delay", "month", "day", "hour", "distance", "carrier", "origin", "dest", "tailnum"]
    # Under its own name talweg would take the hour as a category, and the peers as a number.
    table = table.select([*kept, "arr_delay"])
    return table.rename_columns({"hour": "departure", "arr_delay": "y"})


PUBLIC = {
    "adult": (_read_adult, "logistic"),
    "bank": (_read_bank, "logistic"),
    "flights": (_read_flights, "squared"),
}
