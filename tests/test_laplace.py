import numpy as np
import pytest
from scipy import differentiate, special, stats

import jbb


def test_mode_and_hessian_where_alpha_equals_beta():
    y, n = np.array([2, 8, 5, 3, 7]), 10

    def log_joint(x):
        mean, spread = special.expit(x[0]), np.exp(x[1])
        a, b = (1 / (spread**2 * share)[..., None] for share in (1 - mean, mean))
        priors = stats.beta.logpdf(mean, 0.5, 0.5) + stats.halfnorm.logpdf(spread)
        jacobian = np.log(mean * (1 - mean) * spread)
        return stats.betabinom.logpmf(y, n, a, b).sum(axis=-1) + priors + jacobian

    found = jbb.laplace(jbb.Hierarchical(), jbb.Counts(y, n))
    assert found.parameters == ("mean", "spread")
    assert differentiate.jacobian(log_joint, found.mode).df == pytest.approx([0, 0], abs=1e-6)
    hessian = differentiate.hessian(log_joint, found.mode, maxiter=2).ddf
    np.testing.assert_allclose(np.linalg.inv(found.covariance), -hessian, atol=1e-6)
    volume = np.log(2 * np.pi) - 0.5 * np.linalg.slogdet(-hessian)[1]
    assert found.log_evidence == pytest.approx(log_joint(found.mode) + volume, abs=1e-6)


@pytest.mark.parametrize("model", jbb.standard_models().values(), ids=lambda model: model.name)
def test_with_much_data_it_closes_in_on_the_evidence(model):
    y = [0, 300, 420, 510, 640] if "zero" in model.name else [180, 300, 420, 510, 640]
    frequency = 1 if model.name == "separate" else 400
    batch = jbb.Counts([y, y[::-1]], [[1000] * 5, [900] * 5], frequency=frequency)
    found, exact = jbb.laplace(model, batch), jbb.evidence(model, batch)
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=0.005)


def test_alberts_bayes_factors(real_data):
    data, uniform = jbb.read(real_data / "batting_streaks.csv"), jbb.Beta(1, 1)
    pooled = jbb.evidence(jbb.Pooled(uniform), data).log_evidence
    models = [jbb.Hierarchical(uniform, concentration=np.exp(k)) for k in range(2, 7)]
    for method in (jbb.evidence, jbb.laplace):
        found = [method(model, data).log_evidence - pooled for model in models]
        assert found == pytest.approx([-4.04, 0.17, 0.92, 0.57, 0.26], abs=0.015)
