import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jbb
from jbb.priors.from_numpyro import to_numpyro
from jbb.priors.parsing import as_prior, parse_prior

FAMILIES = [
    (jbb.Beta(0.3, 40), stats.beta(0.3, 40)),
    (jbb.Gamma(2, 0.5), stats.gamma(2, scale=2)),
    (jbb.HalfNormal(0.5), stats.halfnorm(scale=0.5)),
    (jbb.Normal(-1, 2), stats.norm(-1, 2)),
    (jbb.LogNormal(-1, 2), stats.lognorm(2, scale=np.exp(-1))),
    (jbb.Exponential(3), stats.expon(scale=1 / 3)),
    (jbb.HalfCauchy(2), stats.halfcauchy(scale=2)),
    (jbb.Pareto(2, 1.5), stats.pareto(1.5, scale=2)),
]


@pytest.mark.parametrize(("prior", "truth"), FAMILIES, ids=lambda x: type(x).__name__)
def test_each_family_against_scipy(prior, truth):
    values = truth.ppf([0.001, 0.3, 0.999])
    np.testing.assert_allclose(prior.log_prob(values), truth.logpdf(values), atol=1e-12)
    x = prior.support.coordinate(values)
    on_coordinate = truth.logpdf(values) + prior.support.log_jacobian(x)
    np.testing.assert_allclose(prior.log_density(x), on_coordinate, atol=1e-10)
    with jax.enable_x64():
        np.testing.assert_allclose(to_numpyro(prior).log_prob(values), truth.logpdf(values), 1e-5)
    assert stats.kstest(prior.sample(np.random.default_rng(0), (2000,)), truth.cdf).pvalue > 0.001
    assert parse_prior(repr(prior)) == prior


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jbb.Beta(0, 1), "improper"),
        (lambda: jbb.HalfNormal(np.inf), "finite"),
        (lambda: jbb.Pooled(jbb.HalfNormal(1)), "rate.*wrong support"),
        (lambda: jbb.Pooled(1.5), "cannot be fixed at 1.5"),
        (lambda: jbb.Pooled(jbb.Beta([1, 2], 1)), "single numbers"),
        (lambda: jbb.Hierarchical(spread=dist.Normal(0, 1)), "spread.*wrong support"),
        (lambda: jbb.Hierarchical(spread=dist.Poisson(1)), "not a density"),
        (
            lambda: jbb.Hierarchical(
                spread=dist.ImproperUniform(dist.constraints.positive, (), ())
            ),
            "improper",
        ),
        (lambda: jbb.Hierarchical(alpha=jbb.Gamma(2, 1)), "alpha alone"),
        (lambda: jbb.Hierarchical(spread=1, concentration=1), "spread and concentration"),
        (lambda: parse_prior("__import__('os')"), "not a number|families"),
        (lambda: parse_prior("Beta(1)"), r"Beta\(alpha, beta\)"),
        (lambda: jbb.evidence(jbb.Separate(jbb.Beta([1, 2], 1)), jbb.Counts(1, 2)), "2 values"),
    ],
)
def test_wrong_priors_are_refused(make, message):
    with pytest.raises(jbb.InputError, match=message):
        make()


def test_a_heavy_tailed_numpyro_prior_is_taken_as_proper_and_shown_whole():
    model = jbb.Hierarchical(spread=dist.FoldedDistribution(dist.StudentT(3, 0, 1)))
    assert "FoldedDistribution(StudentT(df=3" in repr(model)
    assert as_prior(dist.Cauchy(0, 0.5), "effect", jbb.REAL).support[:2] == jbb.REAL[:2]


def test_a_prior_on_rate_sets_mean_and_the_reverse_unless_both_are_given():
    one, other = jbb.Beta(2, 8), jbb.Beta(3, 3)
    assert jbb.standard_models(rate=one)["hierarchical"].mean == one
    assert jbb.standard_models(mean=one)["zero_inflated"].rate == one
    both = jbb.standard_models(rate=one, mean=other)
    assert (both["pooled"].rate, both["hierarchical"].mean) == (one, other)
