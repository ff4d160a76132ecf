"""Screens for an effect, and portfolios: against brute force, and against simulated truth."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import jbb
from jbb.analysis import screen_sample
from jbb.io import frames, parts

EFFECTS = "effects=[0.3,0.9,2], effect_weights=[2,3,1]"
RATES = "log_odds=[-3,-2,-1,0,1], weights=[[1,0,2,1,0], [4,3,2,5,1], [0,1,3,1,2]]"
OF_ARMS = "tilts=[1,2,1,0.5,1], shift_weights=[0,1,6,2,0,1,0,0]"
ARMS = f"Mixture({RATES}, concentrations=[3,40,900], {EFFECTS}, {OF_ARMS})"
SHARES = {"none": 0.7, "effect": 0.3}
WEIGHTS = np.array([[1, 0, 2, 1, 0], [4, 3, 2, 5, 1], [0, 1, 3, 1, 2]])
DELTA = np.linspace(-12, 12, 2401)


def effect_density(x):
    pairs = [
        stats.norm.pdf(x, s * m, m / 4) * w / 12
        for m, w in ((0.3, 2), (0.9, 3), (2, 1))
        for s in (-1, 1)
    ]
    return 0.9999 * sum(pairs) + 1e-4 * stats.norm.pdf(x, 0, 2)


def rate_density(x, weights):
    """By dispersion; a ten-thousandth of the data sets stray."""
    near = weights / weights.sum() @ stats.norm.pdf(x, np.arange(-3, 2)[:, None], 0.6)
    return 0.9999 * near + 1e-4 * stats.norm.pdf(x, -1, 3) / len(weights)


def likelihood(groups, x, concentration):
    shapes = concentration * expit(x), concentration * expit(-x)
    return np.prod([stats.betabinom.pmf(y, n, *shapes) for y, n in groups], axis=0)


def check(row, null, along):
    """Against the null's evidence, and the likelihood at each of `DELTA`."""
    masses = 0.3 * along * effect_density(DELTA) * 0.01
    total = masses.sum() + 0.7 * null
    masses, local = masses / total, 0.7 * null / total
    assert row.local_fdr == pytest.approx(local, abs=2e-3) and row.error <= 1e-3
    assert row.log_bayes_factor == pytest.approx(logit(1 - local) - logit(0.3), abs=0.02)
    assert row.log_odds_ratio == pytest.approx(masses @ DELTA, abs=0.005)
    wrong = min(masses[DELTA < 0].sum(), masses[DELTA > 0].sum())
    assert row.local_fsr == pytest.approx(local + wrong, abs=3e-3)
    below = masses.cumsum() - masses / 2 + local * (DELTA >= 0)
    for bound, chance in ((row.lower, 0.025), (row.upper, 0.975)):
        least, most = np.interp([bound - 0.01, bound + 0.01], DELTA, below)
        assert least - 0.003 < chance < most + 0.003
    return local, masses


def table_of(new, old):
    rows = [(arm, *group) for arm, groups in (("new", new), ("old", old)) for group in groups]
    return pd.DataFrame(rows, columns=["arm", "y", "n"]).assign(key=1)


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ([(9, 20), (14, 25), (3, 9)], [(2, 22), (5, 30)]),
        ([(0, 40), (0, 12)], [(0, 3), (1, 50)]),
        ([(45, 50), (60, 61)], [(1, 70), (0, 55), (4, 80)]),
        ([(1, 1)], [(0, 2)]),
        ([(900, 5000), (1030, 5100)], [(700, 4900), (790, 5200)]),
    ],
)
def test_two_arms_agree_with_brute_force(new, old):
    found = jbb.screen(
        table_of(new, old), "key", arm="arm", priors={"mixture": ARMS}, shares=SHARES
    )
    x = np.linspace(-18, 18, 7201)  # so that a midpoint plus half of `DELTA` is among them
    first, second = (np.array([likelihood(g, x, k) for k in (3, 40, 900)]) for g in (new, old))
    shifts = np.array([[8, 2, 0], [2, 6, 2], [1, 1, 8]]) / 10
    second, middle = shifts @ second, np.arange(1200, 6001, 4)
    up, down = (middle + sign * np.arange(-1200, 1201)[:, None] for sign in (1, -1))
    tilted = rate_density(x[middle], WEIGHTS * [1, 2, 1, 0.5, 1])
    joint = sum(a[up] * b[down] * w for a, b, w in zip(first, second, tilted, strict=True)) * 0.02
    same = (first * second * rate_density(x, WEIGHTS)).sum(axis=0) * 0.005
    (row,) = found.itertuples()
    local, masses = check(row, same.sum(), joint.sum(axis=1))
    given = joint / (joint.sum(axis=1, keepdims=True) + 1e-300)
    for rate, at in ((row.rate_new, up), (row.rate_old, down)):
        mean = masses @ (given * expit(x[at])).sum(axis=1) + local * same @ expit(x) / same.sum()
        assert rate == pytest.approx(mean, abs=2e-3)
    assert row.difference == pytest.approx(row.rate_new - row.rate_old)


