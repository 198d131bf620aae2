"""Instants as the clocks of a time zone show them. A time with no zone is such a reading."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from talweg.arrays import Floats
from talweg.errors import TalwegError, quoted
from talweg.tables.buffers import SECONDS_A_DAY, copy_numbers


def on_clocks_of(zone: str | None, cells: pa.Array) -> pa.Array:
    """None is UTC. Anything but timestamps with a zone stays as it is."""
    if zone in (None, "UTC") or not getattr(cells.type, "tz", None):
        return cells
    try:
        return pc.local_timestamp(cells.cast(pa.timestamp(cells.type.unit, zone)))
    except pa.ArrowInvalid as error:
        raise TalwegError(
            f"{quoted(zone)} is not a known time zone, such as Europe/Paris, UTC or +05:30"
        ) from error


def days_on_clocks_of(zone: str | None, utc_days: Floats) -> Floats:
    microseconds = np.rint(utc_days * SECONDS_A_DAY * 1e6).astype(np.int64)
    days = np.empty(len(utc_days))
    copy_numbers(on_clocks_of(zone, pa.array(microseconds, pa.timestamp("us", "UTC"))), days)
    return days


def check_zone(zone: str | None) -> None:
    if zone is not None:
        days_on_clocks_of(zone, np.zeros(1))
