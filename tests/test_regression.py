"""Regressions against brute-force integrals, an exact reference, and other programs' estimates."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.polynomial.hermite_e import hermegauss
from scipy import stats
from scipy.special import expit, logit, logsumexp

import jbb
from jbb import Regression
from jbb.inference.importance import ImportanceSampling
from jbb.inference.problem import Problem

DOSE = np.array([0.0, 5, 10, 20, 40, 60])
DOSED = jbb.Counts([2, 5, 4, 9, 15, 14], [20, 22, 18, 20, 21, 16], covariates={"dose": DOSE})
INNER = {"pooled": jbb.Pooled, "hierarchical": jbb.Hierarchical, "logit_normal": jbb.LogitNormal}
NODES, WEIGHTS = hermegauss(60)


def standardised(x):
    return (x - x.mean()) / (2 * np.std(x))


def log_jeffreys(log_odds):
    return -np.logaddexp(log_odds / 2, -log_odds / 2) - np.log(np.pi)


def log_evidence(posterior):
    return jbb.evidence(posterior.model, posterior.data).log_evidence


def herds(seed=0):
    generator = np.random.default_rng(seed)
    herd, period = np.divmod(np.arange(24), 3)
    frame = pd.DataFrame({"herd": [f"h{k}" for k in herd], "period": [f"p{k}" for k in period]})
    frame = frame.assign(weight=generator.normal(500, 40, 24), n=generator.integers(5, 30, 24))
    rates = expit(generator.normal(-1, 0.7, 8)[herd] - 0.5 * period)
    return frame.assign(y=generator.binomial(frame["n"], rates))


def counts(frame):
    return jbb.Counts(frame["y"], frame["n"], covariates=frame.drop(columns=["y", "n"]))


def from_file(path):
    frame = pd.read_csv(path)
    return jbb.Counts(frame.pop("successes"), frame.pop("trials"), covariates=frame)


@pytest.mark.parametrize("inner", INNER.values())
def test_the_formula_1_is_the_inner_model(inner):
    own, plain = (jbb.evidence(m, DOSED) for m in (Regression("1", inner()), inner()))
    assert own.log_evidence == pytest.approx(plain.log_evidence, abs=2e-6)


def test_the_logit_normal_model_against_a_grid():
    centre, spread = np.arange(-8, 8, 0.1)[:, None], np.arange(0.03, 6, 0.06)
    theta = np.arange(-15, 15, 0.025)
    each = stats.binom.pmf(DOSED.successes, DOSED.trials, expit(theta)[:, None])
    normals = (np.exp(-0.5 * ((theta - centre) / s) ** 2) / s / (2 * np.pi) ** 0.5 for s in spread)
    logs = np.transpose([np.log(0.025 * own @ each + 1e-300).sum(axis=1) for own in normals])
    logs += log_jeffreys(centre) + stats.halfnorm.logpdf(spread)
    posterior, weights = jbb.fit(jbb.LogitNormal(), DOSED), np.exp(logs - logsumexp(logs))
    exact = logsumexp(logs) + np.log(0.1 * 0.06)
    assert log_evidence(posterior) == pytest.approx(exact, abs=2e-6)
    assert posterior["rate"].mean == pytest.approx((weights * expit(centre)).sum(), abs=1e-6)


@pytest.mark.parametrize(
    "successes", [DOSED.successes, [0, 0, 0, 20, 21, 16], [0, 0, 0, 0, 1, 0]], ids=str
)
def test_a_slope_against_a_grid_with_separation_and_rare_events(successes):
    data = jbb.Counts(successes, DOSED.trials, covariates={"dose": DOSE})
    u = np.linspace(-9, 9, 1201)
    slope, centre = np.sinh(u), np.sinh(u[250:-250, None] + 0 * u) + 0.05 * np.sinh(u)
    logs = log_jeffreys(centre) + stats.t.logpdf(slope, 3)
    logs += np.log(np.cosh(u) * np.cosh(u[250:-250, None]))
    for y, n, x in zip(data.successes, data.trials, standardised(DOSE), strict=True):
        odds = centre + slope * x
        ways = stats.binom.logpmf(y, n, 0.5) + n * np.log(2)
        logs += ways + y * odds - n * np.logaddexp(0, odds)
    posterior = jbb.fit(Regression("dose", jbb.Pooled()), data)
    exact, weights = logsumexp(logs) + 2 * np.log(0.015), np.exp(logs - logsumexp(logs))
    assert log_evidence(posterior) == pytest.approx(exact, abs=2e-6)
    dose = posterior["dose"]
    assert dose.mean == pytest.approx((weights * slope).sum() / (2 * DOSE.std()), rel=1e-4)
    at_30 = expit(centre + slope * (30 - DOSE.mean()) / (2 * DOSE.std()))
    assert posterior.at(dose=30).mean == pytest.approx((weights * at_30).sum(), rel=1e-4)


def test_a_random_intercept_against_a_grid():
    frame, centre = herds(), np.arange(-4.5, 1.5, 0.06)[:, None, None]
    slope, x = np.arange(-2, 2, 0.08)[:, None], standardised(frame["weight"])
    logs = (log_jeffreys(centre) + stats.t.logpdf(slope, 3))[..., 0]
    for _, rows in frame.assign(x=x).groupby("herd"):
        own = sum(
            stats.binom.logpmf(row.y, row.n, expit(centre + slope * row.x + 0.5 * NODES))
            for row in rows.itertuples()
        )
        logs = logs + logsumexp(own, -1, WEIGHTS / WEIGHTS.sum())
    model = Regression("weight", jbb.LogitNormal(spread=0.5), clusters="herd")
    found = jbb.evidence(model, counts(frame)).log_evidence
    assert found == pytest.approx(logsumexp(logs) + np.log(0.06 * 0.08), abs=2e-6)


def test_clusters_of_one_row_are_the_logit_normal_model():
    data = counts(herds().assign(row=np.arange(24)))
    own, plain = (
        jbb.fit(Regression("weight", jbb.LogitNormal(0.25), clusters=c), data)
        for c in ("row", None)
    )
    assert log_evidence(own) == pytest.approx(log_evidence(plain), abs=2e-6)
    np.testing.assert_allclose(own.groups()["mean"], plain.groups()["mean"], atol=1e-4)


@pytest.mark.parametrize(
    ("levels", "centre", "separated"),
    [(4, 0, False), (5, -5, False), (7, 0, True), (31, -1, False)],
)
def test_the_error_does_not_understate(levels, centre, separated):
    generator, level = np.random.default_rng(levels), np.arange(2 * levels) % levels
    trials = generator.integers(1, 60, 2 * levels)
    rates = expit(generator.normal(centre, 1, levels))
    rates[:2] = (0, 1) if separated else rates[:2]
    successes = generator.binomial(trials, rates[level])
    data = jbb.Counts(successes, trials, covariates={"level": level})
    found = jbb.evidence(Regression("C(level)", jbb.Pooled()), data)
    exact = reference.one_factor_evidence(successes, trials, level)
    assert abs(found.log_evidence - exact) <= found.error <= 0.01


def test_posteriors_are_calibrated():
    """The true coefficients' posterior probabilities are uniform, over draws from the prior."""
    generator, columns = np.random.default_rng(0), np.random.default_rng(1).normal(size=(3, 12))
    scaled, places = np.array([*map(standardised, columns)]), []
    for _ in range(40):
        b = generator.standard_t(3, 3)
        y = generator.binomial(60, expit(logit(generator.beta(4, 4)) + b @ scaled))
        data = jbb.Counts(y, 60, covariates=dict(zip("abc", columns, strict=True)))
        posterior = jbb.fit(Regression("a + b + c", jbb.Pooled(jbb.Beta(4, 4))), data)
        true = b / (2 * columns.std(axis=1))
        places += [posterior[name].cdf(own) for name, own in zip("abc", true, strict=True)]
    assert stats.kstest(places, "uniform").pvalue > 0.05


