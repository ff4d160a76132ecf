"""jbb plan"""

from typing import Annotated, Any

import typer

import jbb
from jbb.cli import options
from jbb.cli.contrast import are_typed, typed_counts
from jbb.cli.options import Format, PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns
lazy from jbb.cli.output import emit

SoFar = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE | COUNTS...]",
        help="With --more: a running test's counts, as for jbb contrast.",
        show_default=False,
    ),
]


@options.reads_counts
def plan(
    files: SoFar = None,
    *,
    baseline: Annotated[
        float | None, option("--baseline", "RATE", "The reference arm's rate, as 0.024.")
    ] = None,
    lift: Annotated[
        float | None, option("--lift", "L", "The change to find, as 0.05 for 5%.")
    ] = None,
    difference: Annotated[
        float | None, option("--difference", "D", "The same as a difference of rates.")
    ] = None,
    power: Annotated[float, option("--power", "P", "How surely to find it. Default: 0.8.")] = 0.8,
    size: Annotated[
        int | None, option("--size", "N", "Give the power at so many trials in each arm.")
    ] = None,
    more: Annotated[
        int | None, option("--more", "N", "Forecast a running test after so many more in each arm.")
    ] = None,
    history: Annotated[
        str | None, option("--history", "FILE", "Earlier reference arms, for a prior on this one.")
    ] = None,
    robust: options.Robust = 0.2,
    reference: options.Reference = None,
    lower_is_better: options.LowerIsBetter = False,
    priors: options.Priors = PriorSet.default,
    prior: Annotated[
        list[str] | None,
        option("--prior", "rate=PRIOR", 'For both arms; as "reference:rate=PRIOR" for that alone.'),
    ] = None,
    level: options.Level = 0.95,
    output: options.OutputFormat = Format.table,
    columns: Columns,
) -> None:
    """How many trials does a test need? Or will a running one have a winner?"""
    own = [
        text.partition(":")[2]
        for text in prior or []
        if text.startswith(("reference:", "control:"))
    ]
    both = options.named_priors(
        [t for t in prior or [] if not t.startswith(("reference:", "control:"))]
    )
    options.models_for(["pooled"], priors, both | options.named_priors(own))
    settings: dict[str, Any] = {"level": level, "priors": {"priors": priors.value} | both}
    settings["reference_prior"], reading = options.named_priors(own).get("rate"), None
    if history:
        if own:
            raise InputError("give --history or a prior on the reference arm, not both")
        earlier = jbb.read(history, columns)
        posterior, reading = jbb.fit(jbb.Hierarchical(), earlier), earlier.reading
        settings["reference_prior"] = posterior.as_prior(robust=robust)
        baseline = baseline or float(f"{posterior.rate().median:.3g}")
    result: Any
    if bool(files) != (more is not None) or (not files and baseline is None):
        raise InputError("give --baseline and --lift to plan a test, or its counts and --more")
    if files and more is not None:
        data = (
            typed_counts(files, columns.nouns)
            if are_typed(files)
            else options.load(files, None, columns).only
        )
        settings |= {"reference": reference, "lower_is_better": lower_is_better}
        result, reading = jbb.forecast(data, more, **settings), data.reading
    else:
        settings |= {"lift": lift, "difference": difference, "power": power, "trials": size}
        result = jbb.plan(baseline or 0, **settings)
    emit(output, result.blocks, result.records, reading)
