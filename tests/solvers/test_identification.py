"""Crossed categories, weights that the data leave open, and columns that give the target away."""

import numpy as np
import pandas as pd
import pytest
from oracle import Design, Optimum
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from talweg import Classifier, Regressor, TalwegWarning
from talweg.solvers.hessian.laplacian import LaplacianFactors


def laplacian(ends, weights, excess):
    edges = sparse.coo_array((weights, ends.T), (len(excess),) * 2).toarray()
    return np.diag((edges + edges.T).sum(axis=1) + excess) - edges - edges.T


def test_a_path_with_parallel_edges_is_factored_exactly(random):
    ends = np.tile(np.column_stack([np.arange(49), np.arange(1, 50)]), (2, 1))
    graph, values = (ends, random.random(98), random.random(50) / 100), random.normal(size=50)
    np.testing.assert_allclose(laplacian(*graph) @ LaplacianFactors(*graph).solve(values), values)


@pytest.mark.parametrize("window", [3, 30, 300])
def test_the_factors_of_any_graph_have_about_its_spectrum(window, random):
    first = random.integers(300, size=3000)
    ends = np.column_stack([first, (first + random.integers(1, window, 3000)) % 300])
    graph = ends, random.lognormal(0, 2, 3000), np.full(300, 1e-9)
    solved = np.array(list(map(LaplacianFactors(*graph).solve, laplacian(*graph))))
    spectrum = np.linalg.eigvals(solved).real
    assert 0.2 < spectrum.min() < spectrum.max() < 5


def careers(random, rows=20_000, window=2):
    person = random.integers(1500, size=rows)
    firm = person // 2 + random.integers(window, size=rows)
    frame = pd.DataFrame({"person": person, "firm": firm}).map("k{}".format)
    frame["age"] = random.normal(size=rows)
    return frame.assign(y=0.3 * (firm - person // 2) + frame.age + random.normal(size=rows))


@pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")
@pytest.mark.parametrize(("loss", "l2"), [("squared", 0), ("squared", 1e-9), ("logistic", 1e-7)])
@pytest.mark.parametrize("window", [2, 9])
def test_people_by_firm_reach_the_optimum_in_few_steps(loss, l2, window, random, assume):
    assume(most_core=30)
    assume(small_cells=0)
    frame = careers(random, window=window)
    frame["y"] = frame.y if loss == "squared" else 1 * (frame.y > 0)
    summary = (Regressor if loss == "squared" else Classifier)(l2=l2).fit(frame, "y").summary_
    assert summary["converged"] and summary["newton_steps"] < 300
    best = Optimum(frame, "y", loss, l2 or 1e-15).value
    assert summary["objective"] == pytest.approx(best, rel=1e-3)


def test_a_fit_that_runs_out_of_steps_claims_no_more_than_it_has_shown(random, monkeypatch, assume):
    assume(most_core=30)
    monkeypatch.setattr("talweg.solvers.hessian.preconditioner.tied_pairs", lambda *_: [])
    assume(most_steps=60)
    frame = careers(random)
    with pytest.warns(ConvergenceWarning, match="may still be"):
        summary = Regressor(l2=1e-9).fit(frame, "y").summary_
    excess = 1 - Optimum(frame, "y", "squared", 1e-9).value / summary["objective"]
    assert 1e-3 < excess <= summary["gap"]


@pytest.mark.parametrize("most_core", [3000, 12])
def test_open_weights_have_the_least_norm_and_are_named(most_core, random, assume):
    assume(most_core=most_core)
    a, b, c = random.normal(size=(3, 3000))
    shop = random.integers(90, size=3000)
    frame = pd.DataFrame({"shop": shop, "town": shop // 3, "side": shop % 2 ^ (c > 1)})
    frame = frame.map("k{}".format).assign(a=a, b=b, c=c, total=a + 2 * b)
    y = a + c + shop / 30 + random.normal(size=3000)
    with pytest.warns(TalwegWarning, match="'a', 'b', 'total', 'town', 'shop', which can be trad"):
        found = Regressor(l2=0).fit(frame, y).coefficients_
    design = Design(frame)
    X = design.matrix[:, 1:].toarray()
    least = design.coefficients(np.append(0, np.linalg.lstsq(X - X.mean(axis=0), y, 1e-10)[0]))
    for name in ("a", "b", "c", "total"):
        assert found[name] == pytest.approx(least[name], abs=1e-6)
    for one, other in ("town=k0", "town=k9"), ("shop=k0", "shop=k50"):
        assert found[one] - found[other] == pytest.approx(least[one] - least[other], abs=1e-6)


@pytest.mark.parametrize("rows", [300, 150_000])
@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
def test_a_number_that_separates_a_few_rows_is_named(loss, rows, random, assume):
    assume(small_cells=100_000)
    frame = pd.DataFrame({"x": random.normal(size=rows), "fine": 0.0})
    frame["y"] = random.integers(2 if loss == "logistic" else 3, size=rows)
    frame.loc[:6, ["fine", "y"]] = np.column_stack([random.uniform(50, 90, 7), np.zeros(7)])
    model = (Regressor if loss == "poisson" else Classifier)(loss=loss, l2=0)
    with (
        pytest.warns(TalwegWarning, match="set apart by 'fine', so with l2=0"),
        pytest.warns(ConvergenceWarning),
    ):
        assert not model.fit(frame, "y").converged_
    frame.loc[[0, 1], "y"] = 1, frame.y.max()
    assert model.fit(frame, "y").converged_


def test_a_copy_of_the_target_is_named(sales):
    sales["verdict"] = np.where(sales.churned, "left", "stayed")
    with pytest.warns(TalwegWarning, match="^'verdict' alone gives the target"):
        Classifier().fit(sales, "churned")
    sales["cents"] = 100 * sales.price
    for loss in ("squared", "gamma"):
        with pytest.warns(TalwegWarning, match="^'cents' alone gives the target"):
            Regressor(loss=loss).fit(sales, "price")
