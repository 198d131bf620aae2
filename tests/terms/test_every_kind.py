"""What every kind of term in the registry owes. One that needs an option adds it to `OPTIONS`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from talweg import Regressor, TalwegError, load
from talweg.columns.fitted import CategoryColumn
from talweg.encoding.coefficients import transferred
from talweg.terms.base import Stored
from talweg.terms.registry import TERM_KINDS

pytestmark = pytest.mark.filterwarnings("ignore::talweg.TalwegWarning")

OPTIONS = {"spline": "size", "cross": ["x:z", "z:shop", "shop:plan"], "bands": "age=30,50"}
ADDITIVE = {"model": "additive", "cross": ["size:gappy", "size:plan", "shop:plan"]}
DIRECTED = {"spline": "size", "bands": "age=30,50", "increasing": ["size", "age"]}


def table(seed, rows=800):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": random.normal(seed, 1 + seed, rows),
            "z": random.uniform(5, 9, rows),
            "size": np.arange(rows) % 9 * 10.0,
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.normal(3, 1, rows)),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
            "shop": random.choice(list("abc"), rows),
            "plan": random.choice(["basic", "plus", None], rows),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(60, size=rows), "D"),
        }
    )


def coarse(seed):
    """Any two have the same knots."""
    frame = table(seed)
    return frame.assign(gappy=frame.gappy.round().clip(2, 4))[["size", "gappy", "shop", "plan"]]


def matrix(seed):
    return sparse.random_array((800, 7), density=0.4, rng=seed, format="csr")


@pytest.fixture(scope="module")
def fits():
    """Of each sort of table, two samples with their models."""
    y = np.random.default_rng(0).normal(size=800)
    return [
        [(X, Regressor(l2=0.1, **options).fit(X, y)) for X in map(draw, (0, 1))]
        for draw, options in ((table, OPTIONS), (table, DIRECTED), (matrix, {}), (coarse, ADDITIVE))
    ]


class Case:
    """A model with random weights for one kind's terms, and none for any other."""

    def __init__(self, kind, fits):
        having = [x for x in fits if any(t.kind == kind for t in x[0][1].model_.encoder.terms)]
        (self.X, fitted), (self.other_X, self.other) = having[0]
        encoder, random = fitted.model_.encoder, np.random.default_rng(1)
        self.terms = {term: at for term, at in encoder.features_of.items() if term.kind == kind}
        self.weights, self.encoder = np.zeros(encoder.width), encoder
        for term, at in self.terms.items():
            self.weights[at] = random.normal(size=term.size)
        self.model = with_weights(fitted, self.weights)
        self.scores = self.model.predict(self.X)
        self.inputs = {x: cells(x, self.X[x.name]) for x in encoder.used}
        self.inputs[None] = self.X


def with_weights(fitted, weights):
    model = Regressor()
    model.model_ = replace(fitted.model_, parameters=weights)
    return model


def cells(column, series):
    if isinstance(column, CategoryColumn):
        return pd.Index(column.labels()).get_indexer(series.fillna("(missing)"))
    if column.kind == "date":
        return ((series - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    return series.to_numpy()


@pytest.fixture(params=TERM_KINDS)
def case(request, fits):
    return Case(request.param, fits)


def features(term, inputs):
    found = term.transform(inputs)
    if term.stored == Stored.CODED:
        return np.eye(term.size)[found[1][found[0]]]
    if term.stored == Stored.INTERPOLATED:
        sizes = [axis.size + axis.spares for axis in term.axes]
        hats = [1 - np.abs(x[:, None] - np.arange(n)) for x, n in zip(found, sizes, strict=True)]
        first, second = [np.ones((800, 1)), *hats][-2:]
        return (first.clip(0)[:, :, None] * second.clip(0)[:, None]).reshape(800, -1)
    if term.stored == Stored.SPARSE:
        return found.toarray()[:, : term.size]
    return np.ones((800, 1)) if term.stored == Stored.CONSTANT else np.column_stack(list(found))


def test_its_features_times_its_weights_are_the_scores(case):
    parts = [features(term, case.inputs) @ case.weights[at] for term, at in case.terms.items()]
    assert np.abs(case.scores).max() > 0.01
    np.testing.assert_allclose(sum(parts), case.scores, atol=1e-10)


def test_its_export_form_gives_the_scores(case):
    def exported(term, weights):
        shares = case.encoder.shares_of(term)
        return term.export(term.with_spares(weights, shares) if term.spares else weights)

    parts = [exported(term, case.weights[None, at]) for term, at in case.terms.items()]
    for at in range(40):
        row = {key: values[at] for key, values in case.inputs.items() if key is not None}
        row[None] = case.X[[at]].toarray()[0] if sparse.issparse(case.X) else None
        assert sum(part.evaluate(row) for part in parts) == pytest.approx([case.scores[at]])


def test_a_row_scores_alike_alone(case):
    is_frame = isinstance(case.X, pd.DataFrame)
    for at in range(20):
        row = case.X.iloc[at].to_dict() if is_frame else case.X[[at]]
        assert case.model.predict(row) == pytest.approx([case.scores[at]])


def test_each_coefficient_has_a_name_of_its_own(case):
    for term, at in case.terms.items():
        names = list(term.coefficient_names())
        assert len(set(names)) == len(names) == dict(term.in_own_units(case.weights[at]))[term].size
        assert term.stored == Stored.CONSTANT or set(names) <= set(case.model.coefficients_)
        assert term.penalty(1.0, 0.0).size == term.size


def test_its_coefficients_are_in_the_datas_units(case):
    """Columns that claim to be standardised already make the features that the names speak of."""
    total, named = np.full(800, case.model.intercept_), case.model.coefficients_
    for term in case.encoder.terms[1:]:
        own = np.array([named[name] for name in term.coefficient_names()])
        if term.stored == Stored.INTERPOLATED:  # Its knots are in the data's units.
            total += features(term, case.inputs) @ own
            continue
        if term.kind == "stairs":  # Its coefficients are those of its bands.
            term = TERM_KINDS["bands"](term.number, term.edges, term.seen)
        if term.kind in ("spline", "ramps"):  # They are heights at the knots, where all rows are.
            total += np.interp(case.inputs[term.number], list(map(float, term.labels())), own)
            continue
        raw = {x: replace(x, mean=0.0, scale=1.0) for x in case.encoder.numbers}
        fields = {name: raw[x] for name, x in vars(term).items() if any(x is y for y in raw)}
        inputs = case.inputs | {raw[x]: case.inputs[x] for x in raw}
        total += features(replace(term, **fields), inputs) @ own
    np.testing.assert_allclose(total, case.scores, atol=1e-9)


def test_it_is_stored_whole(case, tmp_path):
    case.model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(case.other_X), case.model.predict(case.other_X))
    assert again.coefficients_ == case.model.coefficients_


def test_a_warm_start_keeps_its_scores_on_other_rows(case):
    weights = transferred(case.encoder, case.other.model_.encoder, case.weights)
    found = with_weights(case.other, weights).predict(case.other_X)
    np.testing.assert_allclose(found, case.model.predict(case.other_X), atol=1e-9)


def test_a_release_without_the_kind_asks_for_an_upgrade(case, tmp_path, monkeypatch):
    case.model.save(tmp_path / "model")
    monkeypatch.delitem(TERM_KINDS, kind := next(iter(case.terms)).kind)
    with pytest.raises(TalwegError, match=f"the term '{kind}', which this talweg lacks; upgrade"):
        load(tmp_path / "model")
