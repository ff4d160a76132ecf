import io
import json

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from numpyro import distributions
from scipy import integrate, optimize, stats
from scipy.special import expit, gammaln, logsumexp, sici

import jbb
from jbb.inference.problem import Problem

MODELS = ["none", "common", "varying", "varying_around_zero"]
NORMAL = {"log_odds_ratio": jbb.Normal(0, 1)}
BERKELEY = {"successes": "admit", "failures": "reject", "group": "dept", "arm": "applicant.gender"}


def arms(cells, frequency=None):
    """From a row for each group: successes and failures in one arm, then in the other."""
    a, b, c, d = np.moveaxis(cells, -1, 0)
    return [jbb.Counts(y, failures=f, frequency=frequency) for y, f in ((a, b), (c, d))]


def paired(cells):
    return jbb.PairedCounts(*arms(cells))


def effect(cells, frequency=None, **options):
    return jbb.effect(*arms(cells, frequency), **options)


def eczema(**options):
    data = jbb.datasets.eczema()
    return jbb.effect(data.arm("treatment"), data.arm("control"), **options)


def check_published(result, evidence, moments):
    assert list(result.table.index) == MODELS and result.table["converged"].all()
    assert list(result.table["log_evidence"]) == pytest.approx(evidence, abs=1e-4)
    found = result.summary().loc[["common", "varying"], ["log_mean", "log_sd"]].to_numpy()
    assert list(found.ravel()) == pytest.approx(moments, abs=1e-4)


def test_eczema():
    evidence = [-22.4983, -13.4956, -13.5965, -18.1602]
    result = eczema(priors=NORMAL)
    check_published(result, evidence, [1.1663, 0.2614, 1.1677, 0.3147])
    chances = np.exp(evidence - logsumexp(evidence))
    assert result.probability_effect == pytest.approx(chances[1] + chances[2], abs=1e-4)
    assert result.probability_varies == pytest.approx(chances[2] + chances[3], abs=1e-4)


@pytest.mark.parametrize(
    ("file", "evidence", "moments"),
    [
        (
            "beta_blockers.csv",
            [-72.0683, -61.4078, -62.1204, -65.2036],
            [-0.2601, 0.0499, -0.2477, 0.0646],
        ),
        ("bcg.csv", [-186.1744, -121.3200, -51.6193, -56.0117], [-0.4765, 0.0412, -0.7275, 0.1893]),
        (
            "rosiglitazone_mi.csv",
            [-34.3641, -33.9459, -34.5627, -34.7462],
            [0.3461, 0.1644, 0.3641, 0.1952],
        ),
        (
            "raw/UCBadmit.csv",
            [-25.1887, -26.9480, -23.4791, -22.2413],
            [-0.0994, 0.0806, -0.1697, 0.2074],
        ),
    ],
)
def test_real_data(real_data, file, evidence, moments):
    berkeley = "UCB" in file
    data = jbb.read(real_data / file, **BERKELEY if berkeley else {})
    result = jbb.effect(*map(data.arm, data.arm_names), priors=NORMAL)
    check_published(result, evidence, moments)
    assert any("odds ratio of 1.84" in note for note in result.notes) == berkeley


@pytest.mark.parametrize(
    ("cells", "evidence", "odds_ratios"),
    [
        (
            [[28, 2, 1, 29], [19, 1, 1, 24], [38, 2, 2, 43]],
            [-95.1375, -7.9296, -8.0624, -22.7493],
            [249.06, 81.32, 966.2, 243.8, 68.0, 1040.5],
        ),
        (
            [[8, 18190, 162, 18163], [11, 14123, 185, 13888]],
            [],
            [0.0564, 0.0346, 0.0865, 0.0590, 0.0296, 0.1588],
        ),
        (None, [-22.4983, -13.6221, -13.7122, -18.1602], [3.232, 1.932, 5.516]),
    ],
    ids=["near 400", "a vaccine", "eczema"],
)
def test_the_default_prior_lets_large_effects_stand(cells, evidence, odds_ratios):
    result = eczema() if cells is None else effect(cells)
    assert list(result.table["log_evidence"][: len(evidence)]) == pytest.approx(evidence, abs=1e-4)
    found = result.summary()[["median", "lower", "upper"]].to_numpy().ravel()[: len(odds_ratios)]
    assert list(found) == pytest.approx(odds_ratios, rel=2e-4, abs=5e-5)


