"""Six gzipped Bismark files, read and joined by site, beside pyarrow's parse of the same files."""

import logging
import multiprocessing
import resource
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import workloads
from pyarrow import csv
from timing import Ratio, arguments, once, report, warm

import jbb


class Joined(Exception):
    pass


class StopWhenJoined(logging.Handler):
    """Ends a screen where it logs that its table is joined."""

    def emit(self, record: logging.LogRecord) -> None:
        raise Joined


def parse(paths: list[Path]) -> None:
    for path in paths:
        unnamed = csv.ReadOptions(autogenerate_column_names=True)
        csv.read_csv(path, unnamed, csv.ParseOptions(delimiter="\t"))


def join(paths: list[Path]) -> None:
    logger = logging.getLogger("jbb")
    logger.handlers, logger.level = [StopWhenJoined()], logging.DEBUG
    with suppress(Joined):
        jbb.screen(paths, samples=paths[0].with_name("samples.csv"), pool="condition")


def seconds_and_peak(paths: list[Path]) -> tuple[float, float]:
    return once(lambda: join(paths)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def ratios(sites: int) -> Iterator[Ratio]:
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, **fresh) as process:
        paths = process.submit(workloads.bismark_files, Path(folder), 10 * sites).result()
        seconds, peak = process.submit(seconds_and_peak, paths).result()
        work = f"6 files of {10 * sites:,} sites, in {peak:.2f} GB"
        yield Ratio(work, seconds, "pyarrow", once(lambda: parse(paths)), 1 / 2)
        workloads.bismark_files(Path(folder), sites)
        ours, theirs = warm(lambda: join(paths), 0), warm(lambda: parse(paths), 0)
        yield Ratio(f"6 files of {sites:,} sites", ours, "pyarrow", theirs, 1 / 2)


if __name__ == "__main__":
    options = arguments(__doc__)
    report(ratios(100 if options.quick else 10**6), options.out / "benchmark_reading.csv")
