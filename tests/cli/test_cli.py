"""The commands, each in a real process."""

import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from importlib import metadata

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import log_loss

from talweg import Classifier, Regressor, load

FIT = ("fit", "data.csv", "--target", "profit", "--out", "model")


@pytest.fixture(autouse=True)
def data(profits, tmp_path):
    profits.to_csv(tmp_path / "data.csv", index=False)


def test_from_a_table_to_predictions(talweg, churn, tmp_path):
    churn["churned"] = np.where(churn.churned, "yes", "no")
    churn.to_parquet(tmp_path / "churn.parquet")
    fitted = talweg("fit", "churn.parquet", "--target", "churned", "--out", "model", "--json")
    assert (fitted["rows"], fitted["converged"], fitted["loss_function"]) == (400, True, "logistic")
    assert fitted["rounds"] > 0 and fitted["bytes_exchanged"] > 0

    model = Classifier().fit(churn, "churned")
    for out, read in [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)]:
        talweg("predict", "model", "churn.parquet", "--out", out)
        written = read(tmp_path / out)
        assert list(written) == ["prediction", "probability"]
        assert list(written.prediction) == list(model.predict(churn))
        np.testing.assert_allclose(written.probability, model.predict_proba(churn)[:, 1])

    loss = talweg("evaluate", "model", "churn.parquet", "--json")["loss"]
    assert [loss, fitted["loss"]] == pytest.approx(
        [log_loss(churn.churned, written.probability)] * 2
    )
    shown = talweg("show", "model", "--json")
    assert (shown["intercept"], shown["coefficients"]) == (model.intercept_[0], model.coefficients_)
    lines = talweg("evaluate", "model", "churn.parquet").stdout.splitlines()
    assert lines[-3].startswith("ROC AUC") and lines[-4].endswith("for churned=yes")
    assert "log odds of churned=yes" in talweg("show", "model").stdout


