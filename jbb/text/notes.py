"""Plain notes on what the data cannot tell, or the model cannot explain."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
from scipy.special import chdtr

from jbb.data.counts import Counts
from jbb.data.design import design_for
from jbb.data.tables import Table
from jbb.inference.modes import highest_modes
from jbb.inference.problem import Problem
from jbb.inference.profile_likelihood import Surface
from jbb.models.base import RATES, Model
from jbb.numerics.arrays import Array
from jbb.priors.base import Fixed
from jbb.priors.from_numpyro import NumPyroPrior
from jbb.text.display import number

# Why data cannot tell the models apart, by the codes of `uninformative`; 0 means that they can.
REASONS = (
    "",
    "no group has any trials",
    "only one group has trials",
    "there is no success at all",
    "there is no failure at all",
    "every group has just one trial",
)
_FEWEST_IN_A_HALF = 15
ON_TRIALS = "log(trials)"


def _differ_only_between_groups(models: Iterable[Model]) -> bool:
    """Whether all the models leave the overall rate to the same prior."""
    rates, shapes = set(), set()
    for priors in (model.priors for model in models):
        if own := [priors[name] for name in RATES if name in priors]:
            rates.update(own)
        elif {"alpha", "beta"} <= priors.keys():  # these imply a prior, as the textbook's do
            shapes.add((priors["alpha"], priors["beta"]))
        else:
            return False
    fixed = any(isinstance(prior, Fixed) for prior in chain(rates, *shapes))
    return len(rates) <= 1 and len(shapes) <= 1 and not fixed


def uninformative(table: Table, models: Iterable[Model] = ()) -> np.ndarray:
    """For each data set, an index into `REASONS`.

    One group, say, cannot show how rates vary, but it can refute a rate. So `models` that differ on
    the rate itself are told apart by any data with trials.
    """
    groups, y, f = table.total(), table.total(table.successes), table.total(table.failures)
    if not _differ_only_between_groups(models):
        return 1 * (groups == 0)
    return np.select(
        [groups == 0, groups == 1, y == 0, f == 0, y + f == groups], [1, 2, 3, 4, 5], 0
    )


def pearson(
    successes: np.ndarray, trials: np.ndarray, weight: np.ndarray, rate: Array = None
) -> np.ndarray:
    """Pearson's chi-square along the last axis, about these rates or else the pooled one."""
    if rate is None:
        rate = ((weight * successes).sum(axis=-1) / max((weight * trials).sum(), 1))[..., None]
    variance = np.maximum(trials * rate * (1 - rate), 1e-300)
    return (weight * (successes - trials * rate) ** 2 / variance).sum(axis=-1)


def _too_little_variation(table: Table) -> list[str]:
    groups, y, f = (table.total(c)[0] for c in (None, table.successes, table.failures))
    # With fewer events than this, equal counts are no surprise and the chi-square does not hold.
    if groups < 3 or min(y, f) < groups or (y + f) < 3 * groups:
        return []
    statistic = float(pearson(table.successes[0], table.trials[0], table.weight[0]))
    # Whole numbers can agree exactly where a continuous variable never would.
    rounding = groups**2 * (y + f) / (y * f) / 12
    if chdtr(groups - 1, statistic + rounding) > 0.002:
        return []
    return [
        f"The counts vary less than any of the models allows (chi-square {statistic:.3g} on "
        f"{groups - 1:,.0f} degrees of freedom). Check for copied rows, for counts that were "
        "fixed by design, and for trials that are not independent."
    ]


def rates_follow_trials(table: Table) -> str:
    """A sentence if the larger groups clearly have other rates than the smaller, and else none."""
    y, n, weight = (c[table.weight > 0] for c in (table.successes, table.trials, table.weight))
    if weight.sum() < 2 * _FEWEST_IN_A_HALF:
        return ""
    middle = np.quantile(n, 0.5, weights=weight, method="inverted_cdf")
    larger = min(n > middle, n >= middle, key=lambda half: abs(weight @ half - weight.sum() / 2))
    common, means, variance = weight @ y / (weight @ n), [], 0.0
    for half in (weight * larger, weight * ~larger):
        if half.sum() < _FEWEST_IN_A_HALF:
            return ""
        means.append(half @ (y / n) / half.sum())
        # At least the binomial's, since a half with no success at all shows no variance.
        squares = max(half @ (y / n - means[-1]) ** 2, half @ (common * (1 - common) / n))
        variance += squares / half.sum() ** 2
    return (
        f"The rates depend on the number of trials: they average {number(means[0], 3)} in the "
        f"larger groups and {number(means[1], 3)} in the smaller."
    ) * bool((means[0] - means[1]) ** 2 > 16 * variance + 1e-24)


