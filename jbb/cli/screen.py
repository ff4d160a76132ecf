"""jbb screen"""

import json
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Annotated

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns

By = Annotated[
    list[str] | None,
    option("--by", "COLUMN,...", "The columns that tell the data sets apart. Repeatable."),
]
Shares = Annotated[
    list[str] | None,
    option("--shares", "MODEL=SHARE,...", "Hold the shares, as in pooled=0.9,hierarchical=0.1."),
]
Out = Annotated[
    Path | None, option("--out", "FILE", "Write every row, as .csv, .csv.gz or .parquet.", "-o")
]
Scheduler = Annotated[
    str | None, option("--scheduler", "ADDRESS", "Run on the workers of this Dask scheduler.")
]
_ROWS_AT_ONCE = 1 << 20


def check_apart(file: str, *outputs: Path | None) -> None:
    """Refuse to write over the input, or into a folder that is read as the input."""
    source = Path(file).expanduser()
    for path in (path.expanduser() for path in outputs if path is not None):
        with suppress(OSError):
            if path.suffix == ".parquet" and source.resolve() in path.resolve().parents:
                raise InputError(f"cannot write {path}: it would become part of the input, {file}")
            if path.samefile(source):
                raise InputError(f"cannot write {path}: it is the input")


@options.reads_counts
def screen(
    file: options.File = None,
    *,
    by: By = None,
    out: Out = None,
    models: options.ModelNames = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    shares: Shares = None,
    scheduler: Scheduler = None,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """Which of many data sets vary, with a false discovery rate?

    The models' shares and one Beta prior on the rate are learnt from the batch, unless --shares
    and --prior give them. FILE may be a folder of Parquet files.
    """
    import pyarrow as pa

    from jbb.analysis.display import as_text
    from jbb.analysis.screen import DEFAULT_MODELS
    from jbb.analysis.screen_summary import strongest, summary
    from jbb.cli.output import emit, save_plot
    from jbb.io.write import TableWriter

    if file is None:
        raise InputError("give a FILE with a row for each group, and --by with its key column")
    check_apart(file, out, plot)
    names, by_name = options.split_names(models) or DEFAULT_MODELS, options.named_priors(prior)
    options.models_for(names, priors, by_name)
    with TableWriter(out) if out else nullcontext() as writer:
        result = jbb.screen(
            file,
            options.split_names(by) or [],
            names,
            priors={"priors": priors.value} | by_name,
            shares=options.named_numbers(shares, "--shares"),
            scheduler=scheduler,
            columns=columns,
        )
        if writer:
            writer.metadata["jbb"] = json.dumps(result.attrs)
            for start in range(0, len(result), _ROWS_AT_ONCE):
                rows = result.iloc[start : start + _ROWS_AT_ONCE]
                writer.write(pa.Table.from_pandas(rows, preserve_index=False))
    reading, closing = result.attrs["reading"], summary(result)
    if out is None:
        emit(output, lambda: [*strongest(result), *closing], lambda: result, reading)
    if out or output is not Format.table:
        wrote = [reading, *closing, f"Wrote {out}."] if out else closing
        print(as_text(wrote), file=sys.stderr)
    save_plot(plot, {None: result})
