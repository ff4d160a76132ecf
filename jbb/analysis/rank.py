"""Which of several arms, or of one fit's groups, is best."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.choice import Choice, default_names, distinct_names
from jbb.analysis.fit import Posterior
from jbb.analysis.joint import JointRanking, are_joint, ranked_within_groups
from jbb.analysis.result import as_columns, batch_frame
from jbb.data.counts import Counts
from jbb.distributions.probability_best import best
from jbb.distributions.scalar import Distribution
from jbb.errors import InputError
from jbb.inference.ranks import group_ranks
from jbb.limits import MOST_INDEPENDENT, MOST_RANKED
from jbb.models.base import Model
from jbb.numerics.arrays import Array
from jbb.text.display import Block
from jbb.text.tables import describe_priors
from jbb.text.wording import in_prose


@np.errstate(invalid="ignore")
def _raw_rate(model: Model, successes: Array, trials: Array) -> np.ndarray:
    by_default = all(prior.is_default for prior in model.priors.values())
    return np.where(by_default, successes / trials, np.nan)


def _scaling(posteriors: Iterable[Posterior]) -> list[str]:
    scaled = any(p.shape and p.solution.model != p.model for p in posteriors)
    return ["Where a data set's rates are rare, the prior on mean is scaled to them."] * scaled


def _shared_groups(arms: Sequence[Counts]) -> list[str]:
    grouped = [arm.groups for arm in arms if arm.groups is not None]
    arms_with = Counter(label for own in grouped if own.size > 1 for label in set(own))
    return sorted(label for label, count in arms_with.items() if count > 1)


class Arms(Choice):
    """Independent posteriors, or batches of them: what `Ranking` and `Contrast` share."""

    posteriors: Sequence[Posterior]
    names: tuple[str, ...] = ()

    unit = "arm"
    nouns = property(lambda self: self.posteriors[0].data.nouns)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, posterior in zip(self.names, self.posteriors, strict=True):
            if not isinstance(posterior, Posterior):
                raise InputError(
                    f"arm {name!r} must be a posterior, as from jbb.fit(jbb.Pooled(), counts), "
                    f"not {type(posterior).__name__}"
                )
            posterior.check_overall()
        if 0 in self.shape:
            raise InputError("the batch is empty")

    @cached_property
    def shape(self) -> tuple[int, ...]:
        shapes = [posterior.shape for posterior in self.posteriors]
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            listed = " and ".join(map(str, shapes))
            raise InputError(f"the arms' batches do not match: their shapes are {listed}") from None

    @property
    def converged(self) -> Any:
        return np.all(np.broadcast_arrays(*(p.converged for p in self.posteriors)), axis=0)

    @cached_property
    def _rates(self) -> list[Distribution]:
        return [posterior.overall_rate for posterior in self.posteriors]

    def rate_of(self, position: int) -> Distribution:
        return self._rates[position]

    @cached_property
    def _takes_part(self) -> np.ndarray:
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

    @cached_property
    def table(self) -> pd.DataFrame:
        columns = as_columns([rate.describe(self.level) for rate in self._rates])
        return batch_frame(columns | self._chances, pd.Index(self.names, name="arm"), self.shape)

    @cached_property
    def shared_groups(self) -> list[str]:
        """The labels that several arms of several groups have. Such arms are not independent."""
        return _shared_groups([posterior.data for posterior in self.posteriors])

    @property
    def notes(self) -> list[str]:
        note = (
            f"The arms share groups ({in_prose(self.shared_groups)}), but are taken as "
            "independent here. A comparison within the groups is sharper, and is not confounded by "
            "the differences between them."
        )
        return [note] * bool(self.shared_groups)

    def inputs(self) -> list[Block]:
        arms = dict(zip(self.names, self.posteriors, strict=True))
        counts = [f"{name}: {p.data.describe()}" for name, p in list(arms.items())[:12]]
        return [
            *(f"Note: {note}" for note in self.notes),
            f"Data: {'; '.join(counts + ['...'] * (len(arms) > 12))}.",
            f"Priors: {describe_priors({name: p.model for name, p in arms.items()})}.",
            *_scaling(self.posteriors),
        ]


class Ranking(Arms):
    """What `rank` found for independent arms; see `table`."""

    @cached_property
    def _best(self) -> np.ndarray:
        return best(self._rates, self.lower_is_better, self._takes_part)

    def blocks(self) -> list[Block]:
        return [*self.findings, *self._rate_blocks(self.table), *self.inputs()]


class GroupRanking(Choice):
    """What `rank` found for the groups of one fit, or of each fit of a batch.

    Beside the columns of any ranking, `table` has each group's `rank` (its median, from 1 for the
    best) and the ends of its interval, `rank_lower` and `rank_upper`. A row with a frequency
    describes any one of the groups that it stands for.
    """

    posterior: Posterior
    unit: str = "group"

    independent = False
    nouns = property(lambda self: self.posterior.data.nouns)
    names = property(lambda self: self.posterior.data.labels.tolist())
    shape = property(lambda self: self.posterior.shape)
    converged = property(lambda self: self.posterior.converged)
    notes = property(lambda self: [])
    _best = property(lambda self: self._ranks[:2])

    def __post_init__(self) -> None:
        super().__post_init__()
        data = self.posterior.data
        if (count := (data.frequency * data.informative).sum(axis=-1).max(initial=0)) > MOST_RANKED:
            raise InputError(f"there are {count:,} groups to rank; the limit is {MOST_RANKED:,}")

    @cached_property
    def _takes_part(self) -> np.ndarray:
        return np.moveaxis(
            self.posterior.data.frequency * self.posterior.data.informative > 0, -1, 0
        )

    @cached_property
    def _ranks(self) -> np.ndarray:
        each = group_ranks(self.posterior.solution, self.lower_is_better, self.level)
        return np.moveaxis(each, 0, -1).reshape(5, -1, *self.shape)

    @cached_property
    def table(self) -> pd.DataFrame:
        ranks = zip(
            ("rank", "rank_lower", "rank_upper"), np.moveaxis(self._ranks[2:], 1, -1), strict=True
        )
        columns = self.posterior.rates.describe(self.level) | self._chances | dict(ranks)
        return batch_frame(columns, pd.Index(self.names, name=self.unit), self.shape)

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


def rank(
    posteriors: Posterior | Counts | Iterable[Any] | Mapping[Any, Any],
    *,
    lower_is_better: bool = False,
    level: float = 0.95,
) -> Ranking | GroupRanking | JointRanking:
    """Each one's probability of having the best rate, and the expected loss of choosing it.

    One that has no trials takes no part. The findings name a winner only if it is best with a
    probability of at least `level`.

    Args:
        posteriors: One result of `fit`, whose groups are then ranked under their joint posterior;
            or a batch of such. Or independent arms' results, in a list or by name in a dict, each
            of which may be a batch. A batch with one rate a data set holds one arm in each. Or
            a regression's `rates_by`. Three or more arms that share their groups, as fits or as
            `Counts`, are ranked in one model with a random intercept for each group.
        lower_is_better: Whether the best rate is the lowest, as when a "success" is a death.

    >>> import jbb
    >>> arms = [jbb.fit(jbb.Pooled(), jbb.Counts(y, 100)) for y in (10, 14, 20)]
    >>> print(jbb.rank(arms).table["probability_best"].round(3).to_dict())
    {'A': 0.016, 'B': 0.126, 'C': 0.859}
    >>> together = jbb.fit(jbb.Hierarchical(), jbb.Counts([10, 14, 20], 100, groups=list("ABC")))
    >>> print(jbb.rank(together).table["probability_best"].round(2).to_dict())
    {'A': 0.07, 'B': 0.19, 'C': 0.75}
    """
    is_one_fit = False
    if isinstance(posteriors, Counts):
        posteriors = posteriors.by_arm()
    if isinstance(posteriors, Posterior):
        model, is_one_fit = posteriors.model, not posteriors.shape
        if (
            len(posteriors.data.labels) > 1
            and model.rates_differ
            and model.group_quantity == "rate"
        ):
            return GroupRanking(lower_is_better, level, posteriors)
    if is_one_fit or isinstance(posteriors, str) or not isinstance(posteriors, Iterable):
        raise InputError(
            "rank takes a list or a dict of posteriors, one for each arm; or one posterior whose "
            "groups, two or more, have rates of their own, as under jbb.Hierarchical()"
        )
    if (count := length_hint(posteriors)) > MOST_INDEPENDENT:
        raise InputError(f"there are {count:,} arms to rank; the limit is {MOST_INDEPENDENT:,}")
    arms: list[Any] = list(posteriors.values() if isinstance(posteriors, Mapping) else posteriors)
    if len(arms) < 2:
        raise InputError(f"rank needs at least two arms, not {len(arms)}")
    names = list(posteriors) if isinstance(posteriors, Mapping) else default_names(arms)
    labels = distinct_names(names, len(arms))
    if are_joint(arms):
        return JointRanking(lower_is_better, level, arms, labels)
    counts = [getattr(arm, "data", arm) for arm in arms]
    if len(arms) > 2 and all(isinstance(own, Counts) for own in counts) and _shared_groups(counts):
        if not all(
            p.is_default
            for arm in arms
            if isinstance(arm, Posterior)
            for p in arm.given_model.priors.values()
        ):
            raise InputError(
                "the arms share groups, so they are ranked in one model, which cannot take each "
                "fit's own priors; rank the rates_by of jbb.Regression('arm', clusters='group')"
            )
        return ranked_within_groups(
            dict(zip(labels, counts, strict=True)), lower_is_better, level, {}
        )
    result = Ranking(lower_is_better, level, arms, labels)
    if result.shared_groups:
        raise InputError(
            f"the arms share groups ({in_prose(result.shared_groups)}), so their fits are not "
            "independent and cannot be ranked as if they were. Compare them within groups, by "
            "jbb.effect; or, if these are different groups, label them differently"
        )
    return result
