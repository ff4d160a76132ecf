"""jbb report"""

import sys
from pathlib import Path
from typing import Annotated, Any

import jbb
from jbb.cli import options
from jbb.cli.options import PriorSet, option
from jbb.data.nouns import Nouns
from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.text.wording import in_prose, plural
lazy from jbb.io.write import stored_screen, whole_file
lazy from jbb.models.effects import MEAN
lazy from jbb.report import screen_contents
lazy from jbb.report.contents import described, sections
lazy from jbb.report.page import opening, render
lazy from jbb.report.study import analyse
lazy from jbb.text.display import as_text
lazy from jbb.text.notes import follows_trials
lazy from jbb.text.screen import findings


@options.reads_counts
def report(
    files: options.Files = None,
    *,
    example: options.Example = None,
    out: Annotated[
        Path, option("--out", "FILE", "The page to write. Default: report.html.", "-o", "--output")
    ] = Path("report.html"),
    title: Annotated[
        str | None, option("--title", "TEXT", "The page's title. Default: the file's name.")
    ] = None,
    by: options.By = None,
    against: options.Against = None,
    reference: options.Reference = None,
    lower_is_better: options.LowerIsBetter = False,
    paired: options.Paired = None,
    baseline: options.Baseline = None,
    margin: options.Margin = None,
    split: options.Split = None,
    formula: options.Formula = None,
    clusters: options.Clusters = None,
    moderators: options.Moderators = None,
    model: Annotated[
        str | None,
        option("--model", "NAME", "Estimate the rates under this model. Default: by the verdict."),
    ] = None,
    priors: options.Priors = PriorSet.default,
    prior: options.Prior = None,
    prior_odds: options.PriorOdds = None,
    level: options.Level = 0.95,
    columns: Columns,
) -> None:
    """Write the whole analysis as one HTML page.

    It reports a screen with --by or --against, or from a Parquet file that `jbb screen` wrote.
    """
    if out.suffix.lower() not in (".html", ".htm", ""):
        raise InputError(f"cannot write {out}: end the name in .html")
    if moderators and (formula or clusters):
        raise InputError("--moderators are for the arms' odds ratio; give them or a --formula")
    names = ["standard input" if f == "-" else Path(f).absolute().name for f in files or []]
    title = title or example or in_prose(names)
    screened = stored_screen(files[0]) if files and len(files) == 1 else None
    if files and (screened is not None or by or against is not None):
        if formula or clusters or moderators or model or prior_odds or lower_is_better:
            raise InputError("the report of a screen takes no model, formula, odds or direction")
        with whole_file(out) as temporary:
            if screened is None:
                screened = jbb.screen(
                    options.source_of(files),
                    options.split_names(by) or [],
                    reference=reference,
                    against=against,
                    paired=paired,
                    level=level,
                    priors={"priors": priors.value} | options.named_priors(prior),
                    columns=columns,
                )
            subtitle = f"A screen of {plural(len(screened), 'data set')}"
            temporary.write_text(
                render(title, subtitle, screen_contents.sections(screened), Nouns()), "utf-8"
            )
        print(as_text([*findings(screened), f"Wrote {out}."]), file=sys.stderr)
        return
    with whole_file(out) as temporary:
        data = options.load(files, example, columns, moderators or formula, clusters).only

        def priors_of(counts: Any, arm: str | None) -> dict[str, str]:
            return {"priors": priors.value} | options.named_priors(prior, counts, arm)

        def regression_of(counts: Any, arm: str | None) -> tuple[Any, str] | None:
            if not (formula or clusters or (model is None and follows_trials(counts))):
                return None
            by_name = options.named_priors(prior, data, arm)
            by_name = {n: p for n, p in by_name.items() if formula or n not in (MEAN, "zero_share")}
            return options.model_for(counts, model, formula, clusters, priors, by_name)

        arms, studies, regressions = analyse(
            data,
            priors_of,
            regression_of,
            model=model,
            prior_odds=options.named_numbers(prior_odds, "--prior-odds"),
            level=level,
            reference=reference,
            lower_is_better=lower_is_better,
            paired=paired,
            moderators=moderators,
            baseline=baseline,
            margin=margin,
            split=split,
        )
        told = sections(data, arms, studies, regressions, level)
        page = render(title, described(data), told, data.nouns)
        temporary.write_text(page, "utf-8")
    print(
        as_text(
            [opening(told), *[f"Read as {data.reading}."] * bool(data.reading), f"Wrote {out}."]
        ),
        file=sys.stderr,
    )
