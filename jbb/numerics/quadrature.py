"""Nested quadrature in log space, for a batch of integrands of any dimension.

Each axis gets a window of its own at every node of the axes outside it, which is what a funnel or
a curved ridge needs. Arrays gain their axes at the front: with a batch of B, the outer nodes have
shape (M0, B), the next (M1, M0, B), and so on, so that they broadcast against each other.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbb.numerics import rule, special
from jbb.numerics.arrays import Array, in_jax, materialised, xp
from jbb.numerics.rule import FLOOR, Window

MOST_PASSES = 16
_SEARCHES, _REMOTE = 3, 28.0  # passes, and a deficit in log mass; see `_without_remote_errors`
_FAINTEST = -200.0  # of a log weight; products with denormal numbers are very slow


class ErrorChecks(IntEnum):
    """How much is done to find an error; each level includes the ones before."""

    SPECTRUM = 0  # enough where the innermost integrand has no features outside its core
    LOCAL = 1  # enough where the guess is known to resolve its peak
    ALL = 2


class Axis(NamedTuple):
    """One variable of integration. Both functions take nodes, outermost axis first."""

    guess: Callable[[tuple[Array, ...]], Window]  # of the axes outside this one
    log_factor: Callable[[tuple[Array, ...]], Array]  # of those and this one
    shared: bool = False  # on NumPy: whether the batch has one window, which adapts to all of it
    is_located: bool = False  # on NumPy: whether the guesses follow a mode that was searched for


class Integral(NamedTuple):
    """A log integral; the tuples have an entry for each axis, outermost first."""

    log_value: Array
    log_errors: tuple[Array, ...] = ()  # relative to the integral
    nodes: tuple[Array, ...] = ()
    steps: tuple[Array, ...] = ()
    log_shares: tuple[Array, ...] = ()  # each node's part of the integral along its own axis

    def mean(self, term: Array) -> Array:
        """Of a number, or of an array on the nodes of some outermost axes."""
        depth = np.ndim(term) - 1
        if depth < 1:
            return term + xp.zeros_like(self.log_value)
        masses = special.exp(sum(self.log_shares[:depth]))
        flat = (-1, masses.shape[-1])
        if term.shape[-1] == 1:  # at nodes that the batch shares, this is a matrix product
            return xp.broadcast_to(term, (*masses.shape[:-1], 1)).ravel() @ masses.reshape(flat)
        return rule.total((masses * term).reshape(flat))

    def reweighted(self, log_factor: Array) -> tuple[Array, Array]:
        """The log mean of a factor at the innermost nodes, and that mean's relative error."""
        error: Array = 0.0
        checks = ErrorChecks.LOCAL
        for log_shares in self.log_shares[::-1]:
            log_masses = materialised(xp.maximum(log_shares + log_factor, FLOOR))
            log_factor, log_error = _sum(log_masses, checks, centred=False)
            inner = rule.total(special.exp(log_masses - log_factor) * error)
            error, checks = special.exp(xp.minimum(log_error, 300)) + inner, ErrorChecks.ALL
        return log_factor, error


# The passes made, whether a window has moved since, the windows, and the last result.
_State = tuple[Array, Array, Window, Integral]


def integrate(
    axes: Sequence[Axis], sizes: Sequence[int], tolerance: Array, checks: ErrorChecks
) -> Integral:
    """Integrate the product of the axes' factors, for each entry of `tolerance`.

    With all checks, windows move until the error is within the tolerance or only more nodes would
    help. With fewer, the guessed windows are used as they are, and may be shared by the batch.
    """
    return _integrate(axes, sizes, (), xp.zeros_like(tolerance), tolerance, checks)


