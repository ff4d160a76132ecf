"""jbb compare"""

from typing import Any

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet
from jbb.io.columns import Columns
lazy from jbb.cli.output import Answer, by_arm, show_each
lazy from jbb.text.notes import follows_trials


@options.reads_counts
def compare(
    files: options.Files = None,
    *,
    example: options.Example = None,
    by: options.ByAnalysis = None,
    models: options.ModelNames = None,
    formula: options.Formula = None,
    clusters: options.Clusters = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    prior_odds: options.PriorOdds = None,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """Is there one rate or many, and are some zeros structural? Or does each term matter?"""
    analyses = options.load(files, example, columns, formula, clusters, by)
    names, odds = options.split_names(models), options.named_numbers(prior_odds, "--prior-odds")
    has_terms = formula is not None or clusters is not None
    if has_terms and (odds or len(names or []) > 1):
        raise jbb.InputError("with a formula, --model names one model, and there are no prior odds")

    def answer(data: jbb.Counts) -> Answer:
        results: dict[str | None, Any] = {}
        reasons = {}
        for arm, counts in options.arms_of(data).items():
            by_name = options.named_priors(prior, data, arm)
            is_free = not (names or odds or "zero_share" in by_name)
            if has_terms or (is_free and follows_trials(counts)):
                name = names[0] if names else None
                model, reasons[arm] = options.model_for(
                    counts, name, formula, clusters, priors, by_name
                )
                results[arm] = jbb.compare_terms(model, counts)
            else:
                chosen = options.models_for(names, priors, by_name)
                results[arm] = jbb.compare(counts, chosen, prior_odds=odds)
        return by_arm(results, reasons)

    show_each(analyses, answer, output, plot)
