"""When the words say yes, no, or that the data cannot tell."""

import re

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import stats

import jbb

FAIR_OR_NOT = {"fair": jbb.Pooled(0.5), "any": jbb.Pooled(jbb.Beta(1, 1))}
TWO = ["pooled", "hierarchical"]


def test_one_group_can_refute_a_rate():
    result = jbb.compare(jbb.Counts(49, 50), FAIR_OR_NOT)
    assert result.table.loc["any", "bayes_factor"] == pytest.approx(2**50 / 51 / 50)
    assert "is any" in result.verdict and "over a million to 1" in result.verdict
    frame = pd.DataFrame({"coin": list("abcd"), "y": [49, 0, 25, 0], "n": [50, 50, 50, 0]})
    found = jbb.screen(frame, "coin", FAIR_OR_NOT)
    assert list(found["q_value"] < 0.05) == [True, True, False, False]
    assert list(found["status"] == "ok") == [True, True, True, False]


@pytest.mark.parametrize("data", [jbb.Counts(49, 50), jbb.Counts([70, 71, 69], 100)])
def test_evidence_on_the_rate_is_not_taken_for_variation(data):
    result = jbb.compare(data, [jbb.Pooled(0.5), jbb.Hierarchical()])
    assert "is hierarchical" in result.verdict and result.answers == {}
    assert "does not say whether the rates vary" in result.verdict


def test_two_groups_of_500_events_seldom_deny_a_small_spread():
    batch = jbb.simulate(jbb.Hierarchical(0.01, 0.1), np.full((30, 2), 50_000))
    results = [jbb.compare(batch[index], TWO) for index in range(30)]
    assert sum(result.table.loc["hierarchical", "bayes_factor"] < 1 / 3 for result in results) > 9
    assert sum(result.answers["variation"] == "no" for result in results) <= 1


def test_no_survives_the_narrower_prior_and_says_what_is_ruled_out():
    y, n = np.array([5030, 4950, 5000, 5080, 4940]), np.full(5, 50_000)
    result = jbb.compare(jbb.Counts(y, n))
    assert result.answers == {"variation": "no", "zeros": "no"}
    x, _, logs = reference.hierarchical_grid(y, n, step=0.1)
    masses = np.exp(logs - logs.max()).sum(axis=1).astype(float)
    limit = np.exp(np.interp(0.95, (masses.cumsum() - masses / 2) / masses.sum(), x.astype(float)))
    stated = re.search(r"rule out a spread above (\S+),", result.findings[0])
    assert float(stated[1]) == pytest.approx(limit, abs=0.001)
    # With no zero in five groups, the share is Beta(1, 6).
    assert f"zeros above {100 * stats.beta(1, 6).ppf(0.95):.0f}%" in result.findings[1]


def test_a_spread_far_beyond_its_prior_is_not_taken_for_excess_zeros():
    frequency = np.rint(800 * stats.betabinom.pmf(range(11), 10, 0.05, 0.1))
    data = jbb.Counts(range(11), 10, frequency=frequency)
    result = jbb.compare(data)
    assert result.table.loc["zero_inflated_hierarchical", "probability"] > 0.9
    assert result.answers["zeros"] != "yes" and "4 times as wide" in result.findings[-1]


def test_cruxeval(real_data):
    data = jbb.read(real_data / "tools" / "cruxeval.csv", arm="mode").arm("output")
    assert "1.09 to 1 for no excess" in jbb.compare(data).findings[1]


def effect(first, second, trials, **options):
    return jbb.effect(jbb.Counts(first, trials), jbb.Counts(second, trials), **options)


def test_the_first_question_is_whether_the_arms_differ_in_these_groups():
    result = effect([2200, 3300], [2000, 3000], 100_000)
    assert result.table.loc["none", "probability"] < 0.001 < 0.999 < result.probability_differ
    assert result.findings[2].startswith("Do the arms differ in these groups? Yes")
    assert "Inconclusive" not in repr(result)


def test_no_difference_must_survive_narrower_priors():
    small = effect([80, 80], [80, 80], 10_000)
    assert small.table.loc["none", "probability"] > 0.5
    assert "Inconclusive" in small.findings[2] and "four times narrower" in small.findings[2]
    large = effect([25_000] * 4, [25_000] * 4, 10**6)
    found = re.search(r"\? No: .* rule out a common odds ratio outside (\S+) to", large.findings[2])
    sd = np.sqrt(2 / 100_000 + 2 / 3_900_000)
    assert float(found[1]) == pytest.approx(np.exp(-1.96 * sd), abs=1e-3)


def test_effects_far_beyond_the_spreads_prior_are_not_an_average_effect():
    arguments = ([990, 950, 980, 20], [10, 60, 30, 950], 1000)
    given, wider = effect(*arguments), effect(*arguments, priors={"spread": jbb.HalfNormal(2)})
    assert given.probability_effect > 0.75 and "times as wide" in given.findings[-1]
    assert "do not settle" in given.findings[3] and wider.probability_effect < 0.75


def test_an_unsettled_direction_favours_nobody():
    assert "leads, but this is not settled" in effect([12, 9], [10, 9], 50).findings[1]
    assert "that favours treatment" in effect([32, 29], [10, 9], 50).findings[1]


@pytest.mark.parametrize("trials", [10**6, 10**7])
def test_two_rare_events_do_not_widen_the_prior(trials):
    assert jbb.compare(jbb.Counts([0, 2], trials)).answers["variation"] == "inconclusive"


def test_plain_structural_zeros_do_not_widen_the_prior():
    result = jbb.compare(jbb.Counts([0, 0, 0, 30, 31, 29, 28, 32, 30, 30], 100))
    assert result.answers["zeros"] == "yes" and "times as wide" not in result.findings[-1]


@pytest.mark.parametrize("arms", [([0, 0, 0], [12, 15, 9]), ([95, 96, 94], [5, 4, 5])])
def test_a_large_constant_effect_is_not_taken_for_a_wide_spread(arms):
    findings = effect(*arms, 100).findings
    assert "vary between groups? Yes" not in findings[4] and len(findings) == 5


def test_an_arm_is_favoured_only_where_the_arms_are_found_to_differ():
    result = effect([1050] * 4, [1000] * 4, 100_000)
    assert result.probability_greater > 0.95 and "? Yes" not in result.findings[2]
    assert "favours" not in result.findings[1] and "from 0.75 beforehand" in result.findings[2]
    assert "outside 1.000 to 1.097" in result.findings[2]


def test_a_chosen_prior_is_not_widened():
    result = jbb.compare(jbb.Counts([18, 22], 200_000), priors="textbook")
    assert result.answers["variation"] != "yes" and "times as wide" not in result.verdict
