"""Models of one's own beyond the quadrature's reach, against closed forms and enumeration."""

import itertools

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jbb
from jbb import xp

Y = np.array([0, 1, 7, 9, 3, 12, 2, 30, 15, 16])
N = np.array([12, 13, 14, 15, 16, 17, 18, 31, 32, 33])
DATA = jbb.Counts(Y, N)


def binomial(rate, g):
    return g.log_ways + g.successes * rate.log + g.failures * rate.log_complement


class ByRemainder(jbb.Model):
    """A rate for each remainder of the trials, in one parameter with a shape."""

    def __init__(self, count):
        super().__init__(shares=(jbb.Beta(0.5, 0.5), jbb.UNIT, count))
        self.count = count

    def rate(self, values, g):
        kind = (g.successes + g.failures) % self.count
        own = [(kind == k) * 1.0 for k in range(self.count)]
        return jbb.Value(*(sum(x[k] * own[k] for k in range(self.count)) for x in values["shares"]))

    def likelihood(self, values):
        return lambda g: binomial(self.rate(values, g), g)

    def group_rates(self, values, groups):
        rate = self.rate(values, groups)
        return jbb.Rates(rate.value, rate.complement)


def by_remainder(count, y=Y):
    """The log evidence, and the rates' posteriors."""
    a, b = (np.bincount(N % count, x, count) + 0.5 for x in (y, N - y))
    ways = np.log(special.comb(N, y)).sum()
    return ways + (special.betaln(a, b) - np.log(np.pi)).sum(), stats.beta(a, b)


def assert_within_error(result, truth):
    assert np.all(result.converged) and np.all(result.error <= 0.01)
    np.testing.assert_array_less(abs(result.log_evidence - truth), result.error)


def assert_summary(frame, truth, within):
    expected = np.array([truth.mean(), truth.std(), *truth.ppf([[0.5], [0.025], [0.975]])])
    found = frame[["mean", "sd", "median", "lower", "upper"]].to_numpy().T
    assert (abs(found - expected) / truth.std()).max() < within


def test_six_parameters_get_evidence_a_posterior_and_nuts():
    model, (log_evidence, rates) = ByRemainder(6), by_remainder(6)
    assert_within_error(jbb.evidence(model, DATA), log_evidence)
    assert jbb.evidence(model, DATA) == jbb.evidence(model, DATA)
    posterior = jbb.fit(model, DATA)
    assert_summary(posterior.summary().loc[[f"shares[{k}]" for k in range(6)]], rates, 0.02)
    assert_summary(posterior.groups(), stats.beta(*np.array(rates.args)[:, N % 6]), 0.05)
    assert posterior.draws()["shares"].mean(axis=0) == pytest.approx(rates.mean(), abs=0.01)
    tree = jbb.sample(model, DATA)
    assert tree["posterior"]["shares"].shape == (4, 1000, 6)
    assert tree["posterior"]["shares"].values.mean(axis=(0, 1)) == pytest.approx(
        rates.mean(), abs=0.01
    )
    a, b = rates.args
    assert jbb.laplace(model, DATA).mode == pytest.approx(np.log(a / b), abs=1e-6)
    assert jbb.mle(model, DATA).table["estimate"].to_numpy() == pytest.approx(
        (a - 0.5) / (a + b - 1), abs=1e-6
    )


def test_a_shape_within_the_quadrature_s_reach_has_its_accuracy():
    model, (log_evidence, rates) = ByRemainder(2), by_remainder(2)
    row = jbb.compare(DATA, model).table.iloc[0]
    assert abs(row["log_evidence"] - log_evidence) < row["error"] < 1e-6
    assert_summary(jbb.fit(model, DATA).summary().iloc[:2], rates, 1e-4)
    assert jbb.simulate(model, [N] * 3).truth["shares"].shape == (3, 2)
    with jax.enable_x64():
        found = jbb.log_joint(model, {"shares": [0.2, 0.6]}, DATA)
    expected = stats.binom.logpmf(Y, N, np.where(N % 2, 0.6, 0.2)).sum()
    assert found == pytest.approx(expected + stats.beta.logpdf([0.2, 0.6], 0.5, 0.5).sum())


def test_twelve_parameters_some_of_which_no_count_informs():
    assert_within_error(jbb.evidence(ByRemainder(12), DATA), by_remainder(12)[0])


class ThreeKinds(jbb.Model):
    """A mixture of three binomials, whose labels switch: every mode has five copies."""

    def __init__(self):
        super().__init__(
            rates=(jbb.Beta(1, 1), jbb.UNIT, 3), sizes=(jbb.Gamma(1, 1), jbb.POSITIVE, 3)
        )

    def likelihood(self, values):
        def log_probability(g):
            rates, sizes = values["rates"], values["sizes"]
            each = [sizes.log[k] + binomial(jbb.Value(*(x[k] for x in rates)), g) for k in range(3)]
            return xp.logaddexp(xp.logaddexp(*each[:2]), each[2]) - xp.log(sizes.value.sum(axis=0))

        return log_probability


