"""One timed fit, in a process of its own: `contenders.py NAME TRAIN TEST TARGET LOSS [OPTIONS]`.

Each contender does its imports, then returns the function that is timed. That goes from the
training file to a fitted model, and returns a function from the test file to its predictions.
The peers get the quickest route we know: dictionary columns straight from Arrow.
"""

import json
import re
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

facts = {}


def read(path, target):
    """Text as dictionaries and the rest as float64, and the target apart."""
    text = [field.name for field in pq.read_schema(path) if pa.types.is_string(field.type)]
    table = pq.read_table(path, read_dictionary=text)
    kinds = [field if field.name in text else (field.name, pa.float64()) for field in table.schema]
    table = table.cast(pa.schema(kinds))
    return table.drop_columns(target), table[target].to_numpy()


class Standardiser:
    """talweg's encoding of numbers, for peers that have none."""

    def __init__(self, table):
        self.moments = {
            name: (pc.mean(column).as_py(), pc.stddev(column).as_py(), column.null_count > 0)
            for name, column in zip(table.column_names, table.columns, strict=True)
            if column.type == pa.float64()
        }

    def __call__(self, table):
        for name, (mean, deviation, has_missing) in self.moments.items():
            column = table[name]
            scaled = pc.divide(pc.subtract(column, mean), deviation).fill_null(0.0)
            table = table.set_column(table.column_names.index(name), name, scaled)
            if has_missing:
                table = table.append_column(f"{name}_missing", column.is_null().cast(pa.float64()))
        return table


def talweg(target, loss, **options):
    from talweg import Classifier, Regressor

    def fit(path):
        model = (Regressor if loss == "squared" else Classifier)(**options).fit(path, target)
        facts.update(model.summary_)
        return model.predict if loss == "squared" else lambda test: model.predict_proba(test)[:, 1]

    return fit


def glum(target, loss):
    from glum import GeneralizedLinearRegressor

    def fit(path):
        table, y = read(path, target)
        standardise = Standardiser(table)
        frame = standardise(table).to_pandas()
        del table
        model = GeneralizedLinearRegressor(
            family="normal" if loss == "squared" else "binomial",
            alpha=1 / len(y),
            l1_ratio=0,
            cat_missing_method="convert",
        ).fit(frame, y)
        return lambda test: model.predict(standardise(read(test, target)[0]).to_pandas())

    return fit


def scikit_learn(target, loss, exact=False):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    def fit(path):
        table, y = read(path, target)
        standardise = Standardiser(table)
        frame = standardise(table).to_pandas()
        del table
        categories = make_column_selector(dtype_include="category")
        encoder = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), categories),
            remainder="passthrough",
            sparse_threshold=1,
        )
        tolerance = {"tol": 1e-12} if exact else {}
        if loss == "squared":
            solver = Ridge(1, **tolerance)
        else:
            solver = LogisticRegression(solver="newton-cholesky" if exact else "lbfgs", **tolerance)
        model = make_pipeline(encoder, solver).fit(frame, y)

        def predict(path):
            frame = standardise(read(path, target)[0]).to_pandas()
            return model.predict(frame) if loss == "squared" else model.predict_proba(frame)[:, 1]

        if exact:
            penalty = np.square(solver.coef_).sum() / 2 / len(y)
            half = 0.5 if loss == "squared" else 1
            facts["objective"] = half * mean_loss(loss, predict(path), y) + penalty
        return predict

    return fit


def vowpal_wabbit(target, loss):
    """One pass over the text that `vowpal_wabbit_text` has made."""
    from vowpalwabbit import Workspace

    def run(*arguments):
        Workspace(arg_list=["--quiet", *map(str, arguments)]).finish()

    def fit(path):
        model, out = path.with_suffix(".vwmodel"), path.with_suffix(".vwout")
        link = "identity" if loss == "squared" else "logistic"
        run("-d", path.with_suffix(".vw"), "-f", model, "--loss_function", loss, "--link", link)

        def predict(test):
            run("-d", test.with_suffix(".vw"), "-i", model, "-t", "-p", out)
            y = pq.read_table(path, columns=[target])[target].cast(pa.float64()).to_numpy()
            return np.loadtxt(out) * y.std() + y.mean() if loss == "squared" else np.loadtxt(out)

        return predict

    return fit


def vowpal_wabbit_text(train, test, target, loss):
    """Write both files as Vowpal Wabbit's text, standardised and with short names."""
    table, y = read(train, target)
    standardise, mean, deviation = Standardiser(table), y.mean(), y.std()
    for path in (train, test, warm_up_file(train)):
        table, y = read(path, target)
        label = np.round((y - mean) / deviation, 5) if loss == "squared" else 2 * y - 1
        words = [pa.array(label).cast(pa.string()), "|"]
        for index, column in enumerate(standardise(table).columns):
            if column.type == pa.float64():
                value = pc.round(pc.if_else(pc.equal(column, 0), None, column), 4)
                words.append(pc.binary_join_element_wise(f"n{index}", value.cast(pa.string()), ":"))
            else:
                level = pc.replace_substring_regex(column.cast(pa.string()), r"[\s:|]", "_")
                words.append(pc.binary_join_element_wise(f"c{index}", level.fill_null(""), "="))
        lines = pc.binary_join_element_wise(*words, " ", null_handling="skip")
        path.with_suffix(".vw").write_text("\n".join(lines.to_pylist()) + "\n")


def warm_up_file(train):
    return train.with_suffix(".warm-up.parquet")


def mean_loss(loss, predicted, y):
    if loss == "squared":
        return float(np.mean(np.square(predicted - y)))
    return float(-np.mean(np.log(np.maximum(np.where(y > 0, predicted, 1 - predicted), 1e-15))))


def main(name, train, test, target, loss, options="{}"):
    train, test = Path(train), Path(test)
    if name == "vowpal_wabbit_text":
        return vowpal_wabbit_text(train, test, target, loss)
    warnings.simplefilter("ignore")
    began = time.perf_counter()
    fit = globals()[name](target, loss, **json.loads(options))
    # Libraries leave some imports, and the loading of compiled code, to their first call.
    fit(warm_up_file(train))
    facts["loading"] = time.perf_counter() - began
    began = time.perf_counter()
    predict = fit(train)
    facts["wall"] = time.perf_counter() - began
    # getrusage would also count the parent's memory at the time of the fork.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    facts["peak_mb"] = int(peak[1]) / 1024
    facts["test_loss"] = mean_loss(loss, predict(test), read(test, target)[1])
    return facts


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
