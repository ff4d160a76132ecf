"""The interface between a model and all of inference."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Groups, Likelihood, Rows, Summary, Table
from jbb.errors import InputError
from jbb.numerics.arrays import Array, in_float64, xp
from jbb.numerics.rule import Window
from jbb.priors.base import Fixed, Prior, Tails
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.parsing import as_prior
from jbb.priors.supports import Support, Value
from jbb.runtime import digest
from jbb.runtime.pytrees import Attributes, Pytree

Values = Mapping[str, Value]


class Term(NamedTuple):
    """A summand of the log likelihood, evaluated as soon as the nesting has bound `needs`."""

    needs: tuple[str, ...]
    evaluate: Callable[[Values, tuple[int, ...]], Array]  # from the values and the nodes' shape
    has_prior: bool = False  # whether it integrates a prior out, and so moves with that prior


class Rates(NamedTuple):
    """A group's rate given the parameters and its own counts: a Beta, with atoms at 0 and 1."""

    mean: Array
    complement: Array  # 1 - mean
    dispersion: Array = 0.0  # 1 / (alpha + beta); at 0 the Beta is a point
    at_zero: Array = 0.0
    at_one: Array = 0.0


def _terms(model: "Model", values: Values, table: Table) -> list[Array]:
    terms = model.terms(tuple(map(Rows.of, model.split(table))), model.summarise(table))
    return [term.evaluate(values, (1,)) for term in terms]


# The methods that compiled code takes its numbers from, each with a call that exercises it.
_FORMULAS: dict[str, Callable[["Model", Values, Table], Any]] = {
    "likelihood": lambda model, values, table: model.likelihood(values)(Groups(*table)),
    "group_rates": lambda model, values, table: model.group_rates(values, Groups(*table)),
    "derived": lambda model, values, table: model.derived(values),
    "closed_form": lambda model, values, table: model.closed_form(table),
    "terms": _terms,
}


def _is_built_in(definition: Any) -> bool:
    return str(getattr(definition, "__module__", None)).partition(".")[0] == "jbb"


