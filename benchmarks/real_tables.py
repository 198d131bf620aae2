"""The real tables on which models are judged, as pandas frames with a target named `y`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import tasks
from sklearn import metrics

_TARGETS = {
    "telco_churn": ("Churn", "logistic"),
    "credit_default": ("default", "logistic"),
    "electricity": ("class", "logistic"),
    "hotel_bookings": ("is_canceled", "logistic"),
    "weather_aus": ("RainTomorrow", "logistic"),
    "california": ("MedHouseVal", "squared"),
    "diamonds": ("price", "squared"),
    "bike_sharing": ("cnt", "poisson"),
    "bemtpl97": ("nclaims", "poisson"),
    "letter": ("lettr", "softmax"),
    "diabetes130": ("readmitted", "softmax"),
}
MULTICLASS = ["letter", "diabetes130"]
NAMES = [*(name for name in _TARGETS if name not in MULTICLASS), "adult", "bank", "flights"]
IN_TIME = ["weather_aus", "electricity", "bank"]


@dataclass(frozen=True)
class RealTable:
    name: str
    loss: str
    train: pd.DataFrame
    test: pd.DataFrame
    exposure: str | None = None

    @property
    def classifies(self):
        return self.loss in ("logistic", "softmax")

    def test_loss(self, means):
        """Log loss, Poisson deviance or mean squared error. Classes have a column each."""
        if self.classifies:
            return metrics.log_loss(self.test.y, means, labels=np.unique(self.train.y))
        if self.loss == "poisson":
            return metrics.mean_poisson_deviance(self.test.y, means)
        return metrics.mean_squared_error(self.test.y, means)


def real_table(data, name, seed=0) -> RealTable:
    """A random fifth of the rows is for the test, or with no `seed`, the latest fifth."""
    if name in _TARGETS:
        target, loss = _TARGETS[name]
        table = pq.read_table(data / "tables" / f"{name}.parquet")
        table = table.rename_columns(
            [{target: "y", "y": "y_"}.get(x, x) for x in table.schema.names]
        )
    else:
        read, loss = tasks.PUBLIC[name]
        table = read(data)
    frame = table.to_pandas(date_as_object=False)
    if seed is None:
        frame = frame.sort_values("Date", kind="stable") if "Date" in frame else frame
        is_test = np.arange(len(frame)) >= 0.8 * len(frame)
    else:
        is_test = np.random.default_rng(seed).permutation(len(frame)) < len(frame) // 5
    train, test = (frame[rows].reset_index(drop=True) for rows in (~is_test, is_test))
    return RealTable(name, loss, train, test, "expo" if name == "bemtpl97" else None)


def tpcds(folder) -> RealTable:
    def read(path):
        table = tasks.with_doubles(pq.read_table(path))
        return table.rename_columns({"net_profit": "y"}).to_pandas()

    task = tasks.tpcds(folder)[0]
    return RealTable("TPC-DS", "squared", read(task.train), read(task.test))


def for_peers(table: RealTable, rows: pd.DataFrame, like=None) -> pd.DataFrame:
    """The features: dates in parts, and texts as categories `like` those of an earlier result."""
    frame = rows.drop(columns=["y", *filter(None, [table.exposure])])
    for name, column in list(frame.items()):
        if column.dtype.kind == "M":
            parts = {f"{name}_{x}": getattr(column.dt, x) for x in ("month", "day", "weekday")}
            frame = frame.assign(**parts, **{name: (column - pd.Timestamp(0)).dt.days})
        elif column.dtype.kind == "O" and like is None:
            frame[name] = column.astype("category")
        elif column.dtype.kind == "O":
            frame[name] = column.astype("category").cat.set_categories(like[name].cat.categories)
    return frame
