"""Spark stamps timestamps with its session's time zone, which Java may spell its own way."""

import re

import pyarrow as pa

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


def with_known_zone(column: pa.ChunkedArray) -> pa.ChunkedArray:
    zone = getattr(column.type, "tz", None) or ""
    offset = _OFFSET.fullmatch(zone)
    known = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}" if offset else _SHORT_IDS.get(zone)
    return column.cast(pa.timestamp(column.type.unit, known)) if known else column
