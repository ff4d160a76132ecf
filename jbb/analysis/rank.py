"""Which of several arms is best."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.compare import describe_priors
from jbb.analysis.display import Block, Result, abridged, formatted, number, probability
from jbb.analysis.fit import Posterior, Posteriors, check_overall, show_summary
from jbb.analysis.matching import listed
from jbb.analysis.notes import unsure_mean
from jbb.errors import InputError
from jbb.inference.best import best
from jbb.inference.distributions import Distribution, tail_of
from jbb.numerics.arrays import Array


class Arms(Result):
    """Independent posteriors side by side, or batches of them; what `Ranking` and `Contrast` share.

    Attributes:
        names: The arms' names.
        shape: The batch's shape; () for single posteriors.
    """

    def __init__(
        self, posteriors: Sequence[Any], names: Sequence[Any], lower_is_better: bool, level: float
    ) -> None:
        tail_of(level)
        self.posteriors, self.names = list(posteriors), distinct_names(names, len(posteriors))
        self.lower_is_better, self.level = bool(lower_is_better), level
        for name, posterior in zip(self.names, self.posteriors, strict=True):
            if not isinstance(posterior, Posterior | Posteriors):
                raise InputError(
                    f"arm {name!r} must be a posterior, as from jbb.fit(jbb.Pooled(), counts), "
                    f"not {type(posterior).__name__}"
                )
            check_overall(posterior.model, posterior.data)
        shapes = [posterior.data.batch_shape for posterior in self.posteriors]
        try:
            self.shape = np.broadcast_shapes(*shapes)
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise InputError(f"the arms' batches do not match: their shapes are {listed}") from None
        if 0 in self.shape:
            raise InputError("the batch is empty")

    @cached_property
    def _units(self) -> list[list[Any]]:
        """The arms' posteriors: once if each batch is one array of Betas, else by data set."""
        if all(isinstance(p, Posterior) or p.exact is not None for p in self.posteriors):
            return [self.posteriors]

        def member(posterior: Any, index: tuple[int, ...]) -> Posterior:
            if isinstance(posterior, Posterior):
                return posterior
            own = zip(index[-len(posterior.shape) :], posterior.shape, strict=True)
            return posterior[tuple(place % size for place, size in own)]

        return [[member(p, index) for p in self.posteriors] for index in np.ndindex(self.shape)]

    @cached_property
    def _rates(self) -> list[list[Distribution]]:
        return [[posterior["overall_rate"] for posterior in unit] for unit in self._units]

    def _gathered(self, each: Iterable[Array]) -> np.ndarray:
        """One result from each of the units, as an array that ends in the batch's shape."""
        arrays = list(each)
        if self._units[0] is self.posteriors:
            return np.asarray(arrays[0])
        return np.stack(arrays, axis=-1).reshape(np.shape(arrays[0]) + self.shape)

    def _frame(self, values: np.ndarray, rows: pd.Index, columns: pd.Index) -> pd.DataFrame:
        """From (columns, rows, *batch), with a batch's flat position as a first index level."""
        if self.shape:
            data_sets = range(math.prod(self.shape))
            rows = pd.MultiIndex.from_product([data_sets, rows], names=["data_set", rows.name])
        flat = values.reshape(*values.shape[:2], -1).T.reshape(-1, len(columns))
        return pd.DataFrame(flat, index=rows, columns=columns)

    @cached_property
    def _best(self) -> np.ndarray:
        return self._gathered(best(rates, self.lower_is_better) for rates in self._rates)

    @property
    def probability_best(self) -> dict[str, Array]:
        """By arm: the probability that its rate is the highest, or the lowest if that is better."""
        return dict(zip(self.names, self._best[0], strict=True))

    @property
    def expected_loss(self) -> dict[str, Array]:
        """By arm: how far its rate is expected to fall short of the best arm's."""
        return dict(zip(self.names, self._best[1], strict=True))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each arm: its overall rate, `probability_best` and `expected_loss`."""

        def described(rates: list[Distribution]) -> np.ndarray:
            cells = np.broadcast_arrays(
                *(x for r in rates for x in r.describe(self.level).values())
            )
            return np.reshape(cells, (len(rates), -1, *cells[0].shape)).swapaxes(0, 1)

        values = np.concatenate([self._gathered(map(described, self._rates)), self._best])
        columns = ["mean", "sd", "median", "lower", "upper", "probability_best", "expected_loss"]
        return self._frame(values, pd.Index(self.names, name="arm"), pd.Index(columns))

    @property
    def direction(self) -> str:
        return f"{'lower' if self.lower_is_better else 'higher'} is better"

    def _arm_blocks(self) -> list[Block]:
        def show(rows: pd.DataFrame) -> pd.DataFrame:
            choice = {
                "probability_best": ("P(best)", probability),
                "expected_loss": ("expected loss", _loss),
            }
            rates = show_summary(rows.drop(columns=["mean", "sd"]), self.level)
            return pd.concat([rates, formatted(rows, choice)], axis=1)

        return [
            f"Each arm's rate of successes ({self.direction}):",
            *abridged(self.table, show, "the table attribute and --format csv give them all"),
        ]

    def _choice(self) -> str:
        arm, losses = int(np.argmin(self._best[1])), self._best[1]
        tied = [n for n, x in zip(self.names, losses, strict=True) if x < losses[arm] * (1 + 1e-6)]
        if len(tied) > 1:
            return f"There is nothing to choose between {listed(tied[:-1])} and {tied[-1]}."
        return (
            f"If {self.direction}, the best choice is {self.names[arm]}: it is best with "
            f"probability {probability(self._best[0, arm])}, and its expected loss (how far, on "
            f"average, its rate is {'above' if self.lower_is_better else 'below'} the best arm's) "
            f"is {_loss(self._best[1, arm])}."
        )

    def inputs(self) -> list[Block]:
        arms = dict(zip(self.names, self.posteriors, strict=True))
        counts = [f"{name}: {p.data.describe()}" for name, p in list(arms.items())[:12]]
        priors = describe_priors({name: p.model for name, p in arms.items()})
        return [
            *(
                f"Note on {name}: {note}"
                for name, p in arms.items()
                if isinstance(p, Posterior) and "mean" in p.model.free
                for note in unsure_mean(p["mean"], p.engine.table)
            ),
            f"Data: {'; '.join(counts + ['...'] * (len(arms) > 12))}.",
            f"Priors: {priors}.",
        ]

    def records(self) -> pd.DataFrame:
        """The results as one flat table."""
        better = "lower" if self.lower_is_better else "higher"
        frame = self.table.reset_index().assign(better=better)
        frame.insert(0, "quantity", "rate")
        return frame


def _loss(value: float) -> str:
    # Far smaller losses lie beyond the nodes.
    return "<1e-15" if value < 1e-15 else number(value, 3)


class Ranking(Arms):
    """What `rank` found; see `table`."""

    @property
    def findings(self) -> list[str]:
        """The answer in words; none for a batch."""
        return [] if self.shape else [self._choice()]

    def blocks(self) -> list[Block]:
        return [*self.findings, *self._arm_blocks(), *self.inputs()]


def default_names(arms: Sequence[Any], otherwise: Sequence[str] = ()) -> Sequence[str]:
    """For counts or posteriors: the arms' names in their data if those differ, or A, B, C..."""
    own = [getattr(getattr(arm, "data", arm), "arm_names", []) for arm in arms]
    if len({names[0] for names in own if names}) == len(own):
        return [names[0] for names in own]
    return otherwise or [chr(65 + i) if len(own) <= 26 else str(i + 1) for i in range(len(own))]


