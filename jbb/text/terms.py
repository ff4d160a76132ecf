"""Whether a formula's terms matter, in words."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jbb.data.formulas import Term, term_name
from jbb.distributions.scalar import Distribution
from jbb.errors import InputError
from jbb.inference.evidence import rough_log_evidence
from jbb.inference.posterior import Solution
from jbb.models.base import Model
from jbb.models.regression import COEFFICIENTS, shown_name
from jbb.text.display import Block, decimals, factor, formatted, number, odds_ratios
from jbb.text.questions import STEP, WORDS, LogEvidence, Question
from jbb.text.tables import describe_priors, unconverged

FULL, NO_VARIATION = "full", "no variation"


def without(term: str) -> str:
    return f"without {term}"


def described(model: Model) -> str:
    own: Any = model.core
    clusters = f", with a random intercept for each {own.clusters}" * bool(own.clusters)
    return (
        f"Model: {model.name} on {own.formula}{clusters}. Priors: {describe_priors({'': model})}, "
        "with each number scaled by twice its standard deviation."
    )


def with_scaled(solutions: Mapping[str, Solution], name: str, scale: float) -> LogEvidence | None:
    """Each one's log evidence with one prior scaled; None if that prior has no scale."""

    def changed(model: Model) -> Model:
        if name != COEFFICIENTS:
            return model.with_wider_spread(scale)
        has_it = model.design and model.design.size and name in model.free
        return model.with_priors(**{name: model.priors[name].scaled(scale)}) if has_it else model

    try:
        models = {label: changed(solution.model) for label, solution in solutions.items()}
    except InputError:
        return None
    return {
        label: own.evidence.log_evidence[0]
        if model == own.model
        else rough_log_evidence(own.problem.with_model(model))[0]
        for (label, own), model in zip(solutions.items(), models.values(), strict=True)
    }


def ruled_out(model: Model, term: Term, quantity: Callable[[str], Any], what: str) -> str:
    """On the widest of the term's coefficients. An interval takes an effect for granted, so it
    cannot rule out that there is none."""
    names = [shown_name(name) for name, own in model.design.terms_of.items() if own == term]
    ends = np.array([np.ravel(quantity(name).interval(0.95)) for name in names])
    lower, upper = odds_ratios(min(ends.min(), 0), max(ends.max(), 0))
    per = "each unit of " * all(not model.design.codings[own].levels for own in term)
    which = per + names[0] if len(names) == 1 else "any one of its coefficients"
    return (
        f"With probability 0.95, the data rule out {what} outside {lower} to {upper} for {which}."
    )


def _spread_ruled_out(spread: Distribution) -> str:
    if not spread.sd[0]:
        return ""
    limit = number(spread.quantile(0.95)[0], 2)
    return f"With probability 0.95, the data rule out a spread of the log odds above {limit}."


def asked_of(model: Model, term: Term) -> str:
    is_within = any(set(term) < set(other) for other in model.design.formula.terms)
    name = f"the interaction {term_name(term)}" if len(term) > 1 else term_name(term)
    return f"Does {name} matter{', by itself or in an interaction' * is_within}?"


class TermVerdict:
    """As a `Verdict`, for a regression and the models that each lack one part of it."""

    def __init__(self, solutions: Mapping[str, Solution]) -> None:
        full, self.findings, self.answers = solutions[FULL], list[str](), dict[str, str]()
        given = {label: own.evidence.log_evidence[0] for label, own in solutions.items()}

        def answer(
            key: str, other: str, words: tuple, prior: str, limit: Callable[[], str]
        ) -> None:
            both = {FULL: full, other: solutions[other]}
            side, said = Question(*words, {FULL: 1}, {other: 1}).answer(  # type: ignore[call-arg]
                given, partial(with_scaled, both, prior, 1 / STEP), limit
            )
            self.findings.append(said)
            self.answers[key] = WORDS[side]

        for term in full.model.design.formula.terms:
            words = asked_of(full.model, term), "an effect", "none"
            limit = partial(ruled_out, full.model, term, full.quantity, "an odds ratio")
            answer(name := term_name(term), without(name), words, COEFFICIENTS, limit)
        if NO_VARIATION in solutions:
            units = f"levels of {own}" if (own := full.model.core.clusters) else "groups"
            words = f"Do the {units} vary beyond what the formula explains?", "variation", "none"
            answer(
                "variation",
                NO_VARIATION,
                words,
                "spread",
                lambda: _spread_ruled_out(full.quantity("spread")),
            )


def tables(evidence: pd.DataFrame) -> list[Block]:
    places = min(max(-math.floor(math.log10(evidence["error"].max() + 1e-300)), 2), 6)
    columns = {
        "log_evidence": ("log evidence", decimals(places)),
        "error": ("error", "{:.0e}".format),
        "log_bayes_factor": ("Bayes factor", factor),
    }
    return [
        formatted(evidence, columns),
        f"Bayes factors are against the full model.{unconverged(evidence)}",
    ]
