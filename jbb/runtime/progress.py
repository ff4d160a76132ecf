"""A progress bar on standard error, for work that turns out to take a while."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

lazy from rich.console import Console
lazy from rich.progress import Progress

_PATIENCE = 2.0  # seconds before a bar appears


@contextmanager
def progress_bar(
    title: str, total: float | None, *, shown: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with each amount of work done. Off a terminal nothing is drawn."""
    if not shown or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda amount: None
        return
    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task(title, total=total)
    # By the clock, since compiling can take long before any work is reported.
    timer = threading.Timer(_PATIENCE, bar.start)
    timer.start()
    try:
        yield partial(bar.advance, task)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