@pytest.mark.parametrize(
    "groups", [[(30, 40), (22, 35)], [(0, 9)], [(3300, 10_000), (3500, 10_000)]]
)
def test_a_given_rate_agrees_with_brute_force(groups):
    prior = f"Mixture(concentrations=[5,300], weights=[[1],[3]], {EFFECTS})"
    table = pd.DataFrame(groups, columns=["y", "n"]).assign(key=1)
    (row,) = jbb.screen(
        table, "key", against=0.3, priors={"mixture": prior}, shares=SHARES
    ).itertuples()
    along = sum(w * likelihood(groups, logit(0.3) + DELTA, k) for w, k in ((0.25, 5), (0.75, 300)))
    local, masses = check(row, along[1200], along)
    assert row.rate == pytest.approx(local * 0.3 + masses @ expit(logit(0.3) + DELTA), abs=1e-3)


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ([(9, 20), (20, 25), (3, 9)], [(2, 22), (15, 30), (0, 7)]),
        ([(0, 9), (0, 5)], [(4, 9), (1, 6)]),
    ],
)
def test_pairs_agree_with_brute_force(new, old):
    table = table_of(new, old).assign(group=[*range(len(new))] * 2)
    prior = f"Mixture(spreads=[0,0.7], weights=[[1],[1]], {EFFECTS})"
    found = jbb.screen(table, "key", arm="arm", priors={"mixture": prior}, shares=SHARES)
    z, weights = np.polynomial.hermite_e.hermegauss(31)

    def pair(first, second, x):
        (y, n), (other, m) = first, second
        k = np.arange(y + other + 1)
        terms = stats.hypergeom.pmf(k, n + m, n, y + other) * np.exp(x[..., None] * (k - y))
        return terms[..., y] / terms.sum(axis=-1)

    pairs = [*zip(new, old, strict=True)]
    along = sum(
        np.prod([pair(*own, DELTA[:, None] + s * z) @ weights / weights.sum() for own in pairs], 0)
        for s in (0, 0.7)
    )
    assert found.attrs["question"] == "pairs"
    check(next(found.itertuples()), along[1200], along)


def test_variation_agrees_with_brute_force():
    groups, x = [(1, 12), (9, 12), (4, 10), (0, 31)], np.linspace(-25, 25, 5001)
    prior = {"mixture": f"Mixture({RATES}, spreads=[0,0.5,2])"}
    table = pd.DataFrame(groups, columns=["y", "n"]).assign(key=1)
    (row,) = jbb.screen(table, "key", priors=prior, shares=[1, 1]).itertuples()
    pooled = np.prod([stats.binom.pmf(y, n, expit(x)) for y, n in groups], axis=0)
    spreads = np.array([[0.5], [2]])
    masses = likelihood(groups, x, 1 / (spreads**2 * expit(x) * expit(-x))) * rate_density(
        x, WEIGHTS[1:]
    )
    truth = np.log([pooled @ rate_density(x, WEIGHTS[:1])[0] * 0.01, masses.sum() * 0.01])
    assert [row.log_evidence_pooled, row.log_evidence_hierarchical] == pytest.approx(
        truth, abs=1e-6
    )
    means = [(masses * own).sum() / masses.sum() for own in (expit(x), spreads)]
    assert [row.mean, row.spread] == pytest.approx(means, abs=1e-5)


