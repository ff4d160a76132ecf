"""How many trials a test of two arms needs, and what a running one will show."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincc, ndtri

from jbb.analysis.arms import with_arms
from jbb.analysis.contrast import contrast
from jbb.analysis.fit import fit
from jbb.analysis.result import Result
from jbb.arguments import between, whole
from jbb.data.counts import Counts
from jbb.data.reference_arm import reference_arm
from jbb.errors import InputError
from jbb.inference.power import Counted, Greater, chance_to_win
from jbb.limits import MOST_TRIALS
from jbb.models.base import Model
from jbb.models.standard import choose_models
from jbb.text import plan as words
from jbb.text.display import Block

type Priors = str | Mapping[str, Any] | None


class Plan(Result):
    """What `plan` found.

    Attributes:
        trials: For each arm.
        power: The probability that the interval excludes 0 on the right side, if the new arm's rate
            is `target`.
        false_alarm: That it does so on either side, if both arms' rates are the `baseline`.
    """

    trials: int
    power: float
    false_alarm: float
    baseline: float
    target: float
    level: float
    models: Mapping[str, Model]

    notes, converged = property(lambda self: []), True
    findings = property(words.of_plan)

    @property
    def table(self) -> pd.DataFrame:
        names = ["trials", "power", "false_alarm", "baseline", "target", "level"]
        return pd.DataFrame([{name: getattr(self, name) for name in names}])

    def records(self) -> pd.DataFrame:
        return self.table

    def blocks(self) -> list[Block]:
        return [*self.findings, *words.details(self)]


class Forecast(Result):
    """What `forecast` found.

    Attributes:
        table: For each arm, its `probability_best` now and its `probability_wins` in the end.
    """

    table: pd.DataFrame
    more: int
    level: float
    data: Counts
    models: Mapping[str, Model]

    notes, converged = property(lambda self: []), True
    findings = property(words.of_forecast)

    @property
    def probability_winner(self) -> float:
        return float(self.table["probability_wins"].sum())

    def blocks(self) -> list[Block]:
        return [*self.findings, *words.forecast_details(self)]


def _models(names: tuple[str, str], priors: Priors, reference_prior: Any) -> dict[str, Model]:
    (model,) = choose_models("pooled", priors).values()
    own = model if reference_prior is None else model.with_priors(rate=reference_prior)
    return dict(zip(names, (model, own), strict=True))


def _greater(models: Mapping[str, Model], so_far: np.ndarray, more: int) -> Greater:
    """After so many more trials in each arm; `so_far` has each one's successes and trials."""

    def greater(*further: np.ndarray) -> np.ndarray:
        arms = zip(models.values(), so_far, further, strict=True)
        first, second = (
            fit(model, Counts(y + own[:, None], n + more)) for model, (y, n), own in arms
        )
        return contrast(first, second).probability_greater

    return greater


def _binomial(trials: int, rate: float) -> Counted:
    def cdf(count: np.ndarray) -> np.ndarray:
        inside = count.clip(0, trials - 1)
        return np.select(
            [count < 0, count >= trials], [0, 1], betaincc(inside + 1, trials - inside, rate)
        )

    return Counted(trials, trials * rate, math.sqrt(trials * rate * (1 - rate)), cdf)


def _rounded_up(trials: float) -> int:
    """To three digits, which is all that a guessed baseline bears."""
    unit = 10 ** max(math.floor(math.log10(max(trials, 1))) - 2, 0)
    return max(math.ceil(trials / unit), 1) * unit


