"""The calls for a user's own JAX code: their derivatives, and the transformations they pass."""

import re

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import reference
from scipy import integrate, special, stats

import jbb
from jbb.data.tables import Table
from jbb.learning.gradients import evaluate

# All of one shape, so that each model compiles once.
ORDINARY = ([9, 11, 4, 0], [15, 18, 10, 10])
EDGES = [
    ([0, 0, 0, 0], [10, 20, 5000, 0]),
    ([7, 7, 0, 0], [7, 7, 0, 0]),
    ([1, 3, 0, 0], [10**5, 10**5, 0, 0]),
    ([200, 10**7, 0, 0], [2000, 2 * 10**7, 0, 0]),
]
gradient = jax.jit(jax.grad(jbb.log_evidence))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def flat(tree):
    return np.array(jax.tree.leaves(tree))


def slopes(function, point, step=1e-4):
    """Central differences in each number."""
    point = np.array(point, float)
    shifts = np.diag(step * point)
    return [(function(*point + h) - function(*point - h)) / (2 * h.sum()) for h in shifts]


def assert_gradient(model, counts, expected, host=True):
    """By both routes: the traceable one, and the one that `tune` takes."""
    data = jbb.Counts(*counts)
    assert flat(gradient(model, data)) == pytest.approx(expected, abs=1e-5)
    if host:
        assert evaluate(model, Table.of(data)).gradient[:, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("counts", [ORDINARY, *EDGES])
@pytest.mark.parametrize("shapes", [(0.5, 0.5), (1, 1), (300, 1e6)])
def test_closed_forms(counts, shapes):
    y, n = map(np.array, counts)

    def score(y, n, a, b):
        common = special.digamma(a + b) - special.digamma(a + b + n)
        own = special.digamma([a + y, b + n - y]) - special.digamma([a, b])
        return own + common

    assert_gradient(jbb.Pooled(jbb.Beta(*shapes)), counts, score(y.sum(), n.sum(), *shapes))
    each = sum(score(*group, *shapes) for group in zip(y, n, strict=True))
    assert_gradient(jbb.Separate(jbb.Beta(*shapes)), counts, each)


@pytest.mark.parametrize("counts", [ORDINARY, *EDGES])
def test_the_default_model_s_gradient_is_the_mean_score(counts):
    x, u, logs = reference.hierarchical_grid(*map(np.array, counts))
    mass = np.exp(logs - reference.log_sum(logs.ravel()))
    scores = [
        *slopes(lambda a, b: reference.beta_on_logit(u, a, b), [0.5, 0.5]),
        np.exp(2 * x)[:, None] - 1,
    ]
    assert_gradient(jbb.Hierarchical(), counts, [float((mass * s).sum()) for s in scores])


@pytest.mark.parametrize("counts", [ORDINARY, *EDGES[:3]])
def test_zero_inflation(counts):
    def log_evidence(*shapes):
        return reference.pooled_evidence(*map(np.array, counts), shapes[:2], shapes[2:])

    expected = slopes(log_evidence, [0.5, 0.5, 1, 1])
    assert_gradient(jbb.ZeroInflated(), counts, expected, host=counts is ORDINARY)


@pytest.mark.parametrize(
    ("family", "point", "density"),
    [
        (jbb.Gamma, [2, 0.5], lambda shape, rate: stats.gamma(shape, scale=1 / rate)),
        (jbb.Exponential, [0.2], lambda rate: stats.expon(scale=1 / rate)),
        (jbb.HalfCauchy, [3], lambda scale: stats.halfcauchy(scale=scale)),
        (jbb.LogNormal, [1, 2], lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc))),
        (jbb.Pareto, [2, 1.5], lambda scale, shape: stats.pareto(shape, scale=scale)),
    ],
)
def test_every_family_and_a_fixed_number(family, point, density):
    y, n = map(np.array, ORDINARY)

    def log_evidence(mean, *numbers):
        prior = density(*numbers)
        start = max(prior.support()[0], 1e-12)
        x, weights = special.roots_legendre(400)
        total = start * np.exp(30 * (x + 1))
        logs = reference.beta_binomial(total * mean, total * (1 - mean), y, n).sum(axis=-1)
        return float(np.log(30 * weights * total * prior.pdf(total) @ np.exp(logs)))

    model, expected = (
        jbb.Hierarchical(0.4, concentration=family(*point)),
        slopes(log_evidence, [0.4, *point]),
    )
    assert_gradient(model, ORDINARY, expected, host=False)
    if family is jbb.Pareto:  # its end moves the nodes, which the other route treats apart
        found = evaluate(model, Table.of(jbb.Counts(y, n))).gradient[:, 0]
        assert found == pytest.approx(expected[1:], abs=1e-5)


