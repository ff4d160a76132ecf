"""NumPyro's NUTS as an engine, in compiled pieces that serve any data of the same shape."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
lazy from arviz_stats.base import array_stats

from jbb.arguments import generator_of, whole
from jbb.errors import ConvergenceWarning, InputError
from jbb.inference.accuracy import Evidence
from jbb.inference.draws import Draws
from jbb.inference.points import Blocks, Engine
from jbb.inference.problem import Problem
from jbb.inference.transport import Standardise, Transport
from jbb.limits import MOST_CHAINS, MOST_DRAWN, MOST_DRAWS
from jbb.numerics.arrays import Array
from jbb.runtime.kernels import Kernel
from jbb.runtime.progress import progress_bar
from jbb.runtime.threads import map_threads

_STEPS_A_CALL = 250
_STATISTICS = {
    "diverging": "diverging",
    "acceptance_rate": "accept_prob",
    "energy": "energy",
    "n_steps": "num_steps",
}


def _potential(problem: Problem, transport: Transport | Standardise) -> Callable:
    problem.rows  # noqa: B018  (prepared once, outside the sampler's loops)

    def potential(z: Array) -> Array:
        point, log_jacobian = transport.apply(z)
        return -(problem.log_density(point).sum() + log_jacobian.sum())

    return potential


def _advance(
    state: Any, fresh: Array, key: Array, target: Array, arguments: tuple, *, size: int, warmup: int
) -> Any:
    """Start a chain if it is `fresh`, then take a call's worth of steps."""
    start, step = hmc(_potential(*arguments), algo="NUTS")
    place, key = jax.random.split(key)
    new = start(
        jax.random.uniform(place, (size,), minval=-1.5, maxval=1.5),
        warmup,
        step_size=0.5,
        dense_mass=size <= 12,
        target_accept_prob=target,
        trajectory_length=None,
        rng_key=key,
    )
    if state is None:
        return new

    def one(state: Any, _: None) -> tuple[Any, Any]:
        state = step(state)
        statistics = {name: getattr(state, field) for name, field in _STATISTICS.items()}
        statistics |= {"lp": -state.potential_energy, "step_size": state.adapt_state.step_size}
        return state, (arguments[1].apply(state.z)[0], statistics)

    return jax.lax.scan(
        one, jax.tree.map(partial(jnp.where, fresh), new, state), length=_STEPS_A_CALL
    )


_steps = Kernel(_advance)


def diagnose(draws: np.ndarray) -> tuple[Array, Array]:
    """ArviZ's rank-normalised, folded, split R-hat and bulk effective sample size, of
    (chains, draws, ...). It has no R-hat for one chain, so there the two halves are compared."""
    half = draws.shape[1] // 2
    chains = draws if len(draws) > 1 else np.concatenate([draws[:, :half], draws[:, -half:]])
    with np.errstate(invalid="ignore", divide="ignore"):  # chains that never moved
        return array_stats.rhat(chains, 0, 1)[()], array_stats.ess(draws, 0, 1)[()]


@dataclass(frozen=True, eq=False)
class Chains(Draws):
    """Draws of equal weight, a chain at a time. They give no evidence.

    Attributes:
        statistics: The sampler's, each (chains, draws).
    """

    statistics: dict[str, np.ndarray]

    def by_chain(self, array: np.ndarray) -> np.ndarray:
        """With its last axis but one as (chains, draws)."""
        return array.reshape(*array.shape[:-2], *self.statistics["lp"].shape, -1)

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        r_hat, size = diagnose(self.by_chain(np.hstack([*self.coordinates.values()])))
        worst = {"r_hat": float(np.max(r_hat)), "effective_sample_size": float(np.min(size))}
        return worst | {"divergences": int(self.statistics["diverging"].sum())}

    @property
    def troubles(self) -> list[str]:
        r_hat, size, divergences = self.diagnostics.values()
        troubles = []
        if divergences:
            troubles.append(f"{divergences} draws diverged: raise target_accept towards 1")
        if not r_hat <= 1.01:
            troubles.append(f"R-hat is {r_hat:.3f}, above 1.01: raise warmup and draws")
        if not size >= 400:
            troubles.append(f"there are only {size:.0f} effective draws: raise draws")
        return troubles


