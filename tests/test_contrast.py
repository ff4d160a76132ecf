import io
import json
import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import betainc, betaincinv, betaln, expit, logit, ndtr, ndtri, polygamma, softmax

import jbb

SCALES = ["difference", "ratio", "odds_ratio"]


def arm(successes, trials, prior=0.5):
    return jbb.fit(jbb.Pooled(jbb.Beta(prior, prior)), jbb.Counts(successes, trials))


def exact_cdf(first, second, scale, value):
    """By adaptive quadrature over the quantiles of the second Beta."""

    def given_second(score):
        b = betaincinv(*second, ndtr(score))
        a = {"difference": b + value, "ratio": b * value}.get(scale)
        a = b * value / (1 - b + b * value) if a is None else a
        return betainc(*first, min(max(a, 0), 1)) * math.exp(-score * score / 2)

    ends = {"difference": [-value, 1 - value], "ratio": [1 / value]}.get(scale, [])
    breaks = ndtri([0.5] + [betainc(*second, end) for end in ends if 0 < end < 1]).clip(-7, 7)
    total = integrate.quad(given_second, -7, 7, points=breaks, epsabs=1e-10, limit=200)[0]
    return total / math.sqrt(2 * math.pi)


def test_germination():
    result = jbb.contrast(arm(35, 50, 1), arm(15, 20, 1))
    summary = result.summary()
    assert list(summary.index) == SCALES
    assert list(summary.loc["ratio", ["mean", "lower", "upper"]]) == pytest.approx(
        [0.969231, 0.710272, 1.356352], abs=1e-6
    )
    assert result.probability_greater == pytest.approx(0.366804, abs=1e-6)
    assert result["ratio"].probability_above(1) == pytest.approx(0.366804, abs=1e-6)


@pytest.mark.parametrize(("prior", "expected"), [(1, 0.368), (0.5, 0.258)])
def test_one_trial_against_many(prior, expected):
    result = jbb.contrast(arm(461, 1172, prior), arm(0, 1, prior))
    assert 1 - result.probability_greater == pytest.approx(expected, abs=5e-4)
    assert f"Beta({prior}, {prior})" in repr(result)


@pytest.mark.parametrize(
    "counts",
    [(35, 50, 15, 20), (0, 25, 0, 5000), (0, 1, 461, 1172), (9, 9, 0, 30), (3, 10, 3e5, 1e6)],
    ids=str,
)
def test_quantiles_against_quadrature(counts):
    shapes = [(y + 0.5, n - y + 0.5) for y, n in (counts[:2], counts[2:])]
    summary = jbb.contrast(arm(*counts[:2]), arm(*counts[2:])).summary(0.9)
    for scale, row in summary.iterrows():
        found = [exact_cdf(*shapes, scale, row[end]) for end in ("lower", "median", "upper")]
        assert found == pytest.approx([0.05, 0.5, 0.95], abs=1e-7)


@pytest.mark.parametrize("scale", SCALES)
def test_density_integrates_to_the_cdf_and_gives_the_moments(scale):
    gap = jbb.contrast(arm(8, 30), arm(25, 60))[scale]
    x = np.linspace(*gap.quantile([1e-9, 1 - 1e-9]), 801)
    density = gap.density(x)
    assert integrate.simpson(density[:301], x=x[:301]) == pytest.approx(gap.cdf(x[300]), abs=1e-6)
    assert integrate.simpson(density * x, x=x) == pytest.approx(gap.mean, abs=1e-6)
    assert integrate.simpson(density * (x - gap.mean) ** 2, x=x) == pytest.approx(gap.sd**2, 1e-5)


def test_two_uniform_rates_have_closed_forms():
    result = jbb.contrast(arm(0, 0, 1), arm(0, 0, 1))
    x = np.array([-1.5, -0.7, 0, 0.2, 0.999, 2])
    assert result["difference"].density(x) == pytest.approx(np.maximum(1 - abs(x), 0), abs=1e-8)
    assert result["ratio"].cdf([-1, 0, 0.5, 4, np.inf]) == pytest.approx([0, 0, 0.25, 0.875, 1])
    assert result["difference"].quantile([0, 1]).tolist() == [-1, 1]
    assert result.probability_within(0.1) == pytest.approx(1 - 0.9**2)
    assert result.probability_beyond(0.1) == pytest.approx(0.9**2 / 2)
    assert result.probability_beyond(2, on="ratio") == pytest.approx(0.25)
    assert list(result.expected_loss.values()) == pytest.approx([1 / 6, 1 / 6])


