"""Helpers for formulas that run on both NumPy arrays and JAX tracers."""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

# A NumPy array, a JAX array or a number; the two libraries share no static type.
Array: TypeAlias = Any

EPSILON = float(np.finfo(np.float64).eps)


def namespace(*arrays: Array) -> ModuleType:
    """`jax.numpy` if any argument is JAX's, else NumPy, which needs no compilation."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def stored(array: Array) -> Array:
    """The same values, which XLA will compute once and keep.

    Its CPU compiler repeats cheap arithmetic in every consumer, and ignores optimization barriers,
    but it never repeats a division.
    """
    return array / jnp.where(jnp.isnan(array), array, 1.0)


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def require_float64(caller: str) -> None:
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        raise RuntimeError(
            f"jbb.{caller} needs float64. Call jax.config.update('jax_enable_x64', True) at the "
            "start of your program, or run inside `with jax.enable_x64():`."
        )


def padded_size(size: int, smallest: int = 8, growth: int = 4) -> int:
    """The next size of a geometric ladder, so that few shapes are ever compiled."""
    while smallest < size:
        smallest *= growth
    return smallest


def pad(array: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    """Append zeros along `axis` up to `size`; several times faster than `np.pad` on small arrays."""
    shape = list(array.shape)
    shape[axis] = size
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
