"""jbb fit"""

from enum import StrEnum
from typing import Annotated, Any

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet, option
from jbb.io.columns import Columns


class Method(StrEnum):
    quadrature = "quadrature"
    nuts = "nuts"
    mle = "mle"


@options.reads_counts
def fit(
    file: options.File = None,
    *,
    example: options.Example = None,
    model: Annotated[
        str, option("--model", "NAME", "One of compare's five. Default: hierarchical.")
    ] = "hierarchical",
    method: Annotated[
        Method,
        option("--method", None, "Integrate (the default), sample, or maximise the likelihood."),
    ] = Method.quadrature,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    level: options.Level = 0.95,
    predict: Annotated[
        int | None,
        option("--predict", "TRIALS", "Predict the successes of a new group of this size."),
    ] = None,
    check: Annotated[
        bool, option("--check", None, "Show the predictive checks' tables too.")
    ] = False,
    seed: Annotated[int, option("--seed", "N", "For sampling and the checks. Default: 0.")] = 0,
    draws: Annotated[
        int, option("--draws", "N", "In each of NUTS's four chains. Default: 1000.")
    ] = 1000,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """What are the rates, and does the model fit?"""
    import pandas as pd

    from jbb.cli.output import emit_by_arm, save_plot
    from jbb.text.display import Block

    if method is not Method.quadrature and (predict is not None or check or plot):
        raise jbb.InputError("--predict, --check and --plot need --method quadrature")
    data = options.load(file, example, columns)

    def result(arm: str | None, counts: Any) -> Any:
        (chosen,) = options.models_for(
            [model], priors, options.named_priors(prior, data, arm)
        ).values()
        if method is Method.nuts:
            from jbb.analysis.draws import Draws

            return Draws.of(chosen, counts, level, seed=seed, draws=draws)
        return (jbb.mle if method is Method.mle else jbb.fit)(chosen, counts, level=level)

    def blocks(found: Any) -> list[Block]:
        if method is not Method.quadrature:
            return found.blocks()
        checks = found.check(seed)
        return found.blocks(
            [*found.new_group(predict), *(checks.blocks() if check else checks.findings)]
        )

    def records(found: Any) -> pd.DataFrame:
        if method is Method.mle:
            return found.table.reset_index()
        frames = [
            found.summary().reset_index(),
            found.groups().reset_index().astype({"group": str}),
        ]
        counts = {c: "Int64" for c in ("successes", "trials", "frequency") if c in frames[1]}
        frame = pd.concat(frames[found.model.rates_per_group :]).astype(counts)
        if predict is not None:
            count = found.predict(predict)
            row = dict(zip(("lower", "upper"), count.interval(level), strict=True))
            row |= {
                "parameter": "predicted_successes",
                "mean": count.mean,
                "sd": count.sd,
                "median": count.median,
            }
            frame = pd.concat([frame, pd.DataFrame([row])])
        frame["mean_is_infinite"] = frame["mean"] == float("inf")  # JSON has no infinity
        return frame.reindex(columns=list(dict.fromkeys(["parameter", "group", *frame.columns])))

    def remarks(found: Any) -> list[str]:
        return getattr(found, "notes", []) + (found.check(seed).findings if check else [])

    results = {arm: result(arm, counts) for arm, counts in options.arms_of(data).items()}
    save_plot(plot, results)
    emit_by_arm(output, results, blocks, records, data.reading, remarks)
