"""Posteriors, effects and gradients of many data sets, and one data set of very many groups."""

import resource
import sys
from collections.abc import Iterator

import jax
import workloads
from baseline import numpy_grid
from benchmark_evidence import HIERARCHICAL, jax_grid_each, numpy_grid_each
from timing import Ratio, arguments, once, report, warm

import jbb


def gradients(size: int, budget: float) -> Iterator[Ratio]:
    data = workloads.small_counts(size)

    def along_axes(model: jbb.Model, successes: jax.Array, trials: jax.Array) -> jax.Array:
        return jbb.log_evidence(model, jbb.Counts(successes, trials)).sum()

    def by_vmap(*arguments: jax.Array) -> jax.Array:
        return jax.vmap(along_axes, (None, 0, 0))(*arguments).sum()

    for name, function in (("leading axes", along_axes), ("vmap", by_vmap)):
        with jax.enable_x64():
            both, given = (
                jax.jit(jax.value_and_grad(function)),
                (HIERARCHICAL, data.successes, data.trials),
            )
            seconds = warm(
                lambda both=both, given=given: jax.block_until_ready(both(*given)), budget
            )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            1e9 if sys.platform == "darwin" else 1e6
        )
        work = f"value and gradient by {name}, in {peak:.1f} GB, a data set"
        yield Ratio(work, seconds / size, "jax_grid", jax_grid_each(data, budget), 10)


def posteriors(size: int, budget: float) -> Iterator[Ratio]:
    """They compile nothing, so a first call is timed."""
    data, arms = workloads.small_counts(size), workloads.paired((size, 6), 50)
    for name, call, target in [
        ("fit, summary", lambda: jbb.fit(HIERARCHICAL, data).summary(), 20),
        ("fit, groups", lambda: jbb.fit(HIERARCHICAL, data).groups(), 5),
        ("effect", lambda: jbb.effect(*arms), 5),
    ]:
        seconds = once(call) / size
        yield Ratio(
            f"{name}, a data set", seconds, "numpy_grid", numpy_grid_each(data, budget), target
        )


def many_groups(count: int) -> Iterator[Ratio]:
    treatment, control = workloads.paired((count,), 3000)
    yardstick = "numpy_grid", once(lambda: numpy_grid(control.successes, control.trials))
    table, effect = (
        once(lambda: jbb.compare(control).table),
        once(lambda: jbb.effect(treatment, control)),
    )
    yield Ratio(f"compare's table, {count:,} groups", table, *yardstick, 1 / 2)
    yield Ratio(f"effect, {count:,} tables", effect, *yardstick, 1 / 2)


def ratios(quick: bool) -> Iterator[Ratio]:
    if not quick:
        yield from gradients(10_000, 2.0)
    yield from posteriors(*((5, 0.01) if quick else (10_000, 1.0)))
    yield from many_groups(10 if quick else 100_000)


if __name__ == "__main__":
    options = arguments(__doc__)
    report(ratios(options.quick), options.out / "benchmark_batches.csv")
