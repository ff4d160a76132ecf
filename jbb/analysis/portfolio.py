"""Many A/B tests together, so that each one's estimates are shrunk as the others suggest."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.result import Result
from jbb.arguments import between, flag
from jbb.data.counts import Counts
from jbb.data.ragged import Ragged
from jbb.data.reference_arm import find_label, reference_arm
from jbb.data.tables import Table
from jbb.errors import InputError
from jbb.inference.lattice.arms import compared
from jbb.inference.lattice.contrasts import Request
from jbb.inference.lattice.windows import blocks
from jbb.io.columns import Columns, with_options
from jbb.io.parts import key_names
from jbb.io.read import NoPortfolio, read_keyed
from jbb.learning.empirical_bayes import Learnt, learn
from jbb.learning.questions import Variation
from jbb.limits import FEWEST_TO_LEARN_FROM, MOST_ARMS
from jbb.priors.batch_mixture import KEY, BatchMixture
from jbb.runtime.threads import map_threads
from jbb.text import portfolio as words
from jbb.text.display import Block

_TOLERANCE, _MOST_LEARNT_FROM = 1e-3, 20_000
_COLUMNS = ["rate", "lift", "lift_lower", "lift_upper", "probability_best", "expected_loss"]


class Portfolio(Result):
    """What `portfolio` found.

    Attributes:
        table: A row for each arm of each test. `rate` is its posterior mean, and `lift` that over
            the `reference` arm's, less 1. `expected_loss` is the rate given up by choosing it.
        priors, shares: As `portfolio` and `screen` take them.
    """

    table: pd.DataFrame
    lower_is_better: bool
    level: float
    priors: Mapping[str, str]
    shares: Mapping[str, float]
    reading: str | None
    notes: list[str]
    converged: bool

    @cached_property
    def leaders(self) -> pd.DataFrame:
        """The row of each test's arm with the least expected loss."""
        ranked = self.table.dropna(subset="expected_loss").sort_values(
            "expected_loss", kind="stable"
        )
        return ranked[~ranked.index.droplevel(-1).duplicated()].sort_index()

    @property
    def challengers(self) -> pd.DataFrame:
        """The leaders that are not their test's reference."""
        leaders = self.leaders.dropna(subset="reference")
        return leaders[leaders.index.get_level_values(-1) != leaders["reference"]]

    @property
    def findings(self) -> list[str]:
        return words.findings(self)

    def blocks(self) -> list[Block]:
        return [*self.findings, *words.tables(self), *self.notes]


def _arms_of(data: Counts, test: np.ndarray) -> np.ndarray:
    """Each row's arm: without a column of arms, its label, or else its place in its test."""
    arms = data.groups if data.arms is None else data.arms
    if arms is None:
        return pd.Series(test).groupby(test).cumcount().add(1).astype(str).to_numpy()
    if pd.MultiIndex.from_arrays([test, arms]).has_duplicates or (data.frequency != 1).any():
        raise NoPortfolio("a portfolio has one row for each arm of each test, and these have more")
    return arms


def _references(rows: pd.DataFrame, asked: str | None) -> pd.Series:
    """For each test; None where it lacks the one that was asked for."""
    asked = None if asked is None else find_label(asked, sorted({*rows["arm"]}))

    @cache
    def among(arms: tuple[str, ...]) -> str | None:
        return reference_arm(arms, asked)[0] if asked is None or asked in arms else None

    return rows.groupby("test")["arm"].agg(tuple).map(among)


