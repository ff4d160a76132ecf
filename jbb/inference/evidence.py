"""The evidence, or marginal likelihood, with a route chosen for each data set."""

import math
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jbb.data.counts import Counts, one_arm
from jbb.data.tables import Table
from jbb.errors import ConvergenceWarning
from jbb.inference.quadrature.batch import integrate_many
from jbb.inference.quadrature.integrand import tolerance
from jbb.inference.quadrature.single import Extras, arrange, integrate_one
from jbb.models.base import Model, check_model
from jbb.numerics.arrays import EPSILON, Array, in_jax, is_traced, stop_gradient, xp
from jbb.numerics.rule import FLOOR
from jbb.numerics.special import log_sum_exp
from jbb.runtime.kernels import map_threads
from jbb.text.wording import plural

LARGEST_ERROR = 0.01
# Fewer data sets than these do not repay compiling a batch kernel, and more than one.
_FEWEST_IN_A_BATCH, _FEWEST_FOR_ROUTES = 64, 500


class Evidence(NamedTuple):
    """The log evidence of a model; each field has the batch's shape.

    Attributes:
        log_evidence: The log probability of the counts, binomial coefficients included.
        error: An estimate, on the safe side, of its absolute error.
        converged: Whether the error is within 1e-6 + 1e-14 x total trials, and below 0.01.
    """

    log_evidence: Array
    error: Array
    converged: Array

    def __repr__(self) -> str:
        if np.ndim(self.error):
            return (
                f"Evidence for {plural(self.error.size, 'data set')}, "
                f"{self.converged.sum():,} converged, largest error {self.error.max(initial=0):.0e}"
                f"\nlog_evidence: {np.array2string(self.log_evidence, precision=6, threshold=8)}"
            )
        return (
            f"Evidence(log_evidence={self.log_evidence:.6f}, error={self.error:.1e}, "
            f"converged={self.converged})"
        )


def with_rounding(
    model: Model, table: Table, log_evidence: Array, quadrature_error: Array = None
) -> Evidence:
    """Add the rounding error to the quadrature's, and hold the sum against the tolerance."""
    trials = table.trials
    total = table.total(trials)
    # Part of the rounding is common to all trials, and part independent between groups.
    rounding = (100 * total**2 + 576 * table.total(table.weight * trials * trials)) ** 0.5 + 500
    if quadrature_error is None:
        # A formula's terms lack the factor of log trials that a spread brings.
        size = abs(xp.nan_to_num(stop_gradient(log_evidence), neginf=0))
        rounding, quadrature_error = rounding / 4 + 4 * size + 375, 0.0
    elif not model.free:
        # Groups of equal size round alike, and there are no nodes over which that averages out.
        rounding = xp.maximum(rounding, 40 * total)
    from_priors = stop_gradient(sum(prior.rounding for prior in model.priors.values()))
    error = quadrature_error + EPSILON * rounding + from_priors
    converged = (error <= tolerance(total)) & (error <= LARGEST_ERROR) & (log_evidence <= error)
    return Evidence(log_evidence, error, converged)


def one_group_each(table: Table) -> Table:
    """Each group as a data set of its own."""
    y, f, weight = (column.reshape(-1, 1) for column in table)
    return Table(y, f, 1.0 * (weight > 0))


def _shares(model: Model, table: Table, fewest: float) -> list[tuple[np.ndarray, Model]]:
    """The data sets that each shortcut gets, and last those that are left to the model itself."""
    shares, left = [], np.ones(len(table.weight), bool)
    offered = [(mask, shortcut) for mask, shortcut in model.shortcuts(table) if mask.any()]
    served = ~left
    for mask, shortcut in offered:
        served |= mask
        members = np.flatnonzero(served & left)
        if len(members) >= fewest or shortcut is offered[-1][1]:
            shares.append((members, shortcut))
            left[members] = False
    return [*shares, (left.nonzero()[0], model)]


def _mixed(parts: list[tuple[Array, dict[str, np.ndarray]]]) -> dict[str, np.ndarray]:
    """The outputs under a mixture of priors, from each component's log weight and outputs."""
    logs = np.array([weight + outputs["log_evidence"] for weight, outputs in parts])
    shares = softmax(np.maximum(logs, FLOOR), axis=0)
    means: dict[str, Array] = {
        name: sum(share * outputs[name] for share, (_, outputs) in zip(shares, parts, strict=True))
        for name in parts[0][1].keys() - {"log_evidence"}
    }
    return means | {"log_evidence": log_sum_exp(logs, axis=0)}