def test_units_and_the_order_of_levels_and_rows_change_nothing():
    frame, model = herds(), Regression("period + weight")
    other = frame.assign(weight=2.2 * frame["weight"] - 700).sample(frac=1, random_state=0)
    other = other.replace({"period": {"p0": "z"}})
    first, second = (jbb.fit(model, counts(own)) for own in (frame, other))
    gap = log_evidence(first) - log_evidence(second)
    assert abs(gap) < 0.01
    for own, changed, factor in [("weight", "weight", 2.2), ("period[p1]", "period[z]", -1)]:
        assert first[own].mean == pytest.approx(
            factor * second[changed].mean, abs=0.02 * first[own].sd
        )


def test_an_offset_moves_the_intercept():
    data = counts(herds().assign(risk=0.7))
    plain, moved = (
        jbb.mle(Regression(formula, jbb.Pooled()), data).parameters
        for formula in ("weight", "weight + offset(risk)")
    )
    assert moved["intercept"] == pytest.approx(plain["intercept"] - 0.7, abs=1e-4)
    assert moved["weight"] == pytest.approx(plain["weight"], abs=1e-7)


def test_the_maximum_likelihood_of_a_factor_is_in_closed_form():
    totals = herds().groupby("period")[["y", "n"]].sum()
    odds = logit(totals["y"] / totals["n"])
    found = jbb.mle(Regression("C(period, 'p1')", jbb.Pooled()), counts(herds())).parameters
    assert found["C(period, 'p1')[p2]"] == pytest.approx(odds["p2"] - odds["p1"], abs=1e-5)
    assert found["intercept"] == pytest.approx(odds["p1"], abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        Regression("weight", jbb.Hierarchical(spread=0.5)),
        Regression("weight", jbb.LogitNormal(spread=0.6), clusters="herd"),
        jbb.ZeroInflated(Regression("weight", jbb.Pooled())),
    ],
    ids=lambda model: model.name,
)
def test_leaving_one_out_is_a_ratio_of_evidences(model):
    """The covariate is at its mean in the group that is left out, and scaled to the same prior."""
    frame = herds().iloc[:9].assign(weight=[0.0, -1, 1, 2, -2, 1, -1, 3, -3])
    frame.loc[3, "y"] = 0
    whole, rest = counts(frame), counts(frame.iloc[1:])
    narrower = model.with_priors(coefficients=jbb.StudentT(3, 0, (9 / 8) ** 0.5))
    exact = jbb.evidence(model, whole).log_evidence - jbb.evidence(narrower, rest).log_evidence
    assert jbb.compare(whole, {"m": model}).pointwise["m"].iloc[0] == pytest.approx(exact, abs=1e-4)