def beyond_every_model(table: Table) -> list[str]:
    if table.columns:  # the counts are not of one rate each
        return []
    advice = (
        f" This model does not allow for that, as the formula {ON_TRIALS} would, so read the "
        "estimates for small groups with care."
    )
    return _too_little_variation(table) + [
        said + advice for said in [rates_follow_trials(table)] if said
    ]


def follows_trials(data: Counts) -> str:
    """Why the commands use the regression on the trials for these counts; "" where they do not."""
    said = rates_follow_trials(Table.of(data))
    return said and f"{said} So the model is a regression on {ON_TRIALS}; --model picks another."


def unidentified(model: Model, table: Table) -> list[str]:
    reason = int(uninformative(table)[0])
    names = [name for name in model.free if name not in RATES]
    if not reason or not names or table.columns:
        return []
    if {"alpha", "beta"} <= set(names):
        names = ["concentration", *names[2:]]
    listed, many = " and ".join(name.replace("_", " ") for name in names), len(names) > 1
    return [
        f"The {listed} {'are' if many else 'is'} not identified, because {REASONS[reason]}: what "
        f"is shown for {'them' if many else 'it'} comes mostly from the prior."
    ]


def prior_conflict(problem: Problem) -> list[str]:
    """Where the prior holds the posterior away from the data, or the data overrule the prior."""
    model = problem.model
    if not model.free or (model.rates_per_group and problem.table.width > 1):
        return []
    if model.design and all(p.is_default or n in RATES for n, p in model.priors.items()):
        return []  # under separation the likelihood has no maximum, which is no fault of the prior
    surface = Surface(problem)
    values = model.quantities(problem.values(highest_modes(problem).point[0]))
    inside = {name: values[name].value * (1 - 1e-16) + 1e-300 for name in surface.supports}
    point = np.array(
        [support.coordinate(inside[name]) for name, support in surface.supports.items()]
    )
    shortfall = surface.climb(point.clip(-30, 30)).log_likelihood - surface.at(point).log_likelihood
    advice = "Bayes factors are sensitive to this; try a wider prior."
    if shortfall > 5:
        priors = ", ".join(f"{name} ~ {model.priors[name]}" for name in model.free)
        return [
            f"The prior ({priors}) is in conflict with the data: it holds the {model.name} model "
            f"where the log likelihood is {shortfall:.3g} below its maximum. {advice}"
        ]
    notes = []
    for name, prior in model.free_scalars.items():
        value = values[name].value
        if isinstance(prior, NumPyroPrior) or (prior.tails.upper <= 1 and name not in RATES):
            continue
        typical = np.median(prior.log_prob(prior.sample(np.random.default_rng(0), (101,))))
        if prior.log_prob(value) < typical - 5:
            notes.append(
                f"The prior {name} ~ {prior} is in conflict with the data, which put the {name} "
                f"near {value:.3g}, far out in its tail. {advice}"
            )
    return notes


def rest_on_single_trials(model: Model, data: Counts) -> bool:
    """Whether how the groups differ is left to a default prior, as no trial was repeated."""
    unlearnt = [
        p
        for name, p in model.priors.items()
        if name not in (*RATES, "coefficients") or model.rates_per_group
    ]
    most = data.trials[data.frequency > 0].max(initial=0)
    return most == 1 and any(prior.is_default for prior in unlearnt)


def hides_variation(formula: str, counts: Counts) -> str:
    """A sentence if these counts could show no variation beside the formula, and else none."""
    so = "so no further variation can be seen, and this is a plain logistic regression."
    if counts.trials.max() <= 1:
        return f"The trials are not in groups, {so}"
    is_saturated = design_for(formula, None, counts).size + 1 >= counts.weights.sum()
    return f"The formula gives each group a rate of its own, {so}" * bool(is_saturated)
