"""Do posteriors and model probabilities mean what they say, on data drawn from the priors?"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from studies import log_evidences, panels, save, show, style, title
from timing import arguments

import jbb

GROUPS = 8
FALSE_ALARM = 0.05  # of any test in a family failing, if all is well
EDGES = (0, 0.01, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.99, 1)
CRITERIA = {"Bayes factor": ("log_evidence", 1), "DIC": ("dic", -1), "leave-one-out": ("loo", 1)}

# For each quantity, the posterior probabilities of being below the truth and of being equal to it.
Places = dict[str, tuple[float, float]]


def design(count: int, most: int, generator: np.random.Generator) -> np.ndarray:
    """Each data set has a ceiling on its trials, log-uniform from 10 to `most`."""
    ceiling = np.exp(generator.uniform(np.log(10), np.log(most), (count, 1)))
    return generator.integers(1, np.ceil(ceiling) + 1, (count, GROUPS))


def by_fit(model: jbb.Model, data: jbb.Counts, truth: dict, seed: int) -> Places:
    posterior, places = jbb.fit(model, data), {}
    for name, value in truth.items():
        quantity = posterior.rate(1) if name == "group_rate" else posterior[name]
        atom = quantity.at_zero if value == 0 else 0.0
        places[name] = (quantity.cdf(value) - atom, atom)
    return places


def by_sample(model: jbb.Model, data: jbb.Counts, truth: dict, seed: int) -> Places:
    with warnings.catch_warnings():
        # One short chain is too few draws for `sample`, but enough for a rank.
        warnings.simplefilter("ignore", jbb.ConvergenceWarning)
        tree = jbb.sample(model, data, seed, chains=1, draws=500, target_accept=0.9, progress=False)
    places = {}
    for name, value in truth.items():
        # Thinned, since ranks are uniform only among independent draws.
        draws = tree["posterior"][name].values[0, ::5]
        draws = draws.reshape(len(draws), -1)[:, 0]
        slots = len(draws) + 1
        places[name] = ((draws < value).sum() / slots, ((draws == value).sum() + 1) / slots)
    return places


def ignoring_the_data(model: jbb.Model, data: jbb.Counts, truth: dict, seed: int) -> Places:
    return by_fit(model, jbb.Counts(0, 0 * data.trials), truth, seed)


def with_narrow_prior(model: jbb.Model, data: jbb.Counts, truth: dict, seed: int) -> Places:
    return by_fit(jbb.Hierarchical(spread=jbb.HalfNormal(0.5)), data, truth, seed)


def ranks(method: Callable[..., Places], model: jbb.Model, count: int, seed: int) -> pd.DataFrame:
    """The posterior's cdf at the truth, randomised at atoms, for `count` data sets."""
    generator = np.random.default_rng([seed, 1])
    batch = jbb.simulate(model, design(count, 10_000, generator), seed)
    truths = pd.DataFrame({name: v for name, v in batch.truth.items() if name != "rates"})
    if model.name != "pooled":
        truths["group_rate"] = batch.truth["rates"][:, 0]
    rows = []
    for index, truth in enumerate(truths.to_dict("records")):
        places = method(model, batch[index], truth, index)
        rows.append({name: below + generator.random() * at for name, (below, at) in places.items()})
    plain = pd.DataFrame(rows)
    # Ranks are uniform given any feature of the data. Without this, the priors' symmetry would
    # hide too much or too little shrinkage, and the prior itself would pass as a posterior.
    high = 2 * batch.successes[:, 0] > batch.trials[:, 0]
    mirrored = plain.copy()
    mirrored.loc[high] = 1 - plain.loc[high]
    return plain.join(mirrored.add_suffix(" mirrored"))


def uniformity(found: dict[tuple[str, str], pd.DataFrame]) -> pd.DataFrame:
    """Kolmogorov-Smirnov tests, with Bonferroni's correction for all those of jbb's own ranks."""
    table = pd.DataFrame(
        {
            "method": method,
            "model": model,
            "quantity": quantity,
            "data_sets": len(values),
            "coverage_95": values.between(0.025, 0.975).mean(),
            "p_value": stats.kstest(values, "uniform").pvalue,
        }
        for (method, model), frame in found.items()
        for quantity, values in frame.items()
    )
    tests = table["method"].isin(["fit", "sample"]).sum()
    return table.assign(passes=table["p_value"] > FALSE_ALARM / tests)


def from_any_model(models: dict, count: int, seed: int) -> Iterator[tuple[str, jbb.Counts]]:
    """Each model's share of `count` data sets, whose models are drawn with equal odds."""
    generator = np.random.default_rng(seed)
    shares = generator.multinomial(count, [1 / len(models)] * len(models))
    for place, (name, share) in enumerate(zip(models, shares, strict=True)):
        yield name, jbb.simulate(models[name], design(share, 100, generator), seed + 1 + place)


