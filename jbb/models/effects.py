"""Four models of the log odds ratio between two arms that share their groups.

The likelihood is conditional on each group's total of successes (Fisher's noncentral
hypergeometric), so the groups' own rates drop out and zero cells need no correction.
"""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from jbb.data.counts import Counts
from jbb.data.paired import PairedCounts, cells_of
from jbb.data.tables import Table
from jbb.distributions.group_rates import RateDensity
from jbb.errors import InputError
from jbb.models.base import Values
from jbb.models.normal import SPREAD, CurvedGroups, NormalModel, OwnLogOdds, positions_of
from jbb.numerics.arrays import Array, in_jax, stop_gradient
from jbb.numerics.chebyshev import Tabulation
from jbb.numerics.hypergeometric import (
    UNKNOWN,
    log_cross_ratio,
    log_probability,
    room,
    small_log_probabilities,
)
from jbb.priors.base import Tails
from jbb.priors.families import HalfNormal, StudentT
from jbb.priors.supports import POSITIVE, REAL, Value

MEAN = "log_odds_ratio"
_SUPPORTS = {MEAN: REAL, SPREAD: POSITIVE}
# For each question about the arms, the models under which the answer is yes.
MODELS_FOR = {
    "arms_differ": ["common", "varying", "varying_around_zero"],
    "effect_exists": ["common", "varying"],
    "effect_varies": ["varying", "varying_around_zero"],
}
_STUDENT, _HALF_NORMAL = StudentT(3, 0, 1), HalfNormal(0.5).as_default()


def _cells(table: Table) -> Array:
    return cells_of(table.successes, table.failures, *table.columns)


def _precision(cells: Array) -> Array:
    """Woolf's, of the raw log odds ratio."""
    return 1 / (1 / (cells + 0.5)).sum(axis=0)


def tabulate(cells: Array) -> Tabulation:
    # Adding halves only places the pieces; the likelihood takes the counts as they are.
    centres = log_cross_ratio(cells + 0.5)
    # 36 beyond its last pole a likelihood is straight to rounding. Traced counts may be any size.
    poles = 114 if in_jax(cells) else np.abs(centres).max() + 2 * np.log1p(cells.sum(axis=0).max())
    slopes = room(cells) * np.array([[1], [-1]])
    return Tabulation(
        lambda i, x: log_probability(cells[:, i], x), centres, int(poles) + 36, slopes
    )


@lru_cache(4)
def _shared_tabulation(cells: bytes) -> Tabulation:
    """All the models and priors that are tried on the same tables use the same pieces."""
    return tabulate(np.frombuffer(cells).reshape(4, -1))


class PairedModel(NormalModel):
    """Group i's log odds ratio is Normal(log_odds_ratio, spread); a missing parameter is 0."""

    group_quantity = MEAN
    overall = location = MEAN

    def __init__(self, **priors: Any) -> None:
        super().__init__(**{name: (prior, _SUPPORTS[name]) for name, prior in priors.items()})

    def check_data(self, data: Counts) -> None:
        if not isinstance(data, PairedCounts):
            raise InputError(f"{type(self).__name__} takes jbb.PairedCounts(treatment, control)")

    def prepare_groups(self, table: Table) -> CurvedGroups:
        cells = stop_gradient(_cells(table))
        flat = cells.reshape(4, -1)
        tabulation = tabulate(flat) if in_jax(flat) else _shared_tabulation(flat.tobytes())
        return CurvedGroups(*table[:2], positions_of(cells[0]), _precision(cells), tabulation)

    def raw_estimates(self, table: Table) -> tuple[Array, Array, Array]:
        cells = _cells(table)
        return log_cross_ratio(cells + 0.5), _precision(cells), room(cells)

    def log_likelihoods(self, table: Table, theta: np.ndarray, wanted: Array = True) -> np.ndarray:
        logs = small_log_probabilities(cells := _cells(table).reshape(4, -1), theta)
        rows, columns = np.nonzero((logs <= UNKNOWN) & wanted)
        tabulation = tabulate(cells) if len(rows) else None
        for start in range(0, len(rows), 2**14):
            at = rows[start : start + 2**14], columns[start : start + 2**14]
            logs[at] = tabulation(at[1], theta[at[0]])[0]  # type: ignore[misc]
        return logs

    def normal(self, values: Values) -> tuple[Array, Array]:
        mean, spread = (values[n].value if n in values else np.zeros(()) for n in (MEAN, SPREAD))
        return mean, spread

    def log_odds(self, values: Values) -> Array:
        return self.normal(values)[0]

    def shifted(self, values: Values, shift: Array) -> dict[str, Value]:
        return {**values, MEAN: Value.real(self.log_odds(values) + shift)}

    def group_rates(self, values: Values, groups: CurvedGroups) -> RateDensity:
        return OwnLogOdds(NotImplemented, *self.normal(values), support=REAL, groups=groups)

    def derived(self, values: Values) -> dict[str, Value]:
        return {}

    def tails(self, table: Table) -> dict[str, Tails]:
        sides = room(_cells(table)) > 0
        tails = {name: prior.tails for name, prior in self.priors.items()}
        if SPREAD in tails:
            # A group with no zero cell has a likelihood that falls as 1 / spread.
            upper = tails[SPREAD].upper + table.total(sides.all(axis=0))
            tails[SPREAD] = tails[SPREAD]._replace(upper=upper)
        if MEAN in tails:  # the likelihood may confine it on both sides, whatever its prior
            confined = (table.total(sides[0]) > 0) & (table.total(sides[1]) > 0)
            confined &= tails.get(SPREAD, Tails()).upper >= 8
            tails[MEAN] = Tails(
                *map(partial(np.where, confined), Tails(), tails[MEAN], strict=True)
            )
        return tails


class NoEffect(PairedModel):
    """The arms have the same odds in every group."""

    name = "none"

    def __init__(self) -> None:
        super().__init__()


class CommonEffect(PairedModel):
    """One odds ratio for all groups."""

    name = "common"

    def __init__(self, log_odds_ratio: Any = _STUDENT) -> None:
        super().__init__(log_odds_ratio=log_odds_ratio)


class VaryingEffect(PairedModel):
    """The groups' log odds ratios are Normal(log_odds_ratio, spread)."""

    name = "varying"

    def __init__(self, log_odds_ratio: Any = _STUDENT, spread: Any = _HALF_NORMAL) -> None:
        super().__init__(log_odds_ratio=log_odds_ratio, spread=spread)


class VaryingAroundZero(PairedModel):
    """The groups' log odds ratios are Normal(0, spread)."""

    def __init__(self, spread: Any = _HALF_NORMAL) -> None:
        super().__init__(spread=spread)


def effect_models(**priors: Any) -> dict[str, PairedModel]:
    """The four models of `PairedCounts` that `effect` compares, with any priors set by name.

    >>> effect_models(spread="HalfNormal(1)")["varying"]
    VaryingEffect(log_odds_ratio=StudentT(3, 0, 1), spread=HalfNormal(1))
    """
    if unknown := [name for name in priors if name not in _SUPPORTS]:
        raise InputError(
            f"a comparison within groups has no parameter {unknown[0]!r}; its priors are on "
            f"{MEAN} and {SPREAD}"
        )
    varying = VaryingEffect(**priors)
    common, around_zero = CommonEffect(varying.log_odds_ratio), VaryingAroundZero(varying.spread)
    return {model.name: model for model in (NoEffect(), common, varying, around_zero)}
