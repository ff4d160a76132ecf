"""Rates side by side: which is best, and how sure that is."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from jbb.analysis.result import Result
from jbb.arguments import flag
from jbb.data.nouns import Nouns
from jbb.distributions.scalar import Distribution, tail_of
from jbb.errors import InputError
from jbb.numerics.arrays import Array
from jbb.text.display import Block, abridged, formatted, number, percents, probability
from jbb.text.tables import rank_cells, show_summary
from jbb.text.wording import in_prose


class Choice(Result):
    """What a contrast and both kinds of ranking share.

    Attributes:
        names: Of the arms, or of the groups.
        shape: The batch's shape; () for one data set.
        table: A row for each: its rate, `probability_best` and `expected_loss`.
    """

    lower_is_better: bool
    level: float

    independent = True
    nouns = property(lambda self: Nouns())
    if TYPE_CHECKING:
        unit = ""
        names = shape = cast(Any, ())
        _best = cast(Any, ())  # (P(best) and the loss, names, *batch)
        _takes_part = cast(Any, ())  # (names, *batch)

    def __post_init__(self) -> None:
        tail_of(self.level)
        flag(self.lower_is_better, "lower_is_better")

    def rate_of(self, position: int) -> Distribution:
        """For one data set: the rate in this row of the table."""
        raise NotImplementedError

    @property
    def probability_best(self) -> dict[Any, Array]:
        """By name: P(its rate is the highest), or the lowest if that is better."""
        return dict(zip(self.names, self._best[0], strict=True))

    @property
    def expected_loss(self) -> dict[Any, Array]:
        """By name: how far its rate is expected to fall short of the best one's."""
        return dict(zip(self.names, self._best[1], strict=True))

    @property
    def _chances(self) -> dict[str, np.ndarray]:
        """As columns of a table."""
        columns = np.moveaxis(self._best, 1, -1)
        return dict(zip(("probability_best", "expected_loss"), columns, strict=True))

    @property
    def direction(self) -> str:
        return f"{'lower' if self.lower_is_better else 'higher'} is better"

    @property
    def winner(self) -> Any:
        """The name of the one that is best with a probability of at least `level`, or else None.
        For a batch, an array of these. A lead that only the prior gives makes no winner."""
        chances = self._best[0]
        settled = (chances.max(axis=0) >= self.level) & (self._takes_part.sum(axis=0) > 1)
        settled &= ~self._without_counts_to_show().any(axis=0)
        names = np.array([*self.names, None], object)
        return names[np.where(settled, chances.argmax(axis=0), -1)]

    def _raw_rates(self) -> np.ndarray:
        """(names, *batch): successes over trials; NaN with no trials, or with a user's prior."""
        raise NotImplementedError

    def _without_counts_to_show(self) -> np.ndarray:
        """(names, *batch): those whose place is the prior's doing, which pulls a small arm further.

        They are a leader with no good outcome, as 0/5 against 0/5000; and, among independent
        arms, any other with no bad one.
        """
        raw, chances = self._raw_rates(), self._best[0]
        good = 1 - raw if self.lower_is_better else raw
        return np.where(chances == chances.max(axis=0), good == 0, (good == 1) & self.independent)

    @property
    def findings(self) -> list[str]:
        """The answer in words; none for a batch."""
        return [] if self.shape else [self._choice() + self._leader_s_rate()]

    def _leader_s_rate(self) -> str:
        if self._takes_part.sum() < 2:
            return ""
        row = self.table.iloc[int(self._best[0].argmax())]
        rate, lower, upper = percents(*row[["median", "lower", "upper"]])
        return (
            f" The rate of {self.nouns.successes} in {row.name} is {rate}% ({100 * self.level:g}% "
            f"interval {lower}% to {upper}%)."
        )

    def _choice(self) -> str:
        """The winner or else the leader, in a sentence."""
        absent = [name for name, has in zip(self.names, self._takes_part, strict=True) if not has]
        without = f"{in_prose(absent)} {'has' if len(absent) == 1 else 'have'} no trials"
        if self._takes_part.sum() < 2:
            return f"No winner can be named, since {without}."
        chances, losses = self._best
        leader = int(chances.argmax())
        tied = sorted(compress(self.names, chances > chances[leader] - 1e-6), key=str)
        name, chance = self.names[leader], probability(chances[leader])
        loss = (
            f"expected loss (how far, on average, its rate is "
            f"{'above' if self.lower_is_better else 'below'} the best {self.unit}'s) is "
            f"{_loss(losses[leader])}"
        )
        if len(tied) > 1:
            said = f"There is nothing to choose between {in_prose(tied[:-1])} and {tied[-1]}."
        elif self.winner is None and chances[leader] >= self.level:
            doubtful = int(self._without_counts_to_show().argmax())
            lacks = "failure" if self._raw_rates()[doubtful] else "success"
            said = (
                f"If {self.direction}, no winner can be named: {name} leads through the prior "
                f"alone, since {self.names[doubtful]} has no {lacks}."
            )
        elif self.winner is None:
            said = (
                f"If {self.direction}, {name} leads, but this is not settled: it is best with "
                f"probability {chance}, short of {self.level:g}. Its {loss}."
            )
        else:
            said = (
                f"If {self.direction}, the best choice is {name}: it is best with probability "
                f"{chance}, and its {loss}."
            )
        return said + f" Since {without}, the ranking is of the others." * bool(absent)

    def _rate_blocks(self, table: pd.DataFrame) -> list[Block]:
        def show(rows: pd.DataFrame) -> pd.DataFrame:
            choice = {
                "probability_best": ("P(best)", probability),
                "expected_loss": ("expected loss", _loss),
            }
            rates = show_summary(rows.drop(columns=["mean", "sd"]), self.level)
            shown = pd.concat([rates, formatted(rows, choice)], axis=1)
            if "rank" in rows:
                shown["rank"] = rank_cells(rows)
            return shown

        return [
            f"Each {self.unit}'s rate of {self.nouns.successes} ({self.direction}):",
            *abridged(table, show, "the table attribute and --format csv give them all"),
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


def default_names(arms: Sequence[Any], otherwise: Sequence[str] = ()) -> Sequence[str]:
    """For counts or posteriors: the arms' names in their data if those differ, or A, B, C..."""
    own = [getattr(getattr(arm, "data", arm), "arm_names", []) for arm in arms]
    own = [
        [arm.label] if hasattr(arm, "label") else names
        for arm, names in zip(arms, own, strict=True)
    ]
    if len({names[0] for names in own if names}) == len(own):
        return [names[0] for names in own]
    return otherwise or [chr(65 + i) if len(own) <= 26 else str(i + 1) for i in range(len(own))]


def distinct_names(names: Any, count: int) -> tuple[str, ...]:
    texts = tuple(map(str, names)) if isinstance(names, Iterable) else ()
    if isinstance(names, str) or not len(set(texts)) == len(texts) == count:
        raise InputError(f"give each of the {count} arms a name of its own, not {names!r}")
    return texts
