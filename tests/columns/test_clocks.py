"""Instants on a zone's clocks, against Python's own zones."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from talweg.columns.dates import on_clocks_of


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Sydney", "America/Sao_Paulo"])
@pytest.mark.parametrize(("unit", "last_year"), [("s", 9998), ("us", 2036), ("ns", 2200)])
def test_summer_time_goes_on(zone, unit, last_year, random):
    seconds = random.integers(0, datetime(last_year, 12, 31, tzinfo=UTC).timestamp(), 3_000)
    instants = [datetime.fromtimestamp(x, ZoneInfo(zone)) for x in seconds.tolist()]
    found = on_clocks_of(zone, pa.array([None, *instants], pa.timestamp(unit, "UTC")))
    assert found.to_pylist() == [None, *(x.replace(tzinfo=None) for x in instants)]
