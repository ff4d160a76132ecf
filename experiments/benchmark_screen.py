"""screen and tune beside DSS and the two yardsticks, on whatever devices JAX has."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import workloads
from benchmark_evidence import HIERARCHICAL, jax_grid_each, numpy_grid_each
from screens import by_peers
from timing import Ratio, arguments, report, warm

import jbb

_AT_ONCE = 1_000_000
# Started from a small process, since a child's peak memory begins at its parent's.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def write_table(folder: Path, data_sets: int) -> Path:
    """Parquet files of small data sets, each file with its rows in no order."""
    folder.mkdir()
    for start in range(0, data_sets, _AT_ONCE):
        frame = workloads.as_frame(workloads.small_counts(min(_AT_ONCE, data_sets), seed=start))
        frame["dataset"] += start
        frame.sample(frac=1, random_state=0).to_parquet(folder / f"{start}.parquet", index=False)
    return folder


def write_sites(folder: Path, sites: int) -> Path:
    """The same for methylation, three samples against three."""
    folder.mkdir()
    for start in range(0, sites, _AT_ONCE):
        successes, trials = workloads.methylation(_AT_ONCE, seed=start)
        frame = workloads.as_frame(jbb.Counts(successes.T, trials.T))
        frame["dataset"] += start
        frame["arm"] = pd.Categorical.from_codes(frame.index % 6 // 3, ["case", "control"])
        frame.to_parquet(folder / f"{start}.parquet", index=False)
    return folder


def command(table: Path, *options: str) -> tuple[float, float]:
    """The seconds and the peak bytes of `jbb screen`, with its cache beside the table."""
    words = ["screen", table, "--by", "dataset", *options, "-o", table.parent / "out.parquet"]
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-c", _MEASURE, sys.executable, "-m", "jbb", *words],
        env=os.environ | {"JBB_CACHE": str(table.parent / "cache")},
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - start, int(run.stdout)


def commands(size: int, budget: float, facts: dict[str, object]) -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        small = write_table(Path(folder, "small"), size)
        large = write_table(Path(folder, "large"), 10 * size)
        (seconds, _), (tenfold, peak) = map(command, (small, large))
    facts[f"peak GB at {10 * size:,} data sets"] = round(peak / 1e9, 2)
    yardstick = ("jax_grid", size * jax_grid_each(workloads.small_counts(1000), budget))
    yield Ratio(f"jbb screen, {size:,} data sets", seconds, *yardstick, 50)
    yield Ratio(f"jbb screen, {10 * size:,} data sets", tenfold, "a tenth of them", seconds, 1 / 10)


def two_arms(size: int, facts: dict[str, object]) -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        (seconds, _), (tenfold, peak) = (
            command(write_sites(Path(folder, str(sites)), sites), "--arm", "arm")
            for sites in (size, 10 * size)
        )
    facts[f"peak GB at {10 * size:,} sites"] = round(peak / 1e9, 2)
    if shutil.which("Rscript"):
        some = [counts.T for counts in workloads.methylation(30_000)]
        each = by_peers(*some, ["DMLtest"])[1][0] / 30_000
        yield Ratio(f"jbb screen --arm, {size:,} sites", seconds, "DMLtest", size * each, 10)
    yield Ratio(f"jbb screen --arm, {10 * size:,} sites", tenfold, "a tenth", seconds, 1 / 10)


def calls(
    folder: Path | None, size: int, budget: float, facts: dict[str, object]
) -> Iterator[Ratio]:
    batches = {"small": workloads.small_counts(size)}
    if folder:
        batches["upworthy"] = data = workloads.padded(path := folder / "upworthy.csv.gz")
        frame = pd.read_csv(path)
        each = warm(lambda: jbb.screen(frame, by="dataset"), budget) / len(data.trials)
        yield Ratio("screen, upworthy", each, "numpy_grid", numpy_grid_each(data, budget), 25)
    for name, data in batches.items():
        # Enough of them to fill an accelerator.
        many = data[np.arange(max(size, len(data.trials))) % len(data.trials)]
        seconds = warm(lambda many=many: jbb.evidence(HIERARCHICAL, many), budget)
        facts[f"{name} data sets a second"] = round(len(many.trials) / seconds)
    data, start = batches["small"], jbb.Hierarchical(jbb.Beta(2, 4), jbb.HalfNormal(0.5))
    tuning = warm(lambda: jbb.tune(start, data), budget)
    one_pass = warm(lambda: jbb.evidence(HIERARCHICAL, data), budget)
    yield Ratio(f"tune, {size:,} data sets", tuning, "evidence", one_pass, 1 / 20)


def main() -> None:
    options = arguments(__doc__)
    budget, facts = 0.01 if options.quick else 3.0, {}

    def ratios() -> Iterator[Ratio]:
        # The commands go first: once this process uses a GPU, it holds most of its memory.
        if not options.quick:
            yield from two_arms(1_000_000, facts)
            yield from commands(1_000_000, budget, facts)
        yield from calls(options.data, 30 if options.quick else 100_000, budget, facts)

    report(ratios(), options.out / "benchmark_screen.csv")
    facts["devices"] = [device.device_kind for device in jax.local_devices()]
    print(text := json.dumps(facts, indent=1))
    (options.out / "benchmark_screen.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
