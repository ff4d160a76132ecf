"""The likelihood and its derivatives, against mpmath."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jbb
from jbb.numerics import special

mp.mp.dps = 120


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def exact(log_odds, log_concentration, y, n):
    total = mp.exp(log_concentration)
    a, b = total / (1 + mp.exp(-log_odds)), total / (1 + mp.exp(log_odds))
    rising = sum(
        sign * (mp.loggamma(start + count) - mp.loggamma(start))
        for sign, start, count in ((1, a, y), (1, b, n - y), (-1, total, n))
    )
    return mp.log(mp.binomial(n, y)) + rising


def on_coordinates(x, y, n):
    point = {"mean": jax.nn.sigmoid(x[0]), "concentration": jnp.exp(x[1])}
    return jbb.log_likelihood(jbb.Hierarchical(), point, jbb.Counts(y, n))


@jax.jit
def derivatives(x, y, n):
    functions = (on_coordinates, jax.grad(on_coordinates), jax.hessian(on_coordinates))
    return [function(x, y, n) for function in functions]


@pytest.mark.parametrize(
    ("y", "n"),
    [(0, 0), (0, 1), (1, 1), (3, 11), (0, 5000), (3849, 5 * 10**6), (4 * 10**11, 10**12)],
)
@pytest.mark.parametrize("log_odds", [-16.0, 0.0, 2.0])
def test_value_gradient_and_hessian_from_tiny_concentration_to_the_binomial(log_odds, y, n):
    for log_concentration in (-13.8, 0.0, np.log(4), 7.0, 28.0, 60.0):
        point = (log_odds, log_concentration)
        value, gradient, hessian = derivatives(jnp.array(point), y, n)
        found = {(0, 0): value, (1, 0): gradient[0], (0, 1): gradient[1]}
        found |= {(2, 0): hessian[0, 0], (1, 1): hessian[0, 1], (0, 2): hessian[1, 1]}
        for order, number in found.items():
            truth = float(mp.diff(lambda u, v: exact(u, v, y, n), point, order, h=mp.mpf(1e-20)))
            assert number == pytest.approx(truth, rel=1e-11, abs=1e-10 + 2e-14 * n), (point, order)


def test_inputs_that_other_tools_get_wrong():
    def hierarchical(y, n, **point):
        return jbb.log_likelihood(jbb.Hierarchical(), point, jbb.Counts(y, n))

    assert hierarchical(500, 1000, alpha=5e18, beta=5e18) == pytest.approx(-3.679919, abs=1e-6)
    assert hierarchical(5, 10, mean=0.5, spread=0.0) == pytest.approx(-1.402043, abs=1e-6)
    own = jbb.log_likelihood(jbb.Pooled(), {"rate": 3849 / 5e6}, jbb.Counts(3849, 5e6))
    assert own == pytest.approx(stats.binom.logpmf(3849, 5e6, 3849 / 5e6), abs=1e-8)


def test_zero_inflation_at_a_share_of_zero_does_not_underflow():
    data, model = jbb.Counts([0, 3], [10**6, 10]), jbb.ZeroInflated()
    found = jbb.log_likelihood(model, {"rate": 0.3, "zero_share": 0.0}, data)
    assert found == pytest.approx(stats.binom.logpmf([0, 3], [10**6, 10], 0.3).sum(), rel=1e-13)


def test_log_joint_adds_the_priors_and_weights_by_frequency():
    data = jbb.datasets.drinkers()
    model = jbb.ZeroInflated(jbb.Hierarchical(alpha=jbb.Gamma(2, 0.5), beta=dist.Weibull(3, 2)))
    each = 0.8 * stats.betabinom.pmf(data.successes, 7, 2, 3) + 0.2 * (data.successes == 0)
    priors = stats.gamma.logpdf(2, 2, scale=2) + stats.weibull_min.logpdf(3, 2, scale=3)
    point = {"alpha": 2.0, "beta": 3.0, "zero_share": 0.2}
    truth = np.log(each) @ data.frequency + priors
    assert jbb.log_joint(model, point, data) == pytest.approx(truth, abs=1e-9)
    assert jbb.log_joint(model, point | {"zero_share": 1.2}, data) == -np.inf


def test_traceable_calls_say_how_to_switch_float64_on():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        jbb.log_likelihood(jbb.Pooled(), {"rate": 0.5}, jbb.Counts(1, 2))


FAST = {name: jax.jit(getattr(special, name)) for name in ("log", "log1p", "exp", "log_beta")}


@given(st.floats(-690, 690))
def test_vectorised_logarithms_and_exponential(x):
    for name, argument in (("exp", x), ("log", np.exp(x)), ("log1p", np.exp(x))):
        truth = float(getattr(mp, name)(argument))
        assert FAST[name](argument) == pytest.approx(truth, rel=1e-15, abs=0)


@given(st.floats(-20, 28), st.floats(-20, 28))
def test_log_beta(log_a, log_b):
    a, b = np.exp([log_a, log_b])
    truth = float(mp.log(mp.beta(a, b)))
    assert FAST["log_beta"](a, b) == pytest.approx(truth, rel=1e-14, abs=1e-13)
