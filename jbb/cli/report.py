"""jbb report"""

import sys
from pathlib import Path
from typing import Annotated, Any

from jbb.cli import options
from jbb.cli.options import PriorSet, option
from jbb.errors import InputError
from jbb.io.columns import Columns


@options.reads_counts
def report(
    file: options.File = None,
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
    from jbb.io.write import whole_file
    from jbb.text.display import as_text

    if out.suffix.lower() not in (".html", ".htm", ""):
        raise InputError(f"cannot write {out}: end the name in .html")
    with whole_file(out) as temporary:
        data = options.load(file, example, columns)
        from jbb.report.contents import described, sections
        from jbb.report.page import render
        from jbb.report.study import analyse

        def priors_of(counts: Any, arm: str | None) -> dict[str, str]:
            return {"priors": priors.value} | options.named_priors(prior, counts, arm)

        arms, studies = analyse(
            data,
            priors_of,
            model=model,
            prior_odds=options.named_numbers(prior_odds, "--prior-odds"),
            level=level,
            reference=reference,
            lower_is_better=lower_is_better,
            paired=paired,
        )
        source = example or ("standard input" if file == "-" else Path(str(file)).absolute().name)
        page = render(title or source, described(data), sections(data, arms, studies, level))
        temporary.write_text(page, "utf-8")
    print(as_text([*filter(None, [data.reading]), f"Wrote {out}."]), file=sys.stderr)
