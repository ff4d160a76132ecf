"""How many nodes each axis gets, outermost first, by the number of axes."""

from typing import NamedTuple

from jbb.data.tallies import Basis

Sizes = dict[int, tuple[int, ...]]

# Where the first sizes fall short they grow, up to these limits.
MOST_NODES, MOST_ON_AN_AXIS = 2**23, 4096
COARSE: Sizes = {0: (), 1: (128,), 2: (48, 40), 3: (48, 48, 32), 4: (24,) * 4, 5: (24,) * 5}
# Quantiles need several nodes to a standard deviation, where an integral needs one or two.
FINE: Sizes = COARSE | {1: (256,), 2: (72, 112), 3: (56, 96, 48)}
# For an axis along which the posterior is all but normal: for an integral, and for quantiles.
AROUND_A_PEAK = (20, 48)
# The scouts of a cluster start with few, since each node is work for all its members.
SHARED: Sizes = COARSE | {1: (96,), 2: (40, 30), 3: (40, 30, 32)}
# Traced code cannot add nodes.
TRACED: Sizes = COARSE | {1: (256,), 2: (96, 96), 3: (64, 96, 48)}
# A costly likelihood is interpolated along the inner axis, where nodes are therefore cheap.
COSTLY: Sizes = {0: (), 1: (72,), 2: (48, 112), 3: (48, 80, 40)}


class Route(NamedTuple):
    """A kernel for batches. Each is tried on the data sets that those before it have left."""

    sizes: tuple[tuple[int, ...], ...]  # for each number of dimensions that it serves
    lanes: int  # data sets in a block
    width: int  # the most groups
    shared: Basis | None = None  # if nodes are shared, the counts that stand for all others
    events: tuple[float, float] = (0, 1e3)  # of the rarer outcome a group, where nodes are fixed
    adapt: bool = False

    def sizes_for(self, axes: int) -> tuple[int, ...]:
        return next((sizes for sizes in self.sizes if len(sizes) == axes), ())

    def is_worth(self, takers: int, fewest: float) -> bool:
        """Shared nodes need more takers, since each kind of data set fills a block of its own."""
        return takers >= max(0 if self.adapt else fewest * (4 if self.shared else 1), 1)


BASES = (Basis(63, 16), Basis(255, 24))
ROUTES = (
    # Similar small data sets share their nodes, and the likelihood is a matrix product.
    Route(((32, 28),), lanes=128, width=8, shared=BASES[0]),
    Route(((48, 40),), lanes=32, width=8, shared=BASES[0]),
    Route(((36, 28),), lanes=32, width=32, shared=BASES[1]),
    Route(((80, 36),), lanes=32, width=128, shared=BASES[1]),
    # Each larger one gets the nodes that its model guesses.
    Route(((34, 22),), lanes=8, width=8),
    Route(((44, 28),), lanes=8, width=32),
    Route(((64, 28),), lanes=8, width=32, events=(1e3, 1e6)),
    # For the rest, the nodes adapt.
    Route(((96,), (56, 40), (40, 32, 40)), lanes=8, width=128, adapt=True),
)


def traced_routes(data_sets: int, width: int) -> list[Route]:
    """The fast ones for traced code, which must compile every route that it might need."""
    shared = [ROUTES[1 if width <= ROUTES[1].width else 3]] * (data_sets >= 512)
    own = [ROUTES[5]._replace(width=min(width, 128), events=(0, 1e6))] * (data_sets >= 64)
    return shared + own
