"""Hashes of Python values and of traced functions, by which compiled kernels are told apart."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Literal


def _leaf(value: Any) -> bytes:
    if isinstance(value, jax.core.Tracer):
        return b"tracer %d" % id(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        array = np.asarray(value)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        return f"{array.dtype}{array.shape}".encode() + content
    return repr(value).encode()


def of_values(tree: Any) -> str:
    """Arrays count by their contents, and other leaves by their `repr`."""
    leaves, structure = jax.tree.flatten(tree)
    return hashlib.sha256(b"|".join(map(_leaf, [structure, *leaves]))).hexdigest()[:32]


def _contents(part: Any) -> Iterator[Any]:
    """All that decides what a jaxpr computes. Its printed form leaves out the constant arrays."""
    if isinstance(part, Jaxpr):
        yield from part.consts
        made = [*part.constvars, *part.invars, *(v for e in part.eqns for v in e.outvars)]
        place = {variable: index for index, variable in enumerate(made)}
        for operands in (*(equation.invars for equation in part.eqns), part.outvars):
            yield from (np.asarray(v.val) if isinstance(v, Literal) else place[v] for v in operands)
        for equation in part.eqns:
            yield equation.primitive.name
            yield from _contents(tuple(equation.params.values()))
    elif isinstance(part, tuple):
        for entry in part:
            yield from _contents(entry)
    else:
        # Such as a rule for derivatives, which has another address at each tracing.
        yield re.sub(r" at 0x\w+", "", repr(part))


def of_jaxpr(jaxpr: Any) -> str:
    return of_values(list(_contents(jaxpr)))


def of_function(function: Callable[..., Any], *arguments: Any) -> str:
    """What `function` computes now from arguments of these shapes, with every variable it reads."""
    try:
        with jax.enable_x64():
            # JAX remembers a function's trace, so each call gives it a new function.
            traced = jax.make_jaxpr(lambda *own: function(*own))(*arguments)
    except Exception:  # no kernel can hold such a function, and a call that needs one says why
        return "untraceable"
    return of_jaxpr(traced)