def test_a_batch_shares_its_design():
    batch = jbb.simulate(Regression("dose"), np.full((3, 6), 30), 0, covariates={"dose": DOSE})
    model = Regression("dose", jbb.Pooled())
    each = [jbb.fit(model, batch[k]).at(dose=15).median for k in range(3)]
    np.testing.assert_allclose(jbb.fit(model, batch).at(dose=15).median, each, rtol=1e-6)


def test_the_gradient_in_a_prior_is_that_of_the_evidence():
    def model(scale):
        return Regression("dose", jbb.Pooled(), jbb.StudentT(3, 0, scale))

    with jax.enable_x64():
        slope = jax.grad(lambda scale: jbb.log_evidence(model(scale), DOSED))(1.0)
    above, below = (jbb.evidence(model(s), DOSED).log_evidence for s in (1.001, 0.999))
    assert float(slope) == pytest.approx((above - below) / 0.002, abs=1e-4)


def test_a_random_intercept_is_differentiable():
    model, data = Regression("weight", clusters="herd"), counts(herds())

    def log_likelihood(slope):
        return jbb.log_likelihood(model, {"rate": 0.2, "spread": 0.7, "weight": slope}, data)

    with jax.enable_x64():
        value_and_slope = jax.jit(jax.value_and_grad(log_likelihood))
        (above, _), (_, slope), (below, _) = map(value_and_slope, (0.01001, 0.01, 0.00999))
        assert float(slope) == pytest.approx(float(above - below) / 2e-5, rel=1e-5)


def test_nuts_agrees():
    model, data = Regression("period + weight", jbb.Pooled()), counts(herds())
    drawn, posterior = jbb.sample(model, data)["posterior"], jbb.fit(model, data)
    for name in ("period[p2]", "weight"):
        own = posterior[name]
        assert float(drawn[name].mean()) == pytest.approx(own.mean, abs=0.08 * own.sd)
        assert float(drawn[name].std()) == pytest.approx(own.sd, rel=0.06)