def test_a_numpyro_prior_whose_ends_move():
    def log_evidence(low, high):
        likelihood = lambda rate: stats.binom.pmf(*ORDINARY, rate).prod()  # noqa: E731
        return np.log(integrate.quad(likelihood, low, high, epsabs=0)[0] / (high - low))

    def traced(ends):
        return jbb.log_evidence(jbb.Pooled(dist.Uniform(*ends)), jbb.Counts(*ORDINARY))

    found = jax.jit(jax.grad(traced))(np.array([0.3, 0.5]))
    assert np.asarray(found) == pytest.approx(slopes(log_evidence, [0.3, 0.5]), abs=1e-5)


def test_the_hessian_under_vmap():
    def one(point, successes):
        model = jbb.ZeroInflated(jbb.Pooled(jbb.Beta(point[0], point[1])), point[2])
        return jbb.log_evidence(model, jbb.Counts(successes, np.array(ORDINARY[1])))

    def log_evidence(y, a, b, share):
        rate, weights = special.roots_sh_jacobi(40, a + b - 1, a)
        sampled = (1 - share) * stats.binom.pmf(y, ORDINARY[1], rate[:, None])
        return np.log(weights @ (sampled + share * (y == 0)).prod(axis=1) / weights.sum())

    point, batch = np.array([2, 3, 0.2]), np.array([ORDINARY[0], [0, 2, 0, 1]])
    found = jax.jit(jax.vmap(jax.hessian(one), (None, 0)))(point, batch)
    for hessian, y in zip(np.asarray(found), batch, strict=True):

        def first(*at, y=y):
            return np.array(slopes(lambda *numbers: log_evidence(y, *numbers), at))

        assert hessian == pytest.approx(np.array(slopes(first, point)), abs=1e-4)


def test_it_lowers_for_cuda_with_no_call_to_the_host():
    data = jbb.Counts([ORDINARY[0]] * 2, ORDINARY[1])
    both = jax.jit(jax.value_and_grad(lambda model: jbb.log_evidence(model, data).sum()))
    text = jax.export.export(both, platforms=["cuda"])(jbb.Hierarchical()).mlir_module()
    assert not re.findall(r"custom_call @\w*callback", text)


def test_the_likelihood_and_the_joint_density():
    data, point = jbb.Counts(*ORDINARY), {"mean": 0.4, "spread": 0.5}
    expected = stats.betabinom.logpmf(*ORDINARY, 4 / 0.6, 4 / 0.4).sum()
    assert jbb.log_likelihood(jbb.Hierarchical(), point, data) == pytest.approx(expected)
    expected += stats.beta.logpdf(0.4, 0.5, 0.5) + stats.halfnorm.logpdf(0.5)
    assert jbb.log_joint(jbb.Hierarchical(), point, data) == pytest.approx(expected)
    with pytest.raises(jbb.InputError, match="must be a dict"):
        jbb.log_likelihood(jbb.Pooled(), 0.4, data)


def test_float64_is_asked_for():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        jbb.log_evidence(jbb.Pooled(), jbb.Counts(*ORDINARY))
