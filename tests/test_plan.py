"""Plans and forecasts, against simulated tests and sums over every outcome."""

import numpy as np
import pytest
from scipy import stats

import jbb


def greater(first, second, trials, reference_prior=None):
    models = jbb.Pooled(), jbb.Pooled(reference_prior) if reference_prior else jbb.Pooled()
    fits = (
        jbb.fit(model, jbb.Counts(own[:, None], trials))
        for model, own in zip(models, (first, second), strict=True)
    )
    return jbb.contrast(*fits).probability_greater


def test_simulation_confirms_the_usual_plan():
    plan, generator = jbb.plan(0.024, lift=0.05), np.random.default_rng(0)
    assert plan.trials == 262_000
    new, old, same = generator.binomial(plan.trials, [[0.0252], [0.024], [0.024]], (3, 200_000))
    # At such counts the posteriors are normal.
    wins, alarms = ((y - old) / np.sqrt((y + old) * (1 - 0.024)) for y in (new, same))
    assert plan.power == pytest.approx((wins > 1.96).mean(), abs=0.003)
    assert plan.false_alarm == pytest.approx((abs(alarms) > 1.96).mean(), abs=0.002)


@pytest.mark.parametrize(
    "prior", [None, jbb.Beta(6, 14), jbb.BetaMixture([0.8, 0.2], [9, 1], [21, 1])]
)
@pytest.mark.parametrize("difference", [0.3, -0.2])
def test_power_and_false_alarms_are_sums_over_all_outcomes(prior, difference):
    plan = jbb.plan(0.3, difference=difference, trials=14, reference_prior=prior)
    first, second = np.indices((15, 15)).reshape(2, -1)
    above, chance = greater(first, second, 14, prior), stats.binom(14, 0.3).pmf
    found = above > 0.975 if difference > 0 else above < 0.025
    power = (stats.binom(14, 0.3 + difference).pmf(first) * chance(second)) @ found
    assert plan.power == pytest.approx(power, abs=1e-4)
    alarms = (chance(first) * chance(second)) @ (abs(above - 0.5) > 0.475)
    assert plan.false_alarm == pytest.approx(alarms, abs=1e-4)


def test_a_forecast_is_a_sum_over_all_that_may_come():
    data = jbb.Counts([9, 5], 20, arms=["new", "control"])
    first, second = np.indices((13, 13)).reshape(2, -1)
    chances = stats.betabinom(12, 9.5, 11.5).pmf(first) * stats.betabinom(12, 5.5, 15.5).pmf(second)
    above = greater(9 + first, 5 + second, 32)
    exact = [chances @ (above >= 0.95), chances @ (above <= 0.05)]
    np.testing.assert_allclose(jbb.forecast(data, 12).table["probability_wins"], exact, atol=1e-4)


def test_a_robust_prior_gives_way_to_a_conflict():
    history = jbb.fit(jbb.Hierarchical(), jbb.Counts([200, 210, 190, 205, 195, 202], 1000))
    plain, robust = history.as_prior(1), history.as_prior(1, robust=0.2)
    assert robust.mean == pytest.approx(0.8 * plain.mean + 0.1)
    medians = [jbb.fit(jbb.Pooled(p), jbb.Counts(30, 50))["rate"].median for p in (plain, robust)]
    assert medians[0] < 0.3 and medians[1] == pytest.approx(stats.beta(31, 21).median(), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "either a lift"),
        ({"lift": 0.1, "difference": 0.1}, "either a lift"),
        ({"lift": 0}, "difference of 0"),
        ({"lift": 5}, "new rate"),
        ({"lift": 0.1, "power": 80}, "power"),
        ({"lift": 1e-9}, "limit"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(options, cause):
    with pytest.raises(jbb.InputError, match=cause):
        jbb.plan(0.3, **options)


def test_the_command_plans_from_history(jbb_command, tmp_path):
    (path := tmp_path / "old.csv").write_text("week,y,n\na,200,1000\nb,215,1000\nc,190,1000\n")
    run = jbb_command("plan", "--history", path, "--difference", 0.2, "--size", 30)
    assert run.returncode == 0 and "BetaMixture" in run.stdout and "With 30 trials" in run.stdout