def test_levels_are_contrasted_under_their_joint_posterior():
    posterior = jbb.fit(Regression("period", jbb.Pooled()), counts(herds()))
    rates, draws = posterior.rates_by("period"), posterior.draws(40_000)
    first = expit(draws["intercept"] + draws["period[p1]"])
    gap = first - expit(draws["intercept"] + draws["period[p2]"])
    result = jbb.contrast(rates["p1"], rates["p2"])
    assert rates["p1"].mean == pytest.approx(first.mean(), abs=1e-3)
    np.testing.assert_allclose(
        result.table[["probability_best", "expected_loss"]].T,
        [[np.mean(gap > 0), np.mean(gap < 0)], np.maximum([-gap, gap], 0).mean(axis=1)],
        rtol=0.06,
    )


def test_an_average_rate_is_over_the_rows_and_the_groups_own_deviations():
    x, z = np.random.default_rng(0).normal(size=(2, 40))
    data = jbb.Counts(np.rint(30 * expit(x - z)), 30, covariates={"x": x, "z": z})
    posterior = jbb.fit(Regression("x + z", jbb.LogitNormal(0.5, 0.8)), data)
    draws = posterior.draws(4000)
    odds = draws["intercept"][:, None] + np.outer(draws["x"], x) + np.outer(draws["z"], z)
    exact = (expit(odds[..., None] + 0.8 * NODES) @ WEIGHTS).mean() / WEIGHTS.sum()
    assert posterior.overall_rate.mean == pytest.approx(exact, abs=3e-4)


def test_the_rates_of_many_groups_need_few_nodes(monkeypatch):
    generator = np.random.default_rng(0)
    x, trials = generator.normal(size=400), generator.integers(1, 300, 400)
    successes = generator.binomial(trials, expit(x + generator.normal(size=400)))
    posterior = jbb.fit(Regression("x"), jbb.Counts(successes, trials, covariates={"x": x}))
    few = posterior.groups(first=8).loc[:, "mean":]
    monkeypatch.setattr("jbb.inference.group_marginals._SLIGHT", 0)
    every = posterior.groups(first=8).loc[:, "mean":]
    assert 0 < (few - every).abs().div(every["sd"], axis=0).max(axis=None) < 1e-4


def test_terms_are_tested_against_the_model_without_them():
    result = jbb.compare_terms("dose", DOSED)
    full, without, pooled = (
        jbb.evidence(m, DOSED).log_evidence
        for m in (Regression("dose"), jbb.Hierarchical(), Regression("dose", jbb.Pooled()))
    )
    np.testing.assert_allclose(
        result.terms["log_bayes_factor"], [full - without, full - pooled], atol=1e-5
    )
    assert result.answers["dose"] == "yes" and result.answers["variation"] != "yes"


def test_a_moderator_with_large_counts_is_the_normal_meta_regression():
    generator, x = np.random.default_rng(0), np.arange(8.0)
    trials, control = 10**6, np.full(8, 400_000)
    treated = generator.binomial(trials, expit(logit(0.4) + generator.normal(0.1 * x, 0.1)))
    raw = logit(treated / trials) - logit(0.4)
    arms = [jbb.Counts(y, trials, covariates={"x": x}) for y in (treated, control)]
    priors = {"log_odds_ratio": jbb.Normal(0, 1), "spread": 0.1, "coefficients": jbb.Normal(0, 1)}
    result = jbb.effect(*arms, moderators="x", priors=priors)
    variances = 0.1**2 + sum(1 / cell for y in (treated, control) for cell in (y, trials - y))
    columns = np.column_stack([np.ones(8), standardised(x)])
    weighted = columns.T / variances
    slope = np.linalg.solve(weighted @ columns + np.eye(2), weighted @ raw)[1] / (2 * x.std())
    assert result.summary().loc["x", "log_mean"] == pytest.approx(slope, rel=1e-4)
    with_it, without = (
        stats.multivariate_normal.logpdf(raw, cov=np.diag(variances) + own @ own.T)
        for own in (columns, columns[:, :1])
    )
    found = result.moderators.loc["x", "log_bayes_factor"]
    assert found == pytest.approx(with_it - without, abs=2e-3)


