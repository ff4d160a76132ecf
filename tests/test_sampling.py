import arviz_stats
import jax
import known
import numpy as np
import pytest
from numpyro.infer.util import log_density

import jbb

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
