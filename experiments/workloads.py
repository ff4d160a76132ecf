"""The inputs of the benchmarks: real data sets where they are at hand, and simulated ones."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from scipy.special import expit

import jbb


def small_counts(data_sets: int, groups: int = 6, seed: int = 0) -> jbb.Counts:
    """Different data sets with trials below 50, drawn from the hierarchical model's prior."""
    trials = np.random.default_rng(seed).integers(1, 50, (data_sets, groups))
    return jbb.simulate(jbb.Hierarchical(), trials, seed)


def paired(shape: tuple[int, ...], most_trials: int, seed: int = 0) -> list[jbb.Counts]:
    """Two arms, whose log odds ratio differs between the data sets and between their groups."""
    generator = np.random.default_rng(seed)
    control = generator.normal(-0.5, 0.7, shape)
    effects = generator.normal(0, 0.6, (*shape[:-1], 1)) + generator.normal(0, 0.3, shape)
    trials = generator.integers(5, most_trials, (2, *shape))
    successes = generator.binomial(trials, expit([control + effects, control]))
    return list(map(jbb.Counts, successes, trials, strict=True))


def methylation(sites: int, replicates: int = 3, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The methylated and all reads, by sample and site. Rates are U-shaped and replicates vary; at
    a twentieth of the sites, the first half of the samples differ from the second."""
    generator = np.random.default_rng(seed)
    middle = generator.normal(generator.choice([-3, 0, 2.5], sites, p=[0.3, 0.15, 0.55]), 1)
    effect = generator.normal(0, 2, sites) * (generator.random(sites) < 0.05)
    rate = expit(middle + np.repeat([0.5, -0.5], replicates)[:, None] * effect)
    concentration = np.exp(generator.normal(3.5, 1, sites))
    coverage = generator.negative_binomial(4, 4 / 29, rate.shape)
    own = generator.beta(rate * concentration, (1 - rate) * concentration)
    return generator.binomial(coverage, own), coverage


def bismark_files(folder: Path, sites: int) -> list[Path]:
    """Six of them and their sheet. Each lacks a tenth of the sites, and those without reads."""
    paths = [folder / f"{arm}{i}.bismark.cov.gz" for arm in ("case", "control") for i in (1, 2, 3)]
    generator, total = np.random.default_rng(1), sites * 10 // 9
    chromosome = pa.array([f"chr{i + 1}" for i in range(22)]).take(np.arange(total) * 22 // total)
    start = generator.integers(2, 200, total).cumsum() % 250_000_000
    for path, y, n in zip(paths, *methylation(total), strict=True):
        columns = [chromosome, start, start, (100 * y / np.maximum(n, 1)).round(13), y, n - y]
        rows = pa.table(columns, [*"123456"]).filter((n > 0) & (generator.random(total) < 0.9))
        options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
        with gzip.open(path, "wb", compresslevel=4) as file:
            csv.write_csv(rows, file, options)
    names = [path.name.partition(".")[0] for path in paths]
    sheet = pd.DataFrame({"sample": names, "condition": [name[:-1] for name in names]})
    sheet.to_csv(folder / "samples.csv", index=False)
    return paths


def padded(path: Path) -> jbb.Counts:
    """A long table whose first column names the data set, as one batch."""
    frame = pd.read_csv(path)
    row, _ = pd.factorize(frame.iloc[:, 0])
    column = frame.groupby(row).cumcount().to_numpy()
    successes, trials = np.zeros((2, row.max() + 1, column.max() + 1), int)
    successes[row, column], trials[row, column] = frame["successes"], frame["trials"]
    return jbb.Counts(successes, trials)


def as_frame(data: jbb.Counts) -> pd.DataFrame:
    """One data set as a tidy table; a batch as a long one, with a column "dataset"."""
    frame = pd.DataFrame({"successes": data.successes.ravel(), "trials": data.trials.ravel()})
    if data.batch_shape:
        frame.insert(0, "dataset", frame.index // data.trials.shape[-1])
    return frame
