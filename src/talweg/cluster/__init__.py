"""Preparing, training and scoring on the executors of Apache Spark."""

from talweg.errors import TalwegError


class _NoSparkError(TalwegError, ImportError):
    """One line on the command line, and an ordinary failed import elsewhere."""


try:
    from pyspark.version import __version__ as _found
except ImportError:
    _found = "0.0"
if tuple(map(int, _found.split(".")[:2])) < (4, 1):
    raise _NoSparkError("Spark needs pyspark 4.1 or later: pip install 'talweg[spark]'")
