"""Which of several arms, or of one fit's groups, is best."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.choice import RATE_COLUMNS, Choice, default_names, distinct_names
from jbb.analysis.fit import Posterior, Posteriors, check_overall
from jbb.data.counts import Counts
from jbb.distributions.probability_best import best
from jbb.distributions.scalar import Distribution
from jbb.errors import InputError
from jbb.inference.ranks import group_ranks
from jbb.limits import MOST_INDEPENDENT, MOST_RANKED
from jbb.models.base import Model
from jbb.models.pooled import Pooled
from jbb.numerics.arrays import Array
from jbb.text.display import Block
from jbb.text.tables import describe_priors
from jbb.text.wording import in_prose


@np.errstate(invalid="ignore")
def _raw_rate(model: Model, successes: Array, trials: Array) -> np.ndarray:
    by_default = all(prior.is_default for prior in model.priors.values())
    return np.where(by_default, successes / trials, np.nan)


def _scaling(posteriors: Iterable[Any]) -> list[str]:
    means = [p.model.priors.get("mean") for p in posteriors if isinstance(p, Posteriors)]
    scaled = any(prior is not None and prior.is_default for prior in means)
    return ["Where a data set's rates are rare, the prior on mean is scaled to them."] * scaled


class Arms(Choice):
    """Independent posteriors, or batches of them: what `Ranking` and `Contrast` share."""

    def __init__(
        self, posteriors: Sequence[Any], names: Sequence[Any], lower_is_better: bool, level: float
    ) -> None:
        super().__init__(lower_is_better, level)
        self.posteriors, self.names = list(posteriors), distinct_names(names, len(posteriors))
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

    def rate_of(self, position: int) -> Distribution:
        return self._rates[0][position]

    @cached_property
    def _takes_part(self) -> np.ndarray:  # type: ignore[override]
        """A fixed rate is a threshold, and needs no trials."""
        each = [
            (p.data.trials * p.data.frequency > 0).any(axis=-1) | (not p.model.free)
            for p in self.posteriors
        ]
        return np.array([np.broadcast_to(own, self.shape) for own in each])

    def _raw_rates(self) -> np.ndarray:
        def raw(model: Model, data: Counts) -> np.ndarray:
            totals = ((cells * data.frequency).sum(-1) for cells in (data.successes, data.trials))
            return np.broadcast_to(_raw_rate(model, *totals), self.shape)

        return np.array([raw(p.given_model, p.data) for p in self.posteriors])

    def _contest(self, takes_part: np.ndarray) -> np.ndarray:
        copies: Any = [takes_part]
        if self._units[0] is not self.posteriors:
            copies = takes_part.reshape(len(self.names), -1).T
        each = zip(self._rates, copies, strict=True)
        return self._gathered(best(rates, self.lower_is_better, own) for rates, own in each)

    @cached_property
    def table(self) -> pd.DataFrame:  # type: ignore[override]
        def described(rates: list[Distribution]) -> np.ndarray:
            cells = np.broadcast_arrays(
                *(x for r in rates for x in r.describe(self.level).values())
            )
            return np.reshape(cells, (len(rates), -1, *cells[0].shape)).swapaxes(0, 1)

        values = np.concatenate([self._gathered(map(described, self._rates)), self._best])
        return self._frame(values, pd.Index(self.names, name="arm"), RATE_COLUMNS)

    @cached_property
    def shared_groups(self) -> list[str]:
        """The labels that several arms of several groups have. Such arms are not independent."""
        grouped = [p.data.groups for p in self.posteriors if np.size(p.data.groups) > 1]
        arms_with = Counter(label for labels in grouped for label in set(labels))
        return sorted(label for label, arms in arms_with.items() if arms > 1)

    def inputs(self) -> list[Block]:
        arms = dict(zip(self.names, self.posteriors, strict=True))
        counts = [f"{name}: {p.data.describe()}" for name, p in list(arms.items())[:12]]
        priors = describe_priors({name: p.model for name, p in arms.items()})
        note = (
            f"Note: The arms share groups ({in_prose(self.shared_groups)}), but are taken as "
            "independent here. A comparison within the groups is sharper, and is not confounded by "
            "the differences between them."
        )
        return [
            *[note] * bool(self.shared_groups),
            f"Data: {'; '.join(counts + ['...'] * (len(arms) > 12))}.",
            f"Priors: {priors}.",
            *_scaling(self.posteriors),
        ]


class Ranking(Arms):
    """What `rank` found for independent arms; see `table`."""

    @cached_property
    def _best(self) -> np.ndarray:  # type: ignore[override]
        return self._contest(self._takes_part)

    def blocks(self) -> list[Block]:
        return [*self.findings, *self._rate_blocks(self.table), *self.inputs()]


class GroupRanking(Choice):
    """What `rank` found for the groups of one fit, or of each fit of a batch.

    Beside the columns of any ranking, `table` has each group's `rank` (its median, from 1 for the
    best) and the ends of its interval, `rank_lower` and `rank_upper`. A row with a frequency
    describes any one of the groups that it stands for.
    """

    independent = False

    def __init__(
        self, posterior: Any, lower_is_better: bool, level: float, unit: str = "group"
    ) -> None:
        super().__init__(lower_is_better, level)
        data, self.posterior, self.unit = posterior.data, posterior, unit
        self.names, self.shape = data.labels.tolist(), data.batch_shape
        copies = data.frequency * (data.trials > 0)
        if (count := copies.sum(axis=-1).max(initial=0)) > MOST_RANKED:
            raise InputError(f"there are {count:,} groups to rank; the limit is {MOST_RANKED:,}")
        self._takes_part = np.moveaxis(copies > 0, -1, 0)
        fits = [posterior[i] for i in np.ndindex(self.shape)] if self.shape else [posterior]
        if not fits:
            raise InputError("the batch is empty")
        each = [
            [*p.rates.describe(level).values(), *group_ranks(p.engine, self.lower_is_better, level)]
            for p in fits
        ]
        values = np.stack(each, axis=-1).reshape(-1, len(self.names), *self.shape)
        self._best = values[5:7]
        columns = [*RATE_COLUMNS, "rank", "rank_lower", "rank_upper"]
        self.table = self._frame(values, pd.Index(self.names, name=unit), columns)

    def rate_of(self, position: int) -> Distribution:
        return self.posterior.rate(position=position)

    def _raw_rates(self) -> np.ndarray:
        model, data = self.posterior.given_model, self.posterior.data
        return np.moveaxis(_raw_rate(model, data.successes, data.trials), -1, 0)

    def blocks(self) -> list[Block]:
        model, table = self.posterior.model, self.table
        if not self.shape:
            data = self.posterior.data
            table = table.assign(successes=data.successes, trials=data.trials)
            table = table.sort_values(["rank", "expected_loss"], kind="stable")
        return [
            *self.findings,
            *self._rate_blocks(table),
            f"Data: {self.posterior.data.describe()}.",
            f"Priors: in the {model.name} model, {describe_priors({'': model})}.",
            *_scaling([self.posterior]),
        ]


def _has_groups_to_rank(posterior: Posterior | Posteriors) -> bool:
    return posterior.data.trials.shape[-1] > 1 and not isinstance(posterior.model, Pooled)


def rank(posteriors: Any, *, lower_is_better: bool = False, level: float = 0.95) -> Any:
    """Each one's probability of having the best rate, and the expected loss of choosing it.

    One that has no trials takes no part. The findings name a winner only if it is best with a
    probability of at least `level`.

    Args:
        posteriors: One result of `fit`, whose groups are then ranked under their joint posterior;
            or a batch of such. Or independent arms' results, in a list or by name in a dict, each
            of which may be a batch. A batch with one rate a data set holds one arm in each.
        lower_is_better: Whether the best rate is the lowest, as when a "success" is a death.

    >>> import jbb
    >>> arms = [jbb.fit(jbb.Pooled(), jbb.Counts(y, 100)) for y in (10, 14, 20)]
    >>> print(jbb.rank(arms).table["probability_best"].round(3).to_dict())
    {'A': 0.016, 'B': 0.126, 'C': 0.859}
    >>> together = jbb.fit(jbb.Hierarchical(), jbb.Counts([10, 14, 20], 100, groups=list("ABC")))
    >>> print(jbb.rank(together).table["probability_best"].round(2).to_dict())
    {'A': 0.07, 'B': 0.19, 'C': 0.75}
    """
    if isinstance(posteriors, Posterior | Posteriors) and _has_groups_to_rank(posteriors):
        return GroupRanking(posteriors, lower_is_better, level)
    if isinstance(posteriors, str) or not isinstance(posteriors, Iterable):
        raise InputError(
            "rank takes a list or a dict of posteriors, one for each arm; or one posterior whose "
            "groups, two or more, have rates of their own, as under jbb.Hierarchical()"
        )
    if (count := length_hint(posteriors)) > MOST_INDEPENDENT:
        raise InputError(f"there are {count:,} arms to rank; the limit is {MOST_INDEPENDENT:,}")
    arms = list(posteriors.values() if isinstance(posteriors, Mapping) else posteriors)
    if len(arms) < 2:
        raise InputError(f"rank needs at least two arms, not {len(arms)}")
    names = list(posteriors) if isinstance(posteriors, Mapping) else default_names(arms)
    result = Ranking(arms, names, lower_is_better, level)
    if result.shared_groups:
        raise InputError(
            f"the arms share groups ({in_prose(result.shared_groups)}), so their fits are not "
            "independent and cannot be ranked as if they were. Compare them within groups, by "
            "jbb.effect; or, if these are different groups, label them differently"
        )
    return result
