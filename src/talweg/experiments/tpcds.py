"""The benchmark table: TPC-DS store sales, joined to their dimensions."""

import math
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from talweg.errors import TalwegError
from talweg.runtime.extras import find_program, require
from talweg.runtime.files import replacing
from talweg.runtime.progress import Progress, no_progress

_TICKETS_AT_ONCE = 30_000  # About 350,000 rows, whatever the scale.
_ROW_GROUP = 1 << 17
_SCALES = (0.01, 100_000)

# Each dimension's key in store_sales, and its own.
_DIMENSIONS = {
    "item": ("ss_item_sk", "i_item_sk"),
    "date_dim": ("ss_sold_date_sk", "d_date_sk"),
    "time_dim": ("ss_sold_time_sk", "t_time_sk"),
    "customer_address": ("ss_addr_sk", "ca_address_sk"),
    "customer_demographics": ("ss_cdemo_sk", "cd_demo_sk"),
    "household_demographics": ("ss_hdemo_sk", "hd_demo_sk"),
}
_JOINS = " ".join(
    f"LEFT JOIN {table} ON {fact_key} = {key}" for table, (fact_key, key) in _DIMENSIONS.items()
)

# Extended prices and net paid are left out: profit is an exact linear function of them.
# The split is arithmetic on the sale's key, because DuckDB's hash() may change between versions.
_SALES = f"""
SELECT
    ss_quantity AS quantity, ss_wholesale_cost AS wholesale_cost, ss_list_price AS list_price,
    ss_sales_price AS sales_price, ss_coupon_amt AS coupon_amount,
    i_current_price AS item_price, i_wholesale_cost AS item_wholesale_cost,
    cd_purchase_estimate AS purchase_estimate, hd_dep_count AS dependants,
    hd_vehicle_count AS vehicles,
    i_category AS item_category, i_class AS item_class, i_color AS item_color,
    i_size AS item_size, i_units AS item_units, i_manager_id::TEXT AS item_manager,
    ss_store_sk::TEXT AS store, d_year::TEXT AS year, d_moy::TEXT AS month,
    d_day_name AS weekday, t_hour::TEXT AS hour, ca_state AS state, cd_gender AS gender,
    cd_marital_status AS marital_status, cd_education_status AS education,
    cd_credit_rating AS credit_rating, hd_buy_potential AS buy_potential,
    hd_income_band_sk::TEXT AS income_band,
    ss_net_profit AS net_profit,
    (ss_ticket_number * 48271 + ss_item_sk::BIGINT * 69621) % 1000003 % 5 = 0 AS held_out
FROM store_sales {_JOINS}
WHERE ss_net_profit IS NOT NULL AND ss_ticket_number >= $first AND ss_ticket_number < $stop
ORDER BY ss_ticket_number, ss_item_sk
"""


def write_tpcds(scale: float, folder: Path, progress: Progress = no_progress) -> dict[Path, int]:
    """Write train.parquet (80% of the rows) and test.parquet, and return their row counts."""
    if not _SCALES[0] <= scale <= _SCALES[1]:
        raise TalwegError(f"scale must be between {_SCALES[0]} and {_SCALES[1]:,}, not {scale}")
    require("the TPC-DS table", "duckdb", "tpcgen-cli")
    import duckdb

    folder.mkdir(parents=True, exist_ok=True)
    paths = {False: folder / "train.parquet", True: folder / "test.parquet"}
    rows = dict.fromkeys(paths.values(), 0)
    with ExitStack() as stack:
        raw = Path(stack.enter_context(TemporaryDirectory(prefix=".tpcds-", dir=folder)))
        progress("Generating TPC-DS", 0, None)
        generate_tables(["store_sales", *_DIMENSIONS], scale, raw)
        settings = {"memory_limit": "1GB", "threads": "4", "temp_directory": str(raw / "spill")}
        database = stack.enter_context(duckdb.connect(config={**settings}))
        database.execute("SET enable_progress_bar = false")
        for table in ("store_sales", *_DIMENSIONS):
            database.read_parquet(str(raw / f"{table}.parquet")).create_view(table)

        def sales(first: int, stop: int) -> pa.Table:
            return database.sql(_SALES, params={"first": first, "stop": stop}).to_arrow_table()

        schema = sales(0, 0).drop_columns("held_out").schema
        writers = {}
        for held_out, path in paths.items():
            file = stack.enter_context(replacing(path))
            writer = pq.ParquetWriter(file, schema, store_decimal_as_integer=True)
            writers[held_out] = stack.enter_context(writer)
        [(last,)] = database.execute("SELECT max(ss_ticket_number) FROM store_sales").fetchall()
        slices = math.ceil((last + 1) / _TICKETS_AT_ONCE)
        for index in range(slices):
            joined = sales(index * _TICKETS_AT_ONCE, (index + 1) * _TICKETS_AT_ONCE)
            for held_out, writer in writers.items():
                part = joined.filter(pc.field("held_out") == held_out)
                writer.write_table(part.drop_columns("held_out"), _ROW_GROUP)
                rows[paths[held_out]] += len(part)
            progress("Joining", index + 1, slices)
    return rows


def generate_tables(names: Sequence[str], scale: float, folder: Path) -> None:
    program, tables = str(find_program("tpcgen-cli")), ",".join(names)
    options = [f"--scale-factor={scale}", f"--tables={tables}", f"--output-dir={folder}"]
    run = subprocess.run(
        [program, "tpcds", "parquet", "--quiet", *options], capture_output=True, text=True
    )
    if run.returncode:
        raise TalwegError(f"tpcgen-cli failed: {' '.join(run.stderr.split())}")
