"""NumPyro's NUTS, on the same likelihood and priors as the quadrature."""

import warnings
from collections.abc import Callable
from itertools import count
from typing import Any

import jax
import numpy as np
import numpyro
import xarray as xr
from numpyro import handlers
from numpyro.primitives import _PYRO_STACK

from jbb.arguments import generator_of, whole
from jbb.data.counts import Counts, one_arm
from jbb.data.tables import Groups, Table
from jbb.errors import ConvergenceWarning, InputError
from jbb.inference.evidence import on_host
from jbb.inference.group_rates import draw_rates
from jbb.inference.marginals import quantities
from jbb.inference.nuts import run_chains
from jbb.inference.posterior import posterior_of
from jbb.inference.traceable import log_likelihood
from jbb.limits import MOST_CHAINS, MOST_DRAWN, MOST_DRAWS
from jbb.models.base import Model, check_model
from jbb.numerics.arrays import Array
from jbb.priors.from_numpyro import to_numpyro
from jbb.runtime.kernels import map_threads


def _expanded(model: Model, data: Counts) -> tuple[Model, Counts]:
    """With a group for each unit of frequency, also in a prior that holds a value for each."""
    if (data.frequency == 1).all():
        return model, data
    return jax.tree.map(
        lambda x: np.repeat(x, data.frequency) if np.ndim(x) else x, model
    ), data.expanded()


def _is_taken(site: str) -> bool:
    """Whether the NumPyro program that is running has a site of this name already."""
    for handler in reversed(_PYRO_STACK):
        if isinstance(handler, handlers.scope):
            site = f"{handler.prefix}{handler.divider}{site}"
        elif isinstance(handler, handlers.trace):
            return site in handler.trace
    return False


def numpyro_model(model: Model, data: Counts) -> Callable[[], dict[str, Array]]:
    """The model as a NumPyro program of no arguments, which returns its parameters' values.

    It has a sample site for each free parameter and a factor, "counts", for the likelihood with
    the groups' rates integrated out. Call it inside a larger program to build on it. Needs float64.
    If the program has a site of one of these names already, as at a second use, all of them end in
    "_2", then in "_3", and so on.
    """
    check_model(model, "numpyro_model")
    model = model.for_estimates(Table.of(one_arm(data, "numpyro_model", batch=False)))
    if model.rates_per_group:
        model, data = _expanded(model, data)
    shape = data.trials.shape if model.rates_per_group else ()

    def program() -> dict[str, Array]:
        suffixes = ("" if use == 1 else f"_{use}" for use in count(1))
        sites = (*model.free, "counts")
        suffix = next(s for s in suffixes if not any(_is_taken(site + s) for site in sites))
        parameters = {
            name: numpyro.sample(
                name + suffix, to_numpyro(model.priors[name]).expand(shape).to_event(len(shape))
            )
            for name in model.free
        }
        numpyro.factor("counts" + suffix, log_likelihood(model, parameters, data))
        return parameters

    return program


def diagnose(draws: np.ndarray) -> tuple[Array, Array]:
    """ArviZ's rank-normalised, folded, split R-hat and bulk effective sample size, of
    (chains, draws, ...). It has no R-hat for one chain, so there the two halves are compared."""
    from arviz_stats.base import array_stats

    half = draws.shape[1] // 2
    chains = draws if len(draws) > 1 else np.concatenate([draws[:, :half], draws[:, -half:]])
    with np.errstate(invalid="ignore", divide="ignore"):  # chains that never moved
        return array_stats.rhat(chains, 0, 1)[()], array_stats.ess(draws, 0, 1)[()]


def _untied(scores: np.ndarray, seed: int) -> np.ndarray:
    """Log likelihoods by chain, draw and group, with ties broken in the ninth digit.

    A group's is the same in every draw if it has no trials, or shares no parameter with the others.
    That value is its exact leave-one-out score, but ArviZ refuses to fit a Pareto tail to ties.
    """
    size = 1e-9 * (1 + np.abs(scores[0, 0]))
    tied = np.ptp(scores, axis=(0, 1)) < size
    noise = np.random.default_rng([seed, 2]).uniform(-1, 1, (*scores.shape[:2], 1))
    return scores + noise * (tied * size) if tied.any() else scores


def _diagnostics(coordinates: dict[str, np.ndarray], diverging: np.ndarray) -> dict[str, Any]:
    checks = [diagnose(x) for x in coordinates.values()]
    return {
        "r_hat": float(np.max([r_hat for r_hat, _ in checks])),
        "effective_sample_size": float(np.min([size for _, size in checks])),
        "divergences": int(diverging.sum()),
    }


def _troubles(r_hat: float, effective_sample_size: float, divergences: int) -> list[str]:
    troubles = []
    if divergences:
        troubles.append(f"{divergences} draws diverged: raise target_accept, say to 0.999")
    if not r_hat <= 1.01:
        troubles.append(f"R-hat is {r_hat:.3f}, above 1.01: raise warmup and draws")
    if not effective_sample_size >= 400:
        troubles.append(f"there are only {effective_sample_size:.0f} effective draws: raise draws")
    return troubles