def _integrate(
    axes: Sequence[Axis],
    sizes: Sequence[int],
    outer: tuple[Array, ...],
    outer_log_mass: Array,
    tolerance: Array,
    checks: ErrorChecks,
) -> Integral:
    def one_pass(window: Window) -> tuple[Integral, Array]:
        nodes, steps = rule.place(window, max(sizes[0], getattr(guess, "least_nodes", 0)))
        log_masses = log_factor((*outer, nodes)) + special.log(steps)
        inner = Integral(0.0)
        if axes[1:]:
            inner = _integrate(
                axes[1:], sizes[1:], (*outer, nodes), outer_log_mass + log_masses, tolerance, checks
            )
        return _with_axis(inner, nodes, steps, log_masses, checks)

    guess, log_factor = axes[0].guess(outer), axes[0].log_factor
    if outer and not axes[1:] and not in_jax(tolerance) and tolerance.shape == (1,):
        log_factor = _where_moved(log_factor)
    if checks < ErrorChecks.ALL:
        shape = np.broadcast_shapes(*map(np.shape, guess), (1,) * outer_log_mass.ndim)
        return one_pass(Window(*(xp.broadcast_to(end, shape) for end in guess)))[0]

    def moved(window: Window, short: Array, *values: Array) -> tuple[Array, Window]:
        better = rule.refit(*values)
        if axes[0].shared:
            better, short = better.united(), short.any(axis=-1, keepdims=True)
        move = short & rule.differs(window, better)
        return move.any(), Window(*map(partial(xp.where, move), better, window, strict=True))

    def improve(state: _State) -> _State:
        passes, _, window, _ = state
        integral, log_masses = one_pass(window)
        if axes[0].is_located and passes >= _SEARCHES:
            integral = _without_remote_errors(integral, outer_log_mass)
        short = _falls_short(integral, outer_log_mass, tolerance)
        move = partial(moved, window, short, integral.nodes[0], integral.steps[0], log_masses)
        if in_jax(short):
            has_moved, window = jax.lax.cond(short.any(), move, lambda: (False, window))
        else:
            has_moved, window = move() if short.any() else (False, window)
        return passes + 1, has_moved, window, integral

    def unfinished(state: _State) -> Array:
        return state[1] & (state[0] < MOST_PASSES)

    lanes = outer_log_mass.shape
    start = Window(*(xp.broadcast_to(xp.asarray(end, float), lanes) for end in guess))
    start = start.united() if axes[0].shared else start
    if in_jax(tolerance):
        grids = tuple(jnp.zeros((*sizes[depth::-1], *lanes)) for depth in range(len(axes)))
        blank = Integral(jnp.zeros(lanes), (jnp.zeros(lanes),) * len(axes), grids, grids, grids)
        return jax.lax.while_loop(unfinished, improve, (0, True, start, blank))[3]
    state: _State = (0, True, start, Integral(0.0))
    while unfinished(state):
        state = improve(state)
    return state[3]


def _where_moved(log_factor: Callable[..., Array]) -> Callable[..., Array]:
    """On NumPy, for one integrand: a later pass computes just the lanes whose nodes have moved."""
    last: list[np.ndarray] = []

    def again(nodes: tuple[np.ndarray, ...]) -> np.ndarray:
        *outer, inner = nodes
        moved = (inner != last[0]).any(axis=0)[..., 0] if last else np.ones(1, bool)
        if moved.mean() > 0.5 or not moved.any():
            last[:] = inner, log_factor(nodes)
            return last[1]
        own = [np.broadcast_to(x, inner.shape[1:])[moved] for x in outer]
        logs = np.array(np.broadcast_to(last[1], inner.shape))
        logs[:, moved] = log_factor((*own, inner[:, moved]))
        last[:] = inner, logs
        return logs

    return again


def _with_axis(
    inner: Integral, nodes: Array, steps: Array, log_masses: Array, checks: ErrorChecks
) -> tuple[Integral, Array]:
    """The integral of the inner ones along one more axis, and its nodes' log masses."""
    is_innermost = not inner.nodes
    log_masses = log_masses if is_innermost else log_masses + inner.log_value
    # The outer axes have few nodes, so every check is cheap there.
    checks = checks if is_innermost else ErrorChecks.ALL
    if checks > ErrorChecks.SPECTRUM:
        log_masses = materialised(xp.maximum(log_masses, FLOOR))
    log_value, log_error = _sum(log_masses, checks, centred=checks < ErrorChecks.ALL)
    log_shares = log_masses - log_value
    if not is_innermost or nodes.ndim == 2:
        # The inner integral lacks this axis's prior, whose steep tails would be false alarms.
        factor = xp.maximum(log_masses if is_innermost else inner.log_value, FLOOR)
        log_error = xp.logaddexp(log_error, special.log(rule.tail_error(log_shares, factor)))
    inner_errors = [special.log(rule.total(special.exp(log_shares + e))) for e in inner.log_errors]
    integral = Integral(
        log_value,
        (log_error, *inner_errors),
        (nodes, *inner.nodes),
        (steps, *inner.steps),
        (log_shares, *inner.log_shares),
    )
    return integral, log_masses


