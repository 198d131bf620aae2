import re
import warnings

import pytest
from report_pages import Page

from talweg import TalwegWarning


@pytest.fixture
def report(tmp_path):
    def report(estimator, frame):
        frame.to_parquet(tmp_path / "data.parquet")
        with warnings.catch_warnings(action="ignore", category=TalwegWarning):  # The page has them.
            estimator.report(tmp_path / "page.html", tmp_path / "data.parquet")
        html = (tmp_path / "page.html").read_text("utf-8")
        assert not re.search(r"\b(nan|inf)\b|url\(|http:", html)
        return Page(html)

    return report
