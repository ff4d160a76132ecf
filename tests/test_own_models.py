"""Models that users write, against closed forms."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jbb
from jbb import xp

Y, N = np.array([3, 0, 8]), np.array([9, 4, 10])
DATA, BATCH = jbb.Counts(Y, N), jbb.Counts([Y] * 64, N)
FACTOR = 1.0


class Capped(jbb.Model):
    """A binomial whose rate is `share` times a ceiling."""

    def __init__(self):
        super().__init__(share=(jbb.Beta(1, 1), jbb.UNIT))

    def ceiling(self):
        return 0.9

    def likelihood(self, values):
        rate = values["share"].value * self.ceiling()
        return lambda g: g.log_ways + g.successes * xp.log(rate) + g.failures * xp.log1p(-rate)

    def group_rates(self, values, groups):
        rate = values["share"].value * self.ceiling()
        return jbb.Rates(rate, 1 - rate)


def likelihood(rate, zero_share=0.0):
    return np.prod((1 - zero_share) * stats.binom.pmf(Y, N, rate) + zero_share * (Y == 0))


def exact(ceiling, zero_share=0.0):
    """The log evidence and the mean rate, which is uniform below the ceiling."""
    mass, moment = (
        integrate.quad(lambda r, k=k: r**k * likelihood(r, zero_share), 0, ceiling, epsabs=0)[0]
        for k in (0, 1)
    )
    return np.log(mass / ceiling), moment / mass


def assert_evidence(model, ceiling, data=DATA):
    assert jbb.evidence(model, data).log_evidence == pytest.approx(exact(ceiling)[0], abs=1e-6)


def assert_every_call(model, ceiling):
    log_evidence, mean = exact(ceiling)
    assert_evidence(model, ceiling)
    assert_evidence(model, ceiling, BATCH)
    row = jbb.compare(DATA, {"own": model}).table.loc["own"]
    assert row["log_evidence"] == pytest.approx(log_evidence, abs=1e-6)
    assert abs(row["laplace_gap"]) < 0.12
    assert jbb.laplace(model, DATA).log_evidence == pytest.approx(log_evidence, abs=0.12)
    posterior = jbb.fit(model, DATA)
    assert posterior.summary().loc["share", "mean"] * ceiling == pytest.approx(mean, abs=1e-6)
    assert posterior.groups()["mean"].to_numpy() == pytest.approx(mean, abs=1e-6)
    draws = jbb.sample(model, DATA)["posterior"]["share"].values
    assert draws.mean() * ceiling == pytest.approx(mean, abs=0.012)
    with jax.enable_x64():
        assert float(jbb.log_evidence(model, DATA)) == pytest.approx(log_evidence, abs=1e-6)
        at_half = float(jbb.log_likelihood(model, {"share": 0.5}, DATA))
    assert at_half == pytest.approx(np.log(likelihood(ceiling / 2)), abs=1e-12)
    return posterior


class WithAttributes(jbb.Model):
    """The same model with attributes, a global, indexed values and `jax.numpy`."""

    def __init__(self, ceiling):
        assert not hasattr(self, "parts")
        self.ceiling = ceiling
        super().__init__(share=(jbb.Beta(1, 1), jbb.UNIT))
        self.parts = np.array([0.3, 0.7])

    def rate(self, values):
        return FACTOR * self.ceiling * jnp.sum(values["share"].value[..., None] * self.parts, -1)

    def likelihood(self, values):
        rate = self.rate(values)
        return lambda g: g.log_ways + g.successes * xp.log(rate) + g.failures * xp.log1p(-rate)

    def group_rates(self, values, groups):
        rate = self.rate(values) + 0 * groups.successes[..., None].sum(axis=-1)
        return jbb.Rates(rate, 1 - rate)


def test_every_call_takes_such_a_model_and_sees_a_changed_global(monkeypatch, caplog):
    model = WithAttributes(0.9)
    old = assert_every_call(model, 0.9)
    assert jbb.mle(model, DATA).parameters["share"] == pytest.approx(11 / 23 / 0.9, abs=1e-6)
    assert old.check().frequencies["expected"].sum() == pytest.approx(3)
    with jax.log_compiles():
        assert_evidence(WithAttributes(0.9).with_priors(share="Beta(1, 1)"), 0.9)
    assert "Finished XLA compilation" not in caplog.text

    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 0.75)
    assert_every_call(model, 0.675)
    assert_evidence(old.model, 0.675)
    with pytest.raises(jbb.InputError, match="has changed since it was fitted"):
        old.rate()


def test_kernels_on_disk_see_an_array_in_a_closure_and_a_class_attribute(monkeypatch, tmp_path):
    monkeypatch.setenv("JBB_CACHE", str(tmp_path))
    monkeypatch.setattr("jbb.runtime.kernels._COMPILING", 0)
    factors = np.ones(2000)

    class Reads(Capped):
        scale = 0.9

        def ceiling(self):
            return self.scale * jnp.asarray(factors)[1000]

    def found():
        return jbb.evidence(model, DATA).log_evidence

    model = Reads()
    assert found() == pytest.approx(exact(0.9)[0], abs=1e-7)
    factors[1000] = 0.5
    assert found() == pytest.approx(exact(0.45)[0], abs=1e-7)
    Reads.scale = 0.8
    assert found() == pytest.approx(exact(0.4)[0], abs=1e-7)
    assert len(list(tmp_path.rglob("*.kernel"))) == 3


def test_inside_zero_inflation():
    model = jbb.ZeroInflated(WithAttributes(0.7)).with_priors(zero_share=0.25)
    for ceiling in (0.7, 0.6):
        model.inner.ceiling = ceiling
        found = jbb.evidence(model, DATA).log_evidence
        assert found == pytest.approx(exact(ceiling, 0.25)[0], abs=1e-6)
    rates = jbb.fit(model, DATA).groups()["mean"]
    assert rates.iloc[0] == pytest.approx(exact(0.6, 0.25)[1], abs=1e-6)


def test_zero_inflation_keeps_the_atoms_of_the_inner_model():
    class WithAtoms(Capped):
        def group_rates(self, values, groups):
            return jbb.Rates(0.5, 0.5, at_zero=0.1, at_one=0.2)

    rate = jbb.fit(jbb.ZeroInflated(WithAtoms(), 0.25).with_priors(share=0.5), DATA).rate()
    assert (rate.at_zero, rate.at_one) == pytest.approx((0.25 + 0.75 * 0.1, 0.75 * 0.2))


def test_equality_sees_attributes():
    one, same, other = map(WithAttributes, (0.7, 0.7, 0.6))
    assert one == same == one.pinned() == one.with_priors() != other
    assert jbb.ZeroInflated(one) == jbb.ZeroInflated(same) != jbb.ZeroInflated(other)
    same.parts[0] = 0.2
    assert one != same