def _prior(tables: list[Table], priors: Any, shares: Any) -> Learnt:
    if priors is not None and shares is not None:
        prior = BatchMixture.parsed(str(dict(priors).get(KEY)))
        if not Variation().accepts(prior):
            raise InputError(f"this {KEY} was learnt for another question")
        return Learnt(
            prior, between(dict(shares).get("hierarchical"), "hierarchical's share", 0, 1)
        )
    if priors is not None or shares is not None:
        raise InputError("give the priors and the shares of an earlier portfolio together")
    if (count := sum(len(table.weight) for table in tables)) < FEWEST_TO_LEARN_FROM:
        raise NoPortfolio(
            f"a portfolio's priors are learnt from {FEWEST_TO_LEARN_FROM} tests or more"
        )
    some = [table.take(slice(None, None, -(-count // _MOST_LEARNT_FROM))) for table in tables]
    return learn(Variation(), some, np.ones(sum(len(table.weight) for table in some)))


def portfolio(
    source: Any,
    by: str | Sequence[str],
    *,
    reference: str | None = None,
    lower_is_better: bool = False,
    level: float = 0.95,
    priors: Mapping[str, str] | None = None,
    shares: Mapping[str, float] | None = None,
    columns: Columns | Sequence[str] | None = None,
    **options: Any,
) -> Portfolio:
    """For many tests of any number of arms: each arm's probability of being best, its expected
    loss, and its lift without the winner's curse.

    How much the arms of a test differ is learnt across the tests, as in `screen`. An arm that leads
    by luck is then pulled back as far as such leads have been luck in this portfolio.

    Args:
        source: A table with a row for each arm of each test, or for each trial; as for `read`.
        by: The column or columns that tell the tests apart.
        reference: The arm that lifts are over. By default as in `compare_arms`.
        priors, shares: Those of an earlier portfolio, for tests that are too few to learn from.
    """
    lowest, level = flag(lower_is_better, "lower_is_better"), between(level, "level", 0, 1)
    fewest = FEWEST_TO_LEARN_FROM if priors is None else 1
    data, test, keys = read_keyed(source, key_names(by), with_options(columns, options), fewest)
    rows = pd.DataFrame({"test": test, "arm": _arms_of(data, test)})
    rows = rows.assign(successes=data.successes, trials=data.trials).sort_values(["test", "arm"])
    sizes = rows["trials"].gt(0).groupby(rows["test"]).transform("sum")
    used = rows[(rows["trials"] > 0) & (sizes > 1)]
    if sizes.max() > MOST_ARMS:
        raise InputError(f"a test has {sizes.max():,} arms, and the limit is {MOST_ARMS:,}")
    references = _references(used, reference)
    is_reference = (used["arm"] == used["test"].map(references)).to_numpy()
    counts = used["successes"].to_numpy(), used["trials"].to_numpy()
    tests = Ragged(
        used.groupby("test").size().to_numpy(), counts, (is_reference, used.index.to_numpy())
    )
    tables = [
        table for size in np.unique(tests.sizes) for _, table in tests.tables(tests.sizes == size)
    ]
    prior, share = _prior([table for _, table in tests.tables(tests.sizes > 0)], priors, shares)
    numbers, errors = np.full((len(rows), len(_COLUMNS)), np.nan), [0.0]

    def analyse(table: Table) -> None:
        found = Variation().evaluate(table, Request(prior, share, _TOLERANCE, parts=("moments",)))
        errors.append(found["error"].max())
        for some in blocks(len(table.weight), 100 * len(prior.spreads) * table.width):
            own, moments = table.take(some), found["moments"][..., some]
            each = compared(own, prior.spreads, moments, own.columns[0].argmax(1), lowest, level)
            numbers[own.columns[1].astype(int)] = np.stack([each[n] for n in _COLUMNS], axis=-1)

    map_threads(analyse, tables)
    rows[_COLUMNS], rows["reference"] = numbers[rows.index], rows["test"].map(references)
    rows.loc[rows["reference"].isna(), ["lift", "lift_lower", "lift_upper"]] = np.nan
    labels = keys.take(rows["test"].to_numpy()).to_pandas()
    labels = labels.rename(
        columns=lambda name: f"by_{name}" if name in {*rows} - {"test"} else name
    )
    rows.index = pd.MultiIndex.from_frame(labels.assign(arm=rows.pop("arm").to_numpy()))
    learnt = {KEY: repr(prior)}, {"pooled": round(1 - share, 12), "hierarchical": share}
    notes = words.left_out(len(keys) - len(tests), int(references.isna().sum()))
    table = rows.drop(columns="test")
    return Portfolio(
        table, lowest, level, *learnt, data.reading, notes, max(errors) < 10 * _TOLERANCE
    )
