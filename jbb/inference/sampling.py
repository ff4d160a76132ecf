"""NUTS's draws as a tree that ArviZ reads."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from jbb.data.counts import Counts
from jbb.data.tables import select
from jbb.inference.nuts import NUTS, Chains
from jbb.inference.posterior import solve
from jbb.inference.problem import Problem, expanded
from jbb.limits import MOST_DRAWN
from jbb.models.base import Model
from jbb.runtime.threads import map_threads


def _untied(scores: np.ndarray, seed: int) -> np.ndarray:
    """Log likelihoods by chain, draw and group, with ties broken in the ninth digit.

    A group's is the same in every draw if it has no trials, or shares no parameter with the others.
    That value is its exact leave-one-out score, but ArviZ refuses to fit a Pareto tail to ties.
    """
    size = 1e-9 * (1 + np.abs(scores[0, 0]))
    tied = np.ptp(scores, axis=(0, 1)) < size
    noise = np.random.default_rng([seed, 2]).uniform(-1, 1, (*scores.shape[:2], 1))
    return scores + noise * (tied * size) if tied.any() else scores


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
    tree's `attrs` hold the worst `r_hat` and `effective_sample_size` and the `divergences`, and
    `converged`; bad ones give a `ConvergenceWarning`. Unless `target_accept` is given it is 0.9,
    and a bad run is first repeated at 0.99, and if it still diverges at 0.999. The limits are
    1,000 chains, and 1e7 steps in all.
    """
    model = Problem.of(model, data, "sample", batch=False).for_estimates().model
    engine = NUTS(seed, draws, warmup, chains, target_accept, progress)
    pointwise = data.frequency.sum() * engine.draws * engine.chains <= MOST_DRAWN
    if pointwise or model.rates_per_group:
        model, data = expanded(model, data)
    problem = Problem(model := model.bound(data), model.table_of(data))
    run = engine.sample(problem.one_group_each() if model.rates_per_group else problem)
    by_draw, by_group = ("chain", "draw"), ("chain", "draw", "group")
    posterior: dict[str, Any] = {}
    for name, value in (run.values | model.derived(run.values)).items():
        own = [f"{name}_dim_{axis}" for axis in range(len(model.parameter_shapes.get(name, ())))]
        if np.ndim(value.value) == len(own) + 2:
            x = run.by_chain(value.value)
            posterior[name] = (
                (by_group, x) if model.rates_per_group else ((*own, *by_draw), x[..., 0])
            )
    counts = {name: c for name, c in data.by_group().items() if name not in ("raw", "informative")}
    tree = {
        "posterior": posterior,
        "sample_stats": {name: (by_draw, value) for name, value in run.statistics.items()},
        "observed_data": {name: ("group", column) for name, column in counts.items()},
    }
    if not pointwise:
        warnings.warn(
            "the groups' rates and pointwise log likelihood are left out, being over 1e8 numbers; "
            "fit gives the rates, and compare the leave-one-out score",
            stacklevel=2,
        )
    else:
        if model.rates_per_group:
            rates = posterior["rate"][1]
            scores = solve(problem).criteria.loo + 0 * rates
        else:
            scores, rates, zeros = map(run.by_chain, _given_parameters(problem, run, engine.seed))
            posterior |= {"structural_zero": (by_group, zeros)} if model.structural_zeros else {}
        tree["log_likelihood"] = {"successes": (by_group, _untied(scores, engine.seed))}
        posterior[f"group_{model.group_quantity}"] = (by_group, rates)
    labels = (
        data.labels if len({*data.labels}) == len(data.labels) else 1 + np.arange(len(data.labels))
    )
    axes = {"chain": range(engine.chains), "draw": range(engine.draws), "group": labels.tolist()}
    nodes = {name: xr.Dataset(variables) for name, variables in tree.items()}
    nodes = {
        name: node.assign_coords({a: axes[a] for a in axes if a in node.dims}).transpose(
            *by_draw, ..., missing_dims="ignore"
        )
        for name, node in nodes.items()
    }
    attrs = run.diagnostics | {"converged": int(not run.troubles), "model": repr(model)}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **nodes})


def _given_parameters(problem: Problem, run: Chains, seed: int) -> list[np.ndarray]:
    """For each draw and group: the log likelihood, a rate, and whether it is a structural zero."""
    model, (distinct, place) = problem.informed, problem.table.distinct()
    groups = model.prepare_groups(distinct.take(0))
    step = max(2**16 // len(place), 1)

    def block(first: int) -> tuple[np.ndarray, ...]:
        values = model.values_at({n: x[first : first + step] for n, x in run.coordinates.items()})
        scores = model.likelihood(values)(groups)[:, place]
        generator = np.random.default_rng([seed, first, 1])
        return scores, *model.drawn_rates(values, select(groups, place), generator, scores.shape)

    blocks = map_threads(block, range(0, len(run.weights), step))
    return [np.concatenate(each) for each in zip(*blocks, strict=True)]
