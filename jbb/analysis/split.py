"""Whether the arms of an experiment are as large as its design makes them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.text.contrast import MISMATCH, on_split


class Split(NamedTuple):
    """Pearson's test for a sample ratio mismatch."""

    p_value: float
    finding: str

    @property
    def fits(self) -> bool:
        return self.p_value >= MISMATCH

    @classmethod
    def of(cls, data: Counts, planned: str | Mapping[str, float]) -> Split:
        arms, shares = data.by_arm(), _shares(data, planned)
        sizes = np.array([1.0 * arm.trials @ arm.frequency for arm in arms.values()])
        if not sizes.any():
            raise InputError("there are no trials, so no split to check")
        expected = shares * sizes.sum()
        p_value = float(chdtrc(len(sizes) - 1, ((sizes - expected) ** 2 / expected).sum()))
        return cls(p_value, on_split([*arms], sizes, shares, p_value, data.nouns))


def _shares(data: Counts, planned: str | Mapping[str, float]) -> np.ndarray:
    names = data.arm_names
    if isinstance(planned, str) and "=" in planned:
        planned = dict(part.rpartition("=")[::2] for part in planned.split(","))  # type: ignore[misc]
    given: list = str(planned).split(":")
    if isinstance(planned, Mapping):
        named = {data.find_arm(str(name).strip()): share for name, share in planned.items()}
        given = [named.get(name, 0) for name in names]
    try:
        shares = np.array(given, float)
    except ValueError:
        shares = np.zeros(0)
    if len(shares) != len(names) or not ((shares > 0) & (shares < np.inf)).all():
        raise InputError(
            f"a split has a share above 0 for each of the {len(names)} arms, as in 50:50 in their "
            f"order or {names[0]}=90,{names[1]}=10; not {planned!r}"
        )
    return shares / shares.sum()
