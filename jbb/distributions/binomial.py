"""The binomial likelihood."""

from jbb.data.tables import Separable
from jbb.numerics import special
from jbb.priors.supports import Value


def binomial(rate: Value) -> Separable:
    return Separable(
        lambda successes: special.times(successes, rate.log),
        lambda failures: special.times(failures, rate.log_complement),
        lambda trials: 0 * trials,
    )