@pytest.mark.parametrize(
    ("cells", "prior"),
    [
        ([[1, 0, 0, 1]], (3, 0, 1)),
        ([[7, 3, 0, 10], [2, 9, 0, 4]], (3, 0, 1)),
        ([[0, 3, 70, 5]], (7, 1, 2.5)),
        ([[12, 4, 5, 20], [0, 14, 1, 1]], (3, 0, 0.25)),
    ],
)
def test_student_t_against_plain_sums(cells, prior):
    """With an empty cell in every group, the prior's own tail reaches to infinity."""
    (_, loc, scale), u = prior, np.arange(-22, 22, 0.1)
    mean, spreads, z = loc + scale * np.sinh(u), np.arange(0.05, 5, 0.1), np.arange(-9, 9, 0.15)
    of_mean = stats.t.logpdf(mean, *prior) + np.log(scale * np.cosh(u) * 0.1)
    common, varying = (
        of_mean,
        of_mean + stats.halfnorm.logpdf(spreads, 0, 0.5)[:, None] + np.log(0.1),
    )
    for a, b, c, d in cells:
        k = np.arange(-min(a, d), min(b, c) + 1)
        ways = -gammaln(np.array([a + k, b - k, c - k, d + k]) + 1).sum(axis=0)

        def log_likelihood(theta, k=k, ways=ways - ways[min(a, d)]):  # noqa: B008
            return -logsumexp(k * theta[..., None] + ways, axis=-1)

        common = common + log_likelihood(mean)
        each = [log_likelihood(mean[:, None] + spread * z) for spread in spreads]
        varying = varying + logsumexp(each + stats.norm.logpdf(z) + np.log(0.15), axis=-1)
    result = effect(cells, priors={"log_odds_ratio": jbb.StudentT(*prior)})
    for name, logs in (("common", common), ("varying", logsumexp(varying, axis=0))):
        row, weights = result.table.loc[name], np.exp(logs - logsumexp(logs))
        assert abs(row["log_evidence"] - logsumexp(logs)) < row["error"] < 1e-6
        sd = np.sqrt(weights @ (mean - weights @ mean) ** 2)
        assert (result[name].mean, result[name].sd) == pytest.approx(
            (weights @ mean, sd), abs=1e-4 * sd
        )


def exact_log_likelihood(cells, theta):
    """In 30 digits; a sum at a stride of half a standard deviation is exact to far more."""
    a, b, c, d = map(int, cells)

    def log_term(k):
        return k * mpmath.mpf(theta) - sum(
            mpmath.loggamma(x + 1) for x in (a + k, b - k, c - k, d + k)
        )

    first, last = low, high = -min(a, d), min(b, c)
    with mpmath.workdps(30):
        while low < high:
            k = (low + high) // 2
            rising = mpmath.exp(theta) * (b - k) * (c - k) > (a + k + 1) * (d + k + 1)
            low, high = (k + 1, high) if rising else (low, k)
        sd = sum(1 / (x + 0.5) for x in (a + low, b - low, c - low, d + low)) ** -0.5
        step = max(int(sd / 2), 1)
        near = [k for k in range(low - 40 * step, low + 41 * step, step) if first <= k <= last]
        return float(log_term(0) - mpmath.log(step * sum(mpmath.exp(log_term(k)) for k in near)))