class Model(Pytree):
    """A few parameters with independent priors, and a likelihood for one group given them.

    A subclass passes `name=(prior, support)` for each parameter to `__init__`, and defines
    `likelihood` and `group_rates`. The other methods have defaults; they make a model faster, or
    its results fuller. Any attributes that it sets are constants of its formulas.
    """

    _fields: ClassVar[tuple[str, ...]] = ("_priors",)
    _static: ClassVar[tuple[str, ...]] = ("_parameters",)
    _priors: tuple[Prior, ...]
    _parameters: tuple[tuple[str, Support], ...]
    _fingerprint: str | None = None  # see `pinned`

    separable = False  # whether `likelihood` returns a `Separable`, which allows tallies
    roughness = 1.0  # a factor on the nodes of the innermost axis in a batch
    counts_each = False  # whether `terms` takes the groups of the later parts one by one
    rates_per_group = False  # whether each group has parameters of its own
    dic_focus: str | None = "parameters"  # or the groups' "rates", or None for no DIC

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._keeps_attributes = not _is_built_in(cls)
        for name in (*_FORMULAS, "guess", "conjugate"):
            method = inspect.getattr_static(cls, name)
            if inspect.isfunction(method) and not _is_built_in(method):
                setattr(cls, name, in_float64(method))

    def __init__(self, **parameters: tuple[Any, Support]) -> None:
        self._parameters = tuple((name, support) for name, (_, support) in parameters.items())
        self._priors = tuple(
            as_prior(prior, name, support, per_group=self.rates_per_group)
            for name, (prior, support) in parameters.items()
        )

    @property
    def name(self) -> str:
        """The model's row in tables: the class's name in snake case."""
        spaced = "".join(f"_{c}" if c.isupper() else c for c in type(self).__name__)
        return spaced.strip("_").lower()

    @property
    def priors(self) -> dict[str, Prior]:
        return dict(zip(self.supports, self._priors, strict=True))

    @property
    def supports(self) -> dict[str, Support]:
        return dict(self._parameters)

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that are not fixed."""
        return tuple(name for name, prior in self.priors.items() if not isinstance(prior, Fixed))

    @property
    def nesting(self) -> tuple[str, ...]:
        """The free parameters in the order of integration, outermost first."""
        return self.free

    def __getattr__(self, name: str) -> Any:
        """A parameter's prior, as in `model.spread`."""
        if name.startswith("_") or "_priors" not in self.__dict__ or name not in self.priors:
            raise AttributeError(f"{type(self).__name__} has no parameter or attribute {name!r}")
        return self.priors[name]

    def with_priors(self, **priors: Any) -> Self:
        """The same model with some of its priors replaced."""
        if unknown := priors.keys() - self.priors.keys():
            raise InputError(f"{self.name} has no parameter {min(unknown)!r}")
        changed = self._replace()
        changed.__dict__.pop("_fingerprint", None)
        merged = self.priors | priors
        Model.__init__(changed, **{name: (merged[name], s) for name, s in self._parameters})
        return changed

    def mixture_parts(self) -> list[tuple[Array, Self]]:
        """If a shared parameter has a `BetaMixture` prior: each component's log weight and model.

        The evidence is linear in the prior, and a component alone has no second peak to miss.
        """
        for name, prior in self.priors.items():
            if isinstance(prior, BetaMixture) and not self.rates_per_group:
                models = [self.with_priors(**{name: part}) for part in prior.components]
                return list(zip(xp.log(prior.weights), models, strict=True))
        return []

    def pinned(self, *, afresh: bool = False) -> Self:
        """The model as compiled code must get it.

        JAX reuses a kernel whatever has become of the variables that were read in tracing it. So a
        user's model carries a fingerprint of its traced formulas, as static data. Unless `afresh`,
        one that it has already must still hold: a lazy result cannot go on with another model.
        """
        if not self._keeps_attributes:
            return self
        own = [name for name in _FORMULAS if not _is_built_in(getattr(type(self), name))]
        traces = [self._trace(_FORMULAS[name]) for name in own]
        fingerprint = digest.of_values([traces, self.nesting, self.roughness, self.dic_focus])
        if not afresh and self._fingerprint not in (None, fingerprint):
            raise InputError(
                f"a variable that {type(self).__name__} reads has changed since it was fitted; "
                "fit it again, or keep the variable as an attribute of the model"
            )
        return self._replace(_fingerprint=fingerprint)

    def _trace(self, formula: Callable[["Model", Values, Table], Any]) -> str:
        def at(model: Model, point: Array, counts: Array) -> Any:
            coordinates = {name: point[index] for index, name in enumerate(model.free)}
            return formula(model, model.values_at(coordinates), Table(*counts))

        try:
            return digest.of_function(at, self, np.ones((len(self.free), 1)), np.ones((3, 1, 1)))
        except Exception:  # no kernel can hold such a formula, and a call that needs one says why
            return "untraceable"

    def likelihood(self, values: Values) -> Likelihood:
        """The function from `Groups` to their log probabilities, at these parameter values."""
        raise NotImplementedError

    def group_rates(self, values: Values, groups: Groups) -> Rates:
        """The groups' rates, given these values. A group with no trials stands for a new one."""
        raise NotImplementedError

    def derived(self, values: Values) -> dict[str, Value]:
        """Further quantities to report. "overall_rate" is the rate averaged over all groups."""
        new = self.group_rates(values, Groups(0.0, 0.0, 0.0))
        between = 1 - new.at_zero - new.at_one
        rate = Value.of(between * new.mean + new.at_one)
        rest = Value.of(between * new.complement + new.at_zero)
        return {"overall_rate": Value(rate.value, rate.log, rest.value, rest.log)}

    overall = "overall_rate"  # the name of the quantity that is the overall rate

    def tails(self, table: Table) -> dict[str, Tails]:
        """How each quantity's posterior falls off. The likelihood is bounded, so at least as fast
        as its prior."""
        return {name: prior.tails._replace(exact=False) for name, prior in self.priors.items()}

    def for_estimates(self, table: Table) -> "Model":
        """The model that `fit` and `sample` use on one data set. Its default priors may take their
        scale from the counts, which those of an evidence may not."""
        return self

    def with_wider_spread(self, factor: float) -> "Model":
        """With the prior that makes the spread, if there is one, `factor` times as large."""
        return self

    def reparametrisations(self) -> list["Model"]:
        """The same likelihood in other parameters, the one best suited to maximising first."""
        return [self]

    def check_groups(self, groups: int) -> None:
        """Refuse data with a number of groups that the priors do not fit."""

    def conjugate(self, table: Table) -> tuple[Array, Array] | None:
        """The posterior's two parameters, where the only parameter is a rate with a Beta prior."""
        return None

    def values_at(self, coordinates: Mapping[str, Array]) -> dict[str, Value]:
        """The fixed parameters, and the free ones whose logits or logs are given."""
        return {
            name: Value.of(prior.value)
            if isinstance(prior, Fixed)
            else prior.support.value(coordinates[name])
            for name, prior in self.priors.items()
            if isinstance(prior, Fixed) or name in coordinates
        }

    def values_of(self, parameters: Mapping[str, Array]) -> dict[str, Value]:
        """From a user's parameters on the natural scale; fixed ones may be left out."""
        fixed = {n: prior.value for n, prior in self.priors.items() if isinstance(prior, Fixed)}
        merged = {**fixed, **parameters}
        if merged.keys() != self.priors.keys():
            raise InputError(
                f"{self.name} takes the parameters {', '.join(self.priors)}, "
                f"not {', '.join(parameters) or 'none'}"
            )
        return {name: Value.of(jnp.asarray(value, float)) for name, value in merged.items()}

    def guess(self, name: str, outer: Values, summary: Summary) -> Window:
        """Where the posterior of a parameter's coordinate lies, given those outside it."""
        return self.priors[name].window()

    def summarise(self, table: Table) -> Summary:
        return Summary.of(table)

    def split(self, table: Table) -> tuple[Table, ...]:
        """The parts of the data that `terms` sums over. Only the first is ever tallied."""
        return (table,)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        return [Term(self.free, lambda values, shape: parts[0].sum(self.likelihood(values), shape))]

    def closed_form(self, table: Table) -> Array | None:
        """Each data set's log evidence, where a formula gives it."""
        return None

    def shortcuts(self, table: Table) -> list[tuple[np.ndarray, "Model"]]:
        """Cheaper models of the same evidence, each with a mask of the data sets that it suits.
        Each can also serve the data sets of those before it."""
        return []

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
