"""Counts drawn from a model."""

from typing import Any

import numpy as np

from jbb.arguments import generator_of
from jbb.data.counts import Counts
from jbb.data.tables import Table
from jbb.models.base import Model, Values, check_model
from jbb.priors.supports import Value


def drawn_rates(
    model: Model,
    values: Values,
    table: Table,
    shape: tuple[int, ...],
    generator: np.random.Generator,
) -> np.ndarray:
    """The groups' rates at these values; both broadcast to `shape`."""
    return model.drawn_rates(values, model.prepare_groups(table), generator, shape)[0]


def by_draw(model: Model, values: Values, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """From values that broadcast against groups, to arrays of this shape and then their own."""
    arrays = {}
    for name, value in values.items():
        own, x = model.parameter_shapes.get(name, ()), np.asarray(value.value)
        x = np.moveaxis(x[..., 0], range(len(own)), range(-len(own), 0)) if x.ndim > len(own) else x
        arrays[name] = np.broadcast_to(x, shape + own).copy()[()]
    return arrays


def simulate_at(
    model: Model,
    values: Values,
    trials: np.ndarray,
    generator: np.random.Generator,
    rows: Any = slice(None),
) -> Counts:
    """New groups at these parameter values, which broadcast against `trials`. Under a design, they
    have the covariates of its groups at the positions `rows`."""
    columns = (model.design.row[rows],) if model.design else ()
    empty = Table(*np.zeros((3, np.size(columns) or 1)), columns)  # type: ignore[call-arg]
    rates = drawn_rates(model, values, empty, trials.shape, generator)
    data = Counts(generator.binomial(trials, rates.clip(0, 1)), trials)
    shared = {} if model.rates_per_group else values
    shared = {**shared, **model.derived(values)} if model.design else shared
    data.truth = by_draw(model, shared, data.batch_shape) | {"rates": rates}
    return data


def simulate(model: Model, trials: Any, seed: int = 0, *, covariates: Any = None) -> Counts:
    """Counts drawn from a model's prior: first its parameters, then the groups.

    Leading axes of `trials` are a batch, and each data set draws its own parameters. The result's
    `truth` holds those, and the groups' "rates". To simulate at given values, fix them.
    A regression needs the `covariates`.

    >>> import jbb
    >>> data = jbb.simulate(jbb.Hierarchical(mean=0.3, spread=0.5), trials=[[20] * 6] * 1000)
    >>> data.batch_shape
    (1000,)
    """
    check_model(model, "simulate").check_data(design := Counts(0, trials, covariates=covariates))
    model, trials, generator = model.bound(design), design.trials, generator_of(seed)
    shape = trials.shape if model.rates_per_group else (*trials.shape[:-1], 1)
    # Vague priors underflow to exactly 0, where the likelihood's ratios are undefined.
    values = {
        name: Value.of(np.where((np.abs(drawn) < 1e-150) & (name in model.free), 1e-150, drawn))
        for name, drawn in model.draw_prior(generator, shape).items()
    }
    data = simulate_at(model, values, trials, generator)
    data.covariates = design.covariates
    return data