def integrate_at(placed: Integral, log_masses: list[np.ndarray]) -> tuple[Integral, np.ndarray]:
    """On NumPy, at the nodes of another integral: from each axis's log factor plus its log steps,
    the integral and the weights of all the nodes.

    The innermost array holds nearly all the work, so it is overwritten, in as few passes as can
    be, and has no `log_shares`.
    """
    integral, masses = Integral(0.0), np.ones(())
    axes = list(zip(placed.nodes, placed.steps, log_masses, strict=True))
    if len(axes) > 1:
        nodes, steps, masses = axes.pop()
        masses -= (top := np.maximum(masses.max(axis=0), FLOOR))
        missed = rule.log_edge_error(np.maximum(masses, _FAINTEST, out=masses))
        total, aliasing = rule.total_and_aliasing(np.exp(masses, out=masses))
        log_error = _log_error(aliasing, missed - (log_total := np.log(total)))
        integral = Integral(top + log_total, (log_error,), (nodes,), (steps,))
    for axis in axes[::-1]:
        integral = _with_axis(integral, *axis, ErrorChecks.ALL)[0]
    outer: Array = np.exp(np.maximum(sum(integral.log_shares), _FAINTEST))
    return integral, np.multiply(masses, outer / total, out=masses) if masses.ndim else outer


def _log_error(aliasing: Array, log_missed: Array) -> Array:
    return xp.maximum(special.log(aliasing + 1e-300), log_missed + 0.7) + 0.7


def _sum(log_masses: Array, checks: ErrorChecks, *, centred: bool) -> tuple[Array, Array]:
    """The log of the sum along axis 0, and the log of its relative error as an integral.

    If `centred`, the middle node stands in for the highest, and the error is NaN where it cannot.
    """
    careful = checks == ErrorChecks.ALL
    top = materialised(log_masses[len(log_masses) // 2] if centred else log_masses.max(axis=0))
    masses = special.exp(log_masses - top)
    total, aliasing = rule.total_and_aliasing(masses)
    if checks > ErrorChecks.SPECTRUM:
        aliasing += rule.local_error(log_masses, top) / total
    log_value = materialised(top + special.log(total))
    if checks == ErrorChecks.SPECTRUM:
        # The masses are materialised, where their logs would have to be computed again.
        missed = top + rule.log_edge_error(special.log(xp.concatenate([masses[:4], masses[-4:]])))
    else:
        missed = rule.log_edge_error(log_masses)
    if careful:
        missed = xp.maximum(missed, rule.hidden_peaks(log_masses).max(axis=0))
    log_error = _log_error(aliasing, missed - log_value)
    # An integrand that is zero throughout has no error to speak of.
    return log_value, materialised(xp.where(careful & (top <= FLOOR), FLOOR, log_error))


def _falls_short(integral: Integral, outer_log_mass: Array, tolerance: Array) -> Array:
    """Lanes whose error matters to the whole, or is so gross that it misleads the outer axes."""
    log_mass = outer_log_mass + integral.log_value
    deficit = log_mass.max(axis=tuple(range(log_mass.ndim - 1))) - log_mass
    log_error = integral.log_errors[0]
    allowed = special.log(tolerance / 8**log_mass.ndim * 4)
    return log_error > xp.minimum(allowed + deficit, 1 + 0.01 * deficit)


def _without_remote_errors(integral: Integral, outer_log_mass: Array) -> Integral:
    """A lane far from the mode may have several peaks and slopes, on which no window settles. One
    that has found next to no mass after some searching is taken to be within a factor of e."""
    log_mass = outer_log_mass + integral.log_value
    own = np.where(log_mass < log_mass.max() - _REMOTE, 0.0, np.inf)
    return integral._replace(log_errors=tuple(np.minimum(e, own) for e in integral.log_errors))
