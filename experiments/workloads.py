"""The inputs of the benchmarks: real data sets where they are at hand, and simulated ones."""

from pathlib import Path

import numpy as np
import pandas as pd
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
