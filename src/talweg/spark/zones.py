"""Spark stamps timestamps with its session's time zone, which Java may spell its own way."""

import re

import pyarrow as pa
from pyspark.sql import SparkSession

from talweg.spark.jobs import collect

_OFFSET = re.compile(r"(?:GMT|UTC?)?([+-])(\d\d?)(?::?(\d\d))?")
_SHORT_IDS = {
    "Z": "UTC",
    "UT": "UTC",
    "AET": "Australia/Sydney",
    "BET": "America/Sao_Paulo",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "ECT": "Europe/Paris",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
}


def session_zone(spark: SparkSession) -> str:
    [(zone,)] = collect(spark.sql("SELECT current_timezone()"), "name its time zone")
    return _known(zone) or zone


def with_known_zone(column: pa.ChunkedArray) -> pa.ChunkedArray:
    known = _known(getattr(column.type, "tz", None) or "")
    return column.cast(pa.timestamp(column.type.unit, known)) if known else column


def _known(zone: str) -> str | None:
    """Arrow's spelling, if that is another."""
    offset = _OFFSET.fullmatch(zone)
    return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}" if offset else _SHORT_IDS.get(zone)
