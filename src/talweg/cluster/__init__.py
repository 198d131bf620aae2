"""Preparing, training and scoring on the executors of Apache Spark."""

from talweg.extras import missing

try:
    from pyspark.version import __version__ as _found
except ImportError:
    _found = "0.0"
if tuple(map(int, _found.split(".")[:2])) < (4, 1):
    raise missing("Spark", "pyspark")
