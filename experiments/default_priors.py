"""False alarms and power of the default priors, the textbook's and Stan's, as rates get rare."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from studies import log_evidences, panels, save, show, style, title
from timing import arguments

import jbb

RATES = (0.5, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)
DESIGNS = ((2, 1), (2, 20), (10, 1), (10, 20))  # groups, and the successes expected in each
SPREAD = 0.7  # where the rates do vary
DECISIVE = np.log(3)
PRIORS = {
    "default": jbb.standard_models(),
    "textbook": jbb.standard_models("textbook"),
    "Stan's": jbb.standard_models(mean=jbb.Beta(1, 1), concentration=jbb.Pareto(1, 1.5)),
}
# The models that stand for "yes" and for "no" in the verdict's two questions.
QUESTIONS = {
    "variation": (["hierarchical"], ["pooled"]),
    "zeros": (["zero_inflated", "zero_inflated_hierarchical"], ["pooled", "hierarchical"]),
}


def simulated(rate: float, spread: float, groups: int, events: int, count: int, seed: int):
    model = jbb.Hierarchical(mean=rate, spread=spread) if spread else jbb.Pooled(rate)
    return jbb.simulate(model, np.full((count, groups), round(events / rate)), seed)


def answers(question: str, models: dict, batch: jbb.Counts) -> np.ndarray:
    """The verdict on each data set, by the rules of docs/comparison.md: 1 for yes, -1 for no or 0.

    `compare` gives the same in `answers`, but takes a hundred times as long.
    """
    yes, no = QUESTIONS[question]
    rows = np.arange(len(batch.trials))

    def at_scale(scale: float, wanted: np.ndarray) -> pd.DataFrame:
        wider = {name: models[name].with_wider_spread(scale) for name in yes + no}
        return log_evidences(wider, batch[wanted]).set_axis(rows[wanted]).reindex(rows)

    def log_factor(evidence: pd.DataFrame) -> np.ndarray:
        return logsumexp(evidence[yes], axis=1) - logsumexp(evidence[no], axis=1)

    # The verdict names no winner without a success, without a failure, or with single trials.
    informative = batch.successes.any(1) & batch.failures.any(1) & (batch.trials > 1).any(1)
    fitting, narrower = at_scale(1, informative), at_scale(1 / 4, informative)
    widening = informative & ("spread" in models["hierarchical"].priors)  # the default alone
    for scale in (4, 16, 64):
        gained = fitting - narrower > np.log(10)
        wider = at_scale(scale, widening & gained.any(axis=1).to_numpy())
        misfit = gained & (wider - fitting > np.log(10)) & wider.gt(fitting.max(axis=1), axis=0)
        widening = misfit.any(axis=1).to_numpy()
        narrower[widening], fitting[widening] = fitting[widening], wider[widening]
    survives = (log_factor(narrower) <= -DECISIVE) | (question == "zeros")
    return 1 * (log_factor(fitting) >= DECISIVE) - ((log_factor(fitting) <= -DECISIVE) & survives)


def study(question: str, priors: dict, rates, designs, spreads, count: int) -> pd.DataFrame:
    """Every set of priors sees the same data sets."""
    rows = []
    for seed, ((groups, events), spread, rate) in enumerate(product(designs, spreads, rates)):
        batch = simulated(rate, spread, groups, events, count, seed)
        cell = {"groups": groups, "events": events, "spread": spread, "rate": rate}
        for name, models in priors.items():
            said = answers(question, models, batch)
            found = {"yes": np.mean(said > 0), "no": np.mean(said < 0)}
            rows.append({"question": question, "priors": name, **cell, "data_sets": count} | found)
    return pd.DataFrame(rows)


def estimates() -> pd.DataFrame:
    """The default posterior of `mean` over the raw rate, where every group shows just that rate."""
    rows = []
    for (groups, events), rate in product(DESIGNS, RATES):
        data = jbb.Counts([events] * groups, round(events / rate))
        found = jbb.fit(jbb.Hierarchical(), data)["mean"].describe()
        cell = {"groups": groups, "events": events, "rate": rate}
        rows += [
            cell | {"summary": name, "ratio": found[name] / rate}
            for name in ("median", "mean", "upper")
        ]
    return pd.DataFrame(rows)


def coverage(count: int) -> pd.DataFrame:
    """How often the default 95% interval of `mean` holds the true one."""
    rows = []
    for seed, ((groups, events), spread, rate) in enumerate(
        product(DESIGNS[:2], (0, SPREAD), RATES[2::2])
    ):
        batch = simulated(rate, spread, groups, events, count, seed)
        ends = np.array([p["mean"].interval() for p in jbb.fit(jbb.Hierarchical(), batch)])
        held = np.mean((ends[:, 0] < rate) & (rate < ends[:, 1]))
        rows.append(
            {"groups": groups, "events": events, "spread": spread, "rate": rate, "held": held}
        )
    return pd.DataFrame(rows)


def show_by_rate(
    heading: str, table: pd.DataFrame, value: str, rows: list[str], number: str = "{:.0%}"
) -> None:
    labelled = table.astype(dict.fromkeys(rows, str))
    wide = labelled.pivot_table(value, rows, "rate", sort=False)
    print(f"{heading}\n")
    show(wide.rename(columns="{:g}".format).reset_index(), number)


def draw(table: pd.DataFrame, path: Path) -> None:
    designs = table.groupby(["groups", "events"])
    figure, axes = panels(2, designs.ngroups, height=2.5, sharex=True, sharey=True)
    for column, ((groups, events), design) in zip(axes.T, designs, strict=True):
        title(column[0], f"{groups} groups,\n{events} expected in each")
        column[1].set_xlabel("true rate")
        for ax, (_, cells) in zip(column, design.groupby("spread"), strict=True):
            for place, (name, line) in enumerate(cells.groupby("priors", sort=False)):
                ax.semilogx(line["rate"], 100 * line["yes"], **style(place), label=f"{name} priors")
    axes[0, 0].set(ylabel='false alarms: % "yes"\nat one common rate', ylim=(-4, 104))
    axes[1, 0].set(ylabel=f'power: % "yes"\nat a spread of {SPREAD}')
    axes[0, 0].invert_xaxis()
    save(figure, path)


def main() -> None:
    options = arguments(__doc__)
    default = {"default": PRIORS["default"]}
    if options.quick:
        tables = [study("variation", PRIORS, (0.1, 1e-5), DESIGNS[:1], (0, SPREAD), 40)]
    else:
        tables = [
            study("variation", PRIORS, RATES, DESIGNS, (0, SPREAD), 400),
            study("variation", default, RATES[2::2], [(2, 500), (10, 500)], (0, 0.1), 400),
            study("zeros", default, RATES[::2], DESIGNS[::2], (0, SPREAD), 200),
        ]
    pd.concat(tables).to_csv(options.out / "default_priors.csv", index=False)
    draw(tables[0], options.out / "default_priors.png")

    same, varying = (tables[0][tables[0]["spread"] == spread] for spread in (0, SPREAD))
    rows = ["groups", "events", "priors"]
    show_by_rate('"The rates vary", at one common rate', same, "yes", rows)
    show_by_rate(f'"The rates vary", at a spread of {SPREAD}', varying, "yes", rows)
    show_by_rate(f'"The rates do not vary", at a spread of {SPREAD}', varying, "no", rows)
    if not options.quick:
        _, small, zeros = tables
        for answer in ("yes", "no"):
            heading = f'"{answer.title()}" to variation, with many events'
            show_by_rate(heading, small, answer, ["groups", "spread"])
        show_by_rate('"Excess zeros", with none', zeros, "yes", ["groups", "events", "spread"])
        ratios = estimates()
        ratios.to_csv(options.out / "default_priors_estimates.csv", index=False)
        rows = ["groups", "events", "summary"]
        show_by_rate("The posterior of mean, over the raw rate", ratios, "ratio", rows, "{:,.1f}")
        show_by_rate(
            "Its 95% interval holds the truth", coverage(200), "held", [*rows[:2], "spread"]
        )


if __name__ == "__main__":
    main()
