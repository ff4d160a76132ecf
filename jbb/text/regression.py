"""A regression's posterior in words and printed tables."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jbb.data.design import Design
from jbb.distributions.scalar import Distribution
from jbb.models.regression import shown_name
from jbb.text.display import MOST_ROWS, Block, abridged, odds_ratios, probability
from jbb.text.tables import show_summary
from jbb.text.terms import described
from jbb.text.wording import in_prose

if TYPE_CHECKING:
    from jbb.analysis.fit import Posterior

_MOST_STATED = 6  # coefficients that get a sentence


def usual_values(design: Design) -> dict[str, list[Any]]:
    """For each covariate: its levels, or its least, its median and its greatest value."""
    values = {}
    for name in design.formula.columns:
        codings = [own for own in design.codings.values() if name in own.factor.columns]
        cells = design.covariates[name][design.covariates.weights > 0]
        if codings and codings[0].levels and len(distinct := {*cells}) == len(codings[0].levels):
            values[name] = codings[0].levels if cells.dtype == object else sorted(distinct)
        elif codings and cells.dtype != object:
            values[name] = [*np.unique(np.quantile(cells, [0, 0.5, 1], method="inverted_cdf"))]
    return values


def sentences(
    design: Design, quantity: Callable[[str], Distribution], level: float, what: str
) -> list[str]:
    """On each coefficient of a covariate that is in no other term, and is no spline's."""
    said = []
    for term in design.formula.terms:
        coding = design.codings[term[0]]
        others = [factor for own in design.formula.terms if own != term for factor in own]
        if len(term) > 1 or any({*own.columns} & {*coding.factor.columns} for own in others):
            continue
        for label, own in zip(coding.labels, (coding.levels or ["", ""])[1:], strict=False):
            logs = quantity(shown_name(label))
            median, lower, upper = odds_ratios(logs.median, *logs.interval(level))
            estimate = f"{median} ({100 * level:g}% interval {lower} to {upper})"
            if coding.levels:
                said.append(
                    f"Where {term[0].name} is {own} and not {coding.levels[0]}, {what} multiplied "
                    f"by {estimate}."
                )
            elif len(coding.labels) == 1:
                said.append(f"For each unit more of {label}, {what} multiplied by {estimate}.")
    return said if len(said) <= _MOST_STATED else []


def coefficient_blocks(
    design: Design, quantity: Callable[[str], Distribution], level: float, what: str
) -> list[Block]:
    if not design.size:
        return []
    rows, tail = {}, 50 * (1 - level)
    for name in map(shown_name, design.reported):
        logs = quantity(name)
        above = probability(logs.probability_above(0.0))
        rows[name] = [*odds_ratios(logs.median, *logs.interval(level)), above]
    titles = ["median", f"{tail:g}%", f"{100 - tail:g}%", "P(above 1)"]
    references = [f"{c.factor.name} {c.levels[0]}" for c in design.codings.values() if c.levels]
    kinds = [f"against {in_prose(references)}"] * bool(references)
    kinds += ["for each unit of a number"] * (len(references) < len(design.codings))
    said = f"{what}, {', and '.join(kinds)}."
    if any(len(term) > 1 for term in design.formula.terms):
        said += (
            " An interaction multiplies the main effects, each of which holds where the others "
            "are at their reference levels, or at 0."
        )
    if any(len(own.labels) > 1 and not own.levels for own in design.codings.values()):
        said += " Those with [1], [2] and so on make up one curve, and say little one at a time."
    return [said, pd.DataFrame.from_dict(rows, "index", columns=titles)]


def rate_blocks(posterior: Posterior, rates: Mapping[str, Distribution], title: str) -> list[Block]:
    if not rates:
        return []
    frame = pd.DataFrame([rate.describe(posterior.level) for rate in rates.values()], [*rates])
    return [
        title,
        *abridged(frame, lambda rows: show_summary(rows, posterior.level), "see rates_by()"),
    ]


def extrapolations(design: Design, given: Mapping[str, Any]) -> list[str]:
    """On the numbers that lie beyond those of the groups."""
    return [
        f"Note: {name} {value} is beyond the data, which run from {known[0]:g} to {known[-1]:g}, "
        "so the rate there rests on the formula alone."
        for name, value in given.items()
        if (known := usual_values(design).get(name)) and not isinstance(known[0], str)
        if not known[0] <= float(value) <= known[-1]
    ]


def findings(posterior: Posterior) -> list[str]:
    return sentences(posterior.model.design, posterior.__getitem__, posterior.level, "the odds are")


def estimates(posterior: Posterior) -> list[Block]:
    """The coefficients, the rates that they imply, and the inner model's parameters."""
    level, design = posterior.level, posterior.model.design
    rates = [
        posterior.average_at({name: value})
        for name, values in usual_values(design).items()
        for value in values[: 2 * MOST_ROWS + 1]
    ]
    others = ", over the groups' other covariates" * (len(design.formula.columns) > 1)
    inner = [name for name in posterior.names if name.strip("`") == name not in design.reported]
    rows = [posterior[name].describe(level) for name in inner if name != "intercept"]
    parameters = pd.DataFrame(rows, [name for name in inner if name != "intercept"])
    return [
        *coefficient_blocks(design, posterior.__getitem__, level, "Odds ratios"),
        *rate_blocks(posterior, {r.label: r for r in rates}, f"The average rate{others}:"),
        "The parameters of a group with average covariates:",
        show_summary(parameters, level),
    ]


def blocks(posterior: Posterior, further: Sequence[Block]) -> list[Block]:
    groups = posterior.groups(
        first=MOST_ROWS if len(posterior.data.labels) > 2 * MOST_ROWS else None
    )
    left = len(posterior.data.labels) - len(groups)
    return [
        *filter(None, [" ".join(posterior.findings)]),
        *estimates(posterior),
        "Each group's rate, beside its raw rate:",
        show_summary(groups, posterior.level),
        *[f"... and {left:,} more; groups() and --format csv give them all."] * bool(left),
        *further,
        *(f"Note: {note}" for note in posterior.notes),
        f"Data: {posterior.data.describe()}. {described(posterior.model)}",
    ]
