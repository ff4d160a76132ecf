"""Each study runs in its quick mode, and what it writes is true."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from matplotlib.image import imread
from scipy import stats

import jbb

EXPERIMENTS = Path(__file__).parent.parent / "experiments"


@pytest.fixture
def study(monkeypatch, tmp_path):
    """Runs a study in this process, and so with the kernels that it has compiled."""
    monkeypatch.syspath_prepend(EXPERIMENTS)

    def run(name):
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", str(tmp_path)])
        runpy.run_path(str(EXPERIMENTS / f"{name}.py"), run_name="__main__")
        assert imread(tmp_path / f"{name}.png").std() > 0
        return pd.read_csv(tmp_path / f"{name}.csv")

    return run


@pytest.mark.parametrize(
    "name",
    ["evidence", "posterior", "regression", "two_arms", "screen", "calls", "waiting", "batches"],
)
def test_each_benchmark_runs(monkeypatch, tmp_path, name):
    monkeypatch.syspath_prepend(EXPERIMENTS)
    monkeypatch.setattr(sys, "argv", [name, "--quick", "--out", str(tmp_path)])
    runpy.run_path(str(EXPERIMENTS / f"benchmark_{name}.py"), run_name="__main__")
    assert (pd.read_csv(tmp_path / f"benchmark_{name}.csv").select_dtypes("number") > 0).all(
        axis=None
    )


def test_the_reading_benchmark_stops_at_the_join(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXPERIMENTS)
    monkeypatch.setattr("logging.Logger.manager.loggerDict", {})
    benchmark = runpy.run_path(str(EXPERIMENTS / "benchmark_reading.py"))
    paths = benchmark["workloads"].bismark_files(tmp_path, 100)
    monkeypatch.setattr("jbb.analysis.screen.screen_parts", None)
    assert benchmark["seconds_and_peak"](paths)[0] > 0
    benchmark["parse"](paths)


def test_looking_more_often_never_lowers_the_false_alarms(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(EXPERIMENTS)
    monkeypatch.setattr(sys, "argv", ["peeking", "--quick", "--out", str(tmp_path)])
    runpy.run_path(str(EXPERIMENTS / "peeking.py"), run_name="__main__")
    table = pd.read_csv(tmp_path / "peeking.csv", index_col=[1, 0])
    assert (np.diff(table.loc["false alarms"]) >= 0).all() and table.loc["power"].min(axis=None) > 0


def test_the_posterior_closes_in_on_maximum_likelihood(study, capsys):
    table = study("tutorials")
    exact = stats.beta(1 + 15 * table["times"], 1 + 5 * table["times"])
    np.testing.assert_allclose(table["mle"], 15 / 20)
    np.testing.assert_allclose(table["median"], exact.median())
    np.testing.assert_allclose(table[["lower", "upper"]].T, exact.interval(0.95))
    assert (table["upper"] - table["lower"]).is_monotonic_decreasing
    assert "-6.976348" in capsys.readouterr().out


def test_calibration_passes_jbb_and_catches_a_wrong_posterior(study, tmp_path):
    passes = study("calibration").groupby("method")["passes"].all()
    assert passes.to_dict() == {"fit": True, "sample": True, "control: data ignored": False}
    assert pd.read_csv(tmp_path / "calibration_probabilities.csv")["passes"].all()
    chosen = pd.read_csv(tmp_path / "calibration_choices.csv")
    assert (chosen["Bayes factor"] == chosen["true_model"]).mean() >= 0.8


def test_a_uniform_mean_raises_false_alarms_at_rare_rates(study):
    table = study("default_priors").query("spread == 0")
    alarms = table.pivot(index="priors", columns="rate", values="yes")
    assert (alarms.loc["default"] < 0.2).all()
    assert alarms.loc["Stan's", 0.1] < 0.2 < 0.6 < alarms.loc["Stan's", 1e-5]


def test_the_study_of_priors_gives_the_verdicts_of_compare(monkeypatch):
    monkeypatch.syspath_prepend(EXPERIMENTS)
    answers = runpy.run_path(str(EXPERIMENTS / "default_priors.py"))["answers"]
    y = [[500, 510, 495], [5000, 5010, 4995], [1, 900, 99_000], [0, 0, 0], [500, 600, 700]]
    batch, models = jbb.Counts(y, 100_000), jbb.standard_models()
    said = [jbb.compare(batch[i], ["pooled", "hierarchical"]).answers for i in range(len(y))]
    sides = [{"yes": 1, "no": -1}.get(own.get("variation"), 0) for own in said]
    assert list(answers("variation", models, batch)) == sides and {*sides} == {-1, 0, 1}


def test_peers_agree_with_the_reference_and_missing_ones_are_named(study, monkeypatch, capsys):
    monkeypatch.setattr("shutil.which", lambda program: None)
    monkeypatch.setitem(sys.modules, "dynesty", None)
    table = study("peers").set_index("method")
    data = jbb.datasets.eczema().arm("control")
    exact = reference.hierarchical_evidence(data.successes, data.trials)
    np.testing.assert_allclose(table["truth"], exact, rtol=0, atol=1e-8)
    assert table.loc["jbb.evidence", "error"] < 1e-6
    assert table.loc[["NumPy grid", "JAX grid", "SciPy cubature"], "error"].max() < 1e-2
    assert table.loc["jbb.laplace", "error"] < 0.5
    assert (
        "left out: R hcubature, R pcubature, R bridgesampling, dynesty" in capsys.readouterr().out
    )