def simulated(size=3000, share=0.2, replicates=3, concentration=(20, 20), signs=(-1, 1), most=60):
    """U-shaped rates; and each data set's true effect."""
    generator = np.random.default_rng(0)
    middle = logit(generator.beta(0.4, 0.4, size).clip(1e-3, 1 - 1e-3))
    effect = generator.uniform(1, 3, size) * generator.choice(signs, size)
    effect *= generator.random(size) < share
    rate = expit(middle[:, None] + effect[:, None] * np.repeat([0.5, -0.5], replicates))
    own = np.repeat(concentration, replicates)
    n = generator.integers(1, most + 1, rate.shape)
    y = generator.binomial(n, generator.beta(rate * own, (1 - rate) * own))
    arm = np.tile(np.repeat(["case", "control"], replicates), size)
    key = np.arange(size).repeat(2 * replicates)
    return pd.DataFrame({"key": key, "arm": arm, "y": y.ravel(), "n": n.ravel()}), effect


@pytest.mark.parametrize(
    "case",
    [
        {"share": 0},
        {"share": 0, "replicates": 8, "concentration": (4, 200)},
        {"share": 0.02, "replicates": 4},
        {"share": 0.5, "signs": (1,), "replicates": 2},
        {"replicates": 8, "most": 4},
        {"replicates": 6, "concentration": (200, 4)},
    ],
    ids=str,
)
def test_discoveries_intervals_and_signs_are_calibrated(case):
    table, effect = simulated(**case)
    found = jbb.screen(table, "key", arm="arm")
    discovered, signed = found.q_value <= 0.05, found.local_fsr < 0.2
    assert (discovered & (effect == 0)).sum() <= stats.binom.ppf(0.995, discovered.sum(), 0.05)
    assert discovered.sum() >= 0.15 * (effect != 0).sum()
    assert found.attrs["shares"]["effect"] == pytest.approx((effect != 0).mean(), abs=0.07)
    assert ((found.lower <= effect) & (effect <= found.upper)).mean() > 0.93
    wrong, expected = (
        (np.sign(found.log_odds_ratio) != np.sign(effect))[signed],
        found.local_fsr[signed],
    )
    assert wrong.sum() <= stats.poisson.ppf(0.999, expected.sum())
    assert (found.log_bayes_factor[found.q_value < 1] > 0).all()


@pytest.fixture(scope="module")
def small():
    table = simulated(400)[0]
    return table, jbb.screen(table, "key", arm="arm")


def test_the_other_reference_mirrors_the_result(small):
    table, found = small
    other = jbb.screen(table, "key", reference="case")
    assert found.attrs["arms"] == other.attrs["arms"][::-1] == ["case", "control"]
    for ours, theirs in ({"log_odds_ratio": "log_odds_ratio", "lower": "upper"}).items():
        assert found[ours].tolist() == (-other[theirs]).tolist()
    same = ["rate_case", "rate_control", "q_value", "local_fsr"]
    pd.testing.assert_frame_equal(found[same], other[same])


def test_order_pieces_and_layout_change_nothing(small, monkeypatch):
    table = small[0]
    for name, value in {"_WHOLE": 100, "_ORDINARY": 150, "_EXTREME": 50}.items():
        monkeypatch.setattr(screen_sample, name, value)
    expected = jbb.screen(table, "key", arm="arm")
    monkeypatch.setattr(frames, "PIECE_ROWS", 500)
    monkeypatch.setattr(parts, "PIECE_ROWS", 500)
    dask = pytest.importorskip("dask.dataframe")
    for source in (table.sample(frac=1, random_state=0), dask.from_pandas(table, 3)):
        found = jbb.screen(source, "key", arm="arm")
        assert found.attrs["priors"] == expected.attrs["priors"]
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_a_sample_keeps_the_tail_of_the_whole_batch(monkeypatch):
    for name, value in {"_WHOLE": 100, "_ORDINARY": 300, "_EXTREME": 300}.items():
        monkeypatch.setattr(screen_sample, name, value)
    y = np.random.default_rng(0).binomial(100, np.where(np.arange(30_000) < 10, 0.85, 0.5))
    found = jbb.screen(pd.DataFrame({"key": range(len(y)), "y": y, "n": 100}), "key", against=0.5)
    assert found.key[found.q_value <= 0.05].tolist() == [*range(10)]


def test_one_group_an_arm_is_binomial_unless_told():
    table, effect = simulated(1500, replicates=1, concentration=(8, 8))
    plain, told = (jbb.screen(table, "key", arm="arm", concentration=k) for k in (None, 8))
    assert "taken as binomial" in plain.attrs["notes"][-1]
    false = [((own.q_value <= 0.05) & (effect == 0)).sum() for own in (plain, told)]
    assert false[0] > 50 > 10 > false[1]