def test_likelihood_against_high_precision():
    generator = np.random.default_rng(0)
    cells = np.floor(10 ** (generator.uniform(-0.3, 1, (4, 80)) * np.linspace(0.5, 11.7, 80)))
    cells = np.hstack([cells, generator.integers(100, 900, (4, 20))])
    a, b, c, d = cells + 0.5
    away = generator.normal(size=100) * 10 ** generator.uniform(-4, 2.3, 100)
    theta = np.log(a * d / (b * c)) + away
    exact = np.array([exact_log_likelihood(*x) for x in zip(cells.T, theta, strict=True)])
    model, data = jbb.CommonEffect(jbb.Normal()), paired(cells.T[:, None])
    with jax.enable_x64():
        compiled = jbb.log_likelihood(model, {"log_odds_ratio": theta}, data)
    for found in (Problem.of(model, data, "").log_likelihood([theta]), np.asarray(compiled)):
        assert (np.abs(found - exact) < 1e-11 + 4e-15 * (cells.sum(axis=0) + np.abs(exact))).all()


class PlainGrid:
    """The default models by sums over even grids, with every term of the likelihood."""

    step = 0.04
    theta = np.arange(-700, 701) * step

    def __init__(self, cells, frequency):
        inner = slice(500, -500)
        self.mean, spreads = self.theta[inner], np.arange(0.05, 4.5, 0.1)
        self.likelihood = np.array([self._likelihood(*row) for row in cells])
        self.kernels = [stats.norm.pdf(self.theta, scale=spread) * self.step for spread in spreads]
        self.given = np.array(
            [[np.convolve(row, k, "same")[inner] for k in self.kernels] for row in self.likelihood]
        )
        of_mean = stats.norm.logpdf(self.mean) + np.log(self.step)
        of_spread = stats.halfnorm.logpdf(spreads, scale=0.5)[:, None] + np.log(0.1)
        common = frequency @ np.log(self.likelihood[:, inner] + 1e-300)
        varying = np.tensordot(frequency, np.log(self.given + 1e-300), 1) + of_spread
        zero = len(self.mean) // 2
        sides = [common[zero], common + of_mean, varying + of_mean, varying[:, zero]]
        self.evidence = list(map(logsumexp, sides))
        self.common, self.varying = (np.exp(sides[i] - self.evidence[i]) for i in (1, 2))

    def _likelihood(self, a, b, c, d):
        k = np.arange(-min(a, d), min(b, c) + 1)
        terms = k * self.theta[:, None] - gammaln(np.array([a + k, b - k, c - k, d + k]) + 1).sum(0)
        return np.exp(terms[:, min(a, d)] - logsumexp(terms, axis=1))

    def group(self, index):
        """The masses of a group's log odds ratio; a new group's at None."""
        weights = self.varying if index is None else self.varying / (self.given[index] + 1e-300)
        each = zip(weights, self.kernels, strict=True)
        masses = sum(np.convolve(w, kernel, "same") for w, kernel in each)
        return masses if index is None else masses * self.likelihood[index]

    def cdf(self, masses, x):
        """Sinc interpolation makes this exact for a density that the grid resolves."""
        nodes = self.theta if len(masses) == len(self.theta) else self.mean
        return (0.5 + sici(np.pi * (np.array(x)[:, None] - nodes) / self.step)[0] / np.pi) @ masses


