"""The hints that any model gets, and how a model finds better ones."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jbb.data.tables import Rows, Table
from jbb.data.tallies import Basis
from jbb.models.base import Model, Values, parameter_of
from jbb.models.hints.layouts import Layout, Tallying
from jbb.numerics.arrays import Array
from jbb.numerics.rule import Window
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta
from jbb.priors.supports import POSITIVE
from jbb.runtime.pytrees import Pytree


class Summary(NamedTuple):
    """What a hint needs to guess where each data set's posterior lies."""

    successes: Array
    failures: Array
    groups: Array
    # Groups with no success that may be structural zeros, and their failures.
    zero_groups: Array
    zero_failures: Array
    evenness: Array  # the share of the groups that count, where some have far more trials

    @classmethod
    def of(cls, table: Table) -> Summary:
        groups = table.total()
        y, f, none = table.total(table.successes), table.total(table.failures), 0 * groups
        evenness = (table.total(table.trials**0.5) ** 2 + 1) / (groups * (y + f) + 1)
        return cls(y, f, groups, none, none, evenness)

    @property
    def trials(self) -> Array:
        return self.successes + self.failures + self.zero_failures


class Term(NamedTuple):
    """A summand of the log likelihood, which needs only the `depth` outermost parameters."""

    depth: int
    evaluate: Callable[[Values, tuple[int, ...]], Array]  # from the values and the nodes' shape
    has_prior: bool = False  # whether it integrates a prior out, and so moves with that prior


class Normals(NamedTuple):
    """Normal approximations to the inner parameters' posterior, along a first axis.

    Attributes:
        predictors: Rows of weights on those parameters, which give the groups' log odds.
    """

    log_mass: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray
    predictors: np.ndarray


class Hints(Pytree):
    """Subclasses name the class of models that they `serve`."""

    _fields: ClassVar[tuple[str, ...]] = ("model",)
    serve: ClassVar[type[Model]] = Model
    model: Any

    guesses = False  # whether `guess` knows more than the prior does
    separable = False  # whether the likelihood is a `Separable`, which allows tallies
    roughness = 1.0  # a factor on the nodes of the innermost axis in a batch
    counts_each = False  # whether `terms` takes the groups of the later parts one by one
    costly = False  # whether the likelihood is itself an integral, best adapted on NumPy

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def nesting(self) -> tuple[str, ...]:
        """The order of integration. Scales go outermost, since the others' widths follow them."""
        supports = self.model.supports
        return tuple(
            sorted(self.model.free_scalars, key=lambda s: supports[parameter_of(s)] != POSITIVE)
        )

    @property
    def conjugate_prior(self) -> Beta | BetaMixture | None:
        """Where the only parameter is a binomial rate with such a prior."""
        return None

    def closed_form(self, table: Table) -> Array | None:
        """Each data set's log evidence, where a formula gives it."""
        return None

    def summarise(self, table: Table) -> Summary:
        return Summary.of(table)

    def location(self, table: Table) -> tuple[Array, Array]:
        """Roughly the centre and the sd of each data set's posterior along its narrowest axis.
        Data sets that are near each other by these share their nodes."""
        a, b = (table.total(counts) + 0.5 for counts in (table.successes, table.failures))
        return np.log(a / b), (1 / (1 / a + 1 / b) + 1) ** -0.5

    def variation(self, table: Table) -> Array:
        """Any measure of how much each data set's groups differ."""
        rates = (table.successes + 0.5) / (table.trials + 1)
        log_odds, groups = np.log(rates / (1 - rates)), table.total() + 1e-300
        return table.total(log_odds**2) / groups - (table.total(log_odds) / groups) ** 2

    def layout(self, table: Table) -> Layout | None:
        """For data sets that share their nodes; None if they are better taken one at a time."""
        basis = Basis.suiting(table) if self.separable else None
        return Tallying(self, basis) if basis else Layout(self)

    def guess(self, name: str, outer: Values, summary: Summary, parts: tuple[Any, ...]) -> Window:
        """Where the posterior of a parameter's coordinate lies, given those outside it."""
        return self.model.free_scalars[name].window()

    @property
    def scales(self) -> tuple[str, ...] | None:
        """The outermost parameter, or none, given which `normals` approximates the others."""
        return None

    def normals(self, rows: Rows, scales: dict[str, Array], start: Array = None) -> Normals:
        """For one data set, at each of those coordinates. A heavy-tailed parameter's normal is in
        its value; `start` has centres to start from."""
        raise NotImplementedError

    def split(self, table: Table) -> tuple[Table, ...]:
        """The parts of the data that `terms` sums over. Only the first is ever tallied."""
        return (table,)

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        def whole(values: Values, shape: tuple[int, ...]) -> Array:
            return parts[0].sum(self.model.likelihood(values), shape)

        return [Term(len(self.nesting), whole)]

    def shortcuts(self, table: Table) -> list[tuple[np.ndarray, Hints]]:
        """Hints for cheaper integrals of the same evidence, each with a mask of the data sets that
        it can serve. Each mask holds those before it."""
        return []

    def refined(self) -> Hints:
        """For a costly likelihood: those that compute it more exactly."""
        return self


def hints_for(model: Model) -> Hints:
    """A subclass keeps its parent's hints as long as it keeps its likelihood."""
    for hints in Hints.__subclasses__():
        if isinstance(model, hints.serve) and type(model).likelihood is hints.serve.likelihood:
            return hints(model)
    return Hints(model)
