"""Which of many data sets vary, with a false discovery rate."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import jbb
from jbb.analysis.frozen import checked_shares, priors_by_name, rounded_shares
from jbb.analysis.notes import REASONS, uninformative
from jbb.counts import plural
from jbb.errors import ConvergenceWarning, InputError
from jbb.groups import Table
from jbb.inference import mixture
from jbb.inference.gradients import Evaluation
from jbb.inference.hyperparameters import RATES
from jbb.inference.screening import has_spread, learn_rate, screened
from jbb.io import keys
from jbb.io.columns import Columns
from jbb.io.gather import DataSets
from jbb.io.parts import Parts, open_parts
from jbb.models.base import Model
from jbb.models.pooled import JEFFREYS
from jbb.models.standard import Models, choose_models
from jbb.progress import progress_bar

OK, NOT_CONVERGED, UNINFORMATIVE = "ok", "not converged", "uninformative"
IMPOSSIBLE = "impossible under every model"
_STATUSES = [OK, *(f"{UNINFORMATIVE}: {why}" for why in REASONS[1:]), NOT_CONVERGED, IMPOSSIBLE]
DEFAULT_MODELS = ("pooled", "hierarchical")
_NULL_WEIGHT = 10.0
_SAMPLE = 50_000  # data sets to learn the prior from
_FEWEST_TO_LEARN_FROM = 20


def _null(models: Mapping[str, Model]) -> int:
    """The place of the model under which a data set is no discovery."""
    return next((i for i, model in enumerate(models.values()) if model.name == "pooled"), 0)


def _weights(models: Mapping[str, Model]) -> np.ndarray:
    return np.where(np.arange(len(models)) == _null(models), _NULL_WEIGHT, 1.0)


def _results(
    sets: DataSets,
    models: Mapping[str, Model],
    tables: Iterable[tuple[np.ndarray, Table]] | None = None,
    known: Sequence[Evaluation] | None = None,
) -> tuple[pa.Table, pa.Table]:
    """The keys, and all that does not depend on other data sets. `known` spans the `tables`."""
    numbers = np.full((len(models) + 3, len(sets)), np.nan)
    status, done = np.zeros(len(sets), np.int8), 0
    # The moments are those of the first model with a spread, or else the first with a mean.
    kinds = [(not has_spread(model), model.rates_per_group) for model in models.values()]
    for members, table in sets.counts.tables(sets.good) if tables is None else tables:
        if known is None:
            found = [screened(model, table) for model in models.values()]
        else:
            span, done = slice(done, done + len(members)), done + len(members)
            found = [Evaluation(*(array[..., span] for array in one)) for one in known]
        logs = np.array([one.log_evidence for one in found])
        error = np.max([one.error for one in found], axis=0)
        numbers[:, members] = np.vstack([logs, found[kinds.index(min(kinds))].moments, error])
        status[members] = np.select(
            [np.isneginf(logs).all(axis=0), ~np.all([one.converged for one in found], axis=0)],
            [_STATUSES.index(IMPOSSIBLE), _STATUSES.index(NOT_CONVERGED)],
            uninformative(table),
        )
    names = [*(f"log_evidence_{label}" for label in models), "mean", "spread", "error", "status"]
    statuses = pc.coalesce(sets.problems, pa.array(_STATUSES).take(status))
    return sets.keys, pa.table([*numbers, statuses], names=names)


def _learn_and_evaluate(
    parts: Parts, models: dict[str, Model], shares: np.ndarray | None, learn: bool, progress: bool
) -> tuple[dict[str, Model], list[tuple[pa.Table, pa.Table]]]:
    if learn:
        good = sum(parts.map(lambda part: int(part.good.sum())))
        learn = good >= _FEWEST_TO_LEARN_FROM
    if learn:
        with progress_bar("Learning the prior", None, shown=progress):
            whole = good <= _SAMPLE
            chosen = parts.map(lambda part: part if whole else part.sample(_SAMPLE / good))
            sample = DataSets.joined(chosen).shuffled()
            tables = list(sample.counts.tables(sample.good))
            fit = learn_rate(models, [table for _, table in tables], _weights(models), shares)
        models = fit.models
        if whole:
            return models, [_results(sample, models, tables, fit.evaluations)]
    with progress_bar("Screening", 1, shown=progress) as advance:
        return models, parts.map(partial(_results, models=models), advance)


def _in_order(results: list[tuple[pa.Table, pa.Table]]) -> tuple[pa.Table, dict[str, Any]]:
    """Empties `results`, and sorts a column at a time, so that little is ever held twice."""
    labels = pa.concat_tables([own for own, _ in results], promote_options="permissive")
    columns = {n: [rest[n] for _, rest in results] for n in results[0][1].column_names}
    results.clear()
    order = keys.in_order(labels)
    ordered: dict[str, Any] = {}
    for name in list(columns):
        column = pa.chunked_array([chunk for part in columns.pop(name) for chunk in part.chunks])
        ordered[name] = column.take(order) if name == "status" else column.to_numpy()[order]
    return labels.take(order), ordered


def _add_discoveries(
    columns: dict[str, Any], models: Mapping[str, Model], shares: np.ndarray | None
) -> np.ndarray:
    """Adds the columns that depend on the whole batch, and returns the shares behind them."""
    logs = np.array([columns[f"log_evidence_{label}"] for label in models])
    usable = np.isfinite(logs.max(axis=0))
    candidate = pc.equal(columns["status"], OK).to_numpy()
    if shares is None:
        # From every data set: shares from a sample would let a large batch's extremes through.
        known = logs if usable.all() else logs[:, usable]
        shares = rounded_shares(mixture.best_shares(known, _weights(models)))
    chances = mixture.probabilities(logs, shares)[0]
    columns |= {f"probability_{label}": row for label, row in zip(models, chances, strict=True)}
    local = np.where(candidate, chances[_null(models)], np.where(usable, 1.0, np.nan))
    columns["local_fdr"], columns["q_value"] = local, local.copy()
    candidate = candidate & np.isfinite(local)
    columns["q_value"][candidate] = mixture.q_values(local[candidate])
    return shares


def _should_learn(models: Mapping[str, Model], priors: Any, learn: bool | None) -> bool:
    rates = [prior for m in models.values() for name, prior in m.priors.items() if name in RATES]
    if learn is not None:
        return learn and bool(rates)
    named = isinstance(priors, Mapping) and any(name in priors for name in RATES)
    return not named and bool(rates) and all(prior == JEFFREYS for prior in rates)


def screen(
    source: Any,
    by: str | Sequence[str],
    models: Models | None = None,
    *,
    priors: str | Mapping[str, Any] | None = None,
    shares: Mapping[str, float] | Sequence[float] | None = None,
    learn_prior: bool | None = None,
    scheduler: Any = None,
    progress: bool = True,
    columns: Columns | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Which data sets of a long table vary between their groups? A row for each, sorted by key.

    Args:
        source: A path, or a pandas, Polars or Dask frame; a row for each group, in any order.
        by: The column or columns that tell the data sets apart.
        models: As for `compare`; by default pooled and hierarchical.
        priors: For models given by name: "textbook", or priors by parameter name.
        shares: The models' shares of the batch, in proportion. By default they are learnt.
        learn_prior: Whether to learn one Beta prior for every `rate` and `mean`. By default it is
            learnt unless one was given.
        scheduler: The address of a Dask scheduler, or a client, whose workers do the work.
        progress: Whether a long run shows a bar on a terminal.
        options: Which columns hold the counts, as for `read`.

    The result's `attrs` hold the `priors` and `shares` that were used, in the form that these
    arguments take. docs/batches.md defines the columns.

    >>> import pandas as pd, jbb
    >>> frame = pd.DataFrame({"test": list("aabb"), "y": [50, 52, 20, 80], "n": 100})
    >>> result = jbb.screen(frame, by="test")
    >>> result.loc[result.q_value <= 0.05, "test"].tolist()
    ['b']
    """
    chosen = choose_models(models, priors, DEFAULT_MODELS)
    if len(chosen) < 2:
        raise InputError("screen needs two models or more, as in pooled,hierarchical")
    held = checked_shares(list(chosen), shares)
    learn = _should_learn(chosen, priors, learn_prior)
    if learn:
        chosen = {
            label: model.with_priors(**{name: JEFFREYS for name in RATES if name in model.priors})
            for label, model in chosen.items()
        }
    names = [f"{kind}_{label}" for kind in ("log_evidence", "probability") for label in chosen]
    names += ["mean", "spread", "local_fdr", "q_value", "error", "status"]
    with open_parts(source, by, columns or Columns(**options), scheduler, progress) as parts:
        if taken := set(names) & set(parts.map(lambda part: part.keys.column_names)[0]):
            raise InputError(f"the result has a column {min(taken)!r} of its own; rename that key")
        used, results = _learn_and_evaluate(parts, chosen, held, learn, progress)
        reading = parts.reading
    del parts
    labels, found = _in_order(results)
    final = _add_discoveries(found, used, held)
    if short := pc.sum(pc.equal(found["status"], NOT_CONVERGED)).as_py():
        warnings.warn(
            f"the evidence has not converged for {plural(short, 'data set')}; see `status` and "
            "`error`. None of them counts as a discovery.",
            ConvergenceWarning,
            stacklevel=2,
        )
    found["status"] = found["status"].to_pandas()
    frame = pd.DataFrame(
        {name: _key_series(labels[name]) for name in labels.column_names}
        | {name: found[name] for name in names},
        copy=False,
    )
    frame.attrs = {
        "priors": priors_by_name(used),
        "shares": dict(zip(used, final.tolist(), strict=True)),
        "models": {label: repr(model) for label, model in used.items()},
        "learnt": ["prior"] * (used is not chosen) + ["shares"] * (held is None),
        "notes": [],
        "reading": reading,
        "version": jbb.__version__,
    }
    return frame


def _key_series(column: pa.ChunkedArray) -> pd.Series:
    """Whole numbers beside a missing key stay whole numbers."""
    nullable = column.null_count and pa.types.is_integer(column.type)
    return column.to_pandas(types_mapper=pd.ArrowDtype if nullable else None)
