"""Which pictures a result has, and how they reach a figure or a file."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from jbb.analysis.arms import ArmComparison
from jbb.analysis.checks import Checks
from jbb.analysis.choice import Choice
from jbb.analysis.compare import Comparison
from jbb.analysis.contrast import Contrast
from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior
from jbb.analysis.portfolio import Portfolio
from jbb.analysis.result import ByArm
from jbb.analysis.sensitivity import Sensitivity
from jbb.analysis.tune import Tuning
from jbb.distributions.contrasts import SCALES
from jbb.errors import InputError
from jbb.io.write import whole_file
from jbb.report import bars, curves, densities, estimates, funnels, regression, screens
from jbb.report.canvas import Panel, new_figure, on_axes, one_font_warning, short
from jbb.report.joint import joint

# A result's kinds of plot, the default first.
Kinds = dict[str, Callable[[], Panel | list[Panel]]]
_MOST_PANELS = 24


def _posterior(posterior: Posterior) -> Kinds:
    free = [*posterior.model.free_scalars] or posterior.names[:1]
    of_covariates: Kinds = {}
    if posterior.model.design:
        free = [name for name in posterior.names if name not in ("intercept", "concentration")][:12]
        if posterior.model.group_quantity == "rate":
            of_covariates["fitted"] = lambda: regression.fitted(posterior)
        if posterior.model.design.size:
            of_covariates["coefficients"] = lambda: regression.coefficients(posterior)
    return {
        **of_covariates,
        "forest": lambda: estimates.rate_forests([posterior]),
        "density": lambda: [densities.density(posterior, name) for name in free],
        "funnel": lambda: funnels.of_providers(posterior),
        "joint": lambda: joint(posterior),
        "check": lambda: panels(posterior.check()),
        **{name: partial(densities.density, posterior, name) for name in posterior.names},
    }


def _arms(arms: Choice) -> Kinds:
    title = f"Which is best, if {arms.direction}?"
    return {
        "forest": lambda: estimates.arm_forest(arms),
        "density": lambda: densities.arm_rates(arms),
        "best": lambda: bars.probabilities(title, arms.table["probability_best"]),
    }


def _kinds(result: Any) -> Kinds:
    if isinstance(result, Posterior | Choice | Effect) and result.shape:
        raise InputError("a batch has no plot; pick one data set, as in posteriors[0].plot()")
    match result:
        case Posterior():
            return _posterior(result)
        case Contrast():
            return {**{n: partial(densities.gap, result, n) for n in SCALES}, **_arms(result)}
        case Choice():
            return _arms(result)
        case Effect():
            return {
                **({"bubble": lambda: regression.bubbles(result)} if result.design else {}),
                "forest": lambda: estimates.effect_forest(result),
                "funnel": lambda: funnels.of_studies(result),
                "density": lambda: densities.log_odds_ratio(result),
                "probability": lambda: bars.models(result.table),
            }
        case ArmComparison():
            return _kinds(result.headline)
        case Checks():
            return {"check": lambda: bars.predicted({"predicted": result})}
        case Comparison():
            return {"probability": lambda: bars.models(result.table)}
        case Sensitivity():
            return {"sensitivity": lambda: curves.bayes_factor(result)}
        case Tuning():
            return {"trace": lambda: curves.tuning(result)}
        case pd.DataFrame():
            return screens.kinds(result)
        case Portfolio():
            return {"lifts": lambda: screens.winners_curse(result)}
    raise InputError(
        f"there is no plot of {type(result).__name__}; plot takes the result of fit, compare, "
        "contrast, rank, effect, sensitivity, tune or screen"
    )


def panels(result: Any, kind: str | None = None) -> list[Panel]:
    """The panels of one kind of plot. A mapping of results gives those of each, under its name."""
    if isinstance(result, ByArm | dict):
        return _by_arm(result, kind)
    kinds = _kinds(result)
    if kind is not None and not (isinstance(kind, str) and kind in kinds):
        raise InputError(f"this result has no plot {kind!r}; it has {', '.join(kinds)}")
    drawn = kinds[kind or next(iter(kinds))]()
    return drawn if isinstance(drawn, list) else [drawn]


def _by_arm(results: Mapping[Any, Any], kind: str | None) -> list[Panel]:
    if not 0 < len(results) <= _MOST_PANELS:
        raise InputError(f"a figure holds 1 to {_MOST_PANELS} arms, not {len(results):,}")
    are_fits = all(
        isinstance(r, Posterior) and (kind or not r.model.design) for r in results.values()
    )
    if kind in (None, "forest") and are_fits:
        each = [[panel] for panel in estimates.rate_forests(list(results.values()))]
    else:
        each = [panels(result, kind) for result in results.values()]
    return [
        panel if arm is None else panel._replace(arm=short(arm))
        for arm, own in zip(results, each, strict=True)
        for panel in own
    ]


def plot(result: Any, kind: str | None = None, *, ax: Any = None) -> Figure:
    """A matplotlib figure of a result; `result.plot()` is the same.

    Args:
        result: What fit, compare, contrast, rank, effect, sensitivity, tune or screen returned, or
            a dict of such results by name.
        kind: Which of the result's plots; docs/plots.md lists them.
        ax: Axes to draw on. A plot of several panels takes as many, or shares the place of one.

    >>> import jbb
    >>> figure = jbb.plot(jbb.compare(jbb.datasets.germination()))
    >>> figure.axes[0].get_title(loc="left")
    'Model probabilities'
    """
    drawn = panels(result, kind)
    return new_figure(drawn) if ax is None else on_axes(drawn, ax)


def save(path: str | os.PathLike[str], results: Mapping[str | None, Any]) -> None:
    """Write each result's default plot as a panel of one figure."""
    with whole_file(path) as temporary, one_font_warning():
        plot(dict(results)).savefig(temporary, dpi=150)
