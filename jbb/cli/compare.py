"""jbb compare"""

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet
from jbb.io.columns import Columns


@options.reads_counts
def compare(
    file: options.File = None,
    *,
    example: options.Example = None,
    models: options.ModelNames = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    prior_odds: options.PriorOdds = None,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """Is there one rate or many, and are some zeros structural?"""
    from jbb.cli.output import emit_by_arm, save_plot

    data = options.load(file, example, columns)
    names, odds = options.split_names(models), options.named_numbers(prior_odds, "--prior-odds")
    results = {
        arm: jbb.compare(
            counts,
            options.models_for(names, priors, options.named_priors(prior, data, arm)),
            prior_odds=odds,
        )
        for arm, counts in options.arms_of(data).items()
    }
    save_plot(plot, results)
    emit_by_arm(output, results, data.reading)
