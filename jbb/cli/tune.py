"""jbb tune"""

from typing import Annotated, Any

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns
lazy from jbb.cli.output import by_arm, show

Fix = Annotated[
    list[str] | None,
    option("--fix", "NAME,...", "Hold a prior, as spread, or one of its numbers, as mean.alpha."),
]
Steps = Annotated[int | None, option("--steps", "N", "The most steps to take.")]
BatchSize = Annotated[
    int | None, option("--batch-size", "N", "Take each step, by Adam, on N random data sets.")
]
Seed = Annotated[int, option("--seed", "N", "For drawing those data sets. Default: 0.")]


@options.reads_counts
def tune(
    files: options.Files = None,
    *,
    example: options.Example = None,
    by: options.By = None,
    models: options.ModelNames = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    fix: Fix = None,
    shares: options.Shares = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    seed: Seed = 0,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """Learn the priors that make the data most probable.

    The model is hierarchical unless --models names others; several also get their shares. --prior
    sets a prior's family and where its tuning starts.
    """
    names = options.split_names(models) or ["hierarchical"]
    settings: dict[str, Any] = {
        "fixed": options.split_names(fix) or (),
        "shares": options.named_numbers(shares, "--shares"),
        "steps": steps,
        "batch_size": batch_size,
        "seed": seed,
    }
    results: dict[str | None, Any] = {}
    if by:
        if not files or example is not None:
            raise InputError("--by needs a FILE of many data sets; an example is just one")
        chosen = options.models_for(names, priors, options.named_priors(prior))
        source, keys = options.source_of(files), options.split_names(by)
        results[None] = jbb.tune(chosen, source, by=keys, columns=columns, **settings)
        reading = results[None].reading
    else:
        data = options.load(files, example, columns).only
        reading = data.reading
        for arm, counts in options.arms_of(data).items():
            chosen = options.models_for(names, priors, options.named_priors(prior, data, arm))
            results[arm] = jbb.tune(chosen, counts, **settings)
    show(by_arm(results, {}), reading, output, plot)
