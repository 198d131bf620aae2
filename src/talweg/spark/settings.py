"""A session's settings, which some services refuse to show."""

import re
from contextlib import suppress

from pyspark.sql import SparkSession

from talweg.errors import TalwegError, quoted

JOB_TIMEOUT = "spark.talweg.jobTimeout"
START_TIMEOUT = "spark.talweg.startTimeout"
ROUND_TIMEOUT = "spark.talweg.roundTimeout"
JOIN_TIMEOUT = "spark.talweg.joinTimeout"
PROGRESS_INTERVAL = "spark.talweg.progressInterval"
_DEFAULT_SECONDS = {
    JOB_TIMEOUT: 86_400,
    START_TIMEOUT: 600,
    ROUND_TIMEOUT: 3_600,
    JOIN_TIMEOUT: 30,
    PROGRESS_INTERVAL: 30,
}


def setting(spark: SparkSession, name: str) -> str | None:
    """None if it is not set, or not shown."""
    with suppress(Exception):  # Each service has its own error. A lost session fails the next job.
        return spark.conf.get(name, None)
    return None


def is_on(spark: SparkSession, name: str) -> bool:
    return (setting(spark, name) or "").lower() == "true"


def count_in(spark: SparkSession, name: str) -> int | None:
    return int(given) if (given := setting(spark, name) or "").isdecimal() else None


def seconds_for(spark: SparkSession, name: str) -> float:
    given = setting(spark, name) or str(_DEFAULT_SECONDS[name])
    if not re.fullmatch(r"\d{1,9}(\.\d+)?s?", given):
        raise TalwegError(f"{name} must be a number of seconds, not {quoted(given)}")
    return float(given.removesuffix("s"))