@pytest.mark.parametrize(
    ("values", "loss"),
    [
        ([0, 1], "logistic"),
        ([-1.0, 1.0], "logistic"),
        ([0, 1, 2, 1], "squared"),
        ([3, 3], "squared"),
    ],
)
def test_the_target_chooses_the_loss(values, loss, talweg, profits, tmp_path):
    profits.assign(profit=values * (400 // len(values))).to_csv(tmp_path / "data.csv", index=False)
    assert talweg(*FIT, "--json")["loss_function"] == loss


def test_the_summary_says_what_was_used_and_left_out(talweg):
    summary = talweg(*FIT, "--ignore", "age").stdout
    for words in ("400 rows", "price, change", "city (4)", "age (ignored)", "Converged      yes"):
        assert words in summary
    assert summary.splitlines()[-1].startswith("Try --model additive")
    assert "Converged      NO" in talweg(*FIT, "--method", "casgd", "--epochs", 1).stdout


def test_an_additive_model_is_told_by_its_terms(talweg, random, tmp_path):
    a, b = random.uniform(-1, 1, (2, 2000))
    shop = random.choice(["x", "\x1b[2J"], 2000)
    profit = np.exp(2 * a - b * b + a * b / 2 + 0.2 * (shop == "x") + random.normal(0, 0.01, 2000))
    frame = pd.DataFrame({"shop": shop, "b": b, "a": a, "profit": profit})
    frame.to_csv(tmp_path / "data.csv", index=False)
    summary = " ".join(talweg(*FIT, "--model", "additive", "--pairs", 1).stdout.split())
    for words in (
        "4 terms",
        "Curves a, b Categories shop (2) Pairs b:a",
        "log link",
        "backfitting",
    ):
        assert words in summary
    assert not any(words in summary for words in ("l2", "penalty", "quasi", "Try"))

    shown = talweg("show", "model", "--json")
    assert shown["coefficients"] == load(tmp_path / "model").coefficients_
    assert [x["name"] for x in shown["terms"]] == ["a", "b", "b:a", "shop"]
    figures = [shown["terms"][0][key] for key in ("importance", "lowest", "highest")]
    assert figures == pytest.approx([2 * a.std(), -2, 2], abs=0.1)
    heading, _, first, _, _, last, *_ = talweg("show", "model").stdout.splitlines()
    assert heading.startswith("Effects on the log of profit") and first.endswith("rises")
    assert last.endswith("lowest at \\x1b[2J, highest at x")


def test_sparse_features_get_no_hint_of_the_additive_model(talweg, tmp_path):
    (tmp_path / "data.svm").write_text("".join(f"{at % 7} {at % 5 + 1}:1\n" for at in range(99)))
    summary = talweg("fit", "data.svm", "--target", "first", "--out", "model").stdout
    assert "Sparse features" in summary and "additive" not in summary


def test_flags_reach_the_fit(talweg, tmp_path):
    options = {"method": "casgd", "optimizer": "adadb", "learning_rate": 0.02, "epochs": 11}
    options |= {
        "workers": 3,
        "tau": 4,
        "drift": 0.25,
        "batch_size": 9,
        "batch_growth": 2,
        "l2": 0.5,
    }
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    summary = talweg(*FIT, *flags, "--seed=5", "--tol=0.5", "--categorical=age", "--json")
    assert options.items() <= summary.items()
    same = Regressor(**options, seed=5, tol=0.5, categorical="age").fit(
        tmp_path / "data.csv", "profit"
    )
    assert load(tmp_path / "model").coefficients_ == same.coefficients_


def test_unseen_levels_are_counted(talweg, profits, tmp_path):
    talweg(*FIT)
    profits.replace("Oslo", "Quito").to_csv(tmp_path / "new.csv", index=False)
    unseen = talweg("evaluate", "model", "new.csv", "--json")["unseen"]
    assert unseen == {"city": (profits.city == "Oslo").sum()}
    assert "'Quito'" in talweg("predict", "model", "new.csv", "--out", "out.csv").stderr


def test_a_table_with_no_rows_gets_no_predictions(talweg, profits, tmp_path):
    talweg(*FIT)
    profits[:0].to_csv(tmp_path / "new.csv", index=False)
    talweg("predict", "model", "new.csv", "--out", "out.csv")
    assert (tmp_path / "out.csv").read_text() == "prediction\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit nope.csv --target profit --out model", "no such file or folder: nope.csv"),
        ("fit data.csv --target proft --out model", "did you mean 'profit'"),
        ("fit data.csv --target profit --out model --ignore age,city", "its own flag"),
        ("fit data.csv --target profit --out nowhere/model", "there is no folder nowhere"),
        ("fit data.csv --target profit --out data.csv", "is one of the inputs"),
        ("fit data.csv --target profit --out model --drift 1", "never moves"),
        ("predict model data.csv --out out.ods", "must end in .parquet, .csv or .xlsx"),
        ("predict model data.csv --out out.csv", "error: model: No such file"),
        ("show data.csv", "not a talweg model"),
        ("tpcds --scale 0 --out sales", "scale must be"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(arguments, message, talweg, tmp_path):
    before = (tmp_path / "data.csv").read_bytes()
    assert message in talweg(*arguments.split(), fails=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_full_disk_leaves_the_old_model(talweg, tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    talweg(*FIT)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert "too large" in talweg(*FIT, "--l2", 1, fails=True, preexec_fn=little_room)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("labels", "written"),
    [(["=1+1", "@SUM(A1)"], ["'=1+1", "'@SUM(A1)"]), (["-1", "<=50K"], ["-1", "<=50K"])],
)
def test_users_text_stays_text(labels, written, talweg, tmp_path):
    levels = ["[red]a[/red]", "\x1b[31m'; DROP"]
    pd.DataFrame({'x"': levels * 9, "y": labels * 9}).to_parquet(tmp_path / "odd.parquet")
    talweg("fit", "odd.parquet", "--target", "y", "--out", "model")
    shown = talweg("show", "model").stdout
    assert 'x"=[red]a[/red]' in shown and r"\x1b[31m" in shown and "\x1b" not in shown
    for out in ("out.csv", "out.parquet"):
        talweg("predict", "model", "odd.parquet", "--out", out)
    assert list(pd.read_csv(tmp_path / "out.csv").prediction[:2]) == written
    assert list(pd.read_parquet(tmp_path / "out.parquet").prediction[:2]) == labels


def test_a_terminal_shows_progress_and_ctrl_c_stops_the_workers(random, tmp_path):
    table = pd.DataFrame(random.normal(size=(50_000, 3)), columns=["a", "b", "profit"])
    table.to_csv(tmp_path / "data.csv", index=False)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "talweg", *FIT, "--method=sync-sgd", "--epochs=1000000"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env=environment) as process:
        try:
            os.close(terminal)
            shown = b""
            while shown.count(b"Training") < 5:
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            with suppress(OSError):  # The terminal closes with the process.
                while more := os.read(screen, 4096):
                    shown += more
            assert process.wait(60) == 130
        finally:
            process.kill()
            os.close(screen)
    assert b"Reading" in shown and b"Traceback" not in shown
    assert not (tmp_path / "model").exists()


def test_a_second_fit_compiles_nothing_and_loads_no_framework(talweg):
    talweg(*FIT)
    second = talweg(
        *FIT, env=os.environ | {"NUMBA_DEBUG_CACHE": "1", "PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert "data loaded" in second.stdout and "saved" not in second.stdout
    imported = {line.split("|")[-1].strip() for line in second.stderr.splitlines()}
    assert "numba" in imported and imported.isdisjoint({"sklearn", "torch", "duckdb"})


def test_tpcds(talweg, tmp_path):
    talweg("tpcds", "--scale", 0.01, "--out", "it's here")
    folder = tmp_path / "it's here"
    assert sorted(file.name for file in folder.iterdir()) == ["test.parquet", "train.parquet"]
    train, test = (pq.read_table(folder / name) for name in ("train.parquet", "test.parquet"))
    assert len(test) / (len(train) + len(test)) == pytest.approx(0.2, abs=0.01)
    assert train.schema == test.schema and train["net_profit"].null_count == 0
    model = Regressor().fit(folder / "train.parquet", "net_profit")
    assert (len(model.summary_["numbers"]), len(model.summary_["categories"])) == (10, 18)
    assert 0.7 < model.score(train, "net_profit") < 0.8


def test_an_insurers_job_from_fit_to_keyed_predictions(talweg, sales, random, tmp_path):
    policies = sales.drop(columns=["profit", "churned"]).assign(years=random.uniform(0.1, 2, 400))
    policies["claims"] = random.poisson(policies.years * (1 + (policies.city == "Oslo")))
    policies["policy"] = [f"{number:05}" for number in range(400)]
    policies.to_csv(tmp_path / "all.csv", index=False)
    options = "--loss poisson --exposure years --ignore policy --spline age --cross age:plan"
    fit = ["fit", "all.csv", "--target", "claims", *options.split(), "--validation", "all.csv"]
    summary = talweg(*fit, "--out", "model", "--l2", "0.01", "--json")
    small = "--memory", "20KB"
    assert talweg("evaluate", "model", "all.csv", *small, "--json")["loss"] == pytest.approx(
        summary["loss"]
    )
    assert summary["held_out_loss"] == pytest.approx(summary["loss"])
    talweg("predict", "model", "all.csv", "--keep", "policy", "--out", "out.parquet", *small)
    written = pd.read_parquet(tmp_path / "out.parquet")
    assert written.policy.tolist() == policies.policy.tolist()
    assert written.prediction.sum() == pytest.approx(policies.claims.sum())


def test_more_than_two_classes_get_a_probability_each(talweg, sales, tmp_path):
    sales.to_parquet(tmp_path / "all.parquet")
    fit = "fit all.parquet --target city --out model --class-weight Oslo=50"
    assert "softmax loss" in talweg(*fit.split()).stdout
    talweg("predict", "model", "all.parquet", "--out", "out.csv")
    written, labels = pd.read_csv(tmp_path / "out.csv"), sorted(set(sales.city))
    assert list(written) == ["prediction", *(f"probability_{label}" for label in labels)]
    assert written.probability_Oslo.mean() > 0.8
    assert list(talweg("show", "model", "--json")["coefficients"]["age"]) == labels
    assert talweg("show", "model").stdout.splitlines()[1].split() == labels


def test_an_estimator_writes_the_report_of_the_command(talweg, profits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Regressor().fit(profits, "profit")
    model.save("model")
    talweg("report", "model", "data.csv", "--out", "command.html")
    model.report("method.html", "data.csv")
    assert (tmp_path / "method.html").read_bytes() == (tmp_path / "command.html").read_bytes()
    for table, is_measured in [((), False), ((profits, profits.profit), True)]:
        model.report("method.html", *table)
        assert ("RMSE" in (tmp_path / "method.html").read_text("utf-8")) == is_measured


def test_the_version_and_the_short_help(talweg):
    assert talweg("--version").stdout == f"talweg {metadata.version('talweg')}\n"
    assert "--target" in talweg("fit", "-h").stdout


def test_a_model_may_be_kept_under_a_tilde(profits, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Regressor().fit("~/data.csv", "profit").save("~/model")
    assert (tmp_path / "model").exists() and load("~/model").converged_


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_closed_stream_costs_no_model(closed, profits, tmp_path):
    profits[:200].to_parquet(tmp_path / "a.parquet")
    profits[200:].to_parquet(tmp_path / "b.parquet")
    command = f'"$0" -m talweg fit *.parquet --target profit --out model {closed}'
    done = subprocess.run(["sh", "-c", command, sys.executable], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert load(tmp_path / "model").summary_["rows"] == 400
