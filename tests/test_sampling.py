import arviz_stats
import jax
import known
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import optimize, stats

import jbb
from jbb.inference.nuts import diagnose

CONTROL = jbb.datasets.eczema().arm("control")
MODELS = jbb.standard_models()


def assert_agrees_with_quadrature(model, data):
    tree, posterior = jbb.sample(model, data, seed=1), jbb.fit(model, data)
    assert tree.attrs["divergences"] == 0
    exact = {name: posterior[name] for name in model.free}
    if not model.rates_per_group:
        exact["group_rate"] = posterior.rates
    for name, distribution in exact.items():
        for level in (0.1, 0.5, 0.9):
            quantile = distribution.quantile(level)
            below = (tree["posterior"][name].values <= quantile).mean(axis=(0, 1))
            error = 0.5 / np.sqrt(tree.attrs["effective_sample_size"])
            assert below == pytest.approx(distribution.cdf(quantile), abs=4 * error), name
    return tree


@pytest.mark.parametrize("name", MODELS)
def test_every_model_on_eczema(name):
    tree = assert_agrees_with_quadrature(MODELS[name], CONTROL)
    assert set(tree.children) == {"posterior", "sample_stats", "log_likelihood", "observed_data"}


@pytest.mark.parametrize(
    "name",
    ["tiny beside huge", "two modes in dispersion", "a billion trials, one rate", "near one"],
)
def test_hard_inputs(name):
    assert_agrees_with_quadrature(jbb.Hierarchical(), known.counts(name))


def test_arviz_reads_the_tree():
    data = jbb.datasets.eczema().arm("treatment")
    tree = jbb.sample(jbb.Hierarchical(), data)
    mean = float(arviz_stats.summary(tree, var_names=["mean"]).loc["mean", "mean"])
    assert mean == pytest.approx(0.751, abs=0.005)
    exact = jbb.compare(data, "hierarchical").table.loc["hierarchical", "loo"]
    assert arviz_stats.loo(tree).elpd == pytest.approx(exact, abs=0.3)


def test_a_seed_repeats_and_too_few_draws_warn():
    with pytest.warns(jbb.ConvergenceWarning, match="raise draws"):
        trees = [jbb.sample(jbb.Hierarchical(), CONTROL, seed, draws=20) for seed in (5, 5, 6)]
    first, again, other = (tree["posterior"]["group_rate"].values for tree in trees)
    assert (first == again).all()
    assert (first != other).all()


def test_the_numpyro_program_has_the_same_joint_density():
    model, point = MODELS["zero_inflated"], {"rate": 0.5, "zero_share": 0.2}
    with jax.enable_x64():
        found, _ = log_density(jbb.numpyro_model(model, CONTROL), (), {}, point)
        assert found == pytest.approx(float(jbb.log_joint(model, point, CONTROL)), abs=1e-9)


def test_diagnostics_see_a_narrow_chain_and_a_common_drift():
    noise = np.random.default_rng(0).normal(size=(4, 1000))
    narrow, drifting = noise * [[1 / 3], [1], [1], [1]], noise + np.linspace(0, 1.25, 1000)
    assert diagnose(narrow)[0] == pytest.approx(1.13, abs=0.02)
    assert diagnose(drifting)[1] < 150
    for draws in (narrow, drifting, noise.round()):
        np.testing.assert_allclose(
            diagnose(draws), [arviz_stats.rhat(draws), arviz_stats.ess(draws)]
        )
    assert diagnose(noise[:1])[0] < 1.01 < diagnose(drifting[:1])[0]


def test_arviz_scores_groups_whose_likelihood_is_the_same_in_every_draw():
    scores = arviz_stats.loo(jbb.sample(jbb.Separate(), CONTROL), pointwise=True)
    exact = stats.betabinom.logpmf(CONTROL.successes, CONTROL.trials, 0.5, 0.5)
    assert scores.elpd_i.values == pytest.approx(exact, abs=1e-8)
    assert not scores.warning
    padded = jbb.Counts([*CONTROL.successes, 0], [*CONTROL.trials, 0])
    scores = arviz_stats.loo(jbb.sample(jbb.Hierarchical(), padded), pointwise=True)
    assert scores.elpd_i.values[-1] == pytest.approx(0, abs=1e-8)


def test_a_numpyro_program_can_use_several_models():
    model, treated = jbb.Pooled(), jbb.datasets.eczema().arm("treatment")
    first = jbb.numpyro_model(model, CONTROL)

    def program():
        first(), jbb.numpyro_model(model, treated)(), first()
        with handlers.scope(prefix="a"):
            first(), first()

    point = {"rate": 0.5, "rate_2": 0.7, "rate_3": 0.4, "a/rate": 0.3, "a/rate_2": 0.2}
    with jax.enable_x64():
        each = [
            jbb.log_joint(model, {"rate": rate}, treated if name == "rate_2" else CONTROL)
            for name, rate in point.items()
        ]
        for _ in range(2):
            found, _ = log_density(program, (), {}, point)
            assert found == pytest.approx(float(sum(each)), abs=1e-9)


@pytest.mark.parametrize("size", [{"draws": 10**9}, {"warmup": 10**9}, {"chains": 2000}])
def test_too_long_a_run_is_refused(size):
    with pytest.raises(jbb.InputError, match="the limits are 1,000 chains and 10,000,000"):
        jbb.sample(jbb.Hierarchical(), CONTROL, **size)


def test_many_groups_give_the_modes_and_draws_of_their_own_likelihood():
    trials = np.random.default_rng(0).integers(3, 3000, 400)
    model, data = jbb.Hierarchical(), jbb.simulate(jbb.Hierarchical(0.07, 0.4), trials)

    def loss(point):
        return -stats.betabinom.logpmf(data.successes, trials, *np.exp(point)).sum()

    best = optimize.minimize(loss, [2.0, 4.0], method="Nelder-Mead", options={"xatol": 1e-7})
    maximum = jbb.mle(model, data)
    assert maximum.log_likelihood == pytest.approx(-best.fun, abs=1e-7)
    assert maximum.parameters["alpha"] == pytest.approx(np.exp(best.x[0]), rel=1e-5)
    evidence = jbb.evidence(model, data).log_evidence
    assert jbb.laplace(model, data).log_evidence == pytest.approx(evidence, abs=0.01)
    exact, draws = jbb.fit(model, data)["spread"], jbb.sample(model, data)["posterior"]["spread"]
    assert draws.values.mean() == pytest.approx(exact.mean, abs=0.1 * exact.sd)
