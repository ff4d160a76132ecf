"""What a model is: parameters with priors, a group's likelihood, and a group's rate."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts
from jbb.data.paired import PairedCounts
from jbb.data.tables import Groups, Likelihood, Rows, Table
from jbb.distributions.group_rates import GroupRates, draw_rates
from jbb.errors import InputError
from jbb.limits import MOST_PARAMETERS
from jbb.numerics.arrays import Array, in_float64, xp
from jbb.priors.base import Fixed, Prior, Tails
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.parsing import as_prior
from jbb.priors.supports import POSITIVE, UNIT, Support, Value
from jbb.runtime import digest
from jbb.runtime.pytrees import Attributes, Pytree

Values = Mapping[str, Value]
RATES = ("rate", "mean")  # the names of a parameter that is the groups' one rate, or their mean

# The methods that results take their numbers from, each with a call that exercises it.
_FORMULAS: dict[str, Callable[[Model, Values, Groups], Any]] = {
    "likelihood": lambda model, values, groups: model.likelihood(values)(groups),
    "group_rates": lambda model, values, groups: model.group_rates(values, groups),
    "derived": lambda model, values, groups: model.derived(values),
}


def _is_built_in(definition: Any) -> bool:
    return str(getattr(definition, "__module__", None)).partition(".")[0] == "jbb"


def scalar_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """As in "slope[0]" and "slope[1]"; a single number has the parameter's own name."""
    return [f"{name}{list(index)}" for index in np.ndindex(shape)] if shape else [name]


def parameter_of(scalar: str) -> str:
    return scalar.partition("[")[0]


