"""Two arms: a contrast against simulation, and the cost of `effect` as the trials grow."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import expit
from timing import Ratio, arguments, report, warm

import jbb

CONTRASTS = [(35, 50, 15, 20), (0, 25, 3, 5000), (10**9, 3 * 10**9, 10**9 + 10**4, 3 * 10**9)]


def simulated(counts: tuple[int, ...], draws: int) -> list[list[float]]:
    """The table that `Contrast.summary` gives, from draws of the two Betas."""
    generator = np.random.default_rng(0)
    a, b = (generator.beta(y + 0.5, n - y + 0.5, draws) for y, n in (counts[:2], counts[2:]))
    return [
        [x.mean(), x.std(), *np.quantile(x, [0.5, 0.025, 0.975])]
        for x in (a - b, a / b, a * (1 - b) / (b * (1 - a)))
    ]


def paired_arms(groups: int, trials: int) -> list[jbb.Counts]:
    generator = np.random.default_rng(0)
    control = generator.normal(-1, 0.5, groups)
    treatment = control + generator.normal(0.3, 0.3, groups)
    return [jbb.Counts(generator.binomial(trials, expit(x)), trials) for x in (treatment, control)]


def ratios(quick: bool) -> Iterator[Ratio]:
    timed = partial(warm, budget=0.01 if quick else 2.0)
    draws, groups = (1000, 5) if quick else (100_000, 100)
    for counts in CONTRASTS:
        arms = [jbb.fit(jbb.Pooled(), jbb.Counts(y, n)) for y, n in (counts[:2], counts[2:])]
        yield Ratio(
            "contrast of {}/{} and {}/{}, with its summary".format(*counts),
            timed(lambda arms=arms: jbb.contrast(*arms).summary()),
            f"{draws:,} NumPy draws of each",
            timed(partial(simulated, counts, draws)),
            5,
        )
    large, small = (paired_arms(groups, trials) for trials in (10**8, 1000))
    yield Ratio(
        f"effect on {groups} groups of 1e8 trials, with its summary",
        timed(lambda: jbb.effect(*large).summary()),
        "of 1,000 trials",
        timed(lambda: jbb.effect(*small).summary()),
        1 / 3,
    )


if __name__ == "__main__":
    options = arguments(__doc__)
    report(ratios(options.quick), options.out / "benchmark_two_arms.csv")
