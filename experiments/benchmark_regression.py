"""A regression's evidence and posterior summary together, beside R's packages where they are
installed, and otherwise beside jbb's own maximum likelihood."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import r_has
from scipy.special import expit
from timing import Ratio, arguments, once, report, warm

import jbb

# The file, its groups, the formula, the clusters, the peer, and the target.
WORK = [
    ("covariates/crowder.csv", 21, "seed * root", None, "glmmTMB", 10),
    ("covariates/cbpp.csv", 56, "period", "herd", "rstanarm", 50),
    ("lahman_careers.csv.gz", 10_000, "log(trials)", None, "glmmTMB", 2),
]


def simulated(groups: int) -> pd.DataFrame:
    """A table that has the columns of all three."""
    generator, row = np.random.default_rng(0), np.arange(groups)
    frame = pd.DataFrame({"seed": row % 2, "root": row // 2 % 2, "period": row % 4})
    frame = frame.assign(herd=row // 4).map("level{}".format)
    trials = np.ceil(generator.lognormal(3, 1, groups)).astype(int)
    rates = expit(generator.normal(0.1 * np.log(trials) - 0.3 * (row % 4), 0.4))
    return frame.assign(successes=generator.binomial(trials, rates), trials=trials)


def in_r(package: str, formula: str, frame: pd.DataFrame) -> float:
    command = ["Rscript", str(Path(__file__).with_suffix(".R")), package, formula]
    table = frame.to_csv(index=False)
    return float(subprocess.check_output(command, input=table, text=True).split()[-1])


def analysed(model: jbb.Model, frame: pd.DataFrame) -> tuple[jbb.Evidence, pd.DataFrame]:
    covariates = frame.drop(columns=["successes", "trials"])
    data = jbb.Counts(frame["successes"], frame["trials"], covariates=covariates)
    return jbb.evidence(model, data), jbb.fit(model, data).summary()


def ratios(folder: Path | None, quick: bool) -> Iterator[Ratio]:
    for file, groups, formula, clusters, peer, target in WORK[: 1 if quick else None]:
        frame = pd.read_csv(folder / file) if folder else simulated(groups)
        model = jbb.Regression(formula, clusters=clusters)
        terms = formula + f" + (1 | {clusters})" * bool(clusters)
        work = f"{Path(file).name.split('.')[0] if folder else f'{groups:,} groups'}, {terms}"
        seconds = warm(partial(analysed, model, frame), 0.01 if quick else 3.0)
        if not quick and r_has(peer):
            yield Ratio(work, seconds, peer, in_r(peer, terms, frame), target)
        else:
            data = jbb.Counts(frame["successes"], frame["trials"], covariates=frame)
            yield Ratio(work, seconds, "jbb.mle", once(partial(jbb.mle, model, data)), 1)


if __name__ == "__main__":
    options = arguments(__doc__)
    report(ratios(options.data, options.quick), options.out / "benchmark_regression.csv")