class Model(Pytree):
    """Parameters with independent priors, and a likelihood for one group given them.

    A subclass passes `name=(prior, support)` or `name=(prior, support, shape)` for each parameter
    to `__init__`, and defines `likelihood` and `group_rates`. The other methods have defaults, and
    make its results fuller. Any attributes that it sets are constants of its formulas.
    """

    _fields: ClassVar[tuple[str, ...]] = ("_priors",)
    _static: ClassVar[tuple[str, ...]] = ("_parameters",)
    _priors: tuple[Prior, ...]
    _parameters: tuple[tuple[str, Support, tuple[int, ...]], ...]
    _fingerprint: str | None = None  # see `pinned`

    overall = "overall_rate"  # the name of the quantity that is the overall rate
    location = "rate"  # the name of the one that `shifted` moves
    design: Any = None  # that of a regression, once it is `bound`
    group_quantity = "rate"  # what `group_rates` describes; "log_odds_ratio" for paired counts
    rates_per_group = False  # whether each group has parameters of its own
    rates_differ = True  # whether the groups' rates can differ
    structural_zeros = False  # whether `group_rates` has an atom at 0 to report
    dic_focus: str | None = "parameters"  # or the groups' "rates", or None for no DIC
    # The name of a model that this one extends, and the quantity at whose 0 the two are the same.
    extends: tuple[str, str] | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._keeps_attributes = not _is_built_in(cls)
        for name in _FORMULAS:
            method = inspect.getattr_static(cls, name)
            if inspect.isfunction(method) and not _is_built_in(method):
                setattr(cls, name, in_float64(method))

    def __init__(self, **parameters: tuple[Any, Support] | tuple[Any, Support, Any]) -> None:
        self._parameters = tuple(
            (name, support, np.broadcast_shapes(*shape))
            for name, (_, support, *shape) in parameters.items()
        )
        if (count := sum(math.prod(shape) for *_, shape in self._parameters)) > MOST_PARAMETERS:
            raise InputError(f"the model has {count:,} parameters; the limit is {MOST_PARAMETERS}")
        self._priors = tuple(
            as_prior(prior, name, support, per_group=self.rates_per_group)
            for name, (prior, support, *_) in parameters.items()
        )

    def likelihood(self, values: Values) -> Likelihood:
        """The function from `Groups` to their log probabilities, at these parameter values."""
        raise NotImplementedError

    def group_rates(self, values: Values, groups: Any) -> GroupRates:
        """The groups' rates, given these values. A group with no trials stands for a new one."""
        raise InputError(f"this needs the groups' rates, so give {type(self).__name__} group_rates")

    def prepare_groups(self, table: Table) -> Any:
        """What those two see of the groups: a named tuple of arrays in the table's shape."""
        return Groups.of(table.successes, table.failures)

    def derived(self, values: Values) -> dict[str, Value]:
        """Further quantities to report. "overall_rate" is the rate averaged over all groups."""
        if type(self.core).group_rates is Model.group_rates:
            return {}
        new = self.group_rates(values, self.prepare_groups(Table(*np.zeros(3))))
        between = 1 - new.at_zero - new.at_one
        rate = Value.of(between * new.mean + new.at_one)
        rest = Value.of(between * new.complement + new.at_zero)
        return {"overall_rate": Value(rate.value, rate.log, rest.value, rest.log)}

    def tails(self, table: Table) -> dict[str, Tails]:
        """How each quantity's posterior falls off, for one data set. The likelihood is bounded, so
        at least as fast as its prior."""
        return {name: prior.tails._replace(exact=False) for name, prior in self.priors.items()}

    def for_estimates(self, table: Table) -> Model:
        """The model that `fit` and `sample` use. Its default priors may take their scale from each
        data set's counts, which those of an evidence may not."""
        return self

    def with_wider_spread(self, factor: float) -> Model:
        """With the prior that makes the spread, if there is one, `factor` times as large."""
        return self

    def reparametrisations(self) -> list[Model]:
        """The same likelihood in other parameters, the one best suited to maximising first."""
        return [self]

    def shifted(self, values: Values, shift: Array) -> dict[str, Value]:
        """The values with `shift` added to the log odds of the `location`. A model that has this
        can be the inner one of a `Regression`."""
        raise NotImplementedError

    def log_odds(self, values: Values) -> Array:
        """Of the `location`."""
        return values[self.location].log_odds

    def average_rate(self, values: Values) -> Value:
        """Over the groups."""
        return values[self.location]

    def dispersion(self, values: Values) -> dict[str, Value]:
        """Those derived quantities that a regression reports too."""
        return {}

    def bound(self, data: Counts) -> Self:
        """With whatever it takes from the data's covariates."""
        return self

    def table_of(self, data: Counts) -> Table:
        return Table.of(data)

    def knowing(self, table: Table) -> Self:
        """Where a group's rate depends on other groups' counts: with those of one data set."""
        return self

    def log_likelihood(
        self, values: Values, rows: Rows, shape: tuple[int, ...], effort: float = 1.0
    ) -> Array:
        """Of all the groups, at values of this shape. Where that takes integrals, `effort` is a
        factor on their nodes."""
        return rows.sum(self.likelihood(values), shape)

    def new_group(self, values: Values, empty: Table) -> tuple[Array, Array]:
        """The centre and the sd of the coordinate of its rate."""
        new = self.group_rates(values, self.prepare_groups(empty))
        return new.location, new.coordinate_moments()[1]

    def drawn_rates(
        self, values: Values, groups: Any, generator: np.random.Generator, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw of each group's rate, and whether it is a structural zero."""
        return draw_rates(self.group_rates(values, groups), generator, shape)

    def log_prior(self, coordinates: Mapping[str, Array]) -> Array:
        """The joint density of the coordinates of the `free_scalars`."""
        return sum(p.log_density(coordinates[s]) for s, p in self.free_scalars.items())

    def log_prob(self, name: str, value: Array) -> Array:
        """One parameter's prior density, on the natural scale."""
        prior, axes = self.priors[name], range(len(self.parameter_shapes[name]))
        return xp.where(prior.support.contains(value), prior.log_prob(value), -np.inf).sum((*axes,))

    def draw_prior(
        self, generator: np.random.Generator, shape: tuple[int, ...]
    ) -> dict[str, Array]:
        shapes = self.parameter_shapes
        return {name: p.sample(generator, shapes[name] + shape) for name, p in self.priors.items()}

    def support_of(self, name: str) -> Support:
        """Of one of the `quantities`."""
        if name in self.free_scalars:
            return self.free_scalars[name].support
        otherwise = UNIT if name in (self.overall, "overall_rate", *RATES) else POSITIVE
        return self.supports.get(parameter_of(name), otherwise)

    def is_shown(self, name: str) -> bool:
        """Whether results list one of the `quantities`."""
        return True

    def check_data(self, data: Counts) -> None:
        """Refuse counts that the model does not describe."""
        if isinstance(data, PairedCounts) and self.group_quantity == "rate":
            raise InputError(
                f"{self.name} describes one arm; paired counts take jbb.effect_models()"
            )

    @property
    def is_built_in(self) -> bool:
        return not self._keeps_attributes

    @property
    def core(self) -> Model:
        """The model without any wrapper."""
        return self

    @property
    def name(self) -> str:
        """The model's row in tables: the class's name in snake case."""
        spaced = "".join(f"_{c}" if c.isupper() else c for c in type(self).__name__)
        return spaced.strip("_").lower()

    @property
    def priors(self) -> dict[str, Prior]:
        """By parameter. The numbers of a parameter with a shape each have that prior."""
        return {
            name: prior for (name, *_), prior in zip(self._parameters, self._priors, strict=True)
        }

    @property
    def supports(self) -> dict[str, Support]:
        return {name: support for name, support, _ in self._parameters}

    @property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, _, shape in self._parameters}

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that are not fixed."""
        return tuple(name for name, prior in self.priors.items() if not isinstance(prior, Fixed))

    @property
    def free_scalars(self) -> dict[str, Prior]:
        """Each number of those parameters, with its prior."""
        priors, shapes = self.priors, self.parameter_shapes
        return {s: priors[name] for name in self.free for s in scalar_names(name, shapes[name])}

    def __getattr__(self, name: str) -> Any:
        """A parameter's prior, as in `model.spread`."""
        if name.startswith("_") or "_priors" not in self.__dict__ or name not in self.priors:
            raise AttributeError(f"{type(self).__name__} has no parameter or attribute {name!r}")
        return self.priors[name]

    def with_priors(self, **priors: Any) -> Self:
        """The same model with some of its priors replaced."""
        if unknown := priors.keys() - self.priors.keys():
            raise InputError(f"{self.name} has no parameter {min(unknown)!r}")
        changed, merged = self._replace(), self.priors | priors
        changed.__dict__.pop("_fingerprint", None)
        Model.__init__(changed, **{n: (merged[n], s, shape) for n, s, shape in self._parameters})
        return changed

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """With a function applied to the priors' values for each group, or for each data set."""

        def mapped(prior: Prior) -> Prior:
            arrays = {n: x for n in prior._fields if getattr(x := prior.__dict__[n], "ndim", 0)}
            return (
                prior._replace(**{n: function(x) for n, x in arrays.items()}) if arrays else prior
            )

        return jax.tree.map(mapped, self, is_leaf=lambda node: isinstance(node, Prior))

    def mixture_parts(self) -> list[tuple[Array, Self]]:
        """If a shared parameter has a `BetaMixture` prior: each component's log weight and model.

        The evidence is linear in the prior, and a component alone has no second peak to miss.
        """
        for name, prior in self.priors.items():
            shared = not (self.rates_per_group or self.parameter_shapes[name])
            if isinstance(prior, BetaMixture) and shared:
                models = [self.with_priors(**{name: part}) for part in prior.components]
                return list(zip(xp.log(prior.weights), models, strict=True))
        return []

    def values_at(self, coordinates: Mapping[str, Array]) -> dict[str, Value]:
        """The fixed parameters, and the free ones whose numbers all have coordinates here. A
        parameter's own axes come first."""
        values, shapes = {}, self.parameter_shapes
        for name, prior in self.priors.items():
            scalars = scalar_names(name, shape := shapes[name])
            if isinstance(prior, Fixed):
                values[name] = Value.of(prior.value + np.zeros(shape) if shape else prior.value)
            elif not scalars:
                values[name] = Value.real(np.zeros(shape))
            elif all(scalar in coordinates for scalar in scalars):
                x = coordinates[scalars[0]]
                if shape:
                    x = xp.stack(xp.broadcast_arrays(*(coordinates[s] for s in scalars)))
                    x = x.reshape(shape + x.shape[1:])
                is_real = prior.support.kind in ("real", "asinh") and self.is_built_in
                values[name] = (
                    Value.real(prior.support.natural(x)) if is_real else prior.support.value(x)
                )
        return values

    def values_of(self, parameters: Mapping[str, Array]) -> dict[str, Value]:
        """From a user's parameters on the natural scale; fixed ones may be left out."""
        values = self.values_at({})
        if values.keys() | parameters.keys() != self.priors.keys():
            raise InputError(
                f"{self.name} takes the parameters {', '.join(self.priors)}, "
                f"not {', '.join(parameters) or 'none'}"
            )
        for name, given in parameters.items():
            if np.shape(given)[: len(shape := self.parameter_shapes[name])] != shape:
                raise InputError(f"{name} has the shape {shape}, not {np.shape(given)}")
        return values | {name: Value.of(jnp.asarray(x, float)) for name, x in parameters.items()}

    def scalars(self, values: Values) -> dict[str, Value]:
        """Each number of the parameters."""
        scalars = {}
        for name, value in values.items():
            shape = self.parameter_shapes[name]
            for scalar, index in zip(scalar_names(name, shape), np.ndindex(shape), strict=True):
                scalars[scalar] = Value(*(x[index] if index and np.ndim(x) else x for x in value))
        return scalars

    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def quantities(self, values: Values) -> dict[str, Value]:
        """Those, and all that the model derives from them."""
        return self.scalars(values) | self.derived(values)

    def pinned(self, *, afresh: bool = False) -> Self:
        """The model as compiled code must get it.

        JAX reuses a kernel whatever has become of the variables that were read in tracing it. So a
        user's model carries a fingerprint of its traced formulas, as static data. Unless `afresh`,
        one that it has already must still hold: a lazy result cannot go on with another model.
        """
        if not self._keeps_attributes:
            return self
        own = [name for name in _FORMULAS if not _is_built_in(getattr(type(self), name))]
        fingerprint = digest.of_values([self.dic_focus, *(self._trace(_FORMULAS[n]) for n in own)])
        if not afresh and self._fingerprint not in (None, fingerprint):
            raise InputError(
                f"a variable that {type(self).__name__} reads has changed since it was fitted; "
                "fit it again, or keep the variable as an attribute of the model"
            )
        return self._replace(_fingerprint=fingerprint)

    def _trace(self, formula: Callable[[Model, Values, Groups], Any]) -> str:
        def at(model: Model, point: Array, counts: Array) -> Any:
            values = model.values_at(dict(zip(model.free_scalars, point, strict=True)))
            return formula(model, values, Groups(*counts))

        point = np.ones((len(self.free_scalars), 1))
        return digest.of_function(at, self.map_arrays(np.mean), point, np.ones((3, 1, 1)))

    def __repr__(self) -> str:
        priors = ", ".join(f"{name}={prior!r}" for name, prior in self.priors.items())
        return f"{type(self).__name__}({priors})"

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.priors == other.priors
            and (not self._keeps_attributes or self._settings() == other._settings())
        )

    def _settings(self) -> Attributes:
        declared = {name: self.__dict__[name] for name in self._fields + self._static}
        return Attributes(declared | self._attributes() | {"_fingerprint": None, "_priors": None})

    def __hash__(self) -> int:
        return hash(type(self))


def check_model(model: Any, caller: str) -> Model:
    if not isinstance(model, Model):
        hint = f"; write {model.__name__}()" if isinstance(model, type) else ""
        raise InputError(
            f"{caller} takes a model first, such as jbb.Hierarchical(), not {model!r}{hint}"
        )
    return model