def test_pairs_take_out_what_the_groups_share():
    generator = np.random.default_rng(0)
    effect = np.where(np.arange(300) < 60, 1.0, 0)[:, None]
    base = generator.normal(0, 1.5, (300, 5))
    wide = {
        f"y_{a}": generator.binomial(60, expit(base + s * effect)).ravel()
        for a, s in (("t", 1), ("c", 0))
    }
    table = pd.DataFrame(wide | {"n_t": 60, "n_c": 60, "key": np.arange(300).repeat(5)})
    paired, apart = (jbb.screen(table, "key", reference="c", paired=p) for p in (None, False))
    assert (paired.q_value[:60] <= 0.05).sum() > 55 > 20 > (apart.q_value[:60] <= 0.05).sum()
    assert (paired.q_value[60:] <= 0.05).sum() <= 8
    assert paired.log_odds_ratio[:60].mean() == pytest.approx(1, abs=0.1)


def test_statuses(small):
    rows = [(-1, "case", 3, 9), (-2, "case", 5, 4), (-2, "control", 1, 4), (-3, "", 1, 4)]
    rows += [(-4, "case", 5 * 10**11, 10**12), (-4, "control", 4 * 10**11, 10**12)]
    table = pd.DataFrame(rows, columns=["key", "arm", "y", "n"])
    frozen = {name: small[1].attrs[name] for name in ("priors", "shares")}
    found = jbb.screen(table[:4], "key", arm="arm", **frozen)
    assert found.status.tolist() == [
        "bad counts: column 'arm': the arm is missing",
        "bad counts: column 'y': 5 successes in only 4 trials",
        "uninformative: an arm has no trials",
    ]
    assert found.q_value.fillna(-1).tolist() == [-1, -1, 1]
    huge = jbb.screen(table[4:], "key", arm="arm")
    assert huge.log_odds_ratio[0] == pytest.approx(logit(0.5) - logit(0.4), abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give --arm arm"),
        ({"arm": "arm", "against": 0.5}, "not both"),
        ({"arm": "arm", "reference": "placebo"}, "no arm 'placebo'"),
        ({"arm": "arm", "where": "arm=case"}, "two arms, and the table has 'case'"),
        ({"arm": "n", "trials": 60, "pool": "arm"}, "Pick two with --where"),
        ({"arm": "arm", "paired": True}, "--group"),
        ({"arm": "arm", "priors": {"spread": "HalfNormal(1)"}}, "its own model"),
        ({"against": 1}, "between 0 and 1"),
        ({"against": 0.5, "pool": "arm", "priors": {"mixture": ARMS}}, "another question"),
        ({"arm": "arm", "priors": {"mixture": "Mixture(weights=__import__('os'))"}}, "as a screen"),
    ],
)
def test_refusals(small, options, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.screen(small[0], "key", **options)


def test_the_command_s_options_repeat_it_and_its_file_makes_a_report(small, jbb_command, tmp_path):
    table, found = small
    table.to_parquet(source := tmp_path / "in.parquet")
    words, out = ["screen", source, "--by", "key", "--arm", "arm"], tmp_path / "out.parquet"
    run = jbb_command(*words, "-o", out, "--plot", tmp_path / "a.png")
    pd.testing.assert_frame_equal(pd.read_parquet(out), found)
    count = f"Of 400 data sets, {(found.q_value <= 0.05).sum()} differ between case and control"
    assert count in run.stderr
    (line,) = (line for line in run.stderr.splitlines() if line.startswith("--prior"))
    again = json.loads(jbb_command(*words, "--format", "json", *shlex.split(line)).stdout)
    pd.testing.assert_frame_equal(pd.DataFrame(again), found)
    jbb_command("report", out, "-o", page := tmp_path / "a.html")
    assert count in page.read_text() and "The learnt prior of the effect" in page.read_text()


def test_real_allelic_counts(real_data):
    found = jbb.screen(real_data / "tools" / "allelic_counts.csv", "variantID", against=0.5)
    assert found.sort_values("q_value").variantID.iloc[0] == "rs9534138"


def test_a_test_s_arms_agree_with_importance_sampling():
    groups, generator = np.array([(3, 40), (12, 60), (9, 35), (150, 900)]), np.random.default_rng(0)
    table = pd.DataFrame(groups, columns=["y", "n"]).assign(test="t", arm=["control", *"xyz"])
    prior = {"priors": {"mixture": f"Mixture({RATES}, spreads=[0,0.3,1])"}}
    prior["shares"] = {"pooled": 0.2, "hierarchical": 0.8}
    x, size = generator.uniform(-5, 1, 400_000), 400_000
    kind = generator.integers(3, size=size)
    density = np.vstack([0.2 * rate_density(x, WEIGHTS[:1]), 0.8 * rate_density(x, WEIGHTS[1:])])
    concentration = 1 / (np.array([1e-3, 0.3, 1])[kind] ** 2 * expit(x) * expit(-x))
    weights = density[kind, range(size)] * likelihood(groups, x, concentration)
    weights, (y, n) = weights / weights.sum(), groups.T[..., None]
    rates = generator.beta(concentration * expit(x) + y, concentration * expit(-x) + n - y)
    for lowest, sign in ((False, 1), (True, -1)):
        found = jbb.portfolio(table, "test", lower_is_better=lowest, **prior).table
        best = (sign * rates).max(axis=0)
        assert found.rate.tolist() == pytest.approx(rates @ weights, abs=5e-4)
        assert found.probability_best.tolist() == pytest.approx(
            (sign * rates == best) @ weights, abs=0.01
        )
        assert found.expected_loss.tolist() == pytest.approx(
            (best - sign * rates) @ weights, abs=6e-4
        )
    ends = np.quantile(rates[2] / rates[0], [0.025, 0.975], weights=weights, method="inverted_cdf")
    assert (1 + found[["lift_lower", "lift_upper"]].iloc[2]).tolist() == pytest.approx(
        ends, rel=0.07
    )


def winner_s_lift(table):
    """Over the mean of the other arms: raw and estimated in one half, and as the other shows it."""
    generator = np.random.default_rng(0)
    y = generator.hypergeometric(table.successes, table.trials - table.successes, table.trials // 2)
    half = table.assign(successes=y, trials=table.trials // 2)
    found = jbb.portfolio(half, "dataset").table.loc[zip(table.dataset, table.group, strict=True)]
    rates = {"raw": y / half.trials, "estimated": found.rate.to_numpy()}
    rates["later"] = (table.successes - y) / (table.trials - half.trials)
    rates = pd.DataFrame(rates).set_index(table.dataset).sort_values("raw", kind="stable")
    tests = rates.groupby(level=0)
    winners = tests.last()
    return winners.sum() / (tests.sum() - winners).div(tests.size() - 1, axis=0).sum() - 1


def test_a_portfolio_takes_out_the_winner_s_curse():
    generator = np.random.default_rng(0)
    test = np.arange(1500).repeat(generator.integers(2, 6, 1500))
    log_odds = generator.normal(-3, 0.5, 1500)[test] + generator.laplace(0, 0.15, len(test))
    table = pd.DataFrame(
        {"dataset": test.astype(str), "successes": generator.binomial(3000, expit(log_odds))}
    )
    lift = winner_s_lift(
        table.assign(trials=3000, group=table.groupby("dataset").cumcount().astype(str))
    )
    assert lift.estimated == pytest.approx(lift.later, rel=0.1) and lift.raw > 1.25 * lift.later


def test_upworthy(real_data):
    lift = winner_s_lift(pd.read_csv(real_data / "upworthy.csv.gz"))
    assert lift.estimated == pytest.approx(lift.later, rel=0.1) and lift.raw > 1.6 * lift.later


def test_the_command_takes_many_tests_as_a_portfolio(jbb_command, tmp_path):
    table = simulated(30, replicates=1)[0].rename(columns={"key": "test"})
    table.loc[0, ["y", "n"]] = 0
    table.to_csv(path := tmp_path / "a.csv", index=False)
    run = jbb_command("contrast", path, "--by", "test", "--plot", tmp_path / "a.png")
    assert "Of 29 tests" in run.stdout and "Left out: 1 test" in run.stdout
    rows = json.loads(jbb_command("contrast", path, "--by", "test", "--format", "json").stdout)
    assert [row["lift"] for row in rows if row["arm"] == "control"] == [None] + [0] * 29