@pytest.mark.parametrize(
    ("cells", "frequency"),
    [
        ([[20, 3, 9, 6], [10, 6, 11, 7], [7, 3, 0, 10]], [1, 1, 1]),
        ([[7, 3, 0, 10]], [1]),
        ([[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 1, 0]], [60, 25, 9]),
        ([[40, 0, 0, 40], [0, 500, 9, 300], [2, 900, 0, 800]], [1, 1, 3]),
        ([[300, 700, 0, 1000], [3, 3, 3, 3]], [1, 2]),
    ],
    ids=["ordinary", "one group", "matched pairs", "zero cells", "huge effect"],
)
def test_against_plain_grids(cells, frequency):
    truth, result = PlainGrid(cells, np.array(frequency)), effect(cells, frequency, priors=NORMAL)
    missed = np.abs(result.table["log_evidence"] - truth.evidence)
    assert (missed < np.minimum(result.table["error"] + 1e-7, 1e-6)).all()
    summary, ends, wanted = result.summary(), ["lower", "median", "upper"], [0.025, 0.5, 0.975]
    share = expit(truth.evidence[1] - truth.evidence[2])
    masses = {"common": truth.common, "varying": truth.varying.sum(axis=0)}
    masses["averaged"] = share * masses["common"] + (1 - share) * masses["varying"]
    rows = [(summary.loc[name], mass) for name, mass in masses.items()]
    rows += [(summary.loc["new_group"], truth.group(None))]
    rows += [(row, truth.group(i)) for i, (_, row) in enumerate(result.groups().iterrows())]
    for row, mass in rows:
        found = truth.cdf(mass, [*np.log(row[ends].astype(float)), 0])
        assert list(found) == pytest.approx([*wanted, 1 - row["probability_greater"]], abs=3e-5)


