"""A progress bar on standard error, for work that turns out to take a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 2.0  # seconds before a bar appears


@contextmanager
def progress_bar(
    title: str, total: float | None, *, shown: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with each amount of work done. Off a terminal nothing is drawn."""
    if not shown or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task, start = bar.add_task(title, total=total), time.monotonic()

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        if time.monotonic() - start > _PATIENCE:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
