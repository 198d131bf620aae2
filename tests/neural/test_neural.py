import itertools
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from triples import error, fitted, planted

import talweg
from talweg.model.format import model_bytes, model_from
from talweg.neural import fitting, pages, stages
from talweg.neural.embedding import Embedding
from talweg.neural.learner import Learner
from talweg.neural.pages import Pages

FRAME, SCORE = planted()


@pytest.fixture(scope="module")
def model():
    return fitted(FRAME)


def test_it_learns_what_pairs_cannot_and_reports_its_own_loss(model):
    summary = model.summary_
    assert error(model) < 0.02 and summary["model"] == "neural" and summary["converged"]
    assert summary["loss"] == pytest.approx(np.mean((model.predict(FRAME) - FRAME.y) ** 2), 0.01)
    assert summary["held_out_loss"] == pytest.approx(0.1, rel=0.2)


def test_with_nothing_more_to_learn_it_is_the_additive_model(random):
    frame = FRAME.assign(y=FRAME.c + random.normal(size=len(FRAME)))
    model, below = fitted(frame), fitted(frame, model="additive")
    assert model.summary_["model"] == "additive"
    assert any("did not lower" in note for note in model.summary_["notes"])
    assert model.predict(frame) == pytest.approx(below.predict(frame))


@pytest.mark.parametrize(
    "loss", ["poisson", "negative-binomial", "gamma", "tweedie", "huber", "quantile"]
)
def test_every_loss_finds_the_score_with_weights_and_exposures(random, loss):
    """Every fifth row is wrong, and weighs next to nothing."""
    is_wrong, years = np.arange(len(FRAME)) % 5 == 0, random.uniform(1, 9, len(FRAME))
    score, is_log = np.where(is_wrong, -SCORE, SCORE), loss not in ("huber", "quantile")
    y = random.poisson(9 * years * np.exp(score / 3)) + 0.01 * (loss == "gamma")
    frame = FRAME.assign(y=y if is_log else 50 * (score + FRAME.y - SCORE), years=years)
    settings = {"exposure": "years"} if is_log else {}
    frame = frame.assign(w=np.where(is_wrong, 1e-3, 1))
    model = fitted(frame, loss=loss, weight="w", epochs=20, **settings)
    means = model.predict(frame)
    assert (
        np.mean(np.square((3 * np.log(means / years / 9) if is_log else means / 50) - SCORE)) < 0.1
    )


@pytest.mark.parametrize("edges", [[0], [-0.7, 0, 0.7]])
def test_it_classifies(edges):
    model = fitted(FRAME.assign(y=np.digitize(FRAME.y, edges)), talweg.Classifier, epochs=20)
    frame, score = planted(2_000, seed=1)
    assert np.mean(model.predict(frame) == np.digitize(score, edges)) > 0.85


def test_an_offset_and_a_far_target_keep_their_digits(random):
    shift = random.normal(0, 5, len(FRAME))
    frame = FRAME.assign(y=1e9 + FRAME.y + shift, shift=shift)
    means = fitted(frame, offset="shift", epochs=20).predict(frame)
    assert np.mean(np.square(means - 1e9 - shift - SCORE)) < 0.03


@pytest.mark.parametrize("frame", [FRAME[:30], FRAME.assign(y=2.0), FRAME[["y"]].assign(x=1)])
def test_a_table_that_allows_no_network_gets_a_model_below(frame):
    model = fitted(frame)
    assert model.summary_["model"] != "neural" and np.isfinite(model.predict(frame)).all()


