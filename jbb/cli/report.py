"""jbb report"""

import sys
from pathlib import Path
from typing import Annotated, Any

from jbb.cli import options
from jbb.cli.options import PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns
from jbb.text.wording import in_prose
lazy from jbb.io.write import whole_file
lazy from jbb.models.effects import MEAN
lazy from jbb.report.contents import described, sections
lazy from jbb.report.page import render
lazy from jbb.report.study import analyse
lazy from jbb.text.display import as_text
lazy from jbb.text.notes import follows_trials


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
    reference: options.Reference = None,
    lower_is_better: options.LowerIsBetter = False,
    paired: options.Paired = None,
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
    """Write the whole analysis as one HTML page."""
    if out.suffix.lower() not in (".html", ".htm", ""):
        raise InputError(f"cannot write {out}: end the name in .html")
    if moderators and (formula or clusters):
        raise InputError("--moderators are for the arms' odds ratio; give them or a --formula")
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
        )
        names = ["standard input" if f == "-" else Path(f).absolute().name for f in files or []]
        source = example or in_prose(names)
        page = render(
            title or source, described(data), sections(data, arms, studies, regressions, level)
        )
        temporary.write_text(page, "utf-8")
    print(as_text([*filter(None, [data.reading]), f"Wrote {out}."]), file=sys.stderr)
