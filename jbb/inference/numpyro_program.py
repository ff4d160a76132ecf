"""A model as a NumPyro program."""

from collections.abc import Callable
from itertools import count

import numpyro
from numpyro import handlers
from numpyro.primitives import _PYRO_STACK

from jbb.data.counts import Counts, one_arm
from jbb.inference.problem import expanded
from jbb.inference.traceable import log_likelihood
from jbb.models.base import Model, check_model
from jbb.models.regression import COEFFICIENTS
from jbb.numerics.arrays import Array
from jbb.priors.from_numpyro import to_numpyro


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
    model = model.bound(one_arm(data, "numpyro_model", batch=False))
    model = model.for_estimates(model.table_of(data))
    shapes = model.parameter_shapes
    if model.rates_per_group:
        model, data = expanded(model, data)
        shapes = dict.fromkeys(shapes, data.trials.shape)

    def program() -> dict[str, Array]:
        suffixes = ("" if use == 1 else f"_{use}" for use in count(1))
        sites = (*model.free, "counts")
        suffix = next(s for s in suffixes if not any(_is_taken(site + s) for site in sites))
        parameters = {
            name: numpyro.sample(
                name + suffix, to_numpyro(model.priors[name]).expand(shapes[name]).to_event()
            )
            for name in model.free
        }
        total = log_likelihood(model, parameters, data)
        if model.design and COEFFICIENTS in parameters:  # a term's have a joint prior
            own = parameters[COEFFICIENTS]
            total += model.log_prob(COEFFICIENTS, own) - model.coefficients.log_prob(own).sum()
        numpyro.factor("counts" + suffix, total)
        return parameters

    return program
