"""Which pictures a result has, and how they reach a figure or a file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jbb.analysis.checks import Checks
from jbb.analysis.compare import ByArm, Comparison
from jbb.analysis.fit import Posterior, Posteriors
from jbb.errors import InputError
from jbb.io.write import whole_file
from jbb.report import bars, densities, forest
from jbb.report.canvas import Panel, new_figure, on_axes, one_font_warning, short, spoken
from jbb.report.joint import joint

# A result's kinds of plot, the default first.
Kinds = dict[str, Callable[[], list[Panel]]]
_FORMATS = (".png", ".svg", ".pdf")
_MOST_PANELS = 24


def _posterior(posterior: Posterior) -> Kinds:
    free = posterior.model.free or posterior.names[:1]
    return {
        "forest": lambda: forest.rate_forests([posterior]),
        "density": lambda: [densities.density(posterior, name) for name in free],
        "joint": lambda: [joint(posterior)],
        "check": lambda: panels(posterior.check()),
    } | {name: lambda n=name: [densities.density(posterior, n)] for name in posterior.names}


def _comparison(comparison: Comparison) -> Kinds:
    table = comparison.table.rename(index=spoken)
    columns = table["probability"], table["prior_probability"]
    return {"probability": lambda: [bars.probabilities("Model probabilities", *columns)]}


def _kinds(result: Any) -> Kinds:
    if isinstance(result, Posterior):
        return _posterior(result)
    if isinstance(result, Checks):
        return {"check": lambda: [bars.predicted({"predicted": result})]}
    if isinstance(result, Comparison):
        return _comparison(result)
    if isinstance(result, Posteriors):
        raise InputError("pick one data set of the batch to plot, as in posteriors[0].plot()")
    raise InputError(
        f"there is no plot of a {type(result).__name__}; plot takes the result of fit, compare, "
        "contrast, rank, effect, sensitivity, tune or screen"
    )


def panels(result: Any, kind: str | None = None) -> list[Panel]:
    """The panels of one kind of plot. A mapping of results gives those of each, under its name."""
    if isinstance(result, ByArm | dict):
        return _by_arm(result, kind)
    kinds = _kinds(result)
    if kind is not None and not (isinstance(kind, str) and kind in kinds):
        raise InputError(f"this result has no plot {kind!r}; it has {', '.join(kinds)}")
    return kinds[kind or next(iter(kinds))]()


def _by_arm(results: Mapping[Any, Any], kind: str | None) -> list[Panel]:
    if not 0 < len(results) <= _MOST_PANELS:
        raise InputError(f"a figure holds 1 to {_MOST_PANELS} arms, not {len(results):,}")
    if kind in (None, "forest") and all(isinstance(r, Posterior) for r in results.values()):
        each = [[panel] for panel in forest.rate_forests(list(results.values()))]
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
    found = panels(result, kind)
    return new_figure(found) if ax is None else on_axes(found, ax)


def save(path: str | os.PathLike[str], results: Mapping[str | None, Any]) -> None:
    """Write each result's default plot as a panel of one figure."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise InputError(f"cannot write {path}: end the name in .png, .svg or .pdf")
    with whole_file(path) as temporary, one_font_warning():
        plot(dict(results)).savefig(temporary, dpi=150)
