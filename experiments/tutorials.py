"""The three worked examples, and their posteriors closing in on maximum likelihood as data grow."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from studies import panels, save, show, style, title
from timing import arguments

import jbb

TEXTBOOK = jbb.standard_models("textbook")
SILNY = "Silny 2006"


def germination() -> Iterator:
    """Do two samples of seeds germinate at the same rate?"""
    data = jbb.datasets.germination()
    yield jbb.mle(TEXTBOOK["separate"], data)
    yield jbb.fit(TEXTBOOK["separate"], data)
    first, second = (jbb.fit(TEXTBOOK["pooled"], data.select([place])) for place in (0, 1))
    yield jbb.contrast(first, second, names=data.labels)
    yield jbb.compare(data, ["pooled", "separate"], priors="textbook")


def drinkers() -> Iterator:
    """Do some people never drink?"""
    data = jbb.datasets.drinkers()
    yield (pooled := jbb.fit(TEXTBOOK["pooled"], data))
    yield pooled.check()
    yield jbb.fit(TEXTBOOK["zero_inflated"], data)
    yield jbb.compare(data, ["pooled", "zero_inflated"], priors="textbook")


def eczema() -> Iterator:
    """Do six trials agree, and does the treatment work?"""
    data = jbb.datasets.eczema()
    yield jbb.compare(data, ["pooled", "hierarchical"], priors="textbook")
    yield jbb.fit(jbb.Hierarchical(), data.arm("control"))
    yield jbb.effect(data.arm("treatment"), data.arm("control"))


def more_trials(data: jbb.Counts, times: int) -> jbb.Counts:
    return jbb.Counts(times * data.successes, times * data.trials, groups=data.labels)


def beside(quantity, estimate: float) -> dict[str, float]:
    lower, upper = quantity.interval()
    return {"mle": estimate, "median": quantity.median, "lower": lower, "upper": upper}


def parameter(name: str, model: jbb.Model, data: jbb.Counts) -> dict[str, float]:
    return beside(jbb.fit(model, data)[name], jbb.mle(model, data).parameters[name])


def group_rate(label: str, model: jbb.Model, data: jbb.Counts) -> dict[str, float]:
    estimate = jbb.mle(jbb.Separate(), data).parameters[f"rate[{label}]"]
    return beside(jbb.fit(model, data).rate(label), estimate)


def closing_in(times: int) -> dict:
    """By example, the quantities to follow, with the data multiplied and their proportions kept."""
    seeds = more_trials(jbb.datasets.germination(), times)
    control = more_trials(jbb.datasets.eczema().arm("control"), times)
    few = jbb.datasets.drinkers()
    people = jbb.Counts(few.successes, few.trials, frequency=times * few.frequency)
    return {
        germination: {"rate of sample 2": (group_rate, "sample 2", TEXTBOOK["separate"], seeds)},
        drinkers: {"zero share": (parameter, "zero_share", TEXTBOOK["zero_inflated"], people)},
        eczema: {
            f"rate of {SILNY}": (group_rate, SILNY, jbb.Hierarchical(), control),
            "mean of the six rates": (parameter, "mean", jbb.Hierarchical(), control),
        },
    }


def draw(table: pd.DataFrame, path: Path) -> None:
    by_quantity = table.groupby(["example", "quantity"], sort=False)
    figure, axes = panels(1, by_quantity.ngroups, height=2.7)
    for ax, ((example, quantity), rows) in zip(axes.flat, by_quantity, strict=True):
        band = (rows[column] for column in ("times", "lower", "upper"))
        ax.fill_between(*band, color=style(0)["color"], alpha=0.2, lw=0, label="95% interval")
        for place, (column, label) in enumerate(
            {"median": "posterior median", "mle": "maximum likelihood"}.items()
        ):
            look = style(place) | {"markersize": 5 - 2 * place}
            ax.semilogx(rows["times"], rows[column], **look, label=label)
        ax.set_xlabel("multiple of the data")
        title(ax, f"{example.capitalize()}:\n{quantity}")
    save(figure, path)


def main() -> None:
    options = arguments(__doc__)
    examples = [germination] if options.quick else [germination, drinkers, eczema]
    rows = []
    for example in examples:
        print(f"\n## {example.__name__.capitalize()}: {example.__doc__}\n")
        print(*example(), sep="\n\n")
        for times in (1, 3, 10, 30, 100, 300, 1000):
            for quantity, (follow, *what) in closing_in(times)[example].items():
                labels = {"example": example.__name__, "quantity": quantity, "times": times}
                rows.append(labels | follow(*what))
    table = pd.DataFrame(rows)
    table.to_csv(options.out / "tutorials.csv", index=False)
    draw(table, options.out / "tutorials.png")
    print("\n## As the data grow\n")
    show(table[table["times"].isin([1, 1000])], "{:.4f}")


if __name__ == "__main__":
    main()
