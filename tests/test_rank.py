"""Ranking the groups of one fit, and when a winner is named."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import special, stats

import jbb

HOSPITALS = jbb.Counts([0, 18, 8, 46], [47, 148, 119, 810], groups=list("abcd"))


def test_groups_against_draws_from_the_slow_reference():
    posterior, generator = jbb.fit(jbb.Hierarchical(), HOSPITALS), np.random.default_rng(0)
    y, n, prior = HOSPITALS.successes, HOSPITALS.trials, posterior.model.mean
    x, u, logs = (a.astype(float) for a in reference.hierarchical_grid(y, n, (0.5, prior.beta)))
    nodes = generator.choice(u.size, (2_000_000, 1), p=special.softmax(logs).ravel())
    variance, odds = np.exp(2 * x[nodes // u.shape[1]]), np.exp(u.flat[nodes])
    rates = generator.beta((1 + odds) / variance + y, (1 + 1 / odds) / variance + n - y)
    for sign in (1, -1):
        table = jbb.rank(posterior, lower_is_better=sign < 0).table
        losses = (sign * rates).max(axis=1, keepdims=True) - sign * rates
        for column, drawn in (("probability_best", losses == 0), ("expected_loss", losses)):
            np.testing.assert_array_less(
                abs(table[column] - drawn.mean(axis=0)), 4 * stats.sem(drawn)
            )


def test_surgical(real_data, jbb_command):
    run = jbb_command("contrast", real_data / "surgical.csv", "--lower-is-better", "--format=csv")
    table = pd.read_csv(io.StringIO(run.stdout)).query("quantity == 'rate'").set_index("arm")
    # From 4 million draws on the slow reference's nodes, with a standard error of 0.00025.
    assert table.loc["hospital01", "probability_best"] == pytest.approx(0.44977, abs=0.0005)


@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize(
    "model",
    [jbb.ZeroInflated(jbb.Hierarchical()), jbb.ZeroInflated(), jbb.Separate()],
    ids=lambda model: model.name,
)
def test_ties_and_ranks_against_draws(model, lowest):
    posterior = jbb.fit(model, jbb.Counts([0, 0, 9, 11, 4], [10, 3, 15, 18, 10]))
    table = jbb.rank(posterior, lower_is_better=lowest, level=0.8).table
    rates = posterior.draws(100_000, seed=3)["group_rate"] * (1 if lowest else -1)
    loss = (rates - rates.min(axis=1, keepdims=True)).mean(axis=0)
    at_random = np.random.default_rng(0).random(rates.shape)
    ranks = np.lexsort([at_random, rates]).argsort(axis=1) + 1
    assert list(table["probability_best"]) == pytest.approx((ranks == 1).mean(axis=0), abs=0.005)
    assert list(table["expected_loss"]) == pytest.approx(loss, abs=0.003)
    for column, wanted in (("rank_lower", 0.1), ("rank", 0.5), ("rank_upper", 0.9)):
        found = table[column].to_numpy()
        assert ((ranks < found).mean(axis=0) < wanted + 0.015).all()
        assert ((ranks <= found).mean(axis=0) > wanted - 0.015).all()


def test_many_groups_with_a_closed_form():
    """The largest of Beta(a_i, 1) variables is group i with probability a_i / sum(a)."""
    y, frequency = np.arange(200), np.arange(200) % 3 + 1
    posterior = jbb.fit(
        jbb.Hierarchical(alpha=1, beta=1), jbb.Counts(y + 1, y + 1, frequency=frequency)
    )
    table, total = jbb.rank(posterior).table, frequency @ (y + 2)
    assert table["probability_best"].to_numpy() == pytest.approx((y + 2) / total, abs=1e-8)
    loss = total / (total + 1) - (y + 2) / (y + 3)
    assert table["expected_loss"].to_numpy() == pytest.approx(loss, abs=1e-8)


def test_padding_and_order_change_nothing_in_a_batch():
    y, n = HOSPITALS.successes, HOSPITALS.trials
    batch = jbb.Counts([[*y, 0], [0, *y[::-1]]], [[*n, 0], [0, *n[::-1]]])
    result = jbb.rank(jbb.fit(jbb.Hierarchical(), batch))
    alone = jbb.rank(jbb.fit(jbb.Hierarchical(), HOSPITALS)).table.to_numpy()
    np.testing.assert_allclose(result.table.loc[0][:4], alone, rtol=1e-6)
    np.testing.assert_allclose(result.table.loc[1][:0:-1], alone, rtol=1e-6)
    assert result.probability_best[5][0] == 0 and np.isnan(result.expected_loss[1][1])


@pytest.mark.parametrize("model", [jbb.Hierarchical(), jbb.ZeroInflated(), jbb.Separate()], ids=str)
def test_a_batch_on_shared_nodes_ranks_as_each_data_set(model):
    data = jbb.simulate(jbb.Hierarchical(mean=0.2), np.full((10, 4), 25), 1)
    table = jbb.rank(jbb.fit(model, data)).table
    for i in (0, 4, 9):
        alone = jbb.rank(jbb.fit(model, data[i])).table
        np.testing.assert_allclose(
            table.loc[i], alone, atol=1e-3 if model.structural_zeros else 2e-4
        )


def test_ranks_of_fixed_betas_with_a_closed_form():
    """Beta(a_i, 1) variables fall in the order of a Plackett-Luce model."""
    strengths, chances = np.array([2, 3, 7, 20]), np.zeros((4, 4))
    for order in map(list, itertools.permutations(range(4))):
        own = strengths[order]
        chances[order, range(4)] += np.prod(own / np.cumsum(own[::-1])[::-1])
    posterior = jbb.fit(jbb.Hierarchical(alpha=1, beta=1), jbb.Counts(strengths - 1, strengths - 1))
    for level in np.linspace(0.05, 0.95, 10):
        lower = jbb.rank(posterior, level=level).table["rank_lower"]
        assert list(lower) == list(1 + (chances.cumsum(axis=1) < (1 - level) / 2).sum(axis=1))


def arm(successes, trials):
    return jbb.fit(jbb.Pooled(), jbb.Counts(successes, trials))


def test_arms_with_no_trials_take_no_part():
    arms = [arm(10, 1000), arm(30, 1000)]
    padded = jbb.rank([*arms, *[arm(0, 0)] * 10])
    pd.testing.assert_frame_equal(padded.table[:2], jbb.rank(arms).table, rtol=1e-7)
    assert padded.winner == "B" and not padded.table["probability_best"][2:].any()
    batch = jbb.rank([*arms, arm([[0], [90], [0]], [[0], [1000], [1000]])])
    assert list(batch.winner) == ["B", "C", "B"]
    assert batch.probability_best["B"][0] == pytest.approx(padded.probability_best["B"])


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ("41/840 12/310 0/9", "A leads, but this is not settled"),
        ("1200/50000 1201/50000", "B leads, but this is not settled"),
        ("0/0 1/1", "No winner can be named, since A has no trials"),
        ("10/1000 30/1000 0/0", "the best choice is B"),
        ("10/1000 30/1000 --level 0.9999", "B leads, but this is not settled"),
        ("10/1000 60/1000 12/1000", "the best choice is B"),
    ],
)
def test_a_winner_must_be_settled(jbb_command, counts, words):
    said = " ".join(jbb_command("contrast", *counts.split()).stdout.split())
    assert words in said and ("best choice" in said) == ("best choice" in words)


def test_arms_with_priors_of_their_own_are_ranked_as_independent(jbb_command):
    run = jbb_command("contrast", "1/9", "2/9", "3/9", "--prior=C:rate=Beta(1, 1)", "--format=csv")
    table = pd.read_csv(io.StringIO(run.stdout)).query("quantity == 'rate'")
    assert table["median"].iloc[-1] == pytest.approx(stats.beta(4, 7).median())


def test_arms_that_share_groups_are_not_ranked_as_independent():
    fits = [jbb.fit(jbb.Pooled(), own) for own in jbb.datasets.eczema().by_arm().values()]
    with pytest.raises(jbb.InputError, match="share groups .Di Rienzo 2014.*jbb.effect"):
        jbb.rank(fits)
    assert "taken as independent" in " ".join(repr(jbb.contrast(*fits)).split())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jbb.rank(jbb.fit(jbb.Pooled(), HOSPITALS)), "rates of their own"),
        (lambda: jbb.rank([arm(1, 2)] * 10**6), "the limit is 10,000"),
        (lambda: jbb.rank(arm(np.ones((10**6, 1)), 2)), "the limit is 10,000"),
        (
            lambda: jbb.rank(jbb.fit(jbb.Separate(), jbb.Counts([1, 2], 3, frequency=10**6))),
            "the limit is 100,000",
        ),
        (lambda: jbb.rank([arm(1, 2)] * 2, lower_is_better="no"), "True or False"),
        (lambda: jbb.contrast(arm(1, 2), arm(1, 2), lower_is_better="no"), "True or False"),
        (lambda: jbb.effect(HOSPITALS, HOSPITALS, lower_is_better="no"), "True or False"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(jbb.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("first", "second", "lower_is_better"),
    [((0, 5), (0, 5000), False), ((0, 5), (0, 5000), True), ((0, 25), (4, 100_000), True)],
)
def test_a_lead_from_the_prior_alone_names_no_winner(first, second, lower_is_better):
    arms = [jbb.fit(jbb.Pooled(), jbb.Counts(*arm)) for arm in (first, second)]
    result = jbb.rank(arms, lower_is_better=lower_is_better)
    assert max(result.probability_best.values()) > 0.95 and result.winner is None
    assert "through the prior alone" in result.findings[0]


def test_no_event_can_win_against_many():
    arms = [jbb.fit(jbb.Pooled(), jbb.Counts([[y], [y]], 100)) for y in (0, 20)]
    assert list(jbb.rank(arms, lower_is_better=True).winner) == ["A", "A"]
    assert list(jbb.rank(arms).winner) == ["B", "B"]