def distinct_names(names: Any, count: int) -> tuple[str, ...]:
    texts = tuple(map(str, names)) if isinstance(names, Iterable) else ()
    if isinstance(names, str) or not len(set(texts)) == len(texts) == count:
        raise InputError(f"give each of the {count} arms a name of its own, not {names!r}")
    return texts


def rank(posteriors: Any, *, lower_is_better: bool = False, level: float = 0.95) -> Ranking:
    """Each arm's probability of having the best overall rate, and the expected loss of choosing it.

    Args:
        posteriors: The arms' results from `fit`, in a list or by name in a dict; each may be a
            batch. A single batch is taken to hold one arm in each data set.
        lower_is_better: Whether the best rate is the lowest, as when a "success" is a death.

    >>> import jbb
    >>> arms = [jbb.fit(jbb.Pooled(), jbb.Counts(y, 100)) for y in (10, 14, 20)]
    >>> print(jbb.rank(arms).table["probability_best"].round(3).to_dict())
    {'A': 0.016, 'B': 0.126, 'C': 0.859}
    """
    if isinstance(posteriors, str) or not isinstance(posteriors, Iterable):
        raise InputError("rank takes a list or a dict of posteriors, one for each arm")
    arms = list(posteriors.values() if isinstance(posteriors, Mapping) else posteriors)
    if len(arms) < 2:
        raise InputError(f"rank needs at least two arms, not {len(arms)}")
    names = list(posteriors) if isinstance(posteriors, Mapping) else default_names(arms)
    return Ranking(arms, names, lower_is_better, level)
