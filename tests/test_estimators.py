import hashlib
import pickle
from copy import copy, deepcopy

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from talweg import Classifier, Regressor, TalwegError, TalwegWarning, load


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
@parametrize_with_checks(
    [Regressor(), Classifier(), Regressor(model="additive"), Classifier(model="additive")]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda f: pl.from_pandas(f).lazy(), pa.table, pa.record_batch,
     pd.DataFrame.convert_dtypes, lambda f: f.astype(object),
     lambda f: pl.from_pandas(f).cast({"city": pl.Categorical})],
)  # fmt: skip
def test_any_frame_gives_the_same_model(convert, profits):
    expected = Regressor().fit(profits, "profit").predict(profits)
    frame = convert(profits)
    np.testing.assert_allclose(Regressor().fit(frame, "profit").predict(frame), expected)


@pytest.mark.filterwarnings("ignore:A column-vector")
def test_x_and_y_may_be_apart(profits):
    X, y = profits.drop(columns="profit"), profits.profit
    named = Regressor().fit(profits, "profit")
    for features, target in [(X, y), (X.to_numpy(), list(y)), (X, pa.array(y)), (X, y.to_frame())]:
        model = Regressor().fit(features, target)
        np.testing.assert_allclose(model.predict(X), named.predict(X.to_numpy()))
    assert named.feature_names_in_.tolist() == list(X)
    with pytest.raises(TalwegError, match="400 rows, but y has 399"):
        Regressor().fit(X, y[1:])


def test_the_bins_of_pandas_cut_are_levels(profits):
    model = Regressor().fit(profits.assign(age=pd.cut(profits.age, [0, 40, 99])), "profit")
    assert model.summary_["categories"]["age"] == 2


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_inside_a_pipeline_and_a_grid_search(churn):
    scaler = make_column_transformer((StandardScaler(), ["price"]), remainder="passthrough")
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), Classifier())
    search = GridSearchCV(pipeline, {"classifier__l2": [1e-3, 1e3]}, scoring="neg_log_loss", cv=3)
    X = churn.drop(columns="churned")
    assert search.fit(X, churn.churned).best_params_ == {"classifier__l2": 1e-3}
    expected = Classifier(l2=1e-3).fit(churn, "churned").predict_proba(X)
    np.testing.assert_allclose(search.predict_proba(X), expected, rtol=1e-6)


def test_a_regressors_metrics(profits):
    model = Regressor().fit(profits, "profit")
    pair = profits.profit, model.predict(profits)
    assert model.evaluate(profits) == pytest.approx(
        {
            "rows": 400,
            "rows_without_target": 0,
            "loss": metrics.mean_squared_error(*pair),
            "constant_loss": profits.profit.var(ddof=0),
            "explained": metrics.r2_score(*pair),
            "beats_constant": True,
            "rmse": metrics.root_mean_squared_error(*pair),
            "mae": metrics.mean_absolute_error(*pair),
            "r2": metrics.r2_score(*pair),
        }
    )
    assert model.summary_["loss"] == pytest.approx(metrics.mean_squared_error(*pair), rel=1e-10)


def test_a_classifiers_metrics_with_ties(churn):
    churn = churn[["city", "plan", "churned"]]
    model = Classifier().fit(churn, "churned")
    y, labels, chances = churn.churned, model.predict(churn), model.predict_proba(churn)[:, 1]
    assert model.evaluate(churn) == pytest.approx(
        {
            "rows": 400,
            "rows_without_target": 0,
            "loss": metrics.log_loss(y, chances),
            "accuracy": metrics.accuracy_score(y, labels),
            "precision": metrics.precision_score(y, labels),
            "recall": metrics.recall_score(y, labels),
            "auc": metrics.roc_auc_score(y, chances),
            "gini": 2 * metrics.roc_auc_score(y, chances) - 1,
            "actual_over_expected": y.sum() / chances.sum(),
            "constant_loss": metrics.log_loss(y, np.full(400, y.mean())),
            "explained": metrics.d2_log_loss_score(y, chances),
            "beats_constant": True,
        }
    )
    assert model.summary_["loss"] == pytest.approx(metrics.log_loss(y, chances), rel=1e-10)


def test_the_coefficients_reproduce_the_predictions(profits):
    model = Regressor().fit(profits, "profit")
    effects = model.coefficients_

    def effect(name, cell):
        if pd.isna(cell):
            return effects[f"{name}=(missing)"]
        return effects[f"{name}={cell}"] if isinstance(cell, str) else effects[name] * cell

    rows = profits.drop(columns="profit").to_dict("records")
    by_hand = [model.intercept_ + sum(effect(*cell) for cell in row.items()) for row in rows]
    np.testing.assert_allclose(model.predict(profits), by_hand)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l2": -1}, "l2 must be a number from 0 .* not -1"),
        ({"workers": 0}, "workers must be a whole number from 1"),
        ({"tau": 2.5}, "tau must be a whole number"),
        ({"learning_rate": float("nan")}, "learning_rate must be"),
        ({"optimizer": "adamm"}, "one of sgd, .*adadb, not 'adamm'"),
        ({"method": "sync-sgd", "tau": 5}, "use local-sgd"),
        ({"loss": "logistic"}, "Regressor cannot use the logistic loss"),
        ({"ignore": ["citty"]}, "did you mean 'city'"),
    ],
)
def test_a_bad_option_is_named(options, message, profits):
    with pytest.raises(TalwegError, match=message):
        Regressor(**options).fit(profits, "profit")


@pytest.fixture
def saved(churn, tmp_path):
    Classifier().fit(churn, "churned").save(tmp_path / "model")
    return tmp_path / "model"


