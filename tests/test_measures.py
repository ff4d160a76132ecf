"""Effects and pass rates in a field's own terms."""

from io import StringIO
from math import comb

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import jbb

ECZEMA = jbb.datasets.eczema()
ARMS = ECZEMA.arm("treatment"), ECZEMA.arm("control")


def test_the_risk_ratio_is_the_odds_ratio_at_the_baseline():
    result = jbb.effect(*ARMS, baseline=0.1, margin=0.05)
    odds = result.summary().loc["averaged", ["median", "lower", "upper"]].to_numpy(float) / 9
    rate, found = odds / (1 + odds), result.measures()
    np.testing.assert_allclose(found.loc["risk_ratio"], rate / 0.1, rtol=1e-6)
    np.testing.assert_allclose(found.loc["difference"], rate - 0.1, rtol=1e-6)
    needed = 1 / (rate - 0.1)[[0, 2, 1]]
    np.testing.assert_allclose(found.loc["number_needed_to_treat"], needed, rtol=1e-6)
    better = result["averaged"].probability_above(np.log(0.15 / 0.85 * 9))
    assert f"the probability is {better:.3f} that" in " ".join(result.findings)


def test_the_weighted_lift_is_not_misled_by_unequal_arms():
    trials = np.array([[90_000, 10_000], [10_000, 90_000]])
    rates = np.array([[0.044, 0.011], [0.04, 0.01]])
    found = jbb.effect(*map(jbb.Counts, np.rint(rates * trials), trials, strict=True)).measures()
    sd = np.sqrt((rates * (1 - rates) / trials).sum()) / 2
    expected = 0.0025 + 1.96 * sd * np.array([0, -1, 1])
    np.testing.assert_allclose(found.loc["weighted_difference"], expected, atol=6e-5)
    assert found.loc["weighted_lift", "median"] == pytest.approx(0.1, abs=0.002)


def test_the_overall_difference_has_the_paired_interval():
    generator = np.random.default_rng(0)
    first, second = generator.binomial(10, generator.beta(1, 1, (2, 60)))
    found = jbb.effect(jbb.Counts(first, 10), jbb.Counts(second, 10)).measures()
    exact = stats.ttest_rel(first / 10, second / 10).confidence_interval()
    np.testing.assert_allclose(found.loc["overall_difference", "lower":], exact, rtol=1e-6)


def test_influence_is_the_analysis_made_again():
    found, span = jbb.effect(*ARMS).influence(), ["median", "lower", "upper"]
    without = jbb.effect(*(arm.select([0, 1, 2, 3, 4]) for arm in ARMS))
    narrower = jbb.effect(*ARMS, priors={"spread": jbb.HalfNormal(0.125)})
    for row, own in [("without Silny 2006", without), ("narrower prior on the spread", narrower)]:
        np.testing.assert_allclose(found.loc[row], own.summary().loc["averaged", span], rtol=1e-3)


def test_i_squared_among_equal_studies_is_the_spreads_share_of_the_variance():
    result = jbb.effect(jbb.Counts([30, 70] * 4, 100), jbb.Counts([50] * 8, 100))
    square, variance = result["spread"].median ** 2, 1 / 30 + 1 / 70 + 2 / 50
    assert result["i_squared"].median == pytest.approx(square / (square + variance))


def test_pass_rates_count_the_sets_of_k_attempts():
    passed = [0, 1, 3, 7, 8, 8, 5]
    table = jbb.pass_rates(jbb.Counts(passed, 8), [1, 3, 8]).table
    for k, row in table.iterrows():
        assert row["any"] == pytest.approx(
            1 - np.mean([comb(8 - y, k) for y in passed]) / comb(8, k)
        )
        assert row["all"] == pytest.approx(np.mean([comb(y, k) for y in passed]) / comb(8, k))
        assert row["any_lower"] < row["any"] < row["any_upper"] and not row["beyond"]


def test_intervals_beyond_the_attempts_made_allow_for_tasks_never_solved():
    """They are those of weighted points of the prior, which are quick enough to count coverage."""

    def chances(never, always, alpha, beta):
        each = (1 - never - always) * stats.betabinom.pmf(np.arange(11)[:, None], 10, alpha, beta)
        each[0], each[10] = each[0] + never, each[10] + always
        return each, 1 - never - (1 - never - always) * stats.betabinom.pmf(0, 100, alpha, beta)

    mean, u, v, w = stats.qmc.Sobol(4, rng=0).random(2**16).T
    variance = stats.halfnorm(scale=2).ppf(u) ** 2
    each, passes = chances(v**2, (1 - v**2) * w**2, *(1 / variance / [1 - mean, mean]))
    generator, logs = np.random.default_rng(0), np.log(each + 1e-300)
    for case in [(0.2, 0.1, 1, 1.5), (0.1, 0.3, 2, 2), (0.2, 0.2, 0.5, 0.5)]:
        own, truth = chances(*case)
        tallies = generator.multinomial(200, own[:, 0] / own.sum(), 500)
        weights = softmax(tallies @ logs, axis=1)
        assert (abs(weights @ (passes < truth) - 0.5) < 0.475).mean() >= 0.9
    found = jbb.pass_rates(jbb.Counts(range(11), 10, frequency=tallies[0]), 100)
    exact = np.quantile(passes, [0.5, 0.025, 0.975], weights=weights[0], method="inverted_cdf")
    np.testing.assert_allclose(found.table.loc[100, "any":"any_upper"].tolist(), exact, atol=0.012)
    assert found.converged


def test_one_attempt_a_task_says_nothing_of_two():
    with pytest.raises(jbb.InputError, match="one trial"):
        jbb.pass_rates(jbb.Counts([0, 1, 1], 1), 2)


def test_published_figures(real_data):
    bcg = jbb.compare_arms(jbb.read(real_data / "covariates" / "bcg.csv")).headline
    np.testing.assert_allclose(bcg.measures().loc["risk_ratio"], [0.49, 0.34, 0.70], atol=0.02)
    arms = jbb.read(real_data / "tools" / "cruxeval.csv", arm="mode").by_arm()
    for name, published in {"input": 0.4499, "output": 0.4029}.items():
        assert jbb.pass_rates(arms[name], 5).table.loc[5, "any"] == pytest.approx(
            published, abs=1e-4
        )
    gap = jbb.effect(arms["input"], arms["output"])["overall_difference"]
    assert (gap.median, gap.sd) == pytest.approx((0.017, 0.020), abs=0.001)


@pytest.mark.parametrize(
    ("header", "nouns", "said"),
    [
        ("hospital,deaths,operations", None, "2 hospitals, 7 deaths in 30 operations"),
        ("day,conversions,visitors", None, "2 days, 7 conversions in 30 visitors"),
        ("group,y,n", None, "2 groups, 7 successes in 30 trials"),
        ("group,y,n", "falls,,wards", "2 wards, 7 falls in 30 trials"),
    ],
)
def test_the_nouns_are_the_files_own(header, nouns, said):
    assert jbb.read(StringIO(f"{header}\na,3,10\nb,4,20\n"), nouns=nouns).describe() == said


@pytest.mark.parametrize(
    ("split", "fits"), [("50:50", False), ("52:48", True), ("B=48,A=52", True), ("48:52", False)]
)
def test_arms_that_do_not_fit_their_split_are_the_first_thing_said(jbb_command, split, fits):
    run = jbb_command("contrast", "520/52000", "500/48000", "--split", split)
    assert run.stdout.startswith("Do not trust") != fits