@pytest.mark.parametrize("trials", [10**10, 10**12])
def test_huge_counts_reach_the_normal_limit(trials):
    lead = int(math.sqrt(trials))
    a, b = (np.array([y, trials - y]) + 0.5 for y in (trials // 3 + lead, trials // 3))
    result = jbb.contrast(arm(trials // 3 + lead, trials), arm(trials // 3, trials))
    centre, sd = np.log(a[0] / a[1] * b[1] / b[0]), np.sqrt(polygamma(1, [*a, *b]).sum())
    found = (np.log(result.summary().loc["odds_ratio", ["lower", "upper"]]) - centre) / sd
    assert list(found) == pytest.approx(stats.norm.ppf([0.025, 0.975]), abs=1e-6)
    assert result.probability_greater == pytest.approx(stats.norm.cdf(centre / sd), abs=1e-7)
    assert result["odds_ratio"].sd == pytest.approx(sd, rel=1e-4)


def test_rare_events_in_billions_of_trials_are_a_ratio_of_gammas():
    result = jbb.contrast(arm(0, 4e9), arm(3, 8e9))
    expected = 2 * stats.betaprime.ppf([0.025, 0.975], 0.5, 3.5)
    assert result["ratio"].interval() == pytest.approx(expected, rel=1e-6)


def test_infinite_moments_are_said_to_be():
    none, one = (jbb.contrast(arm(3, 10), arm(y, 10)) for y in (0, 1))
    assert np.isinf(none.summary().loc[["ratio", "odds_ratio"], ["mean", "sd"]]).all(axis=None)
    assert "infinite" in repr(none)
    assert one["ratio"].mean == pytest.approx(3.5 / 11 * 10 / 0.5)
    assert one["ratio"].sd == np.inf
    assert jbb.contrast(arm(10, 10), arm(5, 10))["odds_ratio"].mean == np.inf


COUNTS = st.tuples(
    st.integers(0, 9), st.integers(0, 9), st.integers(0, 10), st.integers(0, 10)
).map(lambda x: (x[0] * 10 ** x[2], x[0] * 10 ** x[2] + x[1] * 10 ** x[3]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(COUNTS, COUNTS)
def test_swapping_arms_or_outcomes_mirrors_the_result(a, b):
    result = jbb.contrast(arm(*a), arm(*b))
    swapped = jbb.contrast(arm(*b), arm(*a))
    flipped = jbb.contrast(*(arm(n - y, n) for y, n in (a, b)), lower_is_better=True)
    ends = result.summary()[["lower", "median", "upper"]]
    for other, ratios in ((swapped, SCALES[1:]), (flipped, SCALES[2:])):
        mirrored = other.summary()[["upper", "median", "lower"]]
        assert list(mirrored.iloc[0]) == pytest.approx(
            list(-ends.iloc[0]), abs=1e-6 * result["difference"].sd + 1e-15
        )
        assert mirrored.loc[ratios].to_numpy() == pytest.approx(1 / ends.loc[ratios].to_numpy())
        assert other.probability_greater == pytest.approx(1 - result.probability_greater, abs=1e-8)
    assert flipped.expected_loss == pytest.approx(result.expected_loss, rel=1e-6, abs=1e-14)
    assert result["ratio"].cdf(1) == pytest.approx(1 - result.probability_greater, abs=1e-8)


@pytest.mark.parametrize("lowest", [False, True])
def test_rank_against_quadrature(lowest):
    counts = [(0, 12), (10, 100), (14, 100), (1300, 10_000)]
    table = jbb.rank([arm(*c, 1) for c in counts], lower_is_better=lowest).table
    betas = [stats.beta(y + 1, n - y + 1) for y, n in counts]
    x = np.linspace(0, 1, 20_001)
    beaten = np.array([beta.sf(x) if lowest else beta.cdf(x) for beta in betas])
    extreme = integrate.simpson(beaten.prod(axis=0) if lowest else 1 - beaten.prod(axis=0), x=x)
    for index, beta in enumerate(betas):
        chance = integrate.simpson(beta.pdf(x) * np.delete(beaten, index, 0).prod(axis=0), x=x)
        found = table.iloc[index][["probability_best", "expected_loss"]]
        assert list(found) == pytest.approx([chance, abs(extreme - beta.mean())], abs=1e-8)


def test_rank_of_many_arms():
    """The largest of Beta(a_i, 1) variables is arm i with probability a_i / sum(a)."""
    shapes = np.arange(2, 302)
    table = jbb.rank(arm(shapes[:, None] - 1, shapes[:, None] - 1, 1)).table
    total = shapes.sum()
    assert table["probability_best"].to_numpy() == pytest.approx(shapes / total, abs=1e-8)
    loss = total / (total + 1) - shapes / (shapes + 1)
    assert table["expected_loss"].to_numpy() == pytest.approx(loss, abs=1e-8)


def test_a_fixed_rate_is_a_threshold():
    fixed = jbb.fit(jbb.Pooled(0.3), jbb.Counts(0, 0))
    beta, result = stats.beta(8, 14), jbb.contrast(arm(7, 20, 1), fixed)
    ends = beta.ppf([0.025, 0.975])
    expected = [ends - 0.3, ends / 0.3, np.exp(logit(ends) - logit(0.3))]
    assert result.summary()[["lower", "upper"]].to_numpy() == pytest.approx(np.array(expected))
    assert result.probability_greater == pytest.approx(beta.sf(0.3))
    assert result.expected_loss["B"] == pytest.approx(beta.expect(lambda x: x - 0.3, lb=0.3))
    reverse = jbb.contrast(fixed, arm(7, 20, 1))
    assert reverse["ratio"].interval() == pytest.approx(0.3 / ends[::-1])
    assert reverse["difference"].density(0.1) == pytest.approx(beta.pdf(0.2))
    for value in (0, 0.3, 1):
        other = jbb.fit(jbb.Pooled(value), jbb.Counts(0, 0))
        assert jbb.contrast(other, fixed)["difference"].median == pytest.approx(value - 0.3)
        assert jbb.contrast(other, arm(0, 0, 1))["difference"].median == pytest.approx(value - 0.5)


def hierarchical_mean(data):
    """The default model's posterior of the mean, on a plain grid."""
    mean, spread = expit(np.linspace(-7, 7, 1401))[:, None], np.arange(0.025, 6, 0.05)
    shapes = 1 / (spread**2 * (1 - mean)), 1 / (spread**2 * mean)
    logs = 0.5 * np.log(mean * (1 - mean)) - spread**2 / 2
    for y, n in zip(data.successes, data.trials, strict=True):
        logs = logs + stats.betabinom.logpmf(y, n, *shapes)
    weights = np.exp(logs).sum(axis=1)
    return mean[:, 0], weights / weights.sum()


def test_hierarchical_fits():
    arms = [jbb.datasets.eczema().arm(name) for name in ("treatment", "control")]
    result = jbb.contrast(*(jbb.fit(jbb.Hierarchical(), data) for data in arms))
    (a, of_a), (b, of_b) = map(hierarchical_mean, arms)
    weights, difference = np.outer(of_a, of_b), a[:, None] - b
    assert result.names == ("treatment", "control")
    assert result.probability_greater == pytest.approx(
        (weights * np.heaviside(difference, 0.5)).sum(), abs=1e-5
    )
    assert result["ratio"].mean == pytest.approx((of_a @ a) * (of_b @ (1 / b)), rel=1e-5)
    odds_ratio = (of_a @ (a / (1 - a))) * (of_b @ ((1 - b) / b))
    assert result["odds_ratio"].mean == pytest.approx(odds_ratio, rel=1e-5)
    loss = (weights * np.maximum(difference, 0)).sum()
    assert result.expected_loss["control"] == pytest.approx(loss, abs=1e-5)
    upper = result.summary().loc["difference", "upper"]
    assert (weights * expit((upper - difference) / 3e-4)).sum() == pytest.approx(0.975, abs=2e-5)


def test_zero_inflated_overall_rate():
    """The empty group is structural or not, so rate and share are a mixture of pairs of Betas."""
    posterior = jbb.fit(jbb.ZeroInflated(jbb.Pooled()), jbb.Counts([1, 0, 2], [20, 5, 300]))
    parts = [((3.5, 317.5), (3, 2)), ((3.5, 322.5), (4, 1))]  # of the rate, and of 1 - share
    weights = softmax([betaln(*rate) + betaln(*present) for rate, present in parts])
    result = jbb.contrast(posterior, arm(3, 200))
    for value in (0.3, 1):
        exact = [
            stats.beta(*present).expect(
                np.vectorize(lambda p, r=rate, v=value: exact_cdf(r, (3.5, 197.5), "ratio", v / p))
            )
            for rate, present in parts
        ]
        assert result["ratio"].cdf(value) == pytest.approx(weights @ exact, abs=1e-5)
    lower = posterior.overall_rate.quantile(0.3)
    exact = [stats.beta(*p).expect(lambda x, r=r: stats.beta.cdf(lower / x, *r)) for r, p in parts]
    assert weights @ exact == pytest.approx(0.3, abs=1e-5)


@pytest.mark.parametrize("model", [jbb.Pooled(), jbb.Hierarchical()])
def test_a_batch_equals_its_data_sets(model):
    batch = jbb.fit(model, jbb.Counts([[[0, 1]], [[5, 9]], [[40, 2]]], [50, 20]))
    control = arm(3, 30)
    result = jbb.contrast(batch, control, margin=0.1)
    summary = result.summary()
    assert result.probability_greater.shape == result["ratio"].median.shape == (3, 1)
    assert len(result.records()) == 15 and "data_set" in repr(result)
    for index in range(3):
        alone = jbb.contrast(batch[index, 0], control)
        pd.testing.assert_frame_equal(summary.loc[index], alone.summary(), rtol=1e-8)
        pd.testing.assert_frame_equal(result.table.loc[index], alone.table, rtol=1e-8)
        assert result.probability_within(0.1)[index, 0] == pytest.approx(
            alone.probability_within(0.1)
        )


def test_beta_density_keeps_its_precision():
    with mpmath.workdps(40):
        a, b, x = mpmath.mpf(2e11 + 0.5), mpmath.mpf(8e11 + 0.5), mpmath.mpf(0.2000005)
        exact = x ** (a - 1) * (1 - x) ** (b - 1) / mpmath.beta(a, b)
    assert arm(2e11, 1e12)["rate"].density(0.2000005) == pytest.approx(float(exact), rel=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: jbb.contrast(a, jbb.Counts(1, 2)), "must be a posterior"),
        (lambda a: jbb.contrast(a, a, level=95), "level"),
        (lambda a: jbb.contrast(a, a, margin=5), "margin"),
        (lambda a: jbb.contrast(a, a).probability_within("wide"), "margin"),
        (lambda a: jbb.contrast(a, a, names=["x", "x"]), "name of its own"),
        (lambda a: jbb.contrast(a, a)["risk"], "has no 'risk'"),
        (lambda a: jbb.contrast(a, jbb.fit(jbb.Separate(), jbb.Counts([1, 2], 5))), "overall rate"),
        (lambda a: jbb.contrast(arm([[1], [2]], 5), arm([[1], [2], [3]], 5)), "do not match"),
        (lambda a: jbb.rank([a]), "at least two"),
        (lambda a: jbb.rank(a), "list or a dict"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(jbb.InputError, match=message):
        call(arm(1, 2))


def words(run):
    assert run.returncode == 0, run.stderr
    return " ".join(run.stdout.split())


def test_command_with_typed_counts(jbb_command):
    run = jbb_command("contrast", "35/50", "15/20", "--priors", "textbook", "--format", "json")
    ratio = next(row for row in json.loads(run.stdout) if row["quantity"] == "ratio")
    assert (ratio["arm"], ratio["reference"]) == ("A", "B")
    assert ratio["upper"] == pytest.approx(1.356352, abs=1e-6)
    counts = ("contrast", "placebo=120/1,000", "drug=90/1,000")
    assert "If higher is better, the best choice is placebo" in words(jbb_command(*counts))
    said = words(jbb_command(*counts, "--lower-is-better", "--margin", "0.01"))
    assert "If lower is better, the best choice is drug" in said
    assert "The reference arm is placebo." in said and "1-point margin" in said


def test_command_ranks_rows_and_fits_unshared_groups(jbb_command, tmp_path):
    file = tmp_path / "counts.csv"
    file.write_text("variant,successes,trials\nbaseline,12,100\n007,15,100\nNA,0,100\n")
    run = jbb_command("contrast", file, "--format", "csv")
    table = pd.read_csv(io.StringIO(run.stdout), dtype=str, keep_default_na=False)
    rates = table[table["quantity"] == "rate"]
    assert list(rates["arm"]) == ["baseline", "007", "NA"]
    assert rates["probability_best"].astype(float).sum() == pytest.approx(1)
    file.write_text("group,arm,successes,trials\na,x,3,10\nb,x,5,12\nc,y,2,11\nd,y,1,10\n")
    said = words(jbb_command("contrast", file, "--reference", "x"))
    assert "hierarchical fit" in said and "The rate in y against that in x" in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("35/50", "two arms or more"),
        ("35/50 60/20", "60/20: 60 successes in only 20 trials"),
        ("35/50 counts.csv", "not successes/trials"),
        ("1,5/3 1/2", "not a whole number"),
        ("a=1/3 a=1/2", "name of its own"),
        ("1/3 1/2 --reference C", "no arm 'C'"),
        ("1/3 1/2 --prior spread=1", "has no spread"),
        ("--example drinkers", "two arms or more"),
        ("--example eczema --baseline 20", "between 0 and 1"),
        ("--example eczema --prior rate=0.5", "no parameter 'rate'"),
    ],
)
def test_command_refusals(jbb_command, arguments, message):
    run = jbb_command("contrast", *arguments.split())
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr
