"""Functions that are compiled where that repays its time, and the rule that decides it."""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from jbb.numerics.arrays import on_accelerator
lazy from jbb.runtime import cache

_OPTIONS = {
    # XLA uses half of an AVX-512 register unless asked; other processors ignore the request.
    "xla_cpu_prefer_vector_width": 512,
    # Loops here are too short to repay splitting among threads; whole calls are split instead.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_COMPILING = 2.0  # about the seconds that a kernel takes to compile
# On NumPy, about the seconds that one group's likelihood takes at one point.
LIKELIHOOD_COST = 1e-7

_spent: dict[Hashable, float] = defaultdict(float)


def repays(work: Hashable, cost: float, kernels: int = 1, passes: int = 1) -> bool:
    """Whether to compile for a job that would take `cost` seconds on NumPy; jobs of equal `work`
    have the same kernels. This is the whole policy: its callers only say what things cost.

    A first job must repay all the kernels by itself, and so must a search, which is expected to
    make so many `passes`. Other work that comes again will likely go on coming, here or in later
    processes, which get the kernels from disk; it must add up to the time of one.
    """
    needed = _COMPILING * (1 if work in _spent and passes == 1 else kernels)
    _spent[work] += cost
    if _spent[work] + (passes - 1) * cost >= needed:
        _spent[work] = np.inf
    return _spent[work] == np.inf


def _is_built_in(tree: Any) -> bool:
    """Whether the cache's versions say all that these nodes do. A user's code may have changed."""
    kind, _ = tree.node_data() or (tuple, None)
    package = kind.__module__.partition(".")[0]
    is_known = package in ("jbb", "builtins", "jax", "numpyro")
    return is_known and all(map(_is_built_in, tree.children()))


class Kernel:
    """A function of pytrees, in float64.

    Keyword arguments are static, and their `repr` names the kernel on disk. The exceptions are
    `cost`, the seconds that a call is expected to take on NumPy, and `passes`: the function runs
    there until compiling `repays`. Without a cost it is compiled at once, and with a cost of 0
    never.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[Any, Callable[..., Any]] = {}
        self._locks: dict[Any, threading.Lock] = defaultdict(threading.Lock)

    def __call__(
        self, *arguments: Any, cost: float = np.inf, passes: int = 1, **static: Any
    ) -> Any:
        """The results as NumPy's arrays."""
        if cost == np.inf or (
            cost and repays((self, _form(arguments, static)[1]), cost, 1, passes)
        ):
            return jax.tree.map(np.asarray, self.on_device(*arguments, **static))
        with np.errstate(all="ignore"):
            return self._function(*arguments, **static)

    def on_device(self, *arguments: Any, **static: Any) -> Any:
        """Compiled, with the results left where they were computed."""
        leaves, form = _form(arguments, static)
        form += (jax.config.jax_default_device, on_accelerator())  # type: ignore[attr-defined]
        with jax.enable_x64():
            # Threads that reach a new kernel together would each trace and compile it.
            with self._locks[form]:
                if form not in self._compiled:
                    self._compiled[form] = self._compile(form, leaves)
            return self._compiled[form](*leaves)

    def _compile(self, form: tuple, leaves: list[Any]) -> Callable[..., Any]:
        static, tree, *_ = form

        def flat(*leaves: Any) -> Any:
            return self._function(*jax.tree.unflatten(tree, leaves), **dict(static))

        # A module's function has another address in each process; a closure has only that.
        key = re.sub(r" at 0x\w+", "", repr((self._function.__module__, self._function, form)))
        is_named = _is_built_in(tree) and "<locals>" not in key
        return cache.compiled(flat, leaves, key if is_named else None, _OPTIONS)


def _form(arguments: tuple, static: dict[str, Any]) -> tuple[list[Any], tuple]:
    """The arguments' arrays, and all else that tells one compiled kernel from another."""
    leaves, tree = jax.tree.flatten(arguments)
    leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
    shapes = tuple((leaf.shape, leaf.dtype.char) for leaf in leaves)
    return leaves, (tuple(static.items()), tree, shapes)
