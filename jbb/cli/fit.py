"""jbb fit"""

import re
from enum import StrEnum
from typing import Annotated, Any

lazy import pandas as pd

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet, option
from jbb.io.columns import Columns
lazy from jbb.analysis.draws import SampledPosterior
lazy from jbb.cli.output import Answer, by_arm, show_each
lazy from jbb.inference.nuts import NUTS
lazy from jbb.text.display import Block
lazy from jbb.text.posterior import new_group
lazy from jbb.text.regression import extrapolations, rate_blocks


class Method(StrEnum):
    quadrature = "quadrature"
    nuts = "nuts"
    mle = "mle"


def _values(text: str) -> dict[str, Any]:
    """From "diet=diet2,hb=8"."""
    values: dict[str, Any] = {}
    for name, sign, value in (pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", text)):
        if not sign:
            raise jbb.InputError(f"--at takes NAME=VALUE, as in dose=20,batch=b, not {text!r}")
        values[name.strip()] = value.strip()
    return values


@options.reads_counts
def fit(
    files: options.Files = None,
    *,
    example: options.Example = None,
    by: options.ByAnalysis = None,
    model: Annotated[
        str | None, option("--model", "NAME", "One of compare's. Default: hierarchical.")
    ] = None,
    formula: options.Formula = None,
    clusters: options.Clusters = None,
    at: Annotated[
        list[str] | None,
        option("--at", "NAME=VALUE,...", "The rate at these covariates. Repeatable."),
    ] = None,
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
    pass_at: Annotated[
        list[str] | None,
        option("--pass-at", "K,...", "In place of the rates: pass@k, and that all k pass."),
    ] = None,
    robust: options.Robust = 0.0,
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
    if method is not Method.quadrature and (predict is not None or check or plot or at):
        raise jbb.InputError("--predict, --at, --check and --plot need --method quadrature")
    analyses = options.load(files, example, columns, formula, clusters, by)

    if pass_at and (model or formula or clusters or prior or predict or check or plot):
        raise jbb.InputError("--pass-at has its own model, and takes no other, nor a check or plot")

    def answer(data: jbb.Counts) -> Answer:
        if pass_at:
            sizes = options.numbers(pass_at, "--pass-at")
            each = options.arms_of(data).items()
            return by_arm({arm: jbb.pass_rates(own, sizes, level=level) for arm, own in each}, {})
        results, reasons = {}, {}
        for arm, counts in options.arms_of(data).items():
            by_name = options.named_priors(prior, data, arm)
            own, reasons[arm] = options.model_for(counts, model, formula, clusters, priors, by_name)
            results[arm] = estimated(own, counts)
        return by_arm(results, reasons, blocks, records, remarks)

    def estimated(chosen: jbb.Model, counts: jbb.Counts) -> Any:
        if method is Method.nuts:
            return SampledPosterior.of(chosen, counts, level, NUTS(seed, draws))
        return (jbb.mle if method is Method.mle else jbb.fit)(chosen, counts, level=level)

    def blocks(result: Any) -> list[Block]:
        if method is not Method.quadrature:
            return result.blocks()
        checks = result.check(seed)
        asked = rate_blocks(result, rates_at(result), "The rate at the values asked for:")
        for text in at or []:
            asked += extrapolations(result.model.design, _values(text))
        further = [
            *new_group(result, predict, robust),
            *(checks.blocks() if check else checks.findings),
        ]
        return [*asked, *result.blocks(further)]

    def rates_at(result: Any) -> dict[str, Any]:
        return {
            rate.label: rate for rate in (result.average_at(_values(text)) for text in at or [])
        }

    def records(result: Any) -> pd.DataFrame:
        rows = [
            {"parameter": f"rate at {label}", "mean_is_infinite": False} | rate.describe(level)
            for label, rate in rates_at(result).items()
        ]
        if predict is None:
            return pd.concat([result.records(), pd.DataFrame(rows)]) if rows else result.records()
        count = result.predict(predict)
        row = dict(zip(("lower", "upper"), count.interval(level), strict=True))
        row |= {"parameter": "predicted_successes", "mean_is_infinite": False}
        row |= {"mean": count.mean, "sd": count.sd, "median": count.median}
        return pd.concat([result.records(), pd.DataFrame([*rows, row])])

    def remarks(result: Any) -> list[str]:
        return result.notes + (result.check(seed).findings if check else [])

    show_each(analyses, answer, output, plot)
