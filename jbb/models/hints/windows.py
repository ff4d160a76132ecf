"""First windows for the quadrature, from a summary of the counts.

A guess need not be right, since windows adapt, but it must span every mode. Its constants
were fitted so that most real data sets need no second pass.
"""

from jbb.models.hints.base import Summary
from jbb.numerics.arrays import Array, xp
from jbb.numerics.rule import DEPTH, Window
from jbb.numerics.special import log
from jbb.priors.base import Prior
from jbb.priors.beta_mixture import BetaMixture, spanning
from jbb.priors.families import Beta, beta_window, reach


def log_odds(summary: Summary) -> Array:
    failures = summary.failures + summary.zero_failures / 2
    return log((summary.successes + 0.5) / (failures + 0.5))


def rate_window(prior: Prior, summary: Summary, variance: Array = 0.0) -> Window:
    """For the log odds of a rate, around which the groups' log odds have this variance."""
    if isinstance(prior, BetaMixture):
        return spanning([rate_window(part, summary, variance) for part in prior.components])
    if not isinstance(prior, Beta):
        if prior.support.kind != "unit":
            return prior.window()
        return rate_window(Beta(0.5, 0.5), summary, variance).including(prior.window())
    in_doubt = summary.zero_failures / 2
    groups = xp.maximum(summary.groups * summary.evenness, 1)
    successes, failures = summary.successes, summary.failures + in_doubt
    a, b = prior.alpha + successes, prior.beta + failures
    pooled = log(a / b)
    lowest = beta_window(a, b + in_doubt).shifted(-pooled)
    highest = beta_window(a, prior.beta + summary.failures).shifted(-pooled)
    ambiguity = 0.5 * log((b + in_doubt) / (prior.beta + summary.failures))

    # Variation makes the trials count for less against the prior: the design effect.
    inverse_concentration = variance * a * b / (a + b) ** 2
    correlation = inverse_concentration / (1 + inverse_concentration)
    design_effect = 1 + xp.maximum((successes + failures) / groups - 1, 0) * correlation
    centre = log(
        (prior.alpha * design_effect + successes) / (prior.beta * design_effect + failures)
    )
    added = variance / (groups + variance / (1 / prior.alpha + 1 / prior.beta)) + 1e-200
    # Away from a rate of 1/2 the density falls steeply; towards it, only as a power.
    steep = log(1 + DEPTH * added + xp.sqrt(2 * DEPTH * added))
    gentle = 0.6 * xp.minimum(reach(1 / added, DEPTH), xp.abs(pooled) + steep)
    slack = 0.75 * xp.sqrt(xp.minimum(variance, 4))
    left = xp.sqrt(lowest.lower**2 + xp.where(pooled > 0, gentle, steep) ** 2) + slack
    right = xp.sqrt(highest.upper**2 + xp.where(pooled > 0, steep, gentle) ** 2) + slack
    width = 1 / a + 1 / b + added
    core = 6 * xp.sqrt(width / (1 + 0.6 * width)) + ambiguity
    low, high = xp.minimum(centre, pooled), xp.maximum(centre, pooled)
    window = Window(
        low - left, low - xp.minimum(left, core), high + xp.minimum(right, core), high + right
    )
    return window.shifted(-0.6 * (a - b) / (a + b) * xp.minimum(added, 4))


def spread_window(prior: Prior, summary: Summary, offset: Array = 0.0, power: float = 1) -> Window:
    """For a parameter whose log is `offset + power x log spread`.

    Beyond the prior's own window it takes in all that the likelihood could pay for: smaller
    spreads until the model is the pooled one, and larger ones until the groups are unrelated.
    """
    own = prior.window()
    if prior.support.kind == "interval":
        return own
    trials, groups = summary.trials + 1, xp.maximum(summary.groups, 1)
    information = (summary.successes + 1) * (trials - summary.successes) / (trials + 1)
    pooled, unrelated = offset - power * 0.5 * log(information), offset + power * 1.5
    towards_pooled = prior.window(DEPTH + 0.5 * groups * log(1 + trials / groups))
    towards_unrelated = prior.window(DEPTH + trials)
    if power < 0:
        own, towards_pooled, towards_unrelated = (
            w.mirrored() for w in (own, towards_pooled, towards_unrelated)
        )
        pooled, unrelated = -pooled, -unrelated
    lower = xp.maximum(towards_pooled.lower, own.lower + xp.minimum(pooled - own.centre, 0))
    upper = xp.minimum(towards_unrelated.upper, xp.maximum(own.upper, unrelated))
    # The groups' own sampling error marks the spread below which the likelihood flattens.
    flat = pooled + abs(power) * (log(groups) / 3 - 2)
    start = xp.clip(
        xp.minimum(own.start + 1, flat), lower, own.start + 0.2 * (own.stop - own.start)
    )
    stop = xp.minimum(own.stop - 0.07 * (own.stop - own.start), upper)
    window = Window(lower, start, stop, upper)
    return window.mirrored() if power < 0 else window
