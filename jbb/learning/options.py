"""A batch's priors and shares: checked, and in the forms that arguments and options read."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jbb.errors import InputError
from jbb.models.base import Model
from jbb.models.standard import ONE_RATE_OR_MANY
from jbb.priors.base import format_number
from jbb.priors.batch_mixture import KEY


def priors_by_name(models: Mapping[str, Model]) -> dict[str, str]:
    """As `priors=` takes them. Where models differ on a parameter, each is under its label."""
    texts: dict[str, str] = {}
    for label, model in models.items():
        for name, prior in model.priors.items():
            if texts.setdefault(name, repr(prior)) != repr(prior):
                texts[f"{label}.{name}"] = repr(prior)
    return texts


def check_unordered(models: Mapping[str, Model]) -> None:
    """A long table's groups have no order, by which a prior could tell them apart."""
    for label, model in models.items():
        if model.rates_per_group and any(map(np.ndim, jax.tree.leaves(model))):
            raise InputError(f"{label} has a prior for each group, which a long table cannot match")


def rounded_shares(shares: np.ndarray) -> np.ndarray:
    """To the digits that are printed."""
    return np.array([float(format_number(share, 6)) for share in shares])


def checked_shares(
    labels: Sequence[str], shares: Mapping[str, float] | Sequence[float] | None
) -> np.ndarray | None:
    """A user's shares in the models' order. They count in proportion, whatever their sum."""
    if shares is None:
        return None
    advice = f"shares must be numbers from 0 up, one for each of {', '.join(labels)}"
    try:
        if hasattr(shares, "keys"):
            if set(named := dict(shares)) != set(labels):  # type: ignore[arg-type]
                raise ValueError
            shares = [named[label] for label in labels]
        numbers = np.array(shares, float)
    except TypeError, ValueError:
        raise InputError(advice) from None
    if numbers.shape != (len(labels),) or not (numbers.min() >= 0 and 0 < numbers.sum() < np.inf):
        raise InputError(advice)
    return numbers if abs(numbers.sum() - 1) < 1e-5 else numbers / numbers.sum()


def as_options(priors: Mapping[str, str], shares: Mapping[str, float]) -> str:
    """What to give a command to use these priors and shares as they are."""
    same = priors.get("rate") == priors.get("mean")
    words = [f'--prior "{n}={prior}"' for n, prior in priors.items() if not (same and n == "mean")]
    if len(shares) > 1:
        if list(shares) != list(ONE_RATE_OR_MANY) and KEY not in priors:
            words.insert(0, f"--models {','.join(shares)}")
        words.append(
            "--shares " + ",".join(f"{n}={format_number(s, 12)}" for n, s in shares.items())
        )
    return " ".join(words)
