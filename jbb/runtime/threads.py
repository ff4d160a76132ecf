"""Work on all the cores."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

CORES = os.process_cpu_count() or 1
_libraries = cache(ThreadpoolController)
_outermost = threading.Lock()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Its own threads would spin on cores that are in use. The limit is the process's, so just one
    of any maps that overlap sets it and takes it back."""
    if not _outermost.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _outermost.release()


def map_threads[T, U](function: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`map` on all cores; kernels and NumPy release the interpreter while they work."""
    items = list(items)
    if len(items) <= 1:
        return [function(item) for item in items]
    with _one_blas_thread(), ThreadPoolExecutor(min(len(items), CORES)) as pool:
        return list(pool.map(function, items))


def one_ahead[T](items: Iterator[T]) -> Generator[T]:
    """The same items, each made in another thread while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