def test_a_saved_model_scores_alike_without_torch(model, tmp_path):
    rows = FRAME[:50].assign(shop=["new", None, *FRAME.shop[2:50]])
    rows.to_parquet(tmp_path / "rows.parquet")
    model.save(tmp_path / "model")
    with pytest.warns(talweg.TalwegWarning, match="unseen"):
        expected = pickle.loads(pickle.dumps(model)).predict(rows)
    program = (
        "import sys, numpy, talweg; "
        "numpy.save('found', talweg.load('model').predict('rows.parquet')); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
    assert np.load(tmp_path / "found.npy") == pytest.approx(expected, abs=1e-12)
    assert model.predict(rows[5:6]) == pytest.approx(expected[5:6], abs=1e-12)


@pytest.mark.parametrize(
    "field", ["knots", "places", "sizes", "table", "hidden", "last", "blend", "usual", "inputs"]
)
def test_a_network_that_does_not_suit_its_file_is_refused(model, field):
    family = model.model_.family
    array = getattr(family, field)
    family = replace(family, **{field: array[:, 1:] if field == "hidden" else array[:-1]})
    with pytest.raises(talweg.TalwegError, match="not a valid"):
        model_from(model_bytes(replace(model.model_, family=family)), "it")


def test_a_stored_model_scores_as_it_did(stored):
    rows = pd.read_csv(stored / "neural.csv")
    with pytest.warns(talweg.TalwegWarning, match="unseen"):
        found = talweg.load(stored / "neural.model").predict(rows.drop(columns="expected"))
    assert found == pytest.approx(rows.expected, abs=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_a_huge_cell_scores_as_the_largest_of_training(model):
    rows = FRAME[:20]
    found, expected = (model.predict(rows.assign(gaps=x)) for x in (1e12, FRAME.gaps.max()))
    assert found == pytest.approx(expected)


def test_many_rare_levels_still_learn_their_own_slopes(random):
    """Their vectors move slowly, which must not stop them."""
    a, b = random.choice([-1.0, 1.0], (2, 20_000)) * random.uniform(0.8, 1, (2, 20_000))
    shop = random.integers(200, size=20_000)
    frame = pd.DataFrame({"a": a, "b": b, "shop": [f"s{x}" for x in shop]})
    frame["y"] = a * b * random.normal(size=200)[shop] + a + shop % 3
    model = fitted(frame[2_000:], epochs=25)
    assert model.evaluate(frame[:2_000])["rmse"] < 0.3


def test_a_wide_table_gets_fewer_knots():
    embedding = Embedding.of([np.arange(99.0)] * 1_000, [])
    assert embedding.height < 6_000 and embedding.knots[0, [0, -1]].tolist() == [0, 98]


def test_rows_that_do_not_stay_give_the_same_model(model, monkeypatch):
    monkeypatch.setattr(pages, "_PAGE_ROWS", 1_000)
    monkeypatch.setattr(fitting, "_MOST_ROOM", 50_000)
    assert fitted(FRAME).predict(FRAME) == pytest.approx(model.predict(FRAME), abs=1e-6)


def test_a_time_limit_that_is_over_gives_the_additive_model():
    summary = fitted(FRAME, time_limit=0.001).summary_
    assert summary["model"] == "additive" and "left none" in summary["notes"][-1]


def test_each_run_on_a_checkpoint_gains_however_short_its_limit(tmp_path):
    runs = [fitted(FRAME, time_limit=0.001, checkpoint=tmp_path) for _ in range(2)]
    assert [len(run.summary_["curve"]) for run in runs] == [2, 3]


def test_the_folds_judge_the_kind_of_model_that_is_saved(monkeypatch):
    plain = fitted(FRAME, model="additive", holdout=0.2)
    verdicts = iter([False])
    monkeypatch.setattr(stages.Training, "helps", property(lambda _: next(verdicts, True)))
    assert fitted(FRAME, holdout=0.2).summary_["held_out"] == plain.summary_["held_out"]


@pytest.mark.filterwarnings("ignore")
def test_a_split_by_groups_keeps_the_network_from_learning_them_by_heart(random):
    traits, group = random.normal(size=(60, 5)), np.arange(len(FRAME)) % 60
    frame = pd.DataFrame(traits[group, :4] + random.normal(0, 0.3, (len(group), 4))).add_prefix("x")
    frame = frame.assign(group=group.astype(str), y=traits[group, 4])
    assert fitted(frame, ignore=["group"]).summary_["model"] == "neural"
    split = fitted(frame, ignore=["group"], split_by="group", holdout=0.2)
    assert split.summary_["model"] == "additive"


def test_the_far_scores_of_a_skewed_column_are_left_to_the_additive_model(model):
    network, rows = (
        model.model_.family.network,
        np.zeros((model.model_.family.network.embedding.columns, 2)),
    )
    scores = network.scores(rows, network.usual[1] + np.array([[10.0, 110.0]]))
    assert np.diff(scores).item() == pytest.approx(100)


def test_steps_that_diverge_are_rolled_back(monkeypatch):
    wild = fitted(FRAME, optimizer="sgd", learning_rate=1e3, epochs=5)
    assert wild.summary_["rollbacks"] > 2 and error(wild) < 1.1
    step, count = Learner.step, itertools.count()
    monkeypatch.setattr(
        Learner, "step", lambda *x: step(*x[:2], 1e4 if next(count) == 170 else x[2])
    )
    model = fitted(FRAME)
    assert model.summary_["rollbacks"] == 1 and error(model) < 0.03


def test_a_fit_that_runs_out_of_time_resumes_to_the_same_model(model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        clock = iter([stages.perf_counter()] * 8 + [np.inf])
        patch.setattr(stages, "perf_counter", clock.__next__)
        first = fitted(FRAME, time_limit=600, checkpoint=tmp_path)
    assert not first.converged_ and first.summary_["epochs"] < model.summary_["epochs"]
    with pytest.raises(talweg.TalwegError, match="other data"):
        fitted(FRAME[1:], checkpoint=tmp_path)
    resumed = fitted(FRAME, checkpoint=tmp_path)
    assert resumed.summary_["resumed"] and not list(tmp_path.iterdir())
    assert resumed.predict(FRAME) == pytest.approx(model.predict(FRAME), abs=0.02)


def test_validation_rows_decide():
    rows, _ = planted(1_000, seed=2)
    assert error(fitted(FRAME, validation=rows, epochs=20)) < 0.03
    assert (
        fitted(FRAME, validation=rows.assign(a=-rows.a), epochs=5).summary_["model"] == "additive"
    )


@pytest.mark.parametrize("method", ["auto", "casgd", "local-sgd"])
def test_workers_agree_on_a_sorted_table(method):
    model = fitted(FRAME.sort_values("y"), workers=4, method=method, epochs=30)
    assert model.summary_["workers"] == 4 and error(model) < (0.03 if method == "auto" else 0.3)


def test_it_trains_beyond_memory(tmp_path, monkeypatch):
    planted(100_000)[0].sort_values("y").to_parquet(
        path := tmp_path / "t.parquet", row_group_size=5_000
    )
    made, make = [], Pages.__init__
    monkeypatch.setattr(Pages, "__init__", lambda *x: made.append(x[1].size) or make(*x))
    assert error(fitted(path, memory="8MB", epochs=3)) < 0.02 and max(made) < 50_000


def test_a_lone_worker_takes_each_block_once_an_epoch(tmp_path, monkeypatch):
    planted(100_000)[0].to_parquet(path := tmp_path / "t.parquet", row_group_size=5_000)
    targets, step = [], Learner.step
    monkeypatch.setattr(Learner, "step", lambda *x: targets.append(x[1][:, -2].cpu()) or step(*x))
    fitted(path, memory="8MB", epochs=1)
    seen = np.concatenate(targets[:60])
    assert len(np.unique(seen)) > 0.85 * len(seen)


def test_the_commands(talweg, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    fit = "fit t.csv --target y --out m --model neural --device cpu --time-limit 900 --epochs 20"
    assert "neural model" in talweg(*fit.split()).stdout
    assert talweg("evaluate", "m", "t.csv", "--json")["r2"] > 0.9
    assert "network" in talweg("show", "m").stdout
    talweg("report", "m", "t.csv", "--out", "m.html")
    assert "also have a network" in (tmp_path / "m.html").read_text()


def test_the_network_is_one_column_of_an_explanation(model, tmp_path):
    found = model.explain(FRAME)
    np.testing.assert_allclose(found.sum(axis=1), model.predict(FRAME), atol=1e-9)
    assert (
        found.columns[-1] == "network"
        and found.network.std() > found.drop(columns="network").std().median()
    )
    model.report(tmp_path / "r.html", FRAME)
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "what the network adds is left out" in html and " shift</span>" not in html
