"""Covariates that move each group's log odds."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts
from jbb.data.design import design_for
from jbb.data.design_tallies import DesignTallies
from jbb.data.formulas import parse_formula
from jbb.data.tables import Likelihood, Rows, Table
from jbb.distributions.group_rates import GroupRates
from jbb.errors import InputError
from jbb.models.base import Model, Values, scalar_names
from jbb.models.hierarchical import Hierarchical
from jbb.models.logit_normal import LogitNormal
from jbb.models.normal import NormalModel, OwnLogOdds
from jbb.models.pooled import Pooled
from jbb.models.random_intercept import RowCounts, clusters_by_size, curved, rows_by_cluster
from jbb.models.wrapper import Wrapper
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.priors import spherical
from jbb.priors.base import Fixed, Prior, Tails
from jbb.priors.families import StudentT
from jbb.priors.supports import REAL, UNIT, Support, Value

COEFFICIENTS, INTERCEPT = "coefficients", "intercept"
_STUDENT = StudentT(3, 0, 1).as_default()
_FEWEST_TALLIED = 400
_RESERVED = {"rate", "mean", "spread", "concentration", "alpha", "beta", "zero_share", INTERCEPT}
_RESERVED |= {"overall_rate", "log_odds_ratio", "group_rate", COEFFICIENTS}
_RESERVED |= {"common", "varying", "averaged", "new_group"}


def shown_name(coefficient: str) -> str:
    """A covariate that has a parameter's name keeps a formula's quotes."""
    return f"`{coefficient}`" if coefficient in _RESERVED else coefficient


class DesignGroups(NamedTuple):
    """Groups as the inner model sees them, with their rows of the design."""

    inner: Any
    row: Array

    @property
    def successes(self) -> Array:
        return self.inner.successes

    @property
    def failures(self) -> Array:
        return self.inner.failures

    @property
    def log_ways(self) -> Array:
        return self.inner.log_ways


class Regression(Wrapper):
    """The inner `model`, with x_i . coefficients added to the log odds of group i's rate.

    Args:
        formula: As in "dose + batch", "seed * root", "bs(age, df=4)" or "x + offset(risk)".
        model: `Pooled`, `Hierarchical` or `LogitNormal`. Its parameters describe the typical group,
            whose centred columns are all 0. The default is `Hierarchical()`, or with clusters
            `LogitNormal()`.
        coefficients: The prior on the standardised coefficients; those of a term have it jointly.
        clusters: A covariate whose equal values share one normal deviation: a random intercept.

    docs/regression.md says how the columns are made.

    >>> import jbb
    >>> data = jbb.Counts([2, 5, 9, 15], 20, covariates={"dose": [0, 10, 20, 40]})
    >>> print(f"{jbb.fit(jbb.Regression('dose', jbb.Pooled()), data)['dose'].mean:.3f}")
    0.070
    """

    _static = ("_parameters", "formula", "clusters", "design")
    design: Any  # None until the model is `bound` to data
    counts: RowCounts | None = None  # see `knowing`

    def __init__(
        self,
        formula: str,
        model: Model | None = None,
        coefficients: Any = _STUDENT,
        clusters: str | None = None,
    ) -> None:
        self.inner = (LogitNormal() if clusters else Hierarchical()) if model is None else model
        if not isinstance(self.inner, Model) or type(self.inner).shifted is Model.shifted:
            raise InputError(
                f"Regression takes Pooled(), Hierarchical() or LogitNormal(), not {model!r}; "
                "ZeroInflated goes around it"
            )
        if self.inner.rates_per_group:
            raise InputError("separate rates leave a formula nothing to explain; use Hierarchical")
        if clusters is not None and not isinstance(self.inner, LogitNormal):
            raise InputError(f"clusters share a normal deviation, so they need {LogitNormal()!r}")
        if clusters is not None and not (isinstance(clusters, str) and clusters):
            raise InputError(f"clusters is the name of a covariate, not {clusters!r}")
        parse_formula(formula)
        self.formula, self.clusters, self.design = formula, clusters, None
        super().__init__(coefficients=(coefficients, REAL, 0))

    name = property(lambda self: f"{self.inner.name}_regression")  # type: ignore[assignment]
    group_quantity = property(lambda self: self.inner.group_quantity)  # type: ignore[assignment]
    dic_focus = property(lambda self: self.inner.dic_focus)  # type: ignore[assignment]
    overall = property(lambda self: self.inner.location)  # type: ignore[assignment]

    def check_data(self, data: Counts) -> None:
        self.inner.check_data(data)

    def bound(self, data: Counts) -> Self:
        design, prior = design_for(self.formula, self.clusters, data), self.coefficients
        is_joint = any(span.stop - span.start > 1 for span in design.spans)
        if is_joint and not spherical.can_be_spherical(prior):
            raise InputError(
                f"under {prior}, the results would depend on the order of a term's levels; "
                "give the coefficients a StudentT or a Normal prior around 0"
            )
        return self._replace(design=design, _parameters=((COEFFICIENTS, REAL, (design.size,)),))

    def table_of(self, data: Counts) -> Table:
        table = self.inner.table_of(data)
        return table._replace(columns=(*table.columns, self.design.row + 0 * table.weight))

    def knowing(self, table: Table) -> Self:
        if not self.clusters:
            return self
        rows = Rows.of(table.take(0), self.prepare_groups)
        return self._replace(counts=self._counts(rows))

    def prepare_groups(self, table: Table) -> DesignGroups:
        *own, row = table.columns or (0 * table.weight,)
        inner = self.inner.prepare_groups(table._replace(columns=tuple(own)))
        return DesignGroups(inner, xp.asarray(row).astype(int))

    def shift(self, values: Values, row: Array, matrix: Array = None) -> Array:
        """Of the log odds in these rows of the design, which broadcast against the values."""
        columns = xp.take(self.design.matrix if matrix is None else matrix, row, axis=0)
        if not self.design.size:
            return columns[..., -1]
        b = values[COEFFICIENTS].value
        points = b.shape[1:]
        if np.shape(row)[1:] == (1,) * len(points) and np.ndim(row):  # every row at every point
            flat = columns.reshape(len(columns), -1)
            return xp.tensordot(flat[:, :-1], b, 1) + columns[..., -1]
        return xp.einsum("...k,k...->...", columns[..., :-1], b) + columns[..., -1]

    def _moved(self, values: Values, groups: Any) -> tuple[Values, Any]:
        """A group that is in no design is a typical one."""
        if not isinstance(groups, DesignGroups):
            return values, groups
        return self.inner.shifted(values, self.shift(values, groups.row)), groups.inner

    def likelihood(self, values: Values, **effort: float) -> Likelihood:
        """In a cluster that the model is `knowing`, each group's is given the others there."""

        def log_probability(groups: Any) -> Array:
            moved, own = self._moved(values, groups)
            if self.counts is None:
                return self.inner.likelihood(moved, **effort)(own)
            normal = self.inner.normal(moved)
            whole, others = (self._cluster(values, groups, less).given(*normal) for less in (0, 1))
            return whole.log_mean - others.log_mean

        return log_probability

    def _counts(self, rows: Rows) -> RowCounts:
        groups = rows.groups
        return RowCounts.of(self.design, groups.row, rows.weight, groups.successes, groups.failures)

    def _cluster(self, values: Values, groups: DesignGroups, less: int) -> Any:
        """Each group's cluster, less so many of that group, in the group's own log odds."""
        axes = max(map(np.ndim, (groups.row, *self.inner.normal(values))))
        axes = max(axes, np.ndim(values[COEFFICIENTS].value) - 1)
        row = np.reshape(groups.row, (1,) * (axes - np.ndim(groups.row)) + np.shape(groups.row))
        rows = rows_by_cluster(self.design)[:, self.design.cluster[row]]
        y, f = groups.successes, groups.failures
        own = (less * (rows == row) * x for x in (y, f, special.log_choose(y, f)))
        y, f, ways = (
            np.maximum(x[rows] - one, 0) for x, one in zip(self.counts or (), own, strict=True)
        )
        return curved(y, f, ways, self.shift(values, rows) - self.shift(values, row))

    def clusters_at(self, values: Values, rows: Rows, axes: int) -> list[tuple[np.ndarray, Any]]:
        """For each set of clusters: their rows of the design, and their likelihoods at values of so
        many axes, along a further first one."""
        counts, count = self._counts(rows), len(self.design.matrix)
        shifts = self.shift(values, np.arange(count).reshape(-1, *[1] * axes))
        room = (slice(None), *[None] * (axes + 1 - counts.successes.ndim))
        columns = [*(x[room] for x in counts), shifts]
        return [(own, curved(*(x[own] for x in columns))) for own in clusters_by_size(self.design)]

    def tallies(self, rows: Rows, coefficients: Array) -> DesignTallies | None:
        """On NumPy, for one data set of very many groups."""
        if type(self.inner) not in (Pooled, Hierarchical) or self.inner.location not in self.free:
            return None
        is_plain = not in_jax(rows.weight, coefficients) and rows.weight.shape[1:] == (1,)
        if not is_plain or rows.used < _FEWEST_TALLIED:
            return None
        columns = (rows.groups.row, rows.weight, rows.groups.successes, rows.groups.failures)
        groups = np.array([column[: rows.used, 0] for column in columns], float)
        return DesignTallies.suiting(self.design, groups, np.abs(coefficients).max(initial=0))

    def log_likelihood(
        self, values: Values, rows: Rows, shape: tuple[int, ...], effort: float = 1.0
    ) -> Array:
        if effort <= 1 and (tallies := self.tallies(rows, values[COEFFICIENTS].value)):
            row = np.arange(len(tallies.matrix)).reshape(-1, *[1] * len(shape))
            shift = self.shift(values, row, tallies.matrix)
            likelihood: Any = self.inner.likelihood(self.inner.shifted(values, shift))
            return tallies.each(likelihood, shape).sum(axis=0)
        if not self.clusters:
            options = {"effort": effort} if isinstance(self.inner, NormalModel) else {}
            return rows.sum(self.likelihood(values, **options), shape)
        normal = self.inner.normal(values)
        each = self.clusters_at(values, rows, max(len(shape), rows.weight.ndim - 1))
        return sum(own.given(*normal, effort).log_mean.sum(axis=0) for _, own in each)

    def group_rates(self, values: Values, groups: Any) -> GroupRates:
        moved, own = self._moved(values, groups)
        if self.counts is None or not isinstance(groups, DesignGroups):
            return self.inner.group_rates(moved, own)
        mean, spread = self.inner.normal(moved)
        return OwnLogOdds(NotImplemented, mean, spread, groups=self._cluster(values, groups, 0))

    def new_group(self, values: Values, empty: Table) -> tuple[Array, Array]:
        moved = self._moved(values, self.prepare_groups(empty))[0]
        return self.inner.new_group(moved, empty._replace(columns=empty.columns[:-1]))

    def drawn_rates(
        self, values: Values, groups: Any, generator: np.random.Generator, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        if not self.clusters:
            return super().drawn_rates(values, groups, generator, shape)
        row = np.broadcast_to(groups.row, shape).reshape(-1, shape[-1])[0]
        cluster = self.design.cluster[row]
        # Groups in a new cluster each have one of their own.
        cluster = np.where(cluster, cluster, -1 - np.arange(len(row)))
        _, first, place = np.unique(cluster, return_index=True, return_inverse=True)
        own = (*shape[:-1], len(first))
        if self.counts is None:
            mean, spread = self.inner.normal(values)
            shared = generator.normal(mean, spread, own)
        else:
            empty = self.prepare_groups(Table(*np.zeros((3, len(first))), (row[first],)))  # type: ignore[call-arg]
            rates: Any = self.group_rates(values, empty)
            shared = rates._replace(support=REAL).draw(generator, own)
            shared = shared - self.shift(values, row[first])
        log_odds = shared[..., place] + self.shift(values, row)
        return UNIT.value(log_odds).value, np.zeros(shape, bool)

    def log_prior(self, coordinates: Mapping[str, Array]) -> Array:
        total, names = self.inner.log_prior(coordinates), self.coefficient_scalars
        if not names:
            return total
        support = self.coefficients.support
        x = xp.stack(xp.broadcast_arrays(*map(coordinates.get, names)))
        own = self.log_prob(COEFFICIENTS, support.natural(x))
        return total + own + support.log_jacobian(x).sum(axis=0)

    def log_prob(self, name: str, value: Array) -> Array:
        if name != COEFFICIENTS:
            return self.inner.log_prob(name, value)
        terms = self.design.membership
        return spherical.log_prob(self.coefficients, terms, value) if terms.size else 0.0

    @property
    def coefficient_scalars(self) -> list[str]:
        """Those that are free."""
        size = 0 if isinstance(self._priors[0], Fixed) else self._parameters[0][2][0]
        return scalar_names(COEFFICIENTS, (size,))

    def draw_prior(
        self, generator: np.random.Generator, shape: tuple[int, ...]
    ) -> dict[str, Array]:
        own = spherical.sample(self.coefficients, self.design.membership, generator, shape)
        return self.inner.draw_prior(generator, shape) | {COEFFICIENTS: own}

    def values_of(self, parameters: Mapping[str, Array]) -> dict[str, Value]:
        """The `coefficients` are the standardised ones; or they go by name, as `mle` has them."""
        rest, names = dict(parameters), [*map(shown_name, self.design.reported)]
        b = rest.pop(COEFFICIENTS, getattr(self.coefficients, "value", None))
        if rest.keys() >= set(names) and (names or b is None):
            rest.pop(INTERCEPT, None)
            named = [rest.pop(name) for name in names]
            inverse = np.linalg.pinv(self.design.to_reported) if names else np.zeros((0, 0))
            b = jnp.tensordot(inverse, jnp.array(named), 1)
        elif b is None or np.shape(b)[:1] not in ((), (self.design.size,)):
            raise InputError(f"{self.name} needs {', '.join(names)}; or those as {COEFFICIENTS}")
        b = jnp.asarray(b, float) + (0 if np.ndim(b) else np.zeros(self.design.size))
        return self.inner.values_of(rest) | {COEFFICIENTS: Value.real(b)}

    def derived(self, values: Values) -> dict[str, Value]:
        derived = self.inner.dispersion(values)
        if self.design is None or not self.design.size:
            return derived
        b = values[COEFFICIENTS].value
        origin = self.inner.log_odds(values) + xp.tensordot(self.design.intercept, b, 1)
        derived[INTERCEPT] = Value.real(origin)
        each = zip(self.design.reported, xp.tensordot(self.design.to_reported, b, 1), strict=True)
        return derived | {shown_name(name): Value.real(x) for name, x in each}

    def is_shown(self, name: str) -> bool:
        return not name.startswith(f"{COEFFICIENTS}[")

    def support_of(self, name: str) -> Support:
        is_linear = name == INTERCEPT or name.strip("`") in self.design.reported
        return REAL if is_linear and name not in self.supports else super().support_of(name)

    def tails(self, table: Table) -> dict[str, Tails]:
        """The inner model's hold for its spread. A coefficient's variance is finite if its
        prior's is."""
        inner = self.inner.tails(table._replace(columns=table.columns[:-1]))
        own = self.coefficients.tails
        linear = Tails() if own.upper > 2 else own._replace(exact=False)
        names = [INTERCEPT, COEFFICIENTS, *map(shown_name, self.design.reported)]
        return inner | dict.fromkeys(names, linear)

    def reparametrisations(self) -> list[Model]:
        design, inners = self.design.as_reported(), self.inner.reparametrisations()[:2]
        return [self._replace(inner=inner, design=design) for inner in inners]

    def in_own_units(self, rows: dict[str, Array], best: Values) -> dict[str, Array]:
        """For one of the `reparametrisations`: from estimates and intervals of the `free_scalars`,
        to those of the reported coefficients. Others of the `best` values get no interval."""
        own = [rows.pop(name) for name in self.coefficient_scalars]
        for name, weights in {INTERCEPT: None, **self.design.reported}.items() if own else ():
            shown = name if weights is None else shown_name(name)
            rows[shown] = np.array([best[shown].value, np.nan, np.nan], float)
            if weights is not None and np.count_nonzero(weights) == 1:
                rows[shown] = np.sort(own[np.abs(weights).argmax()] * weights.sum())[[1, 0, 2]]
        return rows

    def __repr__(self) -> str:
        clusters = f", clusters={self.clusters!r}" * bool(self.clusters)
        prior: Prior = self.coefficients
        return f"Regression({self.formula!r}, {self.inner!r}, coefficients={prior!r}{clusters})"

    def __eq__(self, other: Any) -> bool:
        is_alike = super().__eq__(other)
        return is_alike and (self.formula, self.clusters) == (other.formula, other.clusters)

    __hash__ = Model.__hash__
