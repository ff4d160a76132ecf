"""What the benchmarks share: the clock, the command line and the table."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

RESULTS = Path(__file__).parent / "results"


class Ratio(NamedTuple):
    """One timing beside its yardstick's. The target is the least speed-up; below 1, a cost."""

    work: str
    seconds: float
    yardstick: str
    yardstick_seconds: float
    target: float


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--data", type=Path, help="the folder of real data sets, where you have it")
    parser.add_argument("--out", type=Path, default=RESULTS, help="where to write the results")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    return options


def warm(call: Callable[[], Any], budget: float = 2.0) -> float:
    """The least time on the clock of a call, after a first one, over about `budget` seconds. There
    are at least three, since a later call may be the one that compiles."""
    call()
    times, end = [], time.perf_counter() + budget
    while len(times) < 3 or time.perf_counter() < end:
        times.append(once(call))
    return min(times)


def once(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def duration(seconds: float) -> str:
    unit, scale = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= u[1])
    return f"{seconds / (scale or 1e-6):.3g} {unit}"


def report(ratios: Iterable[Ratio], path: Path) -> None:
    """Print each ratio as it is measured, and write them all."""

    def times(speed_up: float, target: float) -> str:
        return f"{speed_up:.3g}x as fast" if target >= 1 else f"{1 / speed_up:.3g}x the time"

    rows = []
    for ratio in ratios:
        speed_up = ratio.yardstick_seconds / ratio.seconds
        rows.append(ratio._asdict() | {"speed_up": speed_up})
        print(
            f"{ratio.work}: {duration(ratio.seconds)}; {ratio.yardstick}: "
            f"{duration(ratio.yardstick_seconds)}; {times(speed_up, ratio.target)} "
            f"(target {times(ratio.target, ratio.target)})",
            flush=True,
        )
    pd.DataFrame(rows).to_csv(path, index=False)
