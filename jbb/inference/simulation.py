"""Counts drawn from a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jbb.arguments import generator_of
from jbb.data.counts import Counts
from jbb.data.tables import Groups
from jbb.inference.group_rates import draw_rates
from jbb.models.base import Model, check_model
from jbb.priors.supports import Value


def simulate_at(
    model: Model, values: Mapping[str, Value], trials: np.ndarray, generator: np.random.Generator
) -> Counts:
    """New groups at these parameter values, which broadcast against `trials`."""
    none = np.zeros(trials.shape)
    given = model.group_rates(values, Groups(none, none, none))
    rates = draw_rates(given._replace(mean=given.mean + none), generator)[0]
    data = Counts(generator.binomial(trials, rates.clip(0, 1)), trials)
    parameters = {} if model.rates_per_group else values
    data.truth = {name: value.value[..., 0][()] for name, value in parameters.items()} | {
        "rates": rates
    }
    return data


def simulate(model: Model, trials: Any, seed: int = 0) -> Counts:
    """Counts drawn from a model's prior: first its parameters, then the groups.

    Leading axes of `trials` are a batch, and each data set draws its own parameters. The result's
    `truth` holds those, and the groups' "rates". To simulate at given values, fix them.

    >>> import jbb
    >>> data = jbb.simulate(jbb.Hierarchical(mean=0.3, spread=0.5), trials=[[20] * 6] * 1000)
    >>> data.batch_shape
    (1000,)
    """
    trials = Counts(0, trials).trials
    check_model(model, "simulate").check_groups(trials.shape[-1])
    generator = generator_of(seed)
    shape = trials.shape if model.rates_per_group else (*trials.shape[:-1], 1)
    # Vague priors underflow to exactly 0, where the likelihood's ratios are undefined.
    values = {
        name: Value.of(np.where((np.abs(drawn) < 1e-150) & (name in model.free), 1e-150, drawn))
        for name, prior in model.priors.items()
        for drawn in [prior.sample(generator, shape)]
    }
    return simulate_at(model, values, trials, generator)
