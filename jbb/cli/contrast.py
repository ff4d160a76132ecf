"""jbb contrast"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import pandas as pd

import jbb
from jbb.cli import options
from jbb.cli.options import Format, PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns
lazy from jbb.analysis.arms import compare_arms, with_arms
lazy from jbb.analysis.choice import default_names, distinct_names
lazy from jbb.cli.output import Answer, show, show_each
lazy from jbb.data.counts import Counts
lazy from jbb.io.read import NoPortfolio
lazy from jbb.text import measures

_NUMBER = r"\s*([-+]?[\d.,_]+(?:[eE][-+]?\d+)?)\s*"
_FRACTION = re.compile(rf"(?:(.+)=)?{_NUMBER}/{_NUMBER}")

Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE... | COUNTS...",
        help="Files of counts, or each arm's successes/trials, as in 35/50 15/20 or new=35/50.",
        show_default=False,
    ),
]


def are_typed(words: list[str]) -> bool:
    return any(_FRACTION.fullmatch(word) and not Path(word).exists() for word in words)


def typed_counts(words: list[str], nouns: str | None = None) -> Counts:
    matches = [_FRACTION.fullmatch(word) for word in words]
    rows = [match.groups() for match in matches if match]
    if len(rows) < len(words):
        raise InputError(
            f"{words[matches.index(None)]!r} is not successes/trials; give files, or each arm's "
            "counts, as in 35/50 15/20"
        )
    if len(rows) < 2:
        raise InputError(f"give the counts of two arms or more, as in {words[0]} 15/20")
    given = zip(rows, default_names(rows), strict=True)
    names = distinct_names([(row[0] or "").strip() or letter for row, letter in given], len(rows))

    def count(text: str, word: str) -> float:
        if re.fullmatch(r"\d{1,3}(\.\d{3})+", text):
            raise InputError(f"{word}: {text!r} could mean two things; write it with no separator")
        try:
            return float(re.sub(r",(?=\d{3}(,|$))", "", text))
        except ValueError:
            raise InputError(f"{word}: {text!r} is not a whole number") from None

    counts = [
        [count(text, word) for text in row[1:]] for row, word in zip(rows, words, strict=True)
    ]
    return jbb.Counts(
        *zip(*counts, strict=True), arms=names, nouns=nouns, locate=lambda at, _: words[at[-1]]
    )


@options.reads_counts
def contrast(
    files: Sources = None,
    *,
    example: options.Example = None,
    by: options.ByAnalysis = None,
    reference: options.Reference = None,
    lower_is_better: options.LowerIsBetter = False,
    margin: options.Margin = None,
    baseline: options.Baseline = None,
    split: options.Split = None,
    influence: Annotated[
        bool,
        option("--influence", None, "The estimate without each group, and under other priors."),
    ] = False,
    paired: options.Paired = None,
    moderators: options.Moderators = None,
    model: Annotated[
        str | None, option("--model", "NAME", "Fit this model to each arm, and compare the fits.")
    ] = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    prior_odds: Annotated[
        list[str] | None,
        option("--prior-odds", "MODEL=ODDS", "Within groups, as in none=3; the others have 1."),
    ] = None,
    level: options.Level = 0.95,
    output: options.OutputFormat = Format.table,
    plot: options.Plot = None,
    columns: Columns,
) -> None:
    """Is one arm better than another?

    With --by, 20 or more tests that have a row for each arm are a portfolio, whose priors are
    learnt across them.
    """
    words: list[Any] = files or []
    typed = example is None and are_typed(words)
    if typed and (by or replace(columns, nouns=None) != Columns()):
        raise InputError("the options that name columns are for a FILE, not for typed counts")
    is_plain = not (
        margin
        or baseline
        or split
        or influence
        or paired
        or moderators
        or model
        or prior
        or prior_odds
        or example
    )
    if by and words and is_plain and priors is PriorSet.default:
        if len(words) == 1 and (words[0] == "-" or Path(words[0]).is_fifo()):
            words = [options.Piped(words[0])]
        with suppress(NoPortfolio):
            settings: dict[str, Any] = {"reference": reference, "lower_is_better": lower_is_better}
            keys, settings["level"] = options.split_names(by) or [], level
            tests = jbb.portfolio(options.source_of(words), keys, columns=columns, **settings)
            show(
                Answer(tests.blocks, tests.records, lambda: tests.notes, {None: tests}),
                tests.reading,
                output,
                plot,
            )
            return
    if typed:
        analyses = options.Analyses([], {(): typed_counts(words, columns.nouns)})
    else:
        analyses = options.load(words, example, columns, moderators, by=by)

    def answer(data: Counts) -> Answer:
        arms = with_arms(data)
        result = compare_arms(
            data,
            reference,
            lower_is_better,
            level,
            priors=lambda arm: {"priors": priors.value} | options.named_priors(prior, arms, arm),
            prior_odds=options.named_numbers(prior_odds, "--prior-odds"),
            margin=margin,
            baseline=baseline,
            split=split,
            model=model,
            paired=paired,
            moderators=moderators,
            typed=typed,
        )
        several = len(result.results) > 1 and result.ranking is None
        panels: dict[Any, Any] = dict(result.results) if several else {None: result.headline}
        effects = [own for own in result.computed if influence and isinstance(own, jbb.Effect)]
        if influence and not effects:
            raise InputError("--influence is for two arms that share their groups")

        def blocks() -> list[Any]:
            return [*result.blocks(), *(b for own in effects for b in measures.influence(own))]

        def records() -> Any:
            moved = (
                own.influence().reset_index().assign(quantity="influence", arm=own.names[0])
                for own in effects
            )
            return pd.concat([result.records(), *moved])

        remarks = [result.split.finding] if result.split else []
        return Answer(blocks, records, lambda: [*remarks, result.method], panels)

    show_each(analyses, answer, output, plot)