def reliability(models: dict, count: int) -> pd.DataFrame:
    """Models binned by their stated probability, and how often they were the true one."""
    batches = {name: log_evidences(models, b) for name, b in from_any_model(models, count, 100)}
    evidence = pd.concat(batches)
    stated = special.softmax(evidence.to_numpy(), axis=1)
    true = evidence.index.get_level_values(0).to_numpy()[:, None] == evidence.columns.to_numpy()
    bins, rows = np.digitize(stated, EDGES[1:-1]), []
    for place in np.unique(bins):
        inside = bins == place
        # A data set has one true model, so it is a single Bernoulli trial in each bin.
        chance = (stated * inside).sum(axis=1)
        rows.append(
            {
                "probability": f"{EDGES[place]:g} to {EDGES[place + 1]:g}",
                "cases": inside.sum(),
                "stated": stated[inside].mean(),
                "true": true[inside].mean(),
                "standard_error": np.sqrt(chance @ (1 - chance)) / inside.sum(),
            }
        )
    table = pd.DataFrame(rows)
    table["z"] = (table["true"] - table["stated"]) / table["standard_error"].clip(lower=1e-9)
    return table.assign(passes=table["z"].abs() < stats.norm.isf(FALSE_ALARM / 2 / len(table)))


def choices(models: dict, count: int) -> pd.DataFrame:
    """The model that each criterion ranks first, for each data set."""
    rows = []
    for name, batch in from_any_model(models, count, 200):
        for index in range(batch.batch_shape[0]):
            table = jbb.compare(batch[index], models).table
            best = {c: (sign * table[column]).idxmax() for c, (column, sign) in CRITERIA.items()}
            rows.append({"true_model": name} | best)
    return pd.DataFrame(rows)


def hit_rates(chosen: pd.DataFrame) -> pd.DataFrame:
    hits = chosen[list(CRITERIA)].eq(chosen["true_model"], axis=0)
    parts = [*hits.groupby(chosen["true_model"], sort=False), ("all", hits)]
    return pd.DataFrame({"true_model": n, "data_sets": len(p), **p.mean()} for n, p in parts)


def draw(found: dict, tests: pd.DataFrame, bins: pd.DataFrame, path: Path) -> None:
    figure, axes = panels(1, 3, height=3.3)
    grid, own = np.linspace(0, 1, 101), tests[tests["method"].isin(["fit", "sample"])]
    models = list(own["model"].unique())
    for ax, method in zip(axes.flat, ("fit", "sample"), strict=False):
        for place, model in enumerate(models):
            frame = found[method, model]
            for _, values in frame.items():
                excess = stats.ecdf(values).cdf.evaluate(grid) - grid
                label = model.replace("_", " ")
                ax.plot(grid, excess, **style(place), markevery=(5 + 4 * place, 25), label=label)
        limit = stats.kstwo.isf(FALSE_ALARM / len(own), len(frame))
        ax.axhspan(-limit, limit, color="#E8E8E8", zorder=0, label="passes the test")
        ax.set(xlabel="rank of the truth", ylabel="empirical cdf minus uniform")
        ax.set_ylim(-1.3 * limit, 1.3 * limit)
        for line in ax.lines:
            line.set(linewidth=0.8, markersize=3.5)
        title(ax, f"Ranks from {method}")
    ax = axes[0, 2]
    ax.plot([0, 1], [0, 1], color="#999999", linewidth=1)
    ax.errorbar(bins["stated"], bins["true"], 2 * bins["standard_error"], fmt="ko", markersize=3)
    ax.set(xlabel="stated probability", ylabel="share true, ± 2 standard errors")
    title(ax, "Model probabilities")
    save(figure, path, legend_columns=6)


def main() -> None:
    options = arguments(__doc__)
    # Given explicitly, so that estimates use the very prior that the truth is drawn from.
    models = jbb.standard_models(rate=jbb.Beta(0.5, 0.5))
    controls = {
        ("control: data ignored", "pooled"): ignoring_the_data,
        ("control: prior too narrow", "hierarchical"): with_narrow_prior,
    }
    fits, samples, evidences, comparisons = 500, 200, 3000, 250
    if options.quick:
        models = {name: models[name] for name in ("pooled", "separate")}
        fits, samples, evidences, comparisons = 200, 15, 400, 20
    runs = {("fit", name): partial(ranks, by_fit, count=fits) for name in models}
    runs |= {("sample", name): partial(ranks, by_sample, count=samples) for name in models}
    runs |= {key: partial(ranks, m, count=fits) for key, m in controls.items() if key[1] in models}
    found = {key: run(models[key[1]], seed=seed) for seed, (key, run) in enumerate(runs.items())}
    tests = uniformity(found)
    tests.to_csv(options.out / "calibration.csv", index=False)
    summary = tests.groupby(["method", "model"], sort=False, as_index=False).agg(
        data_sets=("data_sets", "first"),
        tests=("passes", "size"),
        passed=("passes", "sum"),
        least_p_value=("p_value", "min"),
        coverage_95=("coverage_95", "mean"),
    )
    show(summary)

    bins = reliability(models, evidences)
    bins.to_csv(options.out / "calibration_probabilities.csv", index=False)
    show(bins)
    draw(found, tests, bins, options.out / "calibration.png")

    chosen = choices(models, comparisons)
    chosen.to_csv(options.out / "calibration_choices.csv", index=False)
    show(hit_rates(chosen), "{:.0%}")


if __name__ == "__main__":
    main()
