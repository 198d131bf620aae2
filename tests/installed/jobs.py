"""The main job of each part of talweg, for check.py to run where it installed the package."""

import json
import os
import pickle
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

FIT = "fit train.parquet --target net_profit --out profit.talweg --categorical shop"
UNTIDY = {
    "t.csv": '€;y\n"a\nb";1,5\nMalmö;2\nMalmö;3\n',
    "t.jsonl": '{"€": 1, "y": 1, "tags": [1, {}]}\n{"€": "?", "y": 2}\n{"€": NaN, "y": 4}\n',
    "t.svm": "+1 1:1 # é\n-1 2:.5\n2 1:2\n",
}


def run(*command, fails=False):
    done = subprocess.run(command, capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stderr
    return done.stderr.splitlines() if fails else done.stdout


def talweg(words, fails=False):
    return run(Path(sys.executable).with_name("talweg"), *words.split(), fails=fails)


def write_sales():
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    random, rows = np.random.default_rng(0), 5_000
    price, city = random.gamma(4, 10, rows), random.choice(["Oslo", "Bern", "Malmö"], rows)
    day = np.datetime64("2024-01-01") + random.integers(0, 700, rows)
    profit = price / 2 + 9 * (city == "Oslo") + random.normal(size=rows)
    sales = pa.table({"sales_price": price, "city": city, "day": day, "net_profit": profit})
    sales = sales.append_column("shop", [random.integers(0, 9, rows)])
    pq.write_table(sales[:4_000], "train.parquet")
    pq.write_table(sales[4_000:], "test.parquet")


def tables():
    import pyarrow.csv
    import pyarrow.parquet as pq

    import talweg as package

    assert Path(package.__file__).is_relative_to(sys.prefix)
    assert Path(package.__file__).with_name("py.typed").exists()
    write_sales()
    assert json.loads(talweg(f"{FIT} --json"))["converged"]
    assert json.loads(talweg("evaluate profit.talweg test.parquet --json"))["r2"] > 0.7
    later = pq.read_table("test.parquet")
    pyarrow.csv.write_csv(later, "later.csv")
    talweg("predict profit.talweg later.csv --out predictions.csv")
    talweg("report profit.talweg later.csv --out profit.html")
    assert "<svg" in Path("profit.html").read_text("utf-8")
    assert "sales_price" in talweg("show profit.talweg")
    for options in "m.xlsx", "m.sql", "m.sql --dialect bigquery":
        talweg(f"export profit.talweg --out {options}")
    assert "REGEXP_CONTAINS" in Path("m.sql").read_text("utf-8")

    model = pickle.loads(pickle.dumps(package.load("profit.talweg")))
    written = pyarrow.csv.read_csv("predictions.csv")["prediction"].to_numpy()
    assert abs(model.predict(later) - written).max() < 1e-6
    assert package.Regressor().fit(later, "net_profit").score(later, "net_profit") > 0.7

    talweg("predict profit.talweg later.csv --out kept.xlsx --keep city --keep sales_price")
    Path("later.jsonl").write_text("\n".join(json.dumps(x, default=str) for x in later.to_pylist()))
    again = package.Regressor().fit("kept.xlsx", "prediction")
    assert again.score("later.jsonl", later["net_profit"].to_pylist()) > 0.7
    for name, text in UNTIDY.items():
        for encoding in "utf-8", "cp1252", "utf-16":
            Path(name).write_text(text, encoding)
            assert package.Regressor(ignore=["tags"] * ("json" in name)).fit(name, "y").converged_
    Path("null.jsonl").write_text('null\n{"y": 1}\n')
    assert "line 1" in talweg("fit null.jsonl --target y --out m", fails=True)[-1]


def additive():
    fit = f"{FIT} --model additive --holdout 0.2 --errors robust --json"
    assert json.loads(talweg(fit))["converged"]
    talweg("explain profit.talweg test.parquet --out reasons.csv")
    assert "sales_price" in Path("reasons.csv").read_text("utf-8")
    talweg("report profit.talweg test.parquet --out additive.html")
    assert "<svg" in Path("additive.html").read_text("utf-8")


def with_spark():
    from pyspark.sql import SparkSession

    from talweg.spark import Regressor

    assert json.loads(talweg(f"{FIT} --spark local[2] --json"))["converged"]
    sales = SparkSession.builder.getOrCreate().read.parquet("test.parquet")
    assert Regressor(labelCol="net_profit").fit(sales).transform(sales).first().prediction


def without_spark():
    [line] = talweg(f"{FIT} --spark local[2]", fails=True)
    assert 'pip install "pyspark' in line
    assert "pip install" in run(sys.executable, "-c", "import talweg.spark", fails=True)[-1]


def with_torch():
    import torch

    from talweg.torch import Adadb

    x, network = torch.randn(64, 8), torch.nn.Linear(8, 1)
    optimizer = Adadb(network.parameters(), lr=0.05)
    for _ in range(300):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(network(x), x.sum(1, keepdim=True))
        loss.backward()
        optimizer.step()
    assert loss < 0.1


def without_torch():
    [line] = talweg("reproduce cifar", fails=True)
    assert 'pip install "torch' in line
    assert "pip install" in run(sys.executable, "-c", "import talweg.torch", fails=True)[-1]


def with_reproduce():
    assert "train.parquet" in talweg("tpcds --scale 0.01 --out sales")
    assert "Figures 1 to 6" in talweg("reproduce functions")


def without_reproduce():
    os.environ["PATH"] = str(Path(sys.executable).parent)  # Another may lead to tpcgen-cli.
    for command in ("tpcds --out sales", "reproduce functions"):
        [line] = talweg(command, fails=True)
        assert "pip install" in line


if __name__ == "__main__":
    extras = sys.argv[1:]
    assert extras or not find_spec("pandas")
    tables()
    additive()
    (with_spark if "spark" in extras else without_spark)()
    (with_torch if "torch" in extras else without_torch)()
    (with_reproduce if "reproduce" in extras else without_reproduce)()