def sample(
    model: Model,
    data: Counts,
    seed: int = 0,
    *,
    draws: int = 1000,
    warmup: int = 250,
    chains: int = 4,
    target_accept: float | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Draws from the posterior by NUTS, as a tree that ArviZ reads.

    The groups are `posterior` (the parameters, what derives from them, each group's `group_rate`
    and, where there are any, `structural_zero`), `sample_stats`, `log_likelihood` (each group's
    rate integrated out) and `observed_data`. A row with a frequency becomes that many groups. The
    tree's `attrs` hold the worst `r_hat` and `effective_sample_size` and the `divergences`; bad
    ones give a `ConvergenceWarning`. Unless `target_accept` is given it is 0.9, and a bad run is
    first repeated at 0.99. The limits are 1,000 chains, and 1e7 steps of all chains together.
    """
    model, table = on_host(model, data, "sample", batch=False)
    model = model.for_estimates(table)
    if not model.free:
        raise InputError("every parameter is fixed, so there is nothing to sample; use fit")
    targets = (0.9, 0.99) if target_accept is None else (float(target_accept),)
    if not 0 < targets[0] < 1:
        raise InputError(f"target_accept must be between 0 and 1, not {target_accept}")
    draws, warmup = whole(draws, "draws", 4), whole(warmup, "warmup")
    chains, seed = whole(chains, "chains"), int(generator_of(seed).integers(2**63))
    if chains > MOST_CHAINS or chains * (warmup + draws) > MOST_DRAWS:
        raise InputError(
            f"chains={chains:,}, warmup={warmup:,} and draws={draws:,} are too many: the limits "
            f"are {MOST_CHAINS:,} chains and {MOST_DRAWS:,} for chains x (warmup + draws). Ask for "
            "fewer, or use fit, which needs no sampling."
        )
    pointwise = data.frequency.sum() * draws * chains <= MOST_DRAWN
    if pointwise:
        model, data = _expanded(model, data)
        table = Table.of(data)
    elif model.rates_per_group:
        raise InputError("that is over 1e8 draws of groups' rates; ask for fewer draws, or use fit")
    for target in targets:
        coordinates, statistics = run_chains(
            model, table, chains, warmup, draws, target, seed, progress
        )
        diagnostics = _diagnostics(coordinates, statistics["diverging"])
        if not (troubles := _troubles(**diagnostics)):
            break
    else:
        advice = "; ".join(troubles) + ". Or use fit, which needs no sampling."
        warnings.warn(advice, ConvergenceWarning, stacklevel=2)
    values = model.values_at(
        {name: x.reshape(chains, draws, -1) for name, x in coordinates.items()}
    )
    by_draw, by_group = ("chain", "draw"), ("chain", "draw", "group")
    posterior: dict[str, Any] = {
        name: (by_group, value.value) if model.rates_per_group else (by_draw, value.value[..., 0])
        for name, value in quantities(model, values).items()
        if np.ndim(value.value) == 3
    }
    tree = {
        "posterior": posterior,
        "sample_stats": {name: (by_draw, value) for name, value in statistics.items()},
        "observed_data": {name: ("group", getattr(data, name)) for name in ("successes", "trials")},
    }
    if not pointwise:
        tree["observed_data"]["frequency"] = ("group", data.frequency)
        warnings.warn(
            "the groups' rates and pointwise log likelihood are left out, being over 1e8 numbers; "
            "fit gives the rates, and compare the leave-one-out score",
            stacklevel=2,
        )
    elif model.rates_per_group:
        scores = np.broadcast_to(
            posterior_of(model, table).criteria().loo, posterior["rate"][1].shape
        )
        tree["log_likelihood"] = {"successes": (by_group, _untied(scores, seed))}
        posterior["group_rate"] = posterior["rate"]
    else:
        scores, rates, structural = _given_parameters(model, values, table, seed)
        tree["log_likelihood"] = {"successes": (by_group, _untied(scores, seed))}
        posterior["group_rate"] = (by_group, rates)
        if "zero_share" in model.priors:
            posterior["structural_zero"] = (by_group, structural)
    labels = (
        data.labels
        if len(set(data.labels)) == len(data.labels)
        else np.arange(1, len(data.labels) + 1)
    )
    axes = {"chain": np.arange(chains), "draw": np.arange(draws), "group": labels.tolist()}
    datasets = {name: xr.Dataset(variables) for name, variables in tree.items()}
    datasets = {
        n: d.assign_coords({a: axes[a] for a in axes if a in d.dims}) for n, d in datasets.items()
    }
    return xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs=diagnostics | {"model": repr(model)}), **datasets}
    )


def _given_parameters(model: Model, values: dict, table: Table, seed: int) -> list[np.ndarray]:
    """For each draw and group: the log likelihood, a rate, and whether it is a structural zero."""
    distinct, place = table.distinct()
    groups = Groups.of(distinct.successes[0], distinct.failures[0])
    chains = max(len(value.value) for value in values.values() if np.ndim(value.value))

    def chain(index: int) -> tuple[np.ndarray, ...]:
        own = jax.tree.map(lambda x: x[index] if np.ndim(x) else x, values)
        scores = model.likelihood(own)(groups)
        rates = jax.tree.map(
            lambda x: np.broadcast_to(x, scores.shape)[:, place], model.group_rates(own, groups)
        )
        return scores[:, place], *draw_rates(rates, np.random.default_rng([seed, index, 1]))

    return [np.stack(each) for each in zip(*map_threads(chain, range(chains)), strict=True)]
