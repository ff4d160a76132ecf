"""The evidence, warm and from NumPy to NumPy, beside the two yardsticks."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import workloads
from baseline import jax_grid, numpy_grid
from timing import Ratio, arguments, report, warm

import jbb

HIERARCHICAL, INFLATED = jbb.Hierarchical(), jbb.ZeroInflated(jbb.Hierarchical())
BATCHES = {"rrbs_methylation": 200, "upworthy": 100, "lahman_player_seasons": 100}


def numpy_grid_each(data: jbb.Counts, budget: float) -> float:
    """Seconds a data set, on an even sample of the batch with its padding taken off."""
    sample = data[:: max(1, len(data.trials) // 200)]
    rows = [(y[n > 0], n[n > 0]) for y, n in zip(sample.successes, sample.trials, strict=True)]
    return warm(lambda: [numpy_grid(*row) for row in rows], budget) / len(rows)


def jax_grid_each(data: jbb.Counts, budget: float) -> float:
    """Seconds a data set, at the better of two sizes of block."""

    def each(size: int) -> float:
        y, n = (column[:size].astype(float) for column in (data.successes, data.trials))
        return warm(lambda: np.asarray(jax_grid(y, n)), budget / 2) / len(y)

    with jax.enable_x64():
        return min(each(100), each(1000))


def batches(folder: Path | None, size: int, budget: float) -> Iterator[Ratio]:
    work = [("small counts", workloads.small_counts(size), "jax_grid", jax_grid_each, 150)]
    for name, target in BATCHES.items() if folder else ():
        data = workloads.padded(folder / f"{name}.csv.gz")
        work.append((name, data, "numpy_grid", numpy_grid_each, target))
    for name, data, yardstick, measure, target in work:
        plain, inflated = (
            warm(lambda model=model, data=data: jbb.evidence(model, data), budget)
            / len(data.trials)
            for model in (HIERARCHICAL, INFLATED)
        )
        yield Ratio(f"{name}, a data set", plain, yardstick, measure(data, budget), target)
        yield Ratio(f"{name}, zero-inflated", inflated, "hierarchical", plain, 1 / 4)


def single(name: str, data: jbb.Counts, target: float, budget: float) -> Ratio:
    # The first round may end with the call that compiles.
    ours = min(warm(lambda: jbb.evidence(HIERARCHICAL, data), budget) for _ in range(2))
    theirs = warm(lambda: numpy_grid(data.successes, data.trials), budget)
    return Ratio(name, ours, "numpy_grid", theirs, target)


def ratios(folder: Path | None, quick: bool) -> Iterator[Ratio]:
    budget = 0.01 if quick else 3.0
    yield from batches(folder, 10 if quick else 100_000, budget)
    if folder:
        yield single("lahman_careers", jbb.read(folder / "lahman_careers.csv.gz"), 20, budget)
    yield single("one eczema arm", jbb.datasets.eczema().arm("control"), 10, budget)


def main() -> None:
    options = arguments(__doc__)
    report(ratios(options.data, options.quick), options.out / "benchmark_evidence.csv")


if __name__ == "__main__":
    main()