@pytest.mark.parametrize("seed", range(3))
def test_the_error_holds_where_there_are_many_modes(seed):
    generator = np.random.default_rng(seed)
    y = generator.binomial(n := N[:8] * 4**seed, generator.choice([0.1, 0.5, 0.8], 8))
    members = np.array([*itertools.product(range(3), repeat=8)])[:, None] == np.arange(3)[:, None]
    logs = special.gammaln(1 + members.sum(axis=2)) + special.betaln(
        1 + members @ y, 1 + members @ (n - y)
    )
    truth = special.logsumexp(logs.sum(axis=1)) + np.log(2) - special.gammaln(11)
    truth += np.log(special.comb(n, y)).sum()
    assert_within_error(jbb.evidence(ThreeKinds(), jbb.Counts(y, n)), truth)


def test_a_model_with_no_group_rates_still_has_its_parameters_posterior():
    posterior = jbb.fit(ThreeKinds(), jbb.Counts([1], 1))
    # One success: a rate's mean is 2/3 in the third of cases that it gave it, and otherwise 1/2.
    assert posterior.summary().loc["rates[0]", "mean"] == pytest.approx(5 / 9, abs=0.005)
    with pytest.raises(jbb.InputError, match="give ThreeKinds group_rates"):
        posterior.groups()


class Funnel(jbb.Hierarchical):
    """With four more parameters that do nothing."""

    def __init__(self):
        jbb.Model.__init__(
            self,
            mean=(jbb.Beta(0.5, 0.5), jbb.UNIT),
            spread=(jbb.HalfCauchy(1), jbb.POSITIVE),
            idle=(jbb.StudentT(3), jbb.REAL, (2, 2)),
        )

    def likelihood(self, values):
        return super().likelihood(values)

    tails = jbb.Model.tails


def test_a_funnel_agrees_with_the_quadrature_also_in_a_batch():
    batch = jbb.Counts(
        [[9, 11, 4, 21], [0, 0, 0, 0], [500, 510, 490, 505]], [[15, 18, 10, 39]] * 2 + [[1000] * 4]
    )
    plain = jbb.Hierarchical(jbb.Beta(0.5, 0.5), jbb.HalfCauchy(1))
    assert_within_error(jbb.evidence(Funnel(), batch), jbb.evidence(plain, batch).log_evidence)
    found, exact = (jbb.fit(model, batch[0]) for model in (Funnel(), plain))
    for one, other in (
        (found.groups(), exact.groups()),
        (found.summary()[:1], exact.summary()[:1]),
    ):
        assert (one - other).abs().div(other["sd"], axis=0).max(axis=None) < 0.02
    ranks = (jbb.rank(posterior).table["probability_best"] for posterior in (found, exact))
    np.testing.assert_allclose(*ranks, atol=0.015)
    loo = (jbb.compare(batch[0], model).table["loo"].item() for model in (Funnel(), plain))
    np.testing.assert_allclose(*loo, atol=0.02)


def test_limits():
    with pytest.raises(jbb.InputError, match="1,000 parameters; the limit is 128"):
        ByRemainder(1000)
    with jax.enable_x64(), pytest.raises(jbb.InputError, match="6 free .* the limit is 5"):
        jbb.log_evidence(ByRemainder(6), DATA)


class LogitNormal(jbb.Model):
    """A group's rate is no Beta, so it is given by its density."""

    def __init__(self):
        super().__init__(centre=(jbb.Normal(0, 2), jbb.REAL), spread=(0.8, jbb.POSITIVE))

    def likelihood(self, values):
        z, weights = np.polynomial.hermite_e.hermegauss(80)
        x = values["centre"].value[..., None] + values["spread"].value[..., None] * z

        def log_probability(g):
            own = jbb.Groups(*(column[..., None] for column in g))
            return xp.log(
                xp.exp(binomial(jbb.Value.of_log_odds(x), own)) @ weights / weights.sum() + 1e-300
            )

        return log_probability

    def group_rates(self, values, groups):
        centre, spread = values["centre"].value, values["spread"].value

        def log_density(x):
            return binomial(jbb.Value.of_log_odds(x), groups) - 0.5 * ((x - centre) / spread) ** 2

        return jbb.RateDensity(log_density, centre, spread)


def test_a_group_s_rate_may_have_any_distribution():
    y, n = np.array([0, 5, 9]), np.array([8, 10, 10])
    x, centre = np.linspace(-12, 12, 2401), np.linspace(-7, 7, 281)[:, None]
    joint = stats.norm.pdf(x, centre, 0.8) * stats.binom.pmf(
        y[:, None, None], n[:, None, None], special.expit(x)
    )
    each = joint.sum(axis=2)
    weights = stats.norm.pdf(centre[:, 0], 0, 2) * each.prod(axis=0)
    densities = np.einsum("gc,gcx->gx", weights / weights.sum() / each, joint)
    posterior = jbb.fit(LogitNormal(), jbb.Counts(y, n))
    groups = posterior.groups()
    assert groups["mean"].to_numpy() == pytest.approx(densities @ special.expit(x), abs=1e-6)
    for below, upper in zip(
        integrate.cumulative_simpson(densities, initial=0), groups["upper"], strict=True
    ):
        assert np.interp(special.logit(upper), x, below) == pytest.approx(0.975, abs=1e-5)
    assert stats.kstest(posterior.draws()["group_rate"][:, 0], posterior.rate(1).cdf).pvalue > 0.001
    assert jbb.rank(posterior).probability_best[3] > 0.8
    assert posterior.check().frequencies["expected"].sum() == pytest.approx(3)
