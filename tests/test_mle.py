import numpy as np
import pytest
from scipy import optimize, stats

import jbb

CONTROL, TREATMENT = map(jbb.datasets.eczema().arm, ("control", "treatment"))


def test_worked_examples():
    separate = jbb.mle(jbb.Separate(), jbb.datasets.germination())
    assert list(separate.table["estimate"]) == [0.7, 0.75]
    control = jbb.mle(jbb.Hierarchical(), CONTROL)
    assert control.parameters["mean"] == pytest.approx(0.4425, abs=5e-5)
    assert control.parameters["concentration"] == pytest.approx(10.98, abs=5e-3)
    assert not control.on_boundary


@pytest.mark.parametrize("data", [TREATMENT, jbb.Counts([4, 5, 6, 5], 10)])
def test_a_maximum_on_the_boundary_is_reported_as_one(data):
    found = jbb.mle(jbb.Hierarchical(), data)
    assert (found.parameters["spread"], found.parameters["concentration"]) == (0, np.inf)
    assert found.parameters["mean"] == pytest.approx(data.successes.sum() / data.trials.sum())
    assert "on the boundary: spread 0" in " ".join(repr(found).split())


def test_fixed_parameters_stay_fixed_and_impossible_ones_are_refused():
    found = jbb.mle(jbb.Pooled(0.4), CONTROL).log_likelihood
    assert found == pytest.approx(stats.binom.logpmf(CONTROL.successes, CONTROL.trials, 0.4).sum())
    with pytest.raises(jbb.InputError, match="impossible"):
        jbb.mle(jbb.Hierarchical(mean=0), CONTROL)


def test_the_profile_likelihood_drops_by_half_a_chi_square_at_the_interval_ends():
    found = jbb.mle(jbb.Hierarchical(), CONTROL)

    def deviance(mean, log_total):
        a, b = np.exp(log_total) * np.array([mean, 1 - mean])
        own = stats.betabinom.logpmf(CONTROL.successes, CONTROL.trials, a, b).sum()
        return 2 * (found.log_likelihood - own)

    for end in found.table.loc["mean", ["lower", "upper"]]:
        least = optimize.minimize_scalar(lambda x, end=end: deviance(end, x), bounds=(-3, 9)).fun
        assert least == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "model", "published", "digits"),
    [
        ("saxony", jbb.Hierarchical(), {"alpha": 34.10, "beta": 31.57}, 0.01),
        ("alcohol_days", jbb.Hierarchical(), {"alpha": 0.72294, "beta": 0.58085}, 1e-5),
        ("salamanders", jbb.ZeroInflated(), {"zero_share": 1 - 0.5946, "rate": 0.2587}, 1e-4),
        ("weta", jbb.ZeroInflated(), {"zero_share": 1 - 0.6166, "rate": 0.3494}, 1e-4),
    ],
)
def test_published_estimates(real_data, name, model, published, digits):
    found = jbb.mle(model, jbb.read(real_data / f"{name}.csv"))
    assert {key: found.parameters[key] for key in published} == pytest.approx(published, abs=digits)
    if name == "saxony":
        assert found.log_likelihood == pytest.approx(-12492.87, abs=0.005)
