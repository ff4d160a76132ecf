"""What the plots draw, on ordinary and awkward data."""

import io
import subprocess
import sys
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import jbb
from jbb.report.plots import save

HOSTILE = ["<b>x</b>", "[red]", "$a_b$", "=1+1", "$\\frac$", "_x"]
ECZEMA = jbb.datasets.eczema()


@pytest.fixture(scope="module")
def control():
    return jbb.fit(jbb.Hierarchical(), ECZEMA.arm("control"))


def pooled(successes, trials):
    return jbb.fit(jbb.Pooled(), jbb.Counts(successes, trials))


def texts(figure):
    figure.draw_without_rendering()
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def has_points(ax, x):
    shown = [np.sort(np.asarray(line.get_xdata(), float)) for line in ax.lines]
    return any(len(own) == len(x) and np.allclose(own, np.sort(x)) for own in shown)


def assert_legible(figure):
    """Nothing is cut off, and each axis has tick labels that differ and do not touch."""
    figure.draw_without_rendering()
    box = figure.get_tightbbox()
    assert min(box.x0, box.y0) > -0.02 and box.x1 < figure.get_figwidth() + 0.02
    for ax in figure.axes:
        labels = ax.get_xticklabels()
        assert len({label.get_text() for label in labels}) == len(labels) >= 2
        upright = [label.get_window_extent() for label in labels if not label.get_rotation()]
        assert all(a.x1 < b.x0 for a, b in zip(upright, upright[1:], strict=False))
        assert ax.bbox.width > 2 * figure.dpi


def test_a_forest_shows_raw_and_shrunken_rates(control):
    figure, groups = control.plot(), control.groups()
    (ax,) = figure.axes
    assert has_points(ax, groups["raw"]) and has_points(ax, groups["median"])
    ends = [segment[:, 0] for segment in ax.collections[0].get_segments()]
    np.testing.assert_allclose(ends, groups[["lower", "upper"]])
    assert {"Silny 2006", "0/10", "0.21 (0.01 to 0.51)", "Overall"} <= set(texts(figure))


@pytest.mark.parametrize("name", ["mean", "spread", "concentration"])
def test_the_area_under_a_density_is_one_on_its_own_scale(control, name):
    (ax,) = control.plot(name).axes
    x, y = ax.lines[0].get_data()
    area = np.trapezoid(np.nan_to_num(y), ax.xaxis.get_transform().transform(x))
    assert area == pytest.approx(1, abs=0.015)
    assert ("prior" in legend(ax)) == (name != "concentration")


def test_the_prior_is_drawn_to_scale(control):
    x, y = control.plot("spread").axes[0].lines[1].get_data()
    np.testing.assert_allclose(y[1:], np.sqrt(2 / np.pi) * np.exp(-(x[1:] ** 2) / 2))


def test_the_joint_plot_holds_the_posterior_and_the_laplace_ellipse(control):
    (ax,) = control.plot("joint").axes
    mean, spread = ax.lines[0].get_data()
    found = jbb.laplace(control.model, control.data)
    offsets = np.array([np.log(mean / (1 - mean)), np.log(spread)]).T - found.mode
    distances = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(found.covariance), offsets)
    np.testing.assert_allclose(distances, 5.99146, rtol=1e-4)
    draws = control.draws(4000)
    core = ax.collections[0].get_paths()[-1]
    inside = core.contains_points(np.c_[draws["mean"], draws["spread"]])
    assert inside.mean() == pytest.approx(0.5, abs=0.03)


def test_checks_and_comparisons():
    checks = jbb.fit(jbb.Pooled(jbb.Beta(1, 1)), jbb.datasets.drinkers()).check()
    (ax,) = checks.plot().axes
    assert [bar.get_height() for bar in ax.patches] == [22, 6, 18, 23, 18, 10, 3, 0]
    assert ax.lines[0].get_ydata()[0] == pytest.approx(4.522163)

    result = jbb.compare(ECZEMA, ["pooled", "separate"])
    for ax, arm in zip(result.plot().axes, result, strict=True):
        assert ax.get_title(loc="left").startswith(arm)
        widths = [bar.get_width() for bar in ax.containers[-1]]
        np.testing.assert_allclose(widths, result[arm].table["probability"])


@pytest.mark.parametrize(
    "data",
    [
        jbb.Counts([1, 3], [100_000, 120_000]),
        jbb.Counts([0, 0, 0], [10, 20, 5000]),
        jbb.Counts([99_999, 99_990, 100_000], 100_000),
        jbb.Counts([3, 0], [10, 0], groups=["long " * 30, "two\nlines"]),
    ],
    ids=["rare", "zeros", "nearly all", "long labels"],
)
@pytest.mark.parametrize("model", [jbb.Hierarchical(), jbb.Separate()], ids=lambda m: m.name)
def test_awkward_data_stay_legible(model, data):
    posterior = jbb.fit(model, data)
    for kind in ["forest", "density"] + ["joint"] * (len(model.free) > 1):
        assert_legible(posterior.plot(kind))


def test_many_groups_make_a_ranked_band():
    generator = np.random.default_rng(0)
    trials = generator.integers(1, 500, 20_000)
    figure = jbb.fit(jbb.Separate(), jbb.Counts(generator.binomial(trials, 0.3), trials)).plot()
    assert_legible(figure)
    assert figure.get_figheight() < 5
    medians = figure.axes[0].lines[-1].get_ydata()
    assert len(medians) == 20_000 and (np.diff(medians) >= 0).all()


