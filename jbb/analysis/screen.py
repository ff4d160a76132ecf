"""Which of many data sets vary, with a false discovery rate."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import jbb
from jbb.analysis.screen_parts import screen_parts
from jbb.arguments import flag
from jbb.errors import ConvergenceWarning, InputError
from jbb.io import keys
from jbb.io.columns import Columns, with_options
from jbb.io.parts import open_parts, release_memory
from jbb.learning.misfit import LEVEL, checked_against_misfit
from jbb.learning.options import check_unordered, checked_shares, priors_by_name, rounded_shares
from jbb.learning.screening import null_of, share_weights
from jbb.learning.shares import probabilities, q_values
from jbb.models.base import RATES, Model
from jbb.models.pooled import JEFFREYS
from jbb.models.standard import ONE_RATE_OR_MANY, Models, choose_models
from jbb.text.screen import NOT_CONVERGED, OK
from jbb.text.wording import plural


def _in_order(results: list[tuple[pa.Table, pa.Table]]) -> tuple[pa.Table, dict[str, Any]]:
    """Empties `results`, and sorts a column at a time, so that little is ever held twice."""
    labels = pa.concat_tables([own for own, _ in results], promote_options="permissive")
    columns = {n: [rest[n] for _, rest in results] for n in results[0][1].column_names}
    results.clear()
    # A column of ordinary strings cannot pass 2 GB.
    wide = [f.with_type(pa.large_string()) if f.type == pa.string() else f for f in labels.schema]
    labels = labels.cast(pa.schema(wide)).combine_chunks()
    release_memory()
    order = keys.in_order(labels)
    labels = labels.take(order)
    ordered: dict[str, Any] = {}
    for name in list(columns):
        column = pa.chunked_array([chunk for part in columns.pop(name) for chunk in part.chunks])
        ordered[name] = column.take(order) if name == "status" else column.to_numpy()[order]
    release_memory()
    return labels, ordered


def _add_discoveries(
    columns: dict[str, Any], models: Mapping[str, Model], shares: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """Adds the columns that depend on the whole batch; returns the shares, and notes on them."""
    logs = np.array([columns.pop(f"log_evidence_{label}") for label in models])
    usable, notes = np.isfinite(logs.max(axis=0)), []
    candidate = pc.equal(columns["status"], OK).to_numpy() & usable
    if shares is None:
        # From every data set: shares from a sample would let a large batch's extremes through.
        some = slice(None) if usable.all() else usable
        checked = checked_against_misfit(
            logs[:, some], columns.pop("opinion")[some], candidate[some], share_weights(models)
        )
        shares, null = rounded_shares(checked.used), null_of(models)
        if checked.false_rate is not None:
            notes.append(
                f"The priors do not fit this batch. At the share of {list(models)[null]} that fits "
                f"best, {checked.best[null]:.3g}, about {checked.false_rate:.0%} of the "
                f"discoveries at q <= {LEVEL} would have been false, so it was raised until "
                f"{LEVEL:.0%} are. A prior on the spread from `tune` may fit better."
            )
    chances = probabilities(logs, shares)[0]
    for label, log_evidence, chance in zip(models, logs, chances, strict=True):
        columns |= {f"log_evidence_{label}": log_evidence, f"probability_{label}": chance}
    local = np.where(candidate, chances[null_of(models)], np.where(usable, 1.0, np.nan))
    columns["local_fdr"], columns["q_value"] = local, local.copy()
    columns["q_value"][candidate] = q_values(local[candidate])
    return shares, notes


def _should_learn(models: Mapping[str, Model], priors: Any, learn: bool | None) -> bool:
    rates = [prior for m in models.values() for name, prior in m.priors.items() if name in RATES]
    if learn is not None:
        return flag(learn, "learn_prior") and bool(rates)
    named = isinstance(priors, Mapping) and any(name in priors for name in RATES)
    return not named and bool(rates) and all(prior == JEFFREYS for prior in rates)


def screen(
    source: Any,
    by: str | Sequence[str] = (),
    models: Models | None = None,
    *,
    priors: str | Mapping[str, Any] | None = None,
    shares: Mapping[str, float] | Sequence[float] | None = None,
    learn_prior: bool | None = None,
    scheduler: Any = None,
    progress: bool = True,
    columns: Columns | Sequence[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Which data sets of a long table vary between their groups? A row for each, sorted by key.

    Args:
        source: A path, or a pandas, Polars or Dask frame; a row for each group, in any order.
        by: The column or columns that tell the data sets apart. Methylation calls need none.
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
    >>> frame = pd.DataFrame({"test": list("aabb"), "y": [15, 16, 4, 26], "n": 30})
    >>> result = jbb.screen(frame, by="test")
    >>> result.loc[result.q_value <= 0.05, "test"].tolist()
    ['b']
    """
    chosen = choose_models(models, priors, ONE_RATE_OR_MANY)
    if len(chosen) < 2:
        raise InputError("screen needs two models or more, as in pooled,hierarchical")
    check_unordered(chosen)
    held = checked_shares(list(chosen), shares)
    learn = _should_learn(chosen, priors, learn_prior)
    names = [f"{kind}_{label}" for kind in ("log_evidence", "probability") for label in chosen]
    names += ["mean", "spread", "local_fdr", "q_value", "error", "status"]
    with open_parts(source, by, with_options(columns, options), scheduler, progress) as parts:
        if taken := set(names) & set(parts.map(lambda part: part.keys.column_names)[0]):
            raise InputError(f"the result has a column {min(taken)!r} of its own; rename that key")
        plan, results = screen_parts(parts, chosen, held, learn, progress)
        reading = parts.reading
    del parts
    labels, outputs = _in_order(results)
    used = plan.models
    final, notes = _add_discoveries(outputs, used, held)
    if short := pc.sum(pc.equal(outputs["status"], NOT_CONVERGED)).as_py():
        warnings.warn(
            f"the evidence has not converged for {plural(short, 'data set')}; see `status` and "
            "`error`. None of them counts as a discovery.",
            ConvergenceWarning,
            stacklevel=2,
        )
    outputs["status"] = outputs["status"].to_pandas()
    frame = pd.DataFrame(
        {name: _key_series(labels[name]) for name in labels.column_names}
        | {name: outputs[name] for name in names},
        copy=False,
    )
    frame.attrs = {
        "priors": priors_by_name(used),
        "shares": dict(zip(used, final.tolist(), strict=True)),
        "models": {label: repr(model) for label, model in used.items()},
        "learnt": ["prior"] * plan.learnt + ["shares"] * (held is None),
        "notes": [*plan.notes, *notes],
        "reading": reading,
        "version": jbb.__version__,
    }
    return frame


def _key_series(column: pa.ChunkedArray) -> pd.Series:
    """Whole numbers beside a missing key stay whole numbers."""
    nullable = column.null_count and pa.types.is_integer(column.type)
    return column.to_pandas(types_mapper=pd.ArrowDtype if nullable else None)