def test_a_saved_model_comes_back_whole(churn, tmp_path):
    frame = churn.assign(flat=[1, None] * 200, one=1, churned=np.where(churn.churned, "yes", "no"))
    model = Classifier(l2=np.float64(0.01), null="?", seed=np.int64(3)).fit(frame, "churned")
    model.save(tmp_path / "model")
    for same in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(same.predict_proba(frame), model.predict_proba(frame))
        assert (same.coefficients_, same.summary_) == (model.coefficients_, model.summary_)
        assert (same.classes_.tolist(), same.l2, same.seed) == (["no", "yes"], 0.01, 3)


def test_format_1_still_opens(stored):
    """The file stands for those that users hold, so it is never written again."""
    model = load(stored / "format-1.model")
    row = {"age": [30, None], "city": ["Oslo", None], "joined": ["02/01/2024"] * 2, "flat": [1, 1]}
    chances = [0.5335511837242274, 0.3833464682892449]
    assert model.predict_proba(pa.table(row))[:, 1] == pytest.approx(chances, rel=1e-12)
    assert model.classes_.tolist() == ["no", "yes"]
    assert model.summary_["left_out"] == {"one": "constant"}


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
@pytest.mark.parametrize("name", ["fm", "poisson", "sparse"])
def test_format_2_still_opens(name, stored):
    """Each file comes with rows, and with what it predicted for them when it was written."""
    model, rows = load(stored / f"format-2-{name}.model"), pd.read_csv(stored / "format-2.csv")
    X = stored / "format-2.svm" if name == "sparse" else rows
    found = model.predict_proba(X)[:, 0] if name == "fm" else model.predict(X)
    np.testing.assert_allclose(found, rows[name], rtol=1e-9)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "cut off"),
        (lambda content: content[:12], "cut off"),
        (lambda content: content.replace(b"Oslo", b"Olso"), "checksum"),
        (lambda content: content[:8] + b"\x63" + content[9:], "format 99.*upgrade"),
        (lambda content: pickle.dumps(content), "not a talweg model"),
        (lambda content: b"", "not a talweg model"),
    ],
)
def test_a_damaged_model_file_is_refused(damage, message, saved):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(TalwegError, match=message):
        load(saved)


def test_an_inconsistent_model_file_is_refused(saved):
    content = saved.read_bytes()
    body = content[48:].replace(b'"outputs": 1', b'"outputs": 2')
    saved.write_bytes(content[:16] + hashlib.sha256(body).digest() + body)
    with pytest.raises(TalwegError, match="do not match"):
        load(saved)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failed_save_leaves_the_old_model(failure, saved, profits, monkeypatch):
    def fail(_):
        raise failure

    before, model = saved.read_bytes(), Regressor().fit(profits, "profit")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(failure):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_an_integer_names_a_column_of_a_frame():
    frame = pd.DataFrame(np.arange(60.0).reshape(20, 3) ** 2 % 17)
    named = Regressor().fit(frame, 2)
    assert list(named.coefficients_) == ["0", "1"]
    np.testing.assert_allclose(named.coef_, Regressor().fit(frame[[0, 1]], frame[2]).coef_)


def test_coef_has_one_value_for_each_column_or_is_absent(profits):
    X = profits[["age", "change", "price"]].assign(one=1)[["one", "age", "change", "price"]]
    y = 3 * X.price.to_numpy()
    model = Regressor(ignore="age", l2=0).fit(X, y)
    assert model.coef_ == pytest.approx([0, 0, 0, 3], abs=1e-6)
    chosen = SelectFromModel(Regressor(), max_features=1).fit(X, y)
    assert chosen.get_feature_names_out().tolist() == ["price"]
    assert not hasattr(Regressor().fit(profits, "profit"), "coef_")


def test_a_series_in_another_order_gets_a_note(profits):
    X, shuffled = profits.drop(columns="profit"), profits.sample(frac=1, random_state=0)
    with pytest.warns(TalwegWarning, match="y has the index of X in another order"):
        model = Regressor().fit(X, shuffled.profit)
    with pytest.warns(TalwegWarning, match="sample_weight has the index of X in another order"):
        model.score(X, profits.profit, shuffled.age)
    Regressor().fit(X.loc[shuffled.index], shuffled.profit)


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
def test_a_pickle_and_a_model_file_hold_no_rows(profits, tmp_path):
    frame = profits.assign(who="private", age=profits.age.astype(object))
    frame.loc[0, "age"] = "private remark"
    frame.loc[1, ["city", "profit"]] = "private town", np.nan
    frame = frame.astype({"city": "category"})
    earlier = Regressor(categorical="who").fit(frame.assign(who=["private", "b"] * 200), "profit")
    held_out = frame.assign(plan="private plan")
    model = Regressor(validation=held_out, warm_start=earlier, ignore="who").fit(frame, "profit")
    assert "private plan" in str(model.summary_["notes"])
    model.save(tmp_path / "m")
    for content in (pickle.dumps(model), pickle.dumps(clone(model)), (tmp_path / "m").read_bytes()):
        assert b"private" not in content
    assert copy(model).validation is held_out and deepcopy(model).validation.equals(held_out)
    restored = pickle.loads(pickle.dumps(model))
    assert np.array_equal(restored.predict(frame), model.predict(frame))
    with pytest.warns(TalwegWarning, match="validation is unset"):
        restored.fit(frame, "profit")


def test_the_workers_of_a_grid_search_get_the_validation_rows(profits):
    X, y = profits[["age", "city"]], profits.profit
    model = Regressor(validation=(X, y))
    search = GridSearchCV(
        model, {"l2": [0.1]}, scoring=lambda m, *_: m.summary_["held_out_loss"], cv=2, n_jobs=2
    )
    assert search.fit(X, y).best_score_ > 0