def test_fixed_parameters_are_stated():
    posterior = jbb.fit(jbb.Pooled(0.3), ECZEMA.arm("control"))
    assert "The rate is fixed at 0.3." in texts(posterior.plot("density"))
    assert "0.30 (0.30 to 0.30)" in texts(posterior.plot())


def test_labels_stay_text():
    posterior = jbb.fit(jbb.Separate(), jbb.Counts(range(6), 10, groups=HOSTILE))
    ranking = jbb.rank({label: pooled(y, 10) for y, label in enumerate(HOSTILE)})
    for figure in (posterior.plot(), posterior.plot("density"), ranking.plot("best")):
        stream = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(stream, format="svg")
        for label in HOSTILE:
            assert f">{label.replace('<', '&lt;').replace('>', '&gt;')}</text>" in stream.getvalue()


def test_characters_that_no_font_has_give_one_warning(tmp_path):
    data = jbb.Counts([1, 2], 10, groups=["\U00017000\U00017001", "\U00017002"])  # Tangut
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        save(tmp_path / "plot.png", {None: jbb.fit(jbb.Pooled(), data)})
    assert [str(w.message)[:17] for w in caught] in ([], ["no installed font"])


def test_contrasts_and_effects():
    result = jbb.contrast(pooled(35, 50), pooled(15, 20))
    for kind in ("difference", "ratio", "odds_ratio"):
        (ax,) = result.plot(kind).axes
        shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
        np.testing.assert_allclose([shaded.min(), shaded.max()], result[kind].interval(), atol=0.04)
    assert legend(result.plot("density").axes[0]) == ["A", "B"]

    effect = jbb.effect(ECZEMA.arm("treatment"), ECZEMA.arm("control"))
    figure = effect.plot()
    assert has_points(figure.axes[0], effect.groups()["median"])
    assert {"7/10 v 0/10", "3.24 (1.83 to 5.90)"} <= set(texts(figure))
    assert "45.0 (2.01 to 1,007)" in texts(figure)  # Silny's, with a half added to each cell
    assert legend(effect.plot("density").axes[0]) == ["common", "varying", "prior"]


def test_sensitivity_and_tuning():
    result = jbb.sensitivity(ECZEMA.arm("control"))
    curve = result.plot().axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(curve, result.table["log_bayes_factor"].reset_index())

    tuning = jbb.tune(jbb.Pooled(), jbb.Counts([[1, 2], [5, 7], [3, 3], [9, 8], [0, 1]], 10))
    climb, numbers = tuning.plot().axes
    np.testing.assert_allclose(climb.lines[0].get_ydata(), tuning.trace["log_evidence"])
    assert legend(numbers) == ["rate.alpha", "rate.beta"]


def test_a_screen_counts_its_discoveries():
    columns = {"mean": [0.1, 0.2, 0.3, np.nan], "q_value": [0.01, 0.04, 0.5, np.nan]}
    frame = pd.DataFrame(columns).assign(spread=[1, 0.8, 0.2, np.nan])
    for shown in (frame, frame.assign(spread=np.nan)):
        scatter, curve = jbb.plot(shown).axes
        assert legend(scatter) == ["2 discoveries", "2 others"] and legend(curve) == ["2 at 5%"]
    assert "No data set has an estimate." in texts(jbb.plot(frame[3:]))


def test_a_forest_makes_room_for_its_text(control):
    assert_legible(control.plot(ax=Figure().subplots()))


def test_drawing_on_given_axes(control):
    figure = Figure()
    first, second, third, fourth = figure.subplots(4)
    assert control.plot(ax=first) is figure and first.has_data()
    control.plot("density", ax=[second, third])
    assert (second.get_xlabel(), third.get_xlabel()) == ("mean", "spread")
    control.plot("density", ax=fourth)
    assert [ax.get_xlabel() for ax in figure.axes[3:]] == ["mean", "spread"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pooled(1, 2).plot("pie"), "no plot 'pie'; it has forest, density"),
        (lambda: pooled(1, 2).plot("joint"), "needs two free parameters"),
        (lambda: pooled(1, 2).plot(ax=Figure()), "takes matplotlib axes, not Figure"),
        (lambda: pooled(1, 2).plot(ax=Figure().subplots(2)), "has 1 panel, and ax has 2"),
        (lambda: pooled([[1], [2]], 5).plot(), "a batch has no plot"),
        (lambda: jbb.plot(ECZEMA), "no plot of Counts"),
        (lambda: jbb.plot(pd.DataFrame({"a": [1]})), "no column 'mean'"),
    ],
)
def test_messages(call, message):
    with pytest.raises(jbb.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("SVG", b"<?xml"), ("pdf", b"%PDF")]
)
def test_the_plot_option(jbb_command, tmp_path, suffix, start):
    path = tmp_path / f"plot.{suffix}"
    run = jbb_command("fit", "--example", "eczema", "--model", "pooled", "--plot", path)
    assert run.returncode == 0 and path.read_bytes().startswith(start)
    assert list(tmp_path.iterdir()) == [path]


def test_plots_leave_matplotlib_as_it_was():
    """With no pyplot there is no window, and a notebook shows only the figure that is returned."""
    script = """
import sys, matplotlib, jbb
before = matplotlib.rcParams.copy()
figure = jbb.fit(jbb.Pooled(), jbb.Counts([1, 2], 10)).plot()
assert figure._repr_png_().startswith(b"\\x89PNG") and "matplotlib.pyplot" not in sys.modules
assert all(matplotlib.rcParams[key] == before[key] for key in before if key != "backend")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
