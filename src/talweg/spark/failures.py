"""Spark's pages of traces as one line."""

import re

from talweg.errors import TalwegError

_LONGEST_CAUSE = 400


def is_sparks(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in ("pyspark", "py4j")


def explained(error: BaseException, purpose: str) -> BaseException:
    """With the original as its cause. An error that is not Spark's stays as it is."""
    if not is_sparks(error):
        return error
    text = str(error)
    if ours := re.findall(r"^\s*talweg\.errors\.TalwegError: (.+)", text, re.MULTILINE):
        message = ours[-1]
    else:
        causes = re.findall(r"^\s*(?:Caused by: )?[\w.]*(?:Error|Exception): (.+)", text, re.M)
        cause = causes[-1] if causes else text.strip().partition("\n")[0]
        message = f"Spark failed to {purpose}: {cause[:_LONGEST_CAUSE]}"
        if cause.startswith("No module named"):  # The workers run whatever python3 is on the PATH.
            message += "; set PYSPARK_PYTHON to a Python with talweg[spark] before Spark starts"
    explanation = TalwegError(message)
    explanation.__cause__ = error
    return explanation
