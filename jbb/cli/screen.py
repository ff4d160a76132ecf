"""jbb screen"""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns
lazy from jbb.cli.output import emit, save_plot
lazy from jbb.io.write import table_format, whole_file, write_table
lazy from jbb.models.standard import ONE_RATE_OR_MANY
lazy from jbb.priors.batch_mixture import KEY
lazy from jbb.text.display import as_text
lazy from jbb.text.screen import closing, findings, strongest

Out = Annotated[
    Path | None, option("--out", "FILE", "Write every row, as .csv, .csv.gz or .parquet.", "-o")
]
Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Run on the workers of this Dask scheduler.")
]


@options.reads_counts
def screen(
    files: options.Files = None,
    *,
    by: options.By = None,
    out: Out = None,
    reference: options.Reference = None,
    against: options.Against = None,
    concentration: options.Concentration = None,
    paired: options.Paired = None,
    level: options.Level = 0.95,
    models: options.ModelNames = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    shares: options.Shares = None,
    scheduler: Scheduler = None,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """Which of many data sets differ between two arms (--arm), differ from a rate (--against), or
    else vary? With a false discovery rate.

    The priors and the share of nulls are learnt from the batch, unless --prior and --shares give
    them. Bismark's and modkit's files need no --by.
    """
    if not files:
        raise InputError("give a FILE with a row for each group, and --by with its key column")
    names, by_name = options.split_names(models), options.named_priors(prior)
    if by_name.keys() - {KEY, "concentration"}:
        options.models_for(names or ONE_RATE_OR_MANY, priors, by_name)
    suffix = table_format(out) if out else ""
    with whole_file(out) if out else nullcontext() as temporary:
        result = jbb.screen(
            options.source_of(files),
            options.split_names(by) or [],
            names,
            reference=reference,
            against=against,
            concentration=concentration,
            paired=paired,
            level=level,
            priors={"priors": priors.value} | by_name,
            shares=options.named_numbers(shares, "--shares"),
            scheduler=scheduler,
            columns=columns,
        )
        if temporary:
            write_table(temporary, suffix, result, {"jbb": json.dumps(result.attrs)})
    reading, answer, last = result.attrs["reading"], findings(result), closing(result)
    if out is None:
        advice = "; -o FILE writes every row and column"
        emit(output, lambda: [*answer, *strongest(result, advice), *last], lambda: result, reading)
    if out or output is not Format.table:
        wrote = (
            [*answer, *last, f"Read as {reading}.", f"Wrote {out}."] if out else [*answer, *last]
        )
        print(as_text(wrote), file=sys.stderr)
    save_plot(plot, {None: result})
