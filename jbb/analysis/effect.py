"""Two arms that share their groups, compared within each group."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from jbb.analysis import measures
from jbb.analysis.choice import default_names, distinct_names
from jbb.analysis.compare import evidence_columns, prior_probabilities
from jbb.analysis.contrast import checked_margin
from jbb.analysis.covariate_rates import rate_at
from jbb.analysis.fit import group_table
from jbb.analysis.result import Result, as_columns, batch_frame
from jbb.arguments import between, flag
from jbb.data.counts import Counts, one_arm
from jbb.data.formulas import Term, term_name
from jbb.data.paired import PairedCounts
from jbb.distributions.scalar import Distribution, Mixture, Point, tail_of
from jbb.errors import InputError
from jbb.inference.evidence import evidence_of
from jbb.inference.posterior import Solution, solve
from jbb.inference.problem import Problem
from jbb.limits import MOST_LEFT_OUT
from jbb.models.base import Model
from jbb.models.effects import MEAN, MODELS_FOR, SPREAD, NoEffect, effect_models
from jbb.models.regression import COEFFICIENTS, Regression, shown_name
from jbb.numerics.arrays import Array
from jbb.numerics.roots import normal_score
from jbb.text import effect as effect_text
from jbb.text.display import Block
from jbb.text.measures import margins
from jbb.text.questions import STEP
from jbb.text.tables import show_estimates
from jbb.text.wording import spoken

ESTIMATES = ("common", "varying", "averaged", "new_group")
_SPAN = ["median", "lower", "upper"]


def _odds_ratios(logs: Distribution, level: float) -> dict[str, Array]:
    with np.errstate(over="ignore"):
        median, lower, upper = np.exp([logs.median, *logs.interval(level)])
    return {
        "median": median,
        "lower": lower,
        "upper": upper,
        "probability_greater": logs.probability_above(0.0),
        "log_mean": logs.mean,
        "log_sd": logs.sd,
    }


class Effect(Result):
    """What `effect` found. An odds ratio is the first arm's odds of success over the second's.

    `effect["common"]`, `["varying"]`, `["averaged"]` and `["new_group"]` are the distributions of
    the *log* odds ratio in the rows of `summary`; `effect["spread"]` is that of its standard
    deviation between groups, under `varying`. The rows of `measures` are distributions too, as
    `effect["difference"]`.

    For a batch, numbers have its shape and tables gain a first level `data_set`.

    Attributes:
        table: A row for each model: log_evidence, error, converged, log_bayes_factor against
            `none`, prior_probability and probability.
        data: The groups that the arms share, which the `models` take in any other call too.
        names: The two arms' names; the second is the reference.
    """

    table: pd.DataFrame
    data: PairedCounts
    names: tuple[str, ...]
    lower_is_better: bool
    level: float
    _solutions: Mapping[str, Solution]
    given_baseline: float | None = None
    margin: float | None = None

    @cached_property
    def baseline(self) -> Array:
        """The rate at which `risk_ratio` and `difference` hold; by default the reference arm's
        typical one."""
        return self.given_baseline or measures.typical_rate(self.data)

    @cached_property
    def _measures(self) -> dict[str, Distribution]:
        return {
            "risk_ratio": measures.at_baseline(self._averaged, self.baseline, as_ratio=True),
            "difference": measures.at_baseline(self._averaged, self.baseline, as_ratio=False),
            **measures.in_these_groups(self.data),
            "overall_difference": measures.in_groups_like_these(self.data),
            "i_squared": measures.i_squared(self[SPREAD], self.data),
        }

    def measures(self, level: float | None = None) -> pd.DataFrame:
        """The effect on other scales, each with its median and interval.

        `risk_ratio` and `difference` apply the averaged odds ratio to the `baseline`, and
        `number_needed_to_treat` is 1 over the size of that difference, with no upper end where its
        interval includes 0. `weighted_difference` and `weighted_lift` are those in these very
        groups, weighted by their trials. `overall_difference` is the mean for groups like these.
        """
        return self._measured.copy() if level is None else self._measures_at(level)

    @cached_property
    def _measured(self) -> pd.DataFrame:
        return self._measures_at(self.level)

    def _measures_at(self, level: float) -> pd.DataFrame:
        tail = tail_of(level)
        wanted = np.reshape([0.5, tail, 1 - tail], (3, *[1] * len(self.shape)))
        rows = {name: own.quantile(wanted) for name, own in self._measures.items()}
        middle, *ends = rows["difference"]
        sizes = (
            abs(middle),
            np.abs(ends).max(axis=0),
            np.abs(ends).min(axis=0) * (np.prod(ends, 0) > 0),
        )
        with np.errstate(divide="ignore"):
            rows["number_needed_to_treat"] = 1 / np.array(sizes)
        columns = as_columns([dict(zip(_SPAN, own, strict=True)) for own in rows.values()])
        return batch_frame(columns, pd.Index(rows, name="measure"), self.shape)

    def influence(self) -> pd.DataFrame:
        """The averaged odds ratio without each informative group, and under other priors."""
        if self.shape or (count := int(self.data.informative.sum())) > MOST_LEFT_OUT:
            raise InputError(f"influence is for one data set of up to {MOST_LEFT_OUT} groups")
        rows, varying = np.flatnonzero(self.data.informative), self.models["varying"]
        fields = {name: np.tile(getattr(self.data, name), (count, 1)) for name in self.data._fields}
        fields["frequency"][range(count), rows] -= 1

        def averaged(data: PairedCounts, **priors: Any) -> np.ndarray:
            models = {
                label: model.with_priors(**{n: p for n, p in priors.items() if n in model.priors})
                for label, model in self.models.items()
                if label in MODELS_FOR["effect_exists"]
            }
            solutions = {
                n: solve(Problem.of(own, data, "effect"), fine=False) for n, own in models.items()
            }
            logs = np.array([own.evidence.log_evidence for own in solutions.values()])
            odds = np.log(self._column("prior_probability", *models))[:, None]
            mixed = Mixture(
                [own.quantity(MEAN) for own in solutions.values()], softmax(logs + odds, 0)
            )
            tail = tail_of(self.level)
            return np.exp(mixed.quantile(np.array([[0.5], [tail], [1 - tail]]))).T

        found = {}
        if count > 1:
            each = averaged(self.data._replace(**fields))
            found = {
                f"without {x}": own for x, own in zip(self.data.labels[rows], each, strict=True)
            }
        for name, (word, scale) in product(
            varying.free, {"narrower": 1 / STEP, "wider": STEP}.items()
        ):
            with suppress(InputError):  # a prior that has no scale
                prior = {name: varying.priors[name].scaled(scale)}
                found[f"{word} prior on the {spoken(name)}"] = averaged(self.data, **prior)[0]
        return pd.DataFrame(found.values(), pd.Index(found, name="change"), _SPAN)

    @property
    def models(self) -> dict[str, Model]:
        return {name: solution.model for name, solution in self._solutions.items()}

    def solution(self, model: str) -> Solution:
        """The unlabelled results under one of the models."""
        return self._solutions[model]

    @property
    def design(self) -> Any:
        """That of the moderators, if there are any."""
        return self._solutions["varying"].model.design

    @property
    def coefficients(self) -> list[str]:
        """The moderators' rows of `summary`."""
        return [*map(shown_name, self.design.reported)] if self.design else []

    def at(self, /, **covariates: Any) -> Distribution:
        """The log odds ratio under `varying`, at these values of the moderators."""
        return rate_at(self._solutions["varying"], self.shape, covariates)

    @cached_property
    def without(self) -> dict[str, dict[str, Solution]]:
        """For each term of the moderators, the two models with an effect that lack it."""
        formula = self.design.formula if self.design else None

        def lacking(model: Model, term: Term) -> Solution:
            own = model._replace(formula=formula.without(term))  # type: ignore[union-attr]
            return solve(Problem.of(own, self.data, "effect"), fine=False)

        return {
            term_name(term): {n: lacking(self.models[n], term) for n in MODELS_FOR["effect_exists"]}
            for term in (formula.terms if formula else ())
        }

    @cached_property
    def moderators(self) -> pd.DataFrame:
        """For each term, its `log_bayes_factor`: of `common` and `varying` with it, against the two
        without it. `error` is that of the evidences."""
        names, rows = MODELS_FOR["effect_exists"], []
        prior = np.log(self._column("prior_probability", *names))
        full = logsumexp(self._column("log_evidence", *names) + prior, axis=-1)
        for solutions in self.without.values():
            logs, errors, _ = np.stack([own.evidence for own in solutions.values()], axis=-1)
            lacking = logsumexp(logs.reshape(prior.shape) + prior, axis=-1)
            error = (errors.reshape(prior.shape) + self._column("error", *names)).max(axis=-1)
            rows.append({"log_bayes_factor": full - lacking, "error": error})
        columns = (
            as_columns(rows) if rows else dict.fromkeys(["log_bayes_factor", "error"], np.zeros(0))
        )
        return batch_frame(columns, pd.Index(self.without, name="term"), self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.batch_shape

    @property
    def unmatched(self) -> dict[str, list[str]]:
        """By arm, the groups that the other arm lacks, which are left out."""
        return self.data.unmatched

    def _column(self, name: str, *models: str) -> np.ndarray:
        """(*shape, models)"""
        values = self.table[name].to_numpy().reshape(*self.shape, -1)
        return values[..., [list(self._solutions).index(model) for model in models]]

    @property
    def converged(self) -> Any:
        return self._column("converged", *self._solutions).all(axis=-1)

    def log_evidence_at(self, **scales: float) -> dict[str, float] | None:
        """The four models' log evidence with some priors scaled, as in `spread=4`; None where one
        of those has no scale."""
        given = self.models["varying"]
        try:
            scaled = {
                name: given.priors[name].scaled(scale)
                for name, scale in scales.items()
                if scale != 1 and name in given.free
            }
        except InputError:
            return None
        logs = dict(self.table["log_evidence"])
        for label, solution in self._solutions.items():
            if own := {name: scaled[name] for name in solution.model.free if name in scaled}:
                problem = solution.problem.with_model(solution.model.with_priors(**own))
                logs[label] = evidence_of(problem).log_evidence[0]
        return logs

    def _probability(self, question: str) -> Array:
        return np.minimum(self._column("probability", *MODELS_FOR[question]).sum(axis=-1), 1.0)

    @property
    def probability_differ(self) -> Array:
        """P(the arms differ in these groups): that of any model but `none`."""
        return self._probability("arms_differ")

    @property
    def probability_effect(self) -> Array:
        """P(the average log odds ratio is not zero): that of `common` or `varying`."""
        return self._probability("effect_exists")

    @property
    def probability_varies(self) -> Array:
        """P(the odds ratio varies between groups): that of `varying` or `varying_around_zero`."""
        return self._probability("effect_varies")

    @property
    def probability_greater(self) -> Array:
        """P(odds ratio > 1), averaged over `common` and `varying`."""
        return self["averaged"].probability_above(0.0)

    def __getitem__(self, name: str) -> Distribution:
        if name not in (known := (*ESTIMATES, SPREAD, *self.coefficients)):
            if name in self._measures:
                return self._measures[name]
            known += (*self._measures,)
            raise InputError(f"an effect has no {name!r}; it has {', '.join(known)}")
        if name == "averaged":
            return self._averaged
        varying = self._solutions["varying"]
        if name in self._solutions:
            flat = self._solutions[name].quantity(MEAN)
        else:
            flat = self._new_group if name == "new_group" else varying.quantity(name)
        return flat.take(np.arange(varying.problem.size).reshape(self.shape))

    __iter__ = None

    @cached_property
    def _new_group(self) -> Distribution:
        return self._solutions["varying"].rates(None)

    @cached_property
    def _averaged(self) -> Distribution:
        parts = [self[name] for name in MODELS_FOR["effect_exists"]]
        if isinstance(parts[0], Point):
            return parts[0]
        logs, prior = (
            self._column(c, *ESTIMATES[:2]) for c in ("log_evidence", "prior_probability")
        )
        return Mixture(parts, np.moveaxis(softmax(logs + np.log(prior), axis=-1), -1, 0))

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """The odds ratio under `common`, under `varying`, `averaged` over the two, and in a
        `new_group`: its median and interval, P(it is above 1), and its log's mean and sd.

        With moderators those are at their averages, and each coefficient under `varying` has a row:
        the factor on the odds ratio, whose `log_mean` is the slope.
        """
        level, rows = self.level if level is None else level, [*ESTIMATES, *self.coefficients]
        columns = as_columns([_odds_ratios(self[name], level) for name in rows])
        return batch_frame(columns, pd.Index(rows, name="odds_ratio"), self.shape)

    @property
    def uninformative(self) -> list[Any]:
        """The groups with no success, no failure or an empty arm, which tell nothing; in a batch,
        those that do so in every data set."""
        data, batch = self.data, tuple(range(len(self.shape)))
        return data.labels[(~data.informative & (data.frequency > 0)).all(axis=batch)].tolist()

    def groups(self, level: float | None = None, *, first: int | None = None) -> pd.DataFrame:
        """A row for each group, or for the `first` so many: both arms' counts, the `raw` odds ratio
        with Woolf's interval, and the shrunken one under `varying`, as in `summary`. Its `weight`
        is its share of the precision at the median spread.

        With a zero cell the raw odds ratio is 0, inf or NaN, and its interval is NaN.
        """
        level, rows = (
            self.level if level is None else level,
            np.arange(len(self.data.labels))[:first],
        )
        data = self.data.select(rows)
        with np.errstate(divide="ignore"):
            reach = np.exp(-normal_score(tail_of(level)) * np.sqrt((1 / data.cells).sum(axis=0)))
        raw, reach = data.by_group()["raw"], np.where(np.isinf(reach), np.nan, reach)
        shrunken = _odds_ratios(self._solutions["varying"].rates(rows), level)
        precision = 1 / (measures.woolf_variances(self.data) + self[SPREAD].median[..., None] ** 2)
        weight = precision / (self.data.frequency * precision + 1e-300).sum(axis=-1, keepdims=True)
        ends = {"raw_lower": raw / reach, "raw_upper": raw * reach}
        return group_table(data, ends | shrunken | {"weight": weight[..., rows]})

    @cached_property
    def findings(self) -> list[str]:
        """The answer in words."""
        return [] if self.shape else effect_text.findings(self)

    @property
    def notes(self) -> list[str]:
        """What was left out or added up, and whether the arms' totals would mislead."""
        return effect_text.notes(self)

    def blocks(self) -> list[Block]:
        if self.shape:
            advice = "summary() gives them all"
            return [
                f"Odds ratios for {self.data.describe()}:",
                *show_estimates(self.summary(), self.level, advice),
            ]
        return [*self.findings, *effect_text.details(self)]

    def records(self) -> pd.DataFrame:
        """The results as one flat table; `quantity` says what each row holds."""

        def one_row(columns: Mapping[str, Array], model: str | None = None) -> pd.DataFrame:
            return batch_frame(columns, pd.Index([model], name="model"), self.shape).reset_index()

        estimates = self.summary().reset_index().rename(columns={"odds_ratio": "model"})
        is_new, is_usual = estimates["model"] == "new_group", estimates["model"].isin(ESTIMATES)
        slopes = estimates[~is_usual].rename(columns={"model": "term"}).assign(model="varying")
        groups = self.groups().reset_index().astype({"group": str})
        frames = {
            "evidence": self.table.reset_index(),
            **{name: one_row({"probability": self._probability(name)}) for name in MODELS_FOR},
            "odds_ratio": estimates[~is_new & is_usual],
            "new_group_odds_ratio": estimates[is_new].assign(model="varying"),
            "spread": one_row(self[SPREAD].describe(self.level), "varying"),
            "group_odds_ratio": groups.assign(model="varying"),
        }
        found = (
            self.measures()
            .reset_index()
            .assign(baseline=np.repeat(self.baseline, len(self._measures) + 1))
        )
        frames |= {
            str(n): own.drop(columns="measure") for n, own in found.groupby("measure", sort=False)
        }
        if self.margin is not None:
            frames["margin"] = one_row({f"probability_{n}": p for n, p in margins(self).items()})
        if self.design:
            frames |= {"moderator": self.moderators.reset_index(), "odds_ratio_factor": slopes}
        whole = {"i": "Int64", "b": "boolean"}
        frame = pd.concat(
            f.astype({c: whole[t.kind] for c, t in f.dtypes.items() if t.kind in whole}).assign(
                quantity=name, arm=self.names[0], reference=self.names[1]
            )
            for name, f in frames.items()
        )
        first = ["quantity", "arm", "reference", "model", "group"]
        return frame[[*first, *frame.columns.drop(first)]].reset_index(drop=True)


def effect(
    treatment: Counts,
    control: Counts,
    *,
    priors: Mapping[str, Any] | None = None,
    prior_odds: Mapping[str, float] | Sequence[float] | None = None,
    names: Sequence[str] | None = None,
    lower_is_better: bool = False,
    paired: bool = False,
    moderators: str | None = None,
    baseline: float | None = None,
    margin: float | None = None,
    level: float = 0.95,
) -> Effect:
    """The odds ratio between two arms within their shared groups, and whether it varies.

    The likelihood is conditional on each group's total of successes (Fisher's noncentral
    hypergeometric), so the groups' own rates drop out and zero cells need no correction.

    Args:
        treatment, control: Groups are matched by label, or by position if an arm has no labels.
            Either may be a batch.
        priors: By name; the defaults are `log_odds_ratio` ~ StudentT(3, 0, 1) and, for its
            standard deviation between groups, `spread` ~ HalfNormal(0.5).
        prior_odds: The four models' relative prior probabilities; equal by default.
        names: The two arms' names; by default those in their data.
        lower_is_better: Whether a "success" is a bad event. It changes the words, not the numbers.
        paired: Whether the rows of a label that repeats are pairs, in the order given. By default
            each arm's are added up, so that the order of the rows changes nothing.
        moderators: A formula in the groups' covariates, which is added to the log odds ratio of
            `common` and `varying`. `priors` then takes one on the `coefficients` too.
        baseline: The rate at which to give the risk ratio and the difference.
        margin: The least difference of rates that matters; the findings then speak of it.

    >>> import jbb
    >>> data = jbb.datasets.eczema()
    >>> result = jbb.effect(data.arm("treatment"), data.arm("control"))
    >>> print(f"{result.table.loc['common', 'log_evidence']:.4f} {result['common'].mean:.4f}")
    -13.6221 1.1756
    """
    tail_of(level)
    baseline = None if baseline is None else between(baseline, "the baseline", 0, 1)
    margin = checked_margin(margin)
    arms = [one_arm(arm, "effect") for arm in (treatment, control)]
    if not isinstance(priors or {}, Mapping):
        raise InputError(f"priors= takes a dict with {MEAN!r}, {SPREAD!r} or both, not {priors!r}")
    both = distinct_names(names or default_names(arms, ("treatment", "control")), 2)
    data, priors = PairedCounts(*arms, names=both, paired=paired), dict(priors or {})
    own = {name: priors.pop(name) for name in [COEFFICIENTS] if moderators and name in priors}
    models: dict[str, Any] = effect_models(**priors)
    for name in MODELS_FOR["effect_exists"] if moderators else ():
        models[name] = Regression(str(moderators), models[name], **own)
    solutions = {name: solve(Problem.of(model, data, "effect")) for name, model in models.items()}
    if 0 in data.batch_shape:
        raise InputError("the batch is empty")
    columns = evidence_columns(solutions, prior_probabilities([*models], prior_odds), NoEffect.name)
    table = batch_frame(columns, pd.Index(models, name="model"), data.batch_shape)
    lowest = flag(lower_is_better, "lower_is_better")
    return Effect(table, data, both, lowest, level, solutions, baseline, margin)
