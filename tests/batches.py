"""Simulated long tables, drawn without jbb."""

import numpy as np
import pandas as pd


def simulate(means, groups, trials, varying, spread=None, seed=0):
    """Successes, data sets by groups, and which data sets vary. Spreads are half normal if None."""
    generator = np.random.default_rng(seed)
    mean = np.asarray(means(generator), float)[:, None]
    varies = generator.random(len(mean)) < varying
    variance = (generator.normal(size=mean.shape) if spread is None else spread) ** 2
    own = generator.beta(1 / (variance * (1 - mean)), 1 / (variance * mean), (len(mean), groups))
    return generator.binomial(trials, np.where(varies[:, None], own, mean)), varies


def long_table(successes, trials):
    sets, groups = successes.shape
    key = np.repeat(np.arange(sets), groups)
    return pd.DataFrame({"key": key, "successes": successes.ravel(), "trials": trials})


def small_table(size, seed=0):
    """Rows in no order, of data sets that the first of the batch's routes settles."""
    successes, _ = simulate(lambda g: g.beta(8, 12, size), 4, 12, 0.3, spread=0.8, seed=seed)
    return long_table(successes, 12).sample(frac=1, random_state=seed).reset_index(drop=True)
