"""pass@k, and the probability that all of k attempts pass."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from jbb.analysis.result import Result
from jbb.arguments import whole
from jbb.data.counts import Counts, one_arm
from jbb.data.tables import Table
from jbb.distributions.scalar import BetaDistribution, tail_of
from jbb.errors import InputError
from jbb.inference.importance import ImportanceSampling
from jbb.inference.posterior import solve
from jbb.inference.problem import Problem
from jbb.limits import MOST_TRIALS
from jbb.models.hierarchical import beta_shape
from jbb.models.never_or_always import NeverOrAlways
from jbb.numerics.special import log_rising_excess
from jbb.text.display import Block, percents

_DRAWS = 8000
_AIM = 0.1  # for the error of the log evidence, of which only the draws are used


class PassRates(Result):
    """What `pass_rates` found.

    Attributes:
        table: For each k, `any` (pass@k) and `all`, each with the ends of its interval; and whether
            k is `beyond` the trials of some group.
    """

    table: pd.DataFrame
    data: Counts
    level: float
    converged: bool

    def _cells(self, k: int, kind: str) -> list[str]:
        return percents(*self.table.loc[k, [kind, f"{kind}_lower", f"{kind}_upper"]])

    @property
    def findings(self) -> list[str]:
        k, nouns = self.table.index[-1], self.data.nouns
        some, every = (
            "{}% ({} to {}%)".format(median, f"{named}{lower}%", upper)
            for (median, lower, upper), named in zip(
                (self._cells(k, "any"), self._cells(k, "all")),
                (f"{100 * self.level:g}% interval ", ""),
                strict=True,
            )
        )
        said = f"For {nouns.groups} like these, pass@{k:,} is {some}"
        return [said + f", and all of {k:,} {nouns.trials} pass in {every}" * int(k > 1) + "."]

    @property
    def notes(self) -> list[str]:
        said = (
            "Beyond the trials that were made, the figures rest on a model in which some groups "
            "never have a success and some always do. Few trials cannot tell never from seldom, "
            "and the intervals include that doubt."
        )
        return [self.data.nouns.say(said)] * bool(self.table["beyond"].any())

    def tables(self) -> list[Block]:
        columns = {
            title: ["{} ({} to {})".format(*self._cells(k, kind)) for k in self.table.index]
            for kind, title in (("any", "pass@k (%)"), ("all", "all k pass (%)"))
        }
        return [pd.DataFrame(columns, self.table.index), *(f"Note: {note}" for note in self.notes)]

    def blocks(self) -> list[Block]:
        return [*self.findings, *self.tables(), f"Data: {self.data.describe()}."]


def _seen(table: Table, k: int, tail: float) -> np.ndarray:
    """Rows for any and all. Each group's share of its sets of k trials is unbiased (Chen and others
    2021). Their mean gets the Beta of as many trials as would give it its variance."""
    counts, trials = np.array([table.failures[0], table.successes[0]]), table.trials[0]

    def falling(n: np.ndarray) -> np.ndarray:
        return gammaln(n + 1) - gammaln(np.maximum(n - k, 0) + 1)

    alike = (counts >= k) * np.exp(np.minimum(falling(counts) - falling(trials), 0))
    shares, weight = np.array([1 - alike[0], alike[1]]), table.weight[0]
    mean, groups = np.average(shares, 1, weight).round(12), weight.sum()
    # One more group, as variable as can be, keeps a few equal ones from giving certainty.
    most = mean * (1 - mean)
    variance = ((shares - mean[:, None]) ** 2 @ weight + most) / groups
    count = groups * np.where(variance > 0, most / (variance + 1e-300), 1)
    ends = BetaDistribution(count * mean + 0.5, count * (1 - mean) + 0.5).interval(1 - 2 * tail)
    return np.array([mean, np.minimum(ends[0], mean), np.maximum(ends[1], mean)]).T


def _foreseen(values: Any, k: int, tail: float) -> np.ndarray:
    """The same from draws of the model's parameters."""
    mean, over_alpha, over_beta, over_both = beta_shape(values)
    never, always = values["never"].value, values["never"].complement * values["always"].value
    none, every = (
        np.exp(k * log + log_rising_excess(own)(k) - log_rising_excess(over_both)(k))
        for log, own in ((mean.log_complement, over_beta), (mean.log, over_alpha))
    )
    drawn = always + (1 - never - always) * np.array([1 - none, every])
    return np.quantile(drawn.reshape(2, -1), [0.5, tail, 1 - tail], axis=1).T


def pass_rates(data: Counts, k: Any, *, level: float = 0.95) -> PassRates:
    """For a task like these, the probability that any of k attempts passes, and that all do.

    Up to the attempts that every task has had, these need no model. Beyond, they come from one in
    which some tasks are never solved and some always.

    >>> import jbb
    >>> rates = jbb.pass_rates(jbb.Counts([0, 1, 4, 2], 4), [1, 2])
    >>> rates.table[["any", "all"]].round(3).to_dict("list")
    {'any': [0.438, 0.583], 'all': [0.438, 0.292]}
    """
    data, tail = one_arm(data, "pass_rates", batch=False), tail_of(level)
    sizes, table = sorted({whole(size, "k") for size in np.ravel(k)}), Table.of(data)
    trials = table.trials[table.weight > 0]
    if not (sizes and len(trials) and sizes[-1] <= MOST_TRIALS):
        raise InputError("pass_rates needs groups with trials, and each k from 1 to 1e12")
    if trials.max() == 1 < sizes[-1]:
        raise InputError(
            "every group has just one trial, so the data say nothing beyond k = 1; repeat the "
            "trials"
        )
    beyond, converged = [size > trials.min() for size in sizes], True
    if any(beyond):
        problem = Problem.of(NeverOrAlways(), data, "pass_rates")
        solution = solve(problem, ImportanceSampling(_AIM), fine=False)
        values = solution.draw(_DRAWS, np.random.default_rng(0))
        converged = solution.evidence.error[0] < _AIM
    rows = [
        (_foreseen(values, size, tail) if is_beyond else _seen(table, size, tail)).ravel()
        for size, is_beyond in zip(sizes, beyond, strict=True)
    ]
    names = [f"{kind}{end}" for kind in ("any", "all") for end in ("", "_lower", "_upper")]
    frame = pd.DataFrame(rows, pd.Index(sizes, name="k"), names).assign(beyond=beyond)
    return PassRates(frame, data, level, bool(converged))
