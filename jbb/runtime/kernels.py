"""Functions that are compiled where that repays its time."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.export import export

from jbb.runtime import cache

T = TypeVar("T")
U = TypeVar("U")

_OPTIONS = {
    # XLA uses half of an AVX-512 register unless asked; other processors ignore the request.
    "xla_cpu_prefer_vector_width": 512,
    # Loops here are too short to repay splitting among threads; whole calls are split instead.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_COMPILING = 1.5  # about the seconds that a kernel takes to compile
# On NumPy, about the seconds that one group's likelihood takes at one point.
LIKELIHOOD_COST = 1.5e-7


class Kernel:
    """A function from pytrees to a dict of NumPy arrays, in float64.

    Keyword arguments are static, and their `repr` names the kernel on disk. The exception is
    `cost`, the seconds that a call is expected to take on NumPy: the function runs there until such
    calls have cost as much as compiling it does. Without a cost it is compiled at once, and
    with a cost of 0 never.
    """

    def __init__(self, function: Callable[..., dict[str, Any]]) -> None:
        self._function = function
        self._spent: dict[Any, float] = defaultdict(float)
        self._compiled: dict[Any, Callable[..., dict[str, Any]]] = {}
        self._locks: dict[Any, threading.Lock] = defaultdict(threading.Lock)

    def __call__(self, *arguments: Any, cost: float = np.inf, **static: Any) -> dict[str, Any]:
        uncompiled = np.errstate(all="ignore")(partial(self._function, *arguments, **static))
        if not cost:
            return uncompiled()
        leaves, tree = jax.tree.flatten(arguments)
        shapes = tuple((np.shape(leaf), np.result_type(leaf).char) for leaf in leaves)
        form = (tuple(static.items()), tree, shapes)
        self._spent[form] += cost
        if self._spent[form] < _COMPILING:
            return uncompiled()
        with jax.enable_x64():
            # Threads that reach a new kernel together would each trace and compile it.
            with self._locks[form]:
                if is_new := form not in self._compiled:
                    self._compiled[form] = self._compile(form, leaves)
                    outputs = self._compiled[form](*leaves)
            return jax.tree.map(np.asarray, outputs if is_new else self._compiled[form](*leaves))

    def _compile(self, form: tuple, leaves: list[Any]) -> Callable[..., dict[str, Any]]:
        static, tree, _ = form

        def flat(*leaves: Any) -> dict[str, Any]:
            return self._function(*jax.tree.unflatten(tree, leaves), **dict(static))

        # An exported kernel is tied to its devices; JAX's own cache still serves.
        if cache.folder is not None and jax.local_device_count() == 1:
            key = repr((self._function.__qualname__, form, jax.devices()))
            flat = cache.traced(cache.folder, key, lambda: export(jax.jit(flat))(*leaves)).call
        return jax.jit(flat, compiler_options=_OPTIONS)


def map_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`map` on all cores; kernels release the interpreter while they compile and run."""
    items = list(items)
    if len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(len(items), CORES)) as pool:
        return list(pool.map(function, items))
