"""From what a user gives as a prior (jbb's, NumPyro's, a number or text) to a checked `Prior`."""

import inspect
import numbers
import re
import sys
from typing import Any

import jax
import numpy as np

from jbb.errors import InputError
from jbb.numerics.arrays import is_traced
from jbb.priors.base import Fixed, Prior
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import FAMILIES, Beta
from jbb.priors.from_numpyro import NumPyroPrior, from_numpyro
from jbb.priors.supports import UNIT, Support


def parse_prior(text: str) -> Prior:
    """Read "Beta(1, 1)", "Gamma(shape=2, rate=0.5)", "BetaMixture([3, 1], [9, 1], [20, 1])" or
    "0.3". Nothing is evaluated."""

    def number(word: str) -> float:
        try:
            return float(word)
        except ValueError:
            raise InputError(f"prior {text!r}: {word.strip()!r} is not a number") from None

    def numbers(word: str) -> list[float]:
        return [
            number(item) for item in word.strip().removeprefix("[").removesuffix("]").split(",")
        ]

    call = re.fullmatch(r"\s*([A-Za-z_ -]+?)\s*\((.*)\)\s*", text)
    if call is None:
        if re.match(r"\s*[A-Za-z]", text):
            raise InputError(f"prior {text!r}: write a family and its numbers, as in Beta(1, 1)")
        return Fixed(number(text))
    families = FAMILIES | {"BetaMixture": BetaMixture}
    by_lower_name = {name.lower(): family for name, family in families.items()}
    family = by_lower_name.get(re.sub(r"[_ -]", "", call[1]).lower())
    if family is None:
        raise InputError(f"prior {text!r}: the families are {', '.join(families)}")
    fields = list(inspect.signature(family).parameters)
    # Commas inside square brackets belong to a list.
    arguments = re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", call[2])
    words = [word.rpartition("=") for word in arguments if word.strip()]
    names = [name.strip() or field for (name, _, _), field in zip(words, fields, strict=False)]
    if len(words) != len(fields) or set(names) != set(fields):
        raise InputError(f"prior {text!r}: write {family.__name__}({', '.join(fields)})")
    read = numbers if family is BetaMixture else number
    return family(**{name: read(word[2]) for name, word in zip(names, words, strict=True)})


def as_prior(given: Any, name: str, support: Support, *, per_group: bool = False) -> Prior:
    """The prior for parameter `name`, which ranges over `support`."""
    numpyro = sys.modules.get("numpyro.distributions")
    if isinstance(given, Prior):
        prior = given
    elif hasattr(given, "prior"):  # a posterior that is a Beta, or a mixture of them
        prior = given.prior
    elif isinstance(given, str):
        prior = parse_prior(given)
    elif numpyro and isinstance(given, numpyro.Distribution):
        prior = from_numpyro(given, name, support)
    elif isinstance(given, numbers.Real | np.ndarray | jax.Array | list | tuple):
        prior = Fixed(given)
    else:
        raise InputError(
            f"prior on {name}: give one of jbb's priors, a NumPyro distribution or a number, "
            f"not {given!r}"
        )
    if isinstance(prior, BetaMixture) and len(prior.components) == 1:
        prior = Beta(prior.alpha[0], prior.beta[0])
    most_axes = 1 if per_group and isinstance(prior, Beta | Fixed) else 0
    if any(np.ndim(leaf) > most_axes for leaf in jax.tree.leaves(prior)) and not isinstance(
        prior, NumPyroPrior
    ):
        raise InputError(f"prior on {name}: {prior} must hold single numbers, not arrays")
    _check_support(prior, name, support)
    return prior


def _check_support(prior: Prior, name: str, support: Support) -> None:
    if isinstance(prior, Fixed):
        if not is_traced(prior) and not np.all(support.contains(prior.value)):
            raise InputError(f"{name} is {support}, so it cannot be fixed at {prior}")
        return
    own = prior.support
    if own.kind in ("interval", "above"):
        fits = is_traced(own.lower, own.upper) or (
            support.contains(own.lower) and support.contains(own.upper)
        )
    else:
        fits = own[:2] == support[:2] or (own is UNIT and isinstance(prior, NumPyroPrior))
    if not fits:
        example = {"unit": "Beta(1, 1)", "positive": "HalfNormal(1)", "real": "Normal(0, 1)"}
        raise InputError(
            f"prior on {name}: {prior} has the wrong support: it is {own}, while {name} is "
            f"{support}. Try {example[support.kind]}."
        )
