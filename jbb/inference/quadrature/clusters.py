"""Data sets that are alike enough to share their nodes, and the few that place those nodes."""

from typing import NamedTuple

import numpy as np

_HALF_WIDTH = 5.0  # of a window's core, in standard deviations


class Locations(NamedTuple):
    """What `Hints.location` gives."""

    centre: np.ndarray
    sd: np.ndarray

    def take(self, members: np.ndarray) -> Locations:
        return Locations(self.centre[members], self.sd[members])

    @property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self.centre - _HALF_WIDTH * self.sd, self.centre + _HALF_WIDTH * self.sd

    @property
    def widening(self) -> float:
        """The nodes that all of them need together, over those that one needs."""
        lower, upper = self.ends
        return float((upper.max() - lower.min()) / (2 * _HALF_WIDTH * self.sd.min()))


def clusters(locations: Locations, overhead: float, most: int) -> list[np.ndarray]:
    """The positions in each cluster, largest first. One is halved while that saves work, where
    placing its nodes costs as much as `overhead` data sets do, or while it has over `most`."""

    def work(members: np.ndarray) -> float:
        return locations.take(members).widening * (len(members) + overhead)

    found, pending = [], [np.arange(len(locations.sd))]
    while pending:
        members = pending.pop()
        centre, sd = locations.take(members)
        cuts = [centre < (centre.min() + centre.max()) / 2, centre < np.median(centre)]
        cuts += [sd < np.sqrt(sd.min() * sd.max()), sd < np.median(sd)]
        halves = [(members[cut], members[~cut]) for cut in cuts if cut.any()]
        best = min(halves, key=lambda both: sum(map(work, both)), default=None)
        if best and sum(map(work, best)) < work(members):
            pending += best
        elif len(members) > most:
            pending += best or np.array_split(members, 2)
        else:
            found.append(members)
    return sorted(found, key=len, reverse=True)


def scouts(features: list[np.ndarray], spaced: int) -> np.ndarray:
    """The positions of each feature's least and greatest, and of so many others."""
    extremes = [find(feature) for feature in features for find in (np.argmin, np.argmax)]
    return np.unique([*extremes, *np.linspace(0, len(features[0]) - 1, spaced).astype(int)])
