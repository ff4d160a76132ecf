"""Covariates, moderators and leaderboards, from a file to what is printed and drawn."""

import re
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy.special import expit
from test_regression import counts, herds

import jbb


def records(run):
    assert run.returncode == 0, run.stderr
    return pd.read_csv(StringIO(run.stdout))


def words(run):
    assert run.returncode == 0, run.stderr
    return " ".join(run.stdout.split())


@pytest.fixture
def saved(tmp_path):
    def save(frame, **options):
        frame.to_csv(tmp_path / "table.csv", index=False, **options)
        return tmp_path / "table.csv"

    return save


def test_fit_gives_the_library_s_figures_from_a_file_with_decimal_commas(jbb_command, saved):
    file = saved(herds(), sep=";", decimal=",")
    options = ["--formula=period + weight", "--clusters=herd", "--at=weight=500,period=p1"]
    table = records(jbb_command("fit", file, *options, "--format=csv")).set_index("parameter")
    posterior = jbb.fit(jbb.Regression("period + weight", clusters="herd"), counts(herds()))
    assert table.loc["period[p2]", "mean"] == pytest.approx(posterior["period[p2]"].mean)
    asked = posterior.average_at({"weight": 500, "period": "p1"})
    assert table.loc["rate at weight 500, period p1", "mean"] == pytest.approx(asked.mean)


def test_fit_prints_odds_ratios_and_draws_the_curves(jbb_command, saved, tmp_path):
    options = ["--formula=period + weight", "--pool=herd", "--plot", tmp_path / "fit.png"]
    said = words(jbb_command("fit", saved(herds()), *options))
    posterior = jbb.fit(jbb.Regression("period + weight"), counts(herds()))
    ratio = np.exp(posterior["period[p2]"].median)
    assert f"Where period is p2 and not p0, the odds are multiplied by {ratio:.3f}" in said
    assert imread(tmp_path / "fit.png").std() > 0
    by_period = posterior.plot().axes[0].lines[0].get_ydata()
    rates = posterior.rates_by("period").values()
    np.testing.assert_allclose(by_period, [rate.median for rate in rates], atol=0.005)


@pytest.mark.parametrize("as_rows", [True, False])
def test_two_sets_of_single_trials_get_a_plain_logistic_regression(jbb_command, saved, as_rows):
    frame = pd.DataFrame({"smokes": ["no", "yes"], "y": [100, 200], "n": 1000})
    exact = jbb.evidence(jbb.Regression("smokes", jbb.Pooled()), counts(frame)).log_evidence
    exact -= jbb.evidence(jbb.Pooled(), counts(frame)).log_evidence
    if as_rows:
        cells = pd.DataFrame({"smokes": ["no", "yes"] * 2, "outcome": [1, 1, 0, 0]})
        frame = cells.loc[cells.index.repeat([100, 200, 900, 800])]
        found = jbb.compare_terms("smokes", jbb.read(frame, covariates=["smokes"])).terms
        assert found.loc["smokes", "log_bayes_factor"] == pytest.approx(exact, abs=1e-5)
    table = records(jbb_command("compare", saved(frame), "--formula=smokes", "--format=csv"))
    assert table["log_bayes_factor"].tolist() == pytest.approx([0, -exact], abs=1e-5)


def test_what_holds_only_somewhere_is_not_said_to_hold_everywhere(jbb_command, saved):
    file = saved(
        pd.DataFrame({"x": range(5), "y": [10**5 + 10**4 * k for k in range(5)], "n": 10**6})
    )
    curved = words(jbb_command("fit", file, "--formula=x + I(x ** 2)", "--model=pooled"))
    assert "For each unit more" not in curved
    straight = words(jbb_command("fit", file, "--formula=x", "--model=pooled", "--at=x=9"))
    assert "x 9 is beyond the data, which run from 0 to 4" in straight
    lower, upper = re.search(r"interval ([\d.]+) to ([\d.]+)\)", straight).groups()
    assert float(lower) < float(upper)


def test_an_open_class_makes_a_factor():
    data = jbb.read(
        StringIO("children,y,n\n0,1,9\n1,3,9\n2,3,9\n3+,4,9\n"), covariates=["children"]
    )
    assert data.covariates["children"].tolist() == ["0", "1", "2", "3+"]