def integrate(
    model: Model,
    table: Table,
    extras: Extras | None = None,
    *,
    as_batch: bool = False,
    shortcuts: bool = True,
    eager: bool = False,
) -> dict[str, np.ndarray]:
    """Each data set's `log_evidence` by quadrature, its `error`, and any extras.

    With `as_batch`, a few data sets take the same routes as they would among millions.
    Without `shortcuts`, the extras see nodes for every parameter. `eager` is `integrate_one`'s.
    """
    if parts := model.mixture_parts():
        options = {"as_batch": as_batch, "shortcuts": shortcuts, "eager": eager}
        return _mixed([(weight, integrate(own, table, extras, **options)) for weight, own in parts])
    model, count = model.pinned(), len(table.weight)
    # Every further kernel compiles for seconds, so a handful of data sets do not get their own.
    fewest = math.inf if count < _FEWEST_FOR_ROUTES else min(max(count // 100, 50), 2000)
    fewest = 0 if as_batch else fewest
    shares = _shares(model, table, fewest) if shortcuts else [(np.arange(count), model)]

    def together(share: tuple[np.ndarray, Model]) -> tuple[Array, dict[str, Array]]:
        members, form = share
        chosen = table if len(members) == count else table.take(members)
        return members, integrate_many(form, chosen, extras, fewest)

    if as_batch or count >= _FEWEST_IN_A_BATCH:
        pieces = map_threads(together, [share for share in shares if len(share[0])])
    else:
        pieces = [
            (alone, integrate_one(arrange(form, table.take(alone)), extras, eager=eager))
            for members, form in shares
            for alone in (slice(member, member + 1) for member in members.tolist())
        ]
    results = {"log_evidence": np.empty(count), "error": np.empty(count)}
    for members, outputs in pieces:
        found = outputs.pop("evidence")
        outputs |= {"log_evidence": found[0], "error": found[1:].sum(axis=0)}
        for name, output in outputs.items():
            results.setdefault(name, np.empty((*output.shape[:-1], count)))[..., members] = output
    return results


def table_evidence(model: Model, table: Table, *, as_batch: bool = False) -> Evidence:
    if (exact := model.closed_form(table)) is not None:
        return with_rounding(model, table, exact)
    if not model.rates_per_group:
        found = integrate(model, table, as_batch=as_batch)
        return with_rounding(model, table, found["log_evidence"], found["error"])
    return with_rounding(model, table, *_independent_groups(model.pinned(), table))


def _independent_groups(model: Model, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Errors add up over the groups, so each is integrated far beyond the usual target."""
    merged, place = Table(*(column.reshape(1, -1) for column in table)).distinct()
    alone = one_group_each(merged)
    found = np.concatenate(
        [
            integrate_one(arrange(model, alone.take([group])), sizes=(256,))["evidence"].T
            for group in range(len(alone.weight))
        ]
    )[place].reshape(*table.weight.shape, 2)
    return table.total(found[..., 0]), table.total(found[..., 1])


def _on_numpy(tree: Any) -> Any:
    if not in_jax(jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), tree)


def on_host(model: Model, data: Counts, caller: str, *, batch: bool = True) -> tuple[Model, Table]:
    """The checked arguments of an everyday call, as NumPy arrays."""
    leaves = jax.tree.leaves((check_model(model, caller), one_arm(data, caller, batch=batch)))
    if any(isinstance(leaf, jax.Array) for leaf in leaves):
        if is_traced(leaves):
            raise TypeError(
                f"jbb.{caller} cannot run under jit, vmap or grad; jbb.log_evidence can"
            )
        model, data = _on_numpy(model), _on_numpy(data)
    model.check_groups(data.trials.shape[-1])
    return model.pinned(afresh=True), Table.of(data)


def warn_if_short(model: Model, result: Evidence) -> None:
    if not result.converged.all():
        count = np.size(result.error)
        which = f" for {np.sum(~result.converged):,} of {count:,} data sets" if count > 1 else ""
        warnings.warn(
            f"the evidence of {model.name} has not converged{which}: its error may be "
            f"{np.max(result.error):.2g}. Rounding does this beyond about 1e12 trials in all, and "
            "so does a prior with a jump or a spike.",
            ConvergenceWarning,
            stacklevel=3,
        )


def evidence(model: Model, data: Counts) -> Evidence:
    """The log evidence of `model` for one data set or a batch, with an estimate of its error.

    It is the integral of the likelihood over the priors: a closed form where there is one, and
    otherwise quadrature that refines itself. A result that falls short has `converged` false, and
    gives a `ConvergenceWarning`.

    >>> import jbb
    >>> result = jbb.evidence(jbb.Hierarchical(), jbb.datasets.germination())
    >>> print(f"{result.log_evidence:.5f}", result.converged)
    -6.76042 True
    """
    model, table = on_host(model, data, "evidence")
    result = Evidence(*(x.reshape(data.batch_shape)[()] for x in table_evidence(model, table)))
    warn_if_short(model, result)
    return result
