"""Standard errors against statsmodels and pyfixest, and intervals against their coverage."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import sparse

import talweg
from talweg import Classifier, Regressor, TalwegError, TalwegWarning

LOG = sm.families.links.Log()
FAMILIES = {
    "squared": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
    "negative-binomial": None,
}
FORMULA = "y ~ x + age + C(zone)"


def policies(loss="squared", rows=1_500, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": random.normal(size=rows),
            "age": random.integers(1900, 2000, rows),
            "zone": random.choice(list("abcd"), rows, p=[0.4, 0.3, 0.2, 0.1]),
            "w": random.uniform(0.5, 6, rows),
            "years": random.uniform(0.2, 1, rows),
            "firm": random.integers(40, size=rows),
            "year": random.integers(25, size=rows),
        }
    )
    score = 0.4 * table.x + 0.005 * (table.age - 1950) + 0.3 * (table.zone == "b")
    mean, noise = 3 * np.exp(score), random.normal(size=rows)
    table["y"] = {
        "logistic": random.random(rows) < 1 / (1 + np.exp(-score)),
        "softmax": (score.to_numpy()[:, None] * [0, 1, -1] + random.gumbel(size=(rows, 3))).argmax(
            1
        ),
        "poisson": random.poisson(mean * table.years),
        "negative-binomial": random.poisson(mean * table.years * random.gamma(2, 0.5, rows)),
        "gamma": 100 * random.gamma(2, mean / 2),
        "tweedie": 100 * random.gamma(random.poisson(mean / 3), 1.0),
    }.get(loss, 100 * (score + noise * (1 + table.x.abs()))) * 1
    return table


def fit(table, loss="squared", ignore=("firm", "year", "w", "years"), **options):
    kind = Classifier if loss in ("logistic", "softmax") else Regressor
    return kind(loss=loss, ignore=ignore, **options).fit(table, "y")


def assert_same(model, theirs):
    """`theirs` is a statsmodels result with the same base levels."""
    table = model.coefficient_table().to_pandas().set_index("name")
    names = theirs.params.index.str.replace(r"C\((\w+)\)\[T\.(\w+)\]", r"\1=\2", regex=True)
    table = table.loc[names.str.replace("Intercept", "(intercept)")]
    np.testing.assert_allclose(table.coefficient, theirs.params, rtol=1e-5)
    np.testing.assert_allclose(table.standard_error, theirs.bse, rtol=1e-5)
    return table


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("kind", ["classical", "robust", "one way", "two ways"])
@pytest.mark.parametrize("loss", FAMILIES)
def test_every_glm_with_weights_and_exposures(loss, kind):
    table, ways = policies(loss), {"one way": ["firm"], "two ways": ["firm", "year"]}.get(kind, [])
    is_count = loss in ("poisson", "negative-binomial")
    roles = {"weight": "w", "exposure": "years" if is_count else None}
    model = fit(table, loss, errors=None if ways else kind, cluster=ways, **roles)
    how = {"cov_type": "nonrobust" if kind == "classical" else "HC1"}
    if ways:
        how = {"cov_type": "cluster", "cov_kwds": {"groups": table[ways].to_numpy().squeeze()}}
    if loss == "squared":
        theirs = smf.wls(FORMULA, table, weights=table.w).fit(use_t=True, **how)
    else:
        family = FAMILIES[loss] or sm.families.NegativeBinomial(alpha=model.summary_["dispersion"])
        own = {"var_weights": table.w, "exposure": table.years if is_count else None}
        theirs = smf.glm(FORMULA, table, family=family, **own).fit(
            tol=1e-12, use_t=bool(ways), **how
        )
    found = assert_same(model, theirs)
    np.testing.assert_allclose(found.p_value, theirs.pvalues, rtol=1e-3, atol=1e-12)
    np.testing.assert_allclose(found[["lower", "upper"]], theirs.conf_int(), rtol=1e-3)
    [test] = model.term_tests().to_pandas().query("term == 'zone'").itertuples()
    wald = theirs.wald_test(np.eye(6)[1:4], scalar=True, use_f=theirs.use_t)
    assert (test.df, test.p_value) == (3, pytest.approx(wald.pvalue, rel=1e-3, abs=1e-12))
    assert model.coefficients_["zone=a"] == model.standard_errors_["zone=a"] == 0


@pytest.mark.parametrize("errors", ["classical", "robust"])
def test_softmax(errors):
    table = policies("softmax")
    found = fit(table, "softmax", errors=errors).standard_errors_
    theirs = smf.mnlogit(FORMULA, table).fit(
        disp=0, cov_type={"robust": "HC0"}.get(errors, "nonrobust")
    )
    for ours, name in (("x", "x"), ("zone=c", "C(zone)[T.c]")):
        assert list(found[ours].values()) == pytest.approx([0, *theirs.bse.loc[name]], rel=1e-5)


def test_crosses_missing_cells_and_a_chosen_base():
    table = policies().assign(plan=lambda t: np.where(t.firm < 25, "p", "q"))
    table.loc[::7, "age"] = np.nan
    model = fit(table, errors="robust", cross=["zone:plan", "x:zone"], base={"zone": "c"})
    table = table.assign(gone=1 * table.age.isna(), age=table.age.fillna(0))
    zone = "C(zone, Treatment('c'))"
    theirs = smf.ols(f"y ~ age + gone + {zone} * (x + plan)", table).fit(cov_type="HC1")
    names = {"x": "x", "age=(missing)": "gone", "plan=q": "plan[T.q]", "zone=a": f"{zone}[T.a]"}
    names |= {"zone:plan=d:q": f"{zone}[T.d]:plan[T.q]", "x:zone=b": f"{zone}[T.b]:x"}
    for ours, name in names.items():
        found = model.coefficients_[ours], model.standard_errors_[ours]
        assert found == pytest.approx((theirs.params[name], theirs.bse[name]), rel=1e-6)


def test_base_levels_change_no_prediction():
    table, options = policies(), {"cross": ["zone:year", "x:zone"], "categorical": "year"}
    plain, based = (fit(table, ignore=(), l2=0.01, base=x, **options) for x in ((), "zone=d"))
    assert based.coefficients_["zone=d"] == 0
    np.testing.assert_allclose(based.predict(table), plain.predict(table), atol=1e-9)
    with pytest.raises(TalwegError, match="'zone' has no level 'e'"):
        fit(table, base="zone=e")
    with pytest.raises(TalwegError, match="the categories are 'zone'"):
        fit(table, base="age=1950")


def panel(loss, rows=3_000):
    """With levels of a single row, and under Poisson, of no count."""
    table, random = policies(loss, rows), np.random.default_rng(1)
    person = random.integers(600, size=rows)
    firm = np.where(random.random(rows) < 0.3, table.firm, person % 40)
    table = table.assign(person=person, firm=firm, town=person // 10, x=table.x + person / 300)
    return table.assign(y=table.y * ((person > 5) if loss == "poisson" else 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("ways", ["classical", "robust", "year", "town", "person+year"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_fixed_effects_are_absorbed_as_in_fixest(loss, ways, assume):
    import pyfixest

    assume(most_listed=30, sent_sums=2_000)
    table, vcov = panel(loss), {"classical": "iid", "robust": "hetero"}.get(ways)
    options = {"errors": ways} if vcov else {"cluster": ways.split("+")}
    ignored, effects = ["year", "town", "years"], ["person", "firm"]
    model = fit(table, loss, ignored, categorical=effects, weight="w", **options)
    theirs = (pyfixest.feols if loss == "squared" else pyfixest.fepois)(
        f"{FORMULA} | person + firm", table, vcov or {"CRV1": ways}, weights="w"
    )
    for ours, name in (("x", "x"), ("age", "age"), ("zone=b", "C(zone)[T.b]")):
        found = model.coefficients_[ours], model.standard_errors_[ours]
        assert found == pytest.approx((theirs.coef()[name], theirs.se()[name]), rel=5e-5)
    assert model.standard_errors_["person=17"] is None


def test_wide_sparse_features_come_in_stripes(assume, random):
    assume(sent_sums=300)
    X = sparse.random_array((800, 40), density=0.1, rng=random, format="csr")
    y = X @ random.normal(size=40) + random.normal(size=800)
    found = Regressor(errors="robust").fit(X, y).coefficient_table()["standard_error"]
    theirs = sm.OLS(y, sm.add_constant(X.toarray())).fit(cov_type="HC1")
    np.testing.assert_allclose(found, theirs.bse, rtol=1e-6)


def test_collinear_columns_get_no_errors_and_the_others_keep_theirs():
    table = policies().assign(twice=lambda t: 2 * t.age + (t.zone == "d"))
    with pytest.warns(TalwegWarning) as notes:
        found = fit(table, errors="classical").standard_errors_
    assert any("of 'age', 'twice', 'zone' have no standard" in str(x.message) for x in notes)
    assert {name for name in found if found[name] is None} == {"age", "twice", "zone=d"}
    assert found["x"] == pytest.approx(smf.ols(FORMULA, table).fit().bse["x"])


@pytest.mark.filterwarnings("ignore")
def test_a_level_without_counts_gets_no_error():
    table = policies("poisson").assign(y=lambda t: t.y * (t.zone != "d"))
    found = fit(table, "poisson", errors="classical").standard_errors_
    theirs = smf.poisson(FORMULA, table[table.zone != "d"]).fit(disp=0)
    assert (found["zone=d"], found["x"]) == (None, pytest.approx(theirs.bse["x"], rel=1e-5))


@pytest.mark.parametrize("options", [{"l1": 0.1}, {"increasing": "x"}])
def test_errors_that_would_mean_nothing_are_not_given(options):
    with pytest.warns(TalwegWarning, match="there are no standard errors, as"):
        model = fit(policies(), errors="robust", **options)
    assert not hasattr(model, "standard_errors_")


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {"errors": "robust"}),
        ("squared", {"cluster": "firm"}),
        ("huber", {"errors": "robust"}),
        ("quantile", {"errors": "robust"}),
        ("gamma", {"errors": "classical"}),
    ],
)
def test_intervals_cover(loss, options):
    truth = np.array([0.4, 0.005, 0.3, 0, 0]) * (1 if loss == "gamma" else 100)
    covered = []
    for seed in range(100):
        table = fit(policies(loss, 800, seed), loss, **options).coefficient_table().to_pandas()
        own = table.set_index("name").loc[["x", "age", "zone=b", "zone=c", "zone=d"]]
        covered.append((own.lower <= truth) & (truth <= own.upper))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)


def test_errors_are_saved():
    model = fit(policies(), cluster=["firm", "year"], spline="x")
    model.save(file := io.BytesIO())
    again = talweg.load(io.BytesIO(file.getvalue()))
    assert again.coefficient_table() == model.coefficient_table()
    assert again.term_tests()["term"].to_pylist() == ["x", "age", "zone", "spline(x)"]


@pytest.mark.parametrize("options", [{"errors": "classical"}, {"cluster": "group"}])
def test_an_additive_models_errors_cover_its_curves(options):
    """Two of the columns overlap, which errors that take the other curves as given would miss."""
    covered, group = [], np.arange(2_000) % 100
    for seed in range(25):
        random = np.random.default_rng(seed)
        a, other, noise = random.normal(size=(3, 2_000))
        if "cluster" in options:
            a, noise = (0.7 * (x + random.normal(size=100)[group]) for x in (a, noise))
        truth = {"a": lambda x: np.sin(2 * x), "b": lambda x: x}
        table = pd.DataFrame({"a": a, "b": a + 0.3 * other, "group": group})
        y = truth["a"](table.a) + table.b + noise
        model = Regressor(model="additive", pairs=0, ignore="group", **options).fit(table, y)
        found = model.coefficient_table().to_pandas()[1:]
        for name, curve in truth.items():
            own = found[found.name.str.startswith(name)]
            expected = curve(own.name.str[2:].astype(float)) - curve(table[name]).mean()
            covered.append(expected.between(own.lower, own.upper).mean())
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


def test_errors_leave_an_additive_model_as_it_is():
    table = policies("poisson", 5_000).assign(y=lambda t: t.y + (t.x * t.year > 9))
    plain, robust = (
        fit(table, "poisson", "w", model="additive", errors=x) for x in (None, "robust")
    )
    assert any(":" in name for name in plain.summary_["terms"])
    assert robust.predict(table) == pytest.approx(plain.predict(table), rel=1e-12)


def test_a_numbers_gaps_have_a_test_of_their_own_name():
    table = policies().assign(x=lambda t: t.x.where(t.firm > 5))
    names = fit(table, errors="robust").term_tests()["term"].to_pylist()
    assert sorted(names) == ["age", "x", "x=(missing)", "zone"]


def test_one_cluster_is_refused():
    with pytest.raises(TalwegError, match="'firm' has one value"):
        fit(policies().assign(firm=7), cluster="firm")
