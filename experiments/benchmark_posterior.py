"""Posteriors, leave-one-group-out and NUTS, beside their yardsticks."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from baseline import numpy_grid
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from timing import Ratio, arguments, once, report, warm

import jbb

MODEL = jbb.Hierarchical()


def fits(name: str, data: jbb.Counts, calls: int, budget: float) -> Iterator[Ratio]:
    fit = warm(lambda: jbb.fit(MODEL, data).groups(), budget)
    grid = warm(lambda: numpy_grid(data.successes, data.trials), budget)
    yield Ratio(f"fit with every group's interval, {name}", fit, "numpy_grid", grid, 1 / calls)
    if len(data.trials) > 1000:
        compare = warm(lambda: jbb.compare(data, MODEL), budget)
        yield Ratio(f"compare with leave-one-out, {name}", compare, "that fit", fit, 1 / 5)


def sampling(draws: int) -> Ratio:
    """Seconds for an effective draw of the worse parameter; jbb's on data it has not seen."""

    def effective(chains: dict) -> float:
        return min(float(effective_sample_size(np.asarray(chains[name]))) for name in MODEL.free)

    seen, new = map(jbb.datasets.eczema().arm, ("treatment", "control"))
    jbb.sample(MODEL, seen, draws=draws)
    trees = []
    ours = once(lambda: trees.append(jbb.sample(MODEL, new, draws=draws)))
    with jax.enable_x64():
        settings = {"num_warmup": 250, "num_chains": 4, "chain_method": "sequential"}
        kernel = NUTS(jbb.numpyro_model(MODEL, new))
        mcmc = MCMC(kernel, num_samples=draws, progress_bar=False, **settings)

        def run() -> dict:
            mcmc.run(jax.random.key(0))
            return jax.device_get(mcmc.get_samples(group_by_chain=True))

        chains, theirs = run(), once(run)
    return Ratio(
        "sample, an effective draw",
        ours / effective(trees[0]["posterior"]),
        "a second MCMC.run",
        theirs / effective(chains),
        10,
    )


def ratios(folder: Path | None, quick: bool) -> Iterator[Ratio]:
    budget = 0.01 if quick else 3.0
    yield from fits("one eczema arm", jbb.datasets.eczema().arm("control"), 10, budget)
    if folder:
        yield from fits("rat_tumours", jbb.read(folder / "rat_tumours.csv"), 10, budget)
        yield from fits("lahman_careers", jbb.read(folder / "lahman_careers.csv.gz"), 2, budget)
    if not quick:
        yield sampling(1000)


def main() -> None:
    options = arguments(__doc__)
    report(ratios(options.data, options.quick), options.out / "benchmark_posterior.csv")


if __name__ == "__main__":
    main()
