"""Compiled functions for the everyday calls: float64 inside, and a disk cache on request."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")
U = TypeVar("U")

_OPTIONS = {
    # XLA uses half of an AVX-512 register unless asked; other processors ignore the request.
    "xla_cpu_prefer_vector_width": 512,
    # Loops here are too short to repay splitting among threads; whole calls are split instead.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_cache_folder: Path | None = None


def cache_on_disk(folder: Path) -> None:
    """Keep traced and compiled kernels in `folder`. This changes JAX's settings for the process."""
    global _cache_folder
    _cache_folder = folder / _source_digest()
    jax.config.update("jax_compilation_cache_dir", str(_cache_folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def is_short_lived() -> bool:
    """Whether this process is one command, in which a small kernel never repays its compiling."""
    return _cache_folder is not None


def _source_digest() -> str:
    digest = hashlib.sha256(jax.__version__.encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class Kernel:
    """A jitted function from pytrees to a dict of arrays. Keyword arguments are static, and
    their `repr` names the kernel on disk."""

    def __init__(self, function: Callable[..., dict[str, Any]]) -> None:
        self._function = function
        self._jitted = cache(
            lambda **static: jax.jit(partial(function, **static), compiler_options=_OPTIONS)
        )
        self._loaded: dict[str, Callable[..., dict[str, Any]]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def __call__(self, *arguments: Any, **static: Any) -> dict[str, Any]:
        with jax.enable_x64():
            # An exported kernel is tied to its devices; JAX's own cache still serves.
            if _cache_folder is None or jax.local_device_count() > 1:
                return self._jitted(**static)(*arguments)
            leaves, tree = jax.tree.flatten(arguments)
            shapes = [(np.shape(leaf), np.result_type(leaf).name) for leaf in leaves]
            key = repr((self._function.__qualname__, static, tree, shapes, jax.devices()))
            # A module's function has another address in each process; a closure has only that.
            key = key if "<locals>" in key else re.sub(r" at 0x\w+", "", key)
            # Threads that reach a new kernel together would each trace and compile it.
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._loaded:

                    def flat(*leaves: Any) -> dict[str, Any]:
                        return self._function(*jax.tree.unflatten(tree, leaves), **static)

                    path = _cache_folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.traced"
                    exported = _read(path) or _write(
                        path, jax.export.export(jax.jit(flat))(*leaves)
                    )
                    self._loaded[key] = jax.jit(exported.call, compiler_options=_OPTIONS)
                    return self._loaded[key](*leaves)
            return self._loaded[key](*leaves)


def _read(path: Path) -> jax.export.Exported | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return jax.export.deserialize(bytearray(stored[32:]))
    return None


def _write(path: Path, exported: jax.export.Exported) -> jax.export.Exported:
    serialized = exported.serialize()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(serialized).digest() + serialized)
    # The copy is what later runs will compile, so this run's compilation is stored under its key.
    return jax.export.deserialize(serialized)


def fetch(output: Any) -> np.ndarray:
    """A kernel's output on the host. Waking from a wait takes as long as a small kernel runs, so
    this polls at first."""
    patience = time.perf_counter() + 3e-4
    while hasattr(output, "is_ready") and not output.is_ready() and time.perf_counter() < patience:
        pass
    return np.asarray(output)


def map_threads(function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`map` on all cores; kernels release the interpreter while they compile and run."""
    items = list(items)
    if len(items) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(len(items), CORES)) as pool:
        return list(pool.map(function, items))