@pytest.mark.parametrize("spread", [0, 1e-5, 0.8])
def test_huge_counts_reach_the_normal_limit(spread):
    """With 1e10 trials each group's likelihood is normal, and its effect integrates out exactly."""
    generator, trials = np.random.default_rng(1), 10**10
    a, c = generator.binomial(trials, expit([generator.normal(0.2, spread, 8), np.zeros(8)]))
    cells = np.array([a, trials - a, c, trials - c], float)
    result = effect(cells.T, priors=NORMAL)
    estimate = np.log(cells[0] * cells[3] / (cells[1] * cells[2]))
    variance = (1 / cells).sum(axis=0)
    logs = np.linspace(-30, 2, 1601)[:, None]
    each = 1 / (variance + np.exp(2 * logs))
    precision = each.sum(axis=1) + 1
    mean = each @ estimate / precision
    squares = (each * (estimate - mean[:, None]) ** 2).sum(axis=1) + mean**2
    masses = 0.5 * (
        np.log(each * variance**2 / (2 * np.pi)).sum(axis=1) - np.log(precision) - squares
    )
    masses += stats.halfnorm.logpdf(np.exp(logs[:, 0]), scale=0.5) + logs[:, 0] + np.log(0.02)
    assert result.table["converged"].all()
    assert result.table.loc["varying", "log_evidence"] == pytest.approx(logsumexp(masses), abs=1e-4)

    weights, own = np.exp(masses - logsumexp(masses)), 1 - each[:, 0] * variance[0]
    centres = own * estimate[0] + (1 - own) * mean
    sds = np.sqrt(own * variance[0] + (1 - own) ** 2 / precision)
    upper = np.log(result.groups()["upper"].iloc[0])
    assert weights @ stats.norm.cdf(upper, centres, sds) == pytest.approx(0.975, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_swapping_arms_or_outcomes_mirrors_the_result(seed):
    generator = np.random.default_rng(seed)
    cells = np.floor(10 ** (generator.uniform(-0.3, 1, (1 + seed, 4)) * (1 + seed)))
    result = effect(cells)
    for order in ([2, 3, 0, 1], [1, 0, 3, 2]):
        other = effect(cells[:, order])
        gap = np.abs(other.table["log_evidence"] - result.table["log_evidence"])
        assert (gap <= result.table["error"] + other.table["error"]).all()
        for one, two in ((result.summary(), other.summary()), (result.groups(), other.groups())):
            assert list(one["lower"] * two["upper"]) == pytest.approx([1] * len(one), abs=1e-3)
        assert other.probability_greater == pytest.approx(1 - result.probability_greater, abs=1e-5)


def test_a_spread_with_two_modes_far_apart():
    """Huge groups that agree, beside small ones that do not; against a dense scan."""
    cells, frequency = [[5e8] * 4, [6, 2, 2, 6], [2, 6, 6, 2]], [192, 1193, 1193]
    result, logs = effect(cells, frequency, priors=NORMAL), np.arange(-32, 2, 0.01)
    spread = np.exp(logs)
    rows = Problem.of(result.models["varying"], result.data, "").rows
    weight, given = rows.weight[:, 0], rows.groups.given(0.0, spread)
    at_zero, curvature = weight @ given.log_mean, weight @ given.curvature
    masses = at_zero + stats.halfnorm.logpdf(spread, scale=0.5) + logs + np.log(0.01)
    # By symmetry the mean's posterior is centred on zero.
    step = 0.7 / np.sqrt(curvature + 1)
    mean = np.arange(-10, 11)[:, None] * step
    each = [weight @ rows.groups.given(own, spread).log_mean for own in mean]
    over_mean = each + stats.norm.logpdf(mean) + np.log(step)
    assert 0.05 < np.exp(logsumexp(masses[logs > -3]) - logsumexp(masses)) < 0.95
    expected = [logsumexp(over_mean - at_zero + masses), logsumexp(masses)]
    assert list(result.table["log_evidence"][2:]) == pytest.approx(expected, abs=1e-4)


def test_frequencies_stand_for_copies():
    cells, frequency = np.array([[3, 7, 1, 9], [0, 5, 2, 4], [9, 1, 1, 9]]), [3, 2, 0]
    copies = effect(np.repeat(cells, frequency, axis=0))
    pd.testing.assert_frame_equal(effect(cells, frequency).table, copies.table)


def test_many_groups_find_the_truth():
    generator = np.random.default_rng(2)
    effects, trials = generator.normal(0.3, 0.2, 3000), generator.integers(200, 2000, 3000)
    a, c = generator.binomial(trials, expit([effects / 2, -effects / 2]))
    result = effect(np.transpose([a, trials - a, c, trials - c]))
    assert result.table["converged"].all() and "2,960 more" in repr(result)
    assert (result["varying"].mean, result["spread"].mean) == pytest.approx((0.3, 0.2), abs=0.012)
    groups = np.log(result.groups()[["lower", "upper"]])
    covered = (groups["lower"] < effects) & (effects < groups["upper"])
    assert covered.mean() == pytest.approx(0.95, abs=0.015)


def test_groups_without_information_are_named_and_change_nothing():
    cells = [[3, 7, 1, 9], [0, 5, 0, 4], [6, 0, 2, 0], [0, 0, 2, 3], [5, 5, 2, 8]]
    result = effect(cells)
    assert result.uninformative == [2, 3, 4] and "3 groups carry no information" in result.notes[0]
    pd.testing.assert_frame_equal(result.table, effect(cells[::4]).table)
    nothing = effect(cells[1:4])
    assert list(nothing.table["log_evidence"]) == pytest.approx([0] * 4, abs=1e-7)
    assert nothing["common"].interval() == pytest.approx(stats.t(3).interval(0.95), abs=1e-4)
    assert nothing["varying"].sd == pytest.approx(np.sqrt(3), abs=1e-5)
    assert "cannot compare" in nothing.findings[0] and "priors" in repr(nothing)


def test_groups_are_matched_by_label():
    first = jbb.Counts([3, 5, 1, 2, 4, 9], 10, groups=["a", "b", "b", "c", "c", "007"])
    second = jbb.Counts([1, 7, 6, 2, 0], 10, groups=["c", "b", "d", "b", "a"])
    result = jbb.effect(first, second, names=["new", "old"], paired=True)
    expected = effect([[3, 7, 0, 10], [5, 5, 7, 3], [1, 9, 2, 8], [6, 14, 1, 9]])
    pd.testing.assert_frame_equal(result.table, expected.table)
    assert list(result.groups().index) == ["a", "b", "b", "c"]
    assert result.unmatched == {"new": ["007"], "old": ["d"]} and len(result.notes) == 4


def test_fixed_parameters_give_the_simpler_models():
    evidence = eczema().table["log_evidence"]
    no_spread = eczema(priors={"spread": 0})
    assert list(no_spread.table["log_evidence"]) == pytest.approx(list(evidence.iloc[[0, 1, 1, 0]]))
    assert no_spread.groups()["upper"].to_numpy() == pytest.approx(
        no_spread.summary().loc["common", "upper"], rel=1e-4
    )
    no_mean = eczema(priors={"log_odds_ratio": 0}, prior_odds={"none": 5})
    assert list(no_mean.table["log_evidence"]) == pytest.approx(list(evidence.iloc[[0, 0, 3, 3]]))
    assert no_mean.table.loc["none", "prior_probability"] == 5 / 8 and repr(no_mean)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (distributions.StudentT(3, 0.5, 1), stats.t(3, 0.5)),
        (distributions.Cauchy(0.5, 1), stats.cauchy(0.5)),
    ],
    ids=["StudentT", "Cauchy"],
)
def test_other_priors_against_quadrature(prior, density):
    priors = {"log_odds_ratio": prior, "spread": "HalfCauchy(1)"}
    result = effect([[1, 0, 0, 1]], [3], priors=priors)
    # A matched pair's likelihood is the logistic, whose mean around zero is 1/2 at any spread.
    common = integrate.quad(lambda x: expit(x) ** 3 * density.pdf(x), -np.inf, np.inf)[0]
    found = result.table.loc[["common", "varying_around_zero"], "log_evidence"]
    assert list(found) == pytest.approx(np.log([common, 0.5**3]), abs=1e-6)
    assert result.table["converged"].all() and result["spread"].mean == np.inf
    below = integrate.quad(lambda x: expit(x) ** 3 * density.pdf(x), -np.inf, 0)[0]
    assert result["common"].cdf(0) == pytest.approx(below / common, abs=1e-5)
    assert np.isfinite(result.groups()["median"]).all() and type(prior).__name__ in repr(result)


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        (jbb.Counts([1, 2, 3], 5), {}, "has 3 groups"),
        (jbb.Counts([1, 2], 5, groups=["x", "y"]), {}, "no group in common"),
        (jbb.Counts([1, 2], 5, frequency=[1, 2]), {}, "frequency 2"),
        ([1, 2], {}, "takes jbb.Counts"),
        (jbb.Counts([1, 2], 5), {"priors": {"rate": 0.5}}, "no parameter 'rate'"),
        (jbb.Counts([1, 2], 5), {"priors": "textbook"}, "takes a dict"),
        (jbb.Counts([1, 2], 5), {"priors": {"spread": "Normal(0, 1)"}}, "wrong support"),
        (jbb.Counts([1, 2], 5), {"level": 0}, "level"),
    ],
)
def test_refusals(first, options, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.effect(first, jbb.Counts([1, 2], 5, groups=["a", "b"]), **options)


def test_command_compares_within_shared_groups(jbb_command, tmp_path):
    file = tmp_path / "trial.csv"
    rows = ["1,Placebo,2,20", "1,drug,9,20", "2,drug,8,30", "2,Placebo,3,30", "09,drug,1,5"]
    file.write_text("\n".join(["centre,arm,successes,trials", *rows]))
    said = " ".join(jbb_command("contrast", file, "--lower-is-better").stdout.split())
    assert "compared within each centre" in said and "The reference arm is Placebo." in said
    assert "higher in drug than in Placebo" in said and "that favours Placebo" in said
    assert "drug against Placebo leaves out 1 centre that Placebo lacks: 09" in said


def test_command_writes_flat_records(jbb_command):
    arguments = ["contrast", "--example", "eczema", "--prior", "spread=HalfNormal(1)", "--format"]
    rows = json.loads(jbb_command(*arguments, "json").stdout)
    expected = eczema(priors={"spread": jbb.HalfNormal(1)}).table["log_evidence"]
    assert {r["model"]: r["log_evidence"] for r in rows[:4]} == expected.to_dict()
    last = [row for row in rows if row["quantity"] == "group_odds_ratio"][-1]
    assert (last["group"], last["successes"]) == ("Silny 2006", 7)
    table = pd.read_csv(io.StringIO(jbb_command(*arguments, "csv").stdout))
    assert len(table) == len(rows) and set(table["reference"]) == {"control"}


def test_a_batch_equals_its_single_calls():
    cells = np.random.default_rng(3).integers(0, 12, (2, 2, 4, 4))
    batch = effect(cells)
    assert batch.converged.shape == (2, 2) and batch.converged.all() and not batch.findings
    for place, index in enumerate(np.ndindex(2, 2)):
        alone = effect(cells[index])
        for many, one in [(batch.table, alone.table), (batch.summary(), alone.summary())]:
            pd.testing.assert_frame_equal(many.loc[place], one, rtol=1e-7)
        pd.testing.assert_frame_equal(batch.groups().loc[place], alone.groups(), rtol=1e-7)
        assert batch.probability_varies[index] == pytest.approx(alone.probability_varies)
        assert batch["spread"].median[index] == pytest.approx(alone["spread"].median)
    assert len(batch.records()) == 4 * len(alone.records()) and "averaged" in repr(batch)


def test_log_evidence_differentiates_the_models():
    cells, frequency = [[20, 3, 9, 6], [10, 6, 11, 7], [7, 3, 0, 10]], np.ones(3)
    truth = PlainGrid(cells, frequency)
    # The scores of Normal(loc, scale) at (0, 1), and of HalfNormal(scale) at 0.5.
    of_mean, spreads = truth.varying.sum(axis=0), np.arange(0.05, 4.5, 0.1)
    scores = [of_mean @ truth.mean, of_mean @ truth.mean**2 - 1]
    scores.append(truth.varying.sum(axis=1) @ (spreads**2 / 0.125 - 2))
    model, both = jbb.VaryingEffect(jbb.Normal(0, 1)), paired(np.array([cells] * 2))
    with jax.enable_x64():
        value, gradient = jax.value_and_grad(lambda m: jbb.log_evidence(m, both).mean())(model)
    assert float(value) == pytest.approx(truth.evidence[2], abs=1e-6)
    assert np.array(jax.tree.leaves(gradient)) == pytest.approx(scores, abs=1e-5)


def test_the_models_take_the_ordinary_calls():
    data = jbb.datasets.eczema()
    result = eczema(priors=NORMAL)
    model, pairs = (
        result.models["varying"],
        jbb.PairedCounts(data.arm("treatment"), data.arm("control")),
    )
    log_evidence = result.table.loc["varying", "log_evidence"]
    assert jbb.evidence(model, pairs).log_evidence == pytest.approx(log_evidence, abs=1e-7)
    posterior = jbb.fit(model, pairs)
    assert posterior.groups()["mean"].to_numpy() == pytest.approx(
        result.groups()["log_mean"].to_numpy()
    )
    assert "log odds ratio" in repr(posterior)
    tree = jbb.sample(model, pairs)
    assert float(tree["posterior"]["log_odds_ratio"].mean()) == pytest.approx(1.1677, abs=0.03)
    own = tree["posterior"]["group_log_odds_ratio"].values.mean(axis=(0, 1))
    assert own == pytest.approx(result.groups()["log_mean"].to_numpy(), abs=0.05)
    common = jbb.laplace(result.models["common"], pairs)
    assert common.log_evidence == pytest.approx(-13.4956, abs=0.005)
    cells = pairs.cells.T
    best = optimize.minimize_scalar(
        lambda x: -sum(exact_log_likelihood(c, x) for c in cells), (0, 2)
    ).x
    assert jbb.mle(result.models["common"], pairs).parameters["log_odds_ratio"] == pytest.approx(
        best, abs=1e-5
    )
    for wrong in ((model, data.arm("control")), (jbb.Pooled(), pairs)):
        with pytest.raises(jbb.InputError, match="takes? jbb"):
            jbb.evidence(*wrong)