def plan(
    baseline: float,
    *,
    lift: float | None = None,
    difference: float | None = None,
    power: float = 0.8,
    trials: int | None = None,
    level: float = 0.95,
    priors: Priors = None,
    reference_prior: Any = None,
) -> Plan:
    """The trials that each of two arms needs, for the interval of their difference to exclude 0.

    Args:
        baseline: The reference arm's rate.
        lift, difference: The change to be found, as a share of the baseline or as a rate; give one.
        trials: Instead of finding them, give the power at so many.
        level: Of the interval. At 0.95 the leader must be ahead with a probability of 0.975.
        priors: On both arms' `rate`, as for `compare`.
        reference_prior: On the reference arm's alone, such as one from `as_prior`.

    >>> import jbb
    >>> jbb.plan(baseline=0.024, lift=0.05, power=0.8).trials
    262000
    """
    if (lift is None) == (difference is None):
        raise InputError("give either a lift, as 0.05 for 5%, or a difference of rates")
    baseline, power = between(baseline, "the baseline", 0, 1), between(power, "the power", 0, 1)
    change = between(difference if lift is None else lift, "the lift or difference", -np.inf)
    target = between(baseline + change * (1 if lift is None else baseline), "the new rate", 0, 1)
    if target == baseline:
        raise InputError("no number of trials finds a difference of 0")
    rule, higher = (1 + between(level, "level", 0, 1)) / 2, target > baseline
    models = _models(("new", "reference"), priors, reference_prior)

    @cache
    def wins(count: int, rate: float = target, higher: bool = higher) -> float:
        if count > MOST_TRIALS:
            raise InputError("that would take more than the limit of 1e12 trials an arm")
        arms = _binomial(count, rate), _binomial(count, baseline)
        return chance_to_win(_greater(models, np.zeros((2, 2)), count), *arms, rule, higher)

    if trials is None:
        wanted = max(ndtri(rule) + ndtri(power), 0.1)
        variance = baseline * (1 - baseline) + target * (1 - target)
        trials = _rounded_up(variance * (wanted / (target - baseline)) ** 2)
        # The power's normal score grows with the root of the trials; then the last digit is found.
        for _ in range(6):
            reached = max(ndtri(rule) + ndtri(min(wins(trials), 1 - 1e-9)), wanted / 3)
            if abs(wanted / reached - 1) < 0.002:
                break
            trials = _rounded_up(trials * (wanted / reached) ** 2)
        while wins(trials) < power:
            trials = _rounded_up(trials + 1)
    trials = whole(trials, "trials")
    alarms = wins(trials, baseline, True) + wins(trials, baseline, False)
    return Plan(trials, wins(trials), alarms, baseline, target, level, models)


def forecast(
    data: Counts,
    more: int,
    *,
    reference: str | None = None,
    lower_is_better: bool = False,
    level: float = 0.95,
    priors: Priors = None,
    reference_prior: Any = None,
) -> Forecast:
    """For a running test of two arms, the probability that it will have a winner, as `contrast`
    names one, after `more` trials in each. The rates are as uncertain as the counts leave them."""
    data, more = with_arms(data), whole(more, "more")
    arms, level = data.by_arm(), between(level, "level", 0.5, 1)
    if len(arms) != 2:
        raise InputError(f"a forecast is for two arms, not {len(arms)}")
    second = reference_arm([*arms], None if reference is None else data.find_arm(reference))[0]
    names = next(name for name in arms if name != second), second
    models = _models(names, priors, reference_prior)
    so_far = np.array(
        [np.array([a.successes, a.trials]) @ a.frequency for a in map(arms.__getitem__, names)]
    )
    now = [fit(model, Counts(*own)) for model, own in zip(models.values(), so_far, strict=True)]
    one, other = [
        Counted(more, own.mean, own.sd, own.cdf) for own in (p.predict(more) for p in now)
    ]
    greater, sides = _greater(models, so_far, more), (not lower_is_better, lower_is_better)
    columns = {
        "probability_best": contrast(
            *now, lower_is_better=lower_is_better
        ).probability_best.values(),
        "probability_wins": [chance_to_win(greater, one, other, level, up) for up in sides],
    }
    table = pd.DataFrame(
        {name: [*own] for name, own in columns.items()}, pd.Index(names, name="arm")
    )
    return Forecast(table, more, level, data, models)
