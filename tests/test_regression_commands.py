"""Covariates, moderators and leaderboards, from a file to what is printed and drawn."""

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


def test_single_trials_are_added_up_within_their_covariates():
    rows = [(dose, int(k < dose)) for dose in (1, 2, 4) for k in range(5)]
    data = jbb.read(pd.DataFrame(rows, columns=["dose", "outcome"]), covariates=["dose"])
    assert (data.successes.tolist(), data.trials.tolist()) == ([1, 2, 4], [5, 5, 5])
    assert data.covariates["dose"].tolist() == [1, 2, 4]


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
