"""Helpers for formulas that run on both NumPy arrays and JAX tracers."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array, a JAX array or a number; the two libraries share no static type.
type Array = Any

EPSILON = float(np.finfo(np.float64).eps)


def in_jax(*arrays: Any) -> bool:
    """Whether any argument, or any entry of a list among them, is a JAX array or tracer."""
    for array in arrays:
        if type(array) is not np.ndarray and (
            in_jax(*array) if isinstance(array, list | tuple) else isinstance(array, jax.Array)
        ):
            return True
    return False


def on_accelerator() -> bool:
    """Whether JAX computes on a GPU or the like, which needs none of the CPU's workarounds."""
    return jax.default_backend() != "cpu"


class _EitherLibrary:
    """`xp.f(...)` is `jax.numpy.f` if an argument is JAX's, and otherwise `numpy.f`.

    One formula thus serves the compiled kernels, and small jobs that would not repay compiling.
    """

    def __getattr__(self, name: str) -> Callable[..., Array]:
        on_host, compiled = getattr(np, name), getattr(jnp, name)

        def function(*arguments: Any, **options: Any) -> Array:
            return (compiled if in_jax(*arguments) else on_host)(*arguments, **options)

        setattr(self, name, function)
        return function


xp = _EitherLibrary()


def _map_in_order(function: Callable[[Any], Any], tree: Any) -> Any:
    """Over dicts and tuples. `jax.tree.map` would sort the dicts, whose order is that of tables."""
    if isinstance(tree, dict):
        return {name: _map_in_order(function, entry) for name, entry in tree.items()}
    if isinstance(tree, tuple):
        entries = [_map_in_order(function, entry) for entry in tree]
        return getattr(tree, "_make", tuple)(entries)
    return function(tree)


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a function that is written for JAX's float64 arrays serve uncompiled code as well.

    Plain numbers among its arguments become arrays, which can be indexed, and untraced results
    become NumPy's, which stay float64 afterwards. Functions that it returns are treated alike.
    """

    def as_array(leaf: Any) -> Any:
        return np.float64(leaf) if type(leaf) is float else leaf

    def as_result(leaf: Any) -> Any:
        if callable(leaf):
            return in_float64(leaf)
        return np.asarray(leaf) if in_jax(leaf) and not is_traced(leaf) else leaf

    @wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        with jax.enable_x64():
            return _map_in_order(
                as_result, function(*_map_in_order(as_array, arguments), **options)
            )

    return wrapped


def materialised(array: Array) -> Array:
    """The same values, which XLA will compute once and keep.

    Its CPU compiler repeats cheap arithmetic in every consumer, and ignores optimization barriers,
    but it never repeats a division.
    """
    if not in_jax(array) or on_accelerator():
        return array
    return array / jnp.where(jnp.isnan(array), array, 1.0)


def running_maximum(array: Array) -> Array:
    return jax.lax.cummax(array) if in_jax(array) else np.maximum.accumulate(array)


def stop_gradient(array: Array) -> Array:
    return jax.lax.stop_gradient(array) if in_jax(array) else array


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def require_float64(caller: str) -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise RuntimeError(
            f"jbb.{caller} needs float64. Call jax.config.update('jax_enable_x64', True) at the "
            "start of your program, or run inside `with jax.enable_x64():`."
        )


def padded_size(size: Array, smallest: int = 8, growth: int = 4) -> int:
    """The next size of a geometric ladder, so that few shapes are ever compiled."""
    while smallest < size:
        smallest *= growth
    return smallest


def pad(array: Array, size: int, axis: int = 0) -> Array:
    """Append zeros along `axis` up to `size`; much faster than `np.pad` on small arrays."""
    shape = list(array.shape)
    shape[axis] = size
    if in_jax(array):
        return jnp.pad(array, [(0, new - old) for old, new in zip(array.shape, shape, strict=True)])
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def repeat(count: Array, step: Callable[[Array, Any], Any], state: Any) -> Any:
    """`step(index, state)` for each index below `count`, as a compiled loop or a plain one."""
    if in_jax(count, jax.tree.leaves(state)):
        return jax.lax.fori_loop(0, count, step, state)
    for index in range(count):
        state = step(index, state)
    return state


def by_cases(case: np.ndarray, functions: Sequence[Callable[..., Array]], *arrays: Array) -> Array:
    """`functions[case](*arrays)` along the last axis, each on its own entries alone."""
    result = np.empty(0)
    if len(case) and not np.ptp(case):
        return functions[case[0]](*arrays)
    for index in np.flatnonzero(np.bincount(case)).tolist():
        chosen = np.flatnonzero(case == index)
        part = functions[index](*(array.take(chosen, axis=-1) for array in arrays))
        if not result.size:
            result = np.empty((*part.shape[:-1], len(case)))
        result[..., chosen] = part
    return result


def equal_blocks(count: int, size: int) -> np.ndarray:
    """The positions below `count` in rows of `size`; the last position fills the last row."""
    return np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)


def rounded_up(size: int) -> int:
    """To three leading bits: more shapes than `padded_size` gives, and less padding."""
    return size + -size % 2 ** max(size.bit_length() - 3, 0)
