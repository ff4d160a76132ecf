"""Priors learnt from a batch, with the steps that led to them."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.result import Result
from jbb.arguments import generator_of, whole
from jbb.data.counts import Counts
from jbb.data.tables import Table
from jbb.errors import ConvergenceWarning, InputError
from jbb.inference.problem import Problem
from jbb.io.columns import Columns, with_options
from jbb.io.gather import DataSets
from jbb.io.parts import compares_arms, open_parts
from jbb.learning.gradients import is_tunable
from jbb.learning.hyperparameters import Hyperparameters
from jbb.learning.options import (
    as_options,
    check_unordered,
    checked_shares,
    priors_by_name,
    rounded_shares,
)
from jbb.learning.search import Iterate
from jbb.learning.shares import NO_WEIGHT
from jbb.learning.tuning import Search, SummedEvidence
from jbb.models.base import Model
from jbb.models.standard import Models, choose_models
from jbb.runtime.progress import progress_bar
from jbb.text.display import Block, Verbatim, number
from jbb.text.tables import describe_priors
from jbb.text.wording import plural

_DIGITS = 7
_LIMITS = {
    "precision": ("the prior splits to the ends of its range", "the prior narrows to a point"),
    "centre": (
        "the prior moves to the bottom of its range",
        "the prior moves to the top of its range",
    ),
}


class Tuning(Result):
    """What `tune` found.

    Attributes:
        models: The tuned models, by label.
        shares: Their shares of the batch.
        trace: A row for each step: the summed log evidence, the tuned numbers and the shares.
        converged: Whether next to nothing is left to gain.
        at_bound: For each prior or share whose optimum lies at a bound, what happens there.
        size: The number of data sets.
    """

    models: dict[str, Model]
    shares: dict[str, float]
    trace: pd.DataFrame
    converged: bool
    at_bound: dict[str, str]
    size: int
    notes: list[str]
    reading: str | None = None

    @property
    def model(self) -> Model:
        """The tuned model, where one was given."""
        if len(self.models) > 1:
            raise AttributeError("several models were tuned; they are in .models, by label")
        return next(iter(self.models.values()))

    @property
    def log_evidence(self) -> float:
        """Summed over the data sets."""
        return float(self.trace["log_evidence"].iloc[-1])

    @property
    def priors(self) -> dict[str, str]:
        """As `priors=` takes them."""
        return priors_by_name(self.models)

    @property
    def options(self) -> str:
        """The priors and shares as the commands take them."""
        return as_options(self.priors, self.shares)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each parameter of each model: its prior, with the model's share."""
        rows = [
            (
                label,
                name,
                repr(prior),
                self.shares[label],
                bool({name, f"{label}.{name}"} & self.at_bound.keys()),
            )
            for label, model in self.models.items()
            for name, prior in model.priors.items()
        ]
        frame = pd.DataFrame(rows, columns=["model", "parameter", "prior", "share", "at_bound"])
        frame = frame.assign(log_evidence=self.log_evidence, converged=self.converged)
        return frame.set_index(["model", "parameter"])

    @property
    def findings(self) -> list[str]:
        steps = plural(len(self.trace) - 1, "step")
        outcome = f"converged in {steps}" if self.converged else f"not converged after {steps}"
        shares = ", ".join(f"{label} {number(share, 3)}" for label, share in self.shares.items())
        return [
            f"Tuned {' and '.join(self.models)} on {plural(self.size, 'data set')}: {outcome}, at "
            f"a log evidence of {self.log_evidence:,.3f}.",
            f"Priors: {describe_priors(self.models)}."
            + f" Shares: {shares}." * (len(self.models) > 1),
            *(f"At a bound: {name}: {what}." for name, what in self.at_bound.items()),
        ]

    def blocks(self) -> list[Block]:
        notes = [f"Note: {note}" for note in self.notes]
        return [*self.findings, *notes, "To use these on other data:", Verbatim(self.options)]


def _tables(
    models: Mapping[str, Model], data: Any, by: Any, columns: Columns, progress: bool
) -> tuple[list[Table], list[str], str | None]:
    """The data sets, notes on any that were left out, and how the table was read."""
    if by is None or isinstance(data, Counts):
        if by is not None:
            raise InputError("by= is for a long table; the leading axes of Counts are the batch")
        tables = [Problem.of(model, data, "tune").table for model in models.values()][:1]
        notes, reading = [], data.reading
    else:
        check_unordered(models)
        if compares_arms(by, columns):
            raise InputError(
                f"--arm: tune does not compare arms; add {columns.arm!r} to --by, or give --pool"
            )
        with open_parts(data, by, columns, progress=progress) as parts:
            sets, reading = DataSets.joined(parts.map(lambda part: part)).shuffled(), parts.reading
        tables = [table for _, table in sets.counts.tables(sets.good)]
        problems = sets.problems.drop_null().sort()
        notes = [f"Left out {plural(len(problems), 'data set')} ({p})." for p in problems[:1]]
    if not any(table.weight.any() for table in tables):
        raise InputError(" ".join(["there is no data set with trials to tune on.", *notes]))
    return tables, notes, reading