def test_a_typeset_minus_is_a_minus():
    data = jbb.read(StringIO("x,y,n\n\N{MINUS SIGN}1.5,1,9\n2,3,9\n"), covariates=["x"])
    assert data.covariates["x"].tolist() == [-1.5, 2]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("", "line 4, column 'x': the value is missing"), ("3 mg", "line 4.*'3 mg' is not a number")],
)
def test_a_bad_cell_is_named(cell, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.read(StringIO(f"x,y,n\n1,1,9\n2,3,9\n{cell},4,9\n4,7,9\n"), covariates=["x"])


def test_compare_and_report_say_which_terms_matter(jbb_command, saved, tmp_path):
    frame = pd.DataFrame({"<b>": [*"abc"] * 3, "y": [2, 15, 27, 3, 14, 26, 2, 16, 28], "n": 30})
    file, formula = saved(frame), "--formula=`<b>`"
    assert "Does <b> matter? Yes" in words(jbb_command("compare", file, formula))
    words(jbb_command("report", file, formula, "-o", tmp_path / "page.html"))
    page = (tmp_path / "page.html").read_text()
    assert "Does &lt;b&gt; matter?" in page and "<b>[" not in page


def test_a_moderator_gets_a_verdict_and_bubbles(jbb_command, saved, tmp_path):
    studies = pd.DataFrame({"study": [*"abcdef"], "latitude": range(10, 70, 10), "n": 400})
    treated = studies.assign(arm="vaccine", y=[80, 66, 50, 42, 30, 25])
    file = saved(pd.concat([treated, studies.assign(arm="control", y=80)]))
    run = jbb_command("contrast", file, "--moderators=latitude", "--plot", tmp_path / "b.png")
    assert "Does latitude matter? Yes" in words(run)
    assert imread(tmp_path / "b.png").std() > 0


def test_a_leaderboard_allows_for_the_tasks_that_each_model_took(jbb_command, saved):
    """The weakest model took only the easy tasks, and so has the best raw rate."""
    ease, skill = np.linspace(-3, 3, 12), {"strong": 0.8, "middling": 0.0, "weak": -0.8}
    rows = [
        (name, f"t{task}", round(40 * expit(own + ease[task])), 40)
        for name, own in skill.items()
        for task in range(8 * (name == "weak"), 12)
    ]
    file = saved(pd.DataFrame(rows, columns=["arm", "group", "y", "n"]))
    table = records(jbb_command("contrast", file, "--format=csv"))
    ranks = table.query("quantity == 'rate'").set_index("arm")["rank"]
    assert ranks.to_dict() == {"strong": 1, "middling": 2, "weak": 3}
    said = words(jbb_command("contrast", file))
    assert said.count("P(best)") == 1 and "odds ratio" not in said


def test_rates_that_follow_the_trials_get_a_regression_unless_a_model_is_named(jbb_command, saved):
    generator = np.random.default_rng(0)
    trials = np.repeat([1, 10, 100, 1000], 60)
    successes = generator.binomial(trials, expit(-3 + 0.4 * np.log(trials)))
    file = saved(pd.DataFrame({"y": successes, "n": trials}))

    def first_group(*options):
        table = records(jbb_command("fit", file, "--format=csv", *options))
        return table.dropna(subset="trials").iloc[0]["mean"]

    assert first_group() == pytest.approx(expit(-3), abs=0.02)
    assert first_group("--model=hierarchical") > 0.15
    assert "log(trials)" in words(jbb_command("compare", file))


def test_the_average_user_and_the_average_visit(jbb_command, real_data):
    said = words(jbb_command("contrast", real_data.parent / "faults" / "visits.csv"))
    assert "average group" in said and "average trial" in said
    rates = records(jbb_command("contrast", real_data.parent / "faults/visits.csv", "--format=csv"))
    medians = rates[rates["quantity"].str.startswith("rate")]["median"]
    np.testing.assert_allclose(sorted(medians), [0.054, 0.073, 0.075, 0.092], atol=0.002)