def changed(**columns):
    return counts(herds().assign(**columns))


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("wieght", changed(), "no covariate 'wieght'; they are 'herd', 'period'"),
        ("x", changed(x=[1, 2, np.nan] * 8), r"group 3: 'x' is missing \(and 7 more"),
        ("x", changed(x=["a", None, "b"] * 8), "group 2: 'x' is missing"),
        ("x", changed(x=4), "'x' is 4 in every group"),
        ("x", changed(x="a"), "'x' has just one level, 'a'"),
        ("weight + x", changed(x=lambda f: f.weight / 2), "'x' is collinear.*from 'weight'"),
        ("log(x)", changed(x=np.arange(24)), "group 1: log.x. is not finite where x is 0"),
        ("herd * period + weight", changed(), "more than the 24 groups"),
        ("weight + weight:period", changed(), "without period, the term weight:period"),
        ("weight^2", changed(), r"is written I\(dose"),
        ("x", changed(x=pd.date_range("2024-01-01", periods=24)), "'x' holds dates"),
        ("weight +", changed(), "formula"),
        ("I(__import__('os').getpid() * weight)", changed(), "cannot compute|no covariate"),
        ("C(x)", jbb.Counts(np.ones(300), 2, covariates={"x": range(300)}), "limit is 100"),
    ],
)
def test_a_bad_design_is_refused_with_its_cause(formula, data, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.evidence(Regression(formula), data)


def test_a_new_level_is_refused():
    posterior = jbb.fit(Regression("period", jbb.Pooled()), counts(herds()))
    with pytest.raises(jbb.InputError, match="'p9' is a new level of 'period'"):
        posterior.at(period="p9")


def test_a_spline_names_its_range_and_a_truth_value_has_its_spellings():
    posterior = jbb.fit(Regression("bs(dose, df=3)", jbb.Pooled()), DOSED)
    with pytest.raises(jbb.InputError, match="defined only from 0 to 60"):
        posterior.at(dose=61)
    posterior = jbb.fit(Regression("x", jbb.Pooled()), changed(x=[True, False] * 12))
    assert len({posterior.at(x=own).mean for own in (True, "true", 1)}) == 1


def test_a_formula_that_leaves_the_spread_nothing_to_go_on():
    """Far from the mode, the slope has a peak for each group."""
    data = jbb.Counts([100, 200], 1000, covariates={"x": [0, 1]})
    found = jbb.evidence(Regression("x"), data)
    drawn = ImportanceSampling().evidence(Problem.of(Regression("x"), data, "evidence"))
    assert found.error < 1e-6 and abs(found.log_evidence - drawn.log_evidence[0]) < drawn.error[0]


def test_names_and_cells_are_never_evaluated():
    frame = herds().rename(columns={"weight": "exit(1)"}).replace({"p0": "{1 / 0}"})
    found, plain = (
        jbb.evidence(Regression(formula, jbb.Pooled()), counts(own))
        for formula, own in [("period + `exit(1)`", frame), ("period + weight", herds())]
    )
    assert found.log_evidence == pytest.approx(plain.log_evidence, abs=found.error + plain.error)


def test_the_stored_integrals(real_data):
    for case in json.loads((real_data.parent / "reference" / "regression.json").read_text()):
        model = Regression(case["formula"], INNER[case["model"]](), clusters=case["clusters"])
        posterior = jbb.fit(model, from_file(real_data / case["file"]))
        assert log_evidence(posterior) == pytest.approx(case["log_evidence"], abs=0.004)
        for name, (mean, sd) in case["mean_and_sd"].items():
            found = posterior[name]
            assert (found.mean, found.sd) == pytest.approx((mean, sd), abs=0.02 * sd)


def test_the_maxima_of_glmmtmb(real_data):
    result = jbb.mle(Regression("seed * root"), from_file(real_data / "covariates/crowder.csv"))
    assert result.log_likelihood == pytest.approx(-53.76676, abs=1e-5)
    assert result.parameters["concentration"] == pytest.approx(79.90, abs=0.01)
    assert result.parameters["seed[O75]:root[cucumber]"] == pytest.approx(0.7979, abs=1e-4)