def _bounds(search: Search, point: Iterate, shares: Mapping[str, float]) -> dict[str, str]:
    parameters, size = search.objective.parameters, len(search.objective)
    learnt = search.objective.shares is None
    absent = [label for label, share in shares.items() if learnt and share * size < 1e-4]
    bounds = {f"share of {label}": "it goes to 0" for label in absent}
    for axis in np.flatnonzero(search.maximiser.at_bound(point)):
        slot, name = parameters.axes[axis]
        if any(label not in absent for label, _ in slot.users):
            ends = (f"its {name} falls without limit", f"its {name} grows without limit")
            if name in ("scale", "rate", "alpha", "beta", "shape"):
                ends = (f"its {name} goes to 0", ends[1])
            what = _LIMITS.get(name, ends)[int(point.place[axis] == parameters.upper[axis])]
            for key in dict.fromkeys(
                n if "." not in slot.name else f"{m}.{n}" for m, n in slot.users
            ):
                bounds[key] = f"{bounds[key]}, and {what}" if key in bounds else what
    return bounds


def tune(
    model: Models,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    priors: str | Mapping[str, Any] | None = None,
    fixed: str | Iterable[str] = (),
    shares: Mapping[str, float] | Sequence[float] | None = None,
    optimizer: Any = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool = True,
    columns: Columns | Sequence[str] | None = None,
    **options: Any,
) -> Tuning:
    """Maximise the summed log evidence over the numbers in the priors (empirical Bayes).

    Args:
        model: A model, whose priors are the start; or several, whose shares are learnt too.
            Priors that they have in common, on `rate` and `mean` too, stay one prior.
        data: `Counts`, usually a batch; or with `by`, a long table as `screen` takes it.
        priors: For models given by name: "textbook", or priors by parameter name.
        fixed: Priors to hold, as "spread", or single numbers of them, as "mean.alpha".
        shares: If given, the shares are held.
        optimizer: Any of optax's, instead of L-BFGS. It sees the mean loss for a data set.
        steps: The most steps to take: by default 200 of L-BFGS, or 500 of another optimiser.
        batch_size: Take each step on this many data sets, drawn by `seed`; by default with Adam.
        options: Which columns of a long table hold the counts, as for `read`.

    >>> import jbb
    >>> batch = jbb.Counts([[1, 2], [5, 7], [3, 3], [9, 8], [0, 1]], trials=10)
    >>> prior = jbb.tune(jbb.Pooled(), batch).model.rate
    >>> print(f"{prior.alpha:.2f} {prior.beta:.2f}")
    0.98 1.51
    """
    if isinstance(model, Counts | pd.DataFrame):
        raise InputError("tune takes a model first, such as jbb.Hierarchical(), and then the data")
    models = choose_models(model, priors)
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be optax's, as in optax.adam(0.1), not {optimizer!r}")
    steps = None if steps is None else whole(steps, "steps")
    batch_size = None if batch_size is None else whole(batch_size, "batch_size")
    generator = generator_of(seed)
    parameters = Hyperparameters(models, [fixed] if isinstance(fixed, str) else fixed)
    held = checked_shares(list(models), shares)
    if not parameters.names and (len(models) == 1 or held is not None):
        raise InputError(
            "there is nothing to tune: every prior is held, fixed, set for each group, or of a "
            "family that jbb does not have"
        )
    tables, notes, reading = _tables(models, data, by, with_options(columns, options), progress)
    objective = SummedEvidence(parameters, tables, np.full(len(models), NO_WEIGHT), held)
    search, rows = Search(objective, optimizer, steps, batch_size, generator), []

    def record(point: Iterate) -> None:
        mixed = point.details.shares if len(models) > 1 else []
        rows.append([point.value, *parameters.numbers(point.place)[0], *mixed])

    with progress_bar("Tuning", None, shown=progress):
        point = search.run(record)
    if not np.isfinite(point.value):
        raise InputError("some counts are impossible under every model; check the fixed parameters")
    names = ["log_evidence", *parameters.names, *(f"share_{m}" for m in models if len(models) > 1)]
    final = dict(zip(models, rounded_shares(point.details.shares).tolist(), strict=True))
    result = Tuning(
        parameters.models_at(point.place, _DIGITS),
        final,
        pd.DataFrame(rows, columns=names).rename_axis("step"),
        bool(search.maximiser.converged),
        _bounds(search, point, final),
        len(objective),
        notes + _notes(models, point, len(objective)),
        reading,
    )
    if not result.converged:
        warnings.warn(
            f"tuning has not converged after {plural(len(rows) - 1, 'step')}: about "
            f"{search.maximiser.gain(point):.2g} of log evidence is left to gain; allow more steps",
            ConvergenceWarning,
            stacklevel=2,
        )
    return result


def _notes(models: Mapping[str, Model], point: Iterate, size: int) -> list[str]:
    notes = []
    if size == 1:
        notes.append(
            "These priors were tuned on a single data set, so its evidence under them no longer "
            "gives a fair Bayes factor: the data would be used twice."
        )
    others = {n for m in models.values() for n in m.free if not is_tunable(m.priors[n])}
    if listed := " and ".join(sorted(others)):
        notes.append(f"The prior on {listed} was held: only jbb's own families are tuned.")
    if short := np.sum(~np.all([one.converged for one in point.details.evaluations], axis=0)):
        notes.append(f"The evidence has not converged for {plural(short, 'data set')}.")
    return notes