class NUTS(Engine):
    """The arguments are those of `jbb.sample`. A problem's data sets are sampled together."""

    def __init__(
        self,
        seed: Any = 0,
        draws: int = 1000,
        warmup: int = 250,
        chains: int = 4,
        target_accept: float | None = None,
        progress: bool = True,
    ) -> None:
        self.targets = (0.9, 0.99, 0.999) if target_accept is None else (float(target_accept),)
        if not 0 < self.targets[0] < 1:
            raise InputError(f"target_accept must be between 0 and 1, not {target_accept}")
        self.draws, self.warmup = draws, warmup = whole(draws, "draws", 4), whole(warmup, "warmup")
        self.chains = chains = whole(chains, "chains")
        self.seed, self.progress = int(generator_of(seed).integers(2**63)), progress
        if chains > MOST_CHAINS or chains * (warmup + draws) > MOST_DRAWS:
            raise InputError(
                f"chains={chains:,}, warmup={warmup:,} and draws={draws:,} are too many: the "
                f"limits are {MOST_CHAINS:,} chains and {MOST_DRAWS:,} for chains x (warmup + "
                "draws). Ask for fewer, or use fit."
            )

    def points(self, problem: Problem, *, fine: bool) -> list[Blocks]:
        return [iter([(np.arange(problem.size), self.sample(problem))])]

    def sample(self, problem: Problem) -> Chains:
        if not problem.dimension:
            raise InputError("every parameter is fixed, so there is nothing to sample; use fit")
        if problem.size * self.chains * self.draws > MOST_DRAWN:
            raise InputError("that is over 1e8 draws of groups' rates; ask for fewer, or use fit")
        compact = problem.with_model(problem.model.pinned()).compact()
        transport = (Transport if problem.size == 1 else Standardise).of(compact)
        unknown = np.full(problem.size, np.nan)
        for target in self.targets:
            points, statistics = self._run(compact, transport, target)
            columns = points.reshape(-1, *points.shape[2:]).swapaxes(0, 1)
            coordinates = dict(zip(problem.model.free_scalars, columns, strict=True))
            weights = np.full(columns.shape[1:], 1 / columns.shape[1])
            chains = Chains(problem, coordinates, weights, None, None, statistics)  # type: ignore[arg-type]
            # The last target is slow, and cures only divergences.
            if not (chains.troubles if target < 0.99 else chains.diagnostics["divergences"]):
                break
        if chains.troubles:
            warnings.warn("; ".join(chains.troubles) + ". Or use fit.", ConvergenceWarning, 3)
        converged = np.full(problem.size, not chains.troubles)
        return replace(chains, evidence=Evidence(unknown, unknown, converged))

    def _run(self, problem: Problem, transport: Transport | Standardise, target: float) -> Any:
        """The points (chains, draws, dimension, data sets), and the statistics."""
        calls = -(-(self.warmup + self.draws) // _STEPS_A_CALL)
        static: dict[str, Any] = {"size": problem.size * problem.dimension, "warmup": self.warmup}
        skipped, first = divmod(self.warmup, _STEPS_A_CALL)
        keys = np.random.default_rng(self.seed).integers(
            2**32, size=(self.chains, 2), dtype=np.uint32
        )
        with jax.enable_x64():
            arguments = jax.device_put((problem, transport))
            shapes = jax.eval_shape(
                partial(_advance, None, True, **static), keys[0], target, arguments
            )
            blank = jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), shapes)

        def chain(key: np.ndarray) -> Any:
            state, pieces = blank, []
            for call in range(calls):
                state, piece = _steps(state, call == 0, key, target, arguments, **static)
                if call >= skipped:
                    pieces.append(piece)
                advance(1)
            return jax.tree.map(lambda *p: np.concatenate(p)[first : first + self.draws], *pieces)

        with progress_bar("Sampling", self.chains * calls, shown=self.progress) as advance:
            return jax.tree.map(lambda *each: np.stack(each), *map_threads(chain, keys))
