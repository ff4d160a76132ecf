"""Options that several commands share, and what they turn into."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import jbb
from jbb.errors import InputError
from jbb.io.columns import Columns
lazy from jbb.data.counts import Counts
lazy from jbb.data.formulas import parse_formula
lazy from jbb.models.base import Model
lazy from jbb.models.standard import choose_models
lazy from jbb.text.notes import ON_TRIALS, follows_trials, hides_variation


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


class PriorSet(StrEnum):
    default = "default"
    textbook = "textbook"


type ByKey = dict[tuple[str, ...], Counts]


class Analyses(NamedTuple):
    """The columns of `--by`, and the counts under each of their values."""

    keys: list[str]
    each: ByKey

    @property
    def only(self) -> Counts:
        return self.each[()]


def option(name: str, metavar: str | None, text: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=text, show_default=False)


Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="FILE...",
        help="Counts as text, JSON, Excel or Parquet; a file for each sample, or their folder; "
        "or - for standard input.",
        show_default=False,
    ),
]
Example = Annotated[
    str | None, option("--example", "NAME", "Instead of a file: germination, drinkers or eczema.")
]
Priors = Annotated[PriorSet, option("--priors", None, "The set of priors to start from.")]
Prior = Annotated[
    list[str] | None,
    option(
        "--prior",
        "NAME=PRIOR",
        'As in "spread=HalfNormal(0.5)", or "control:rate=Beta(8, 12)" for one arm. Repeatable.',
    ),
]
ModelNames = Annotated[
    list[str] | None,
    option(
        "--models",
        "NAME,...",
        "Which of pooled, separate, hierarchical, zero_inflated, zero_inflated_hierarchical and "
        "logit_normal.",
        "--model",
    ),
]
PriorOdds = Annotated[
    list[str] | None,
    option("--prior-odds", "MODEL=ODDS", "As in pooled=3; the other models have 1. Repeatable."),
]
Reference = Annotated[
    str | None,
    option("--reference", "ARM", "Default: the one whose name marks it as the control."),
]
LowerIsBetter = Annotated[
    bool, option("--lower-is-better", None, 'A "success" is a bad event, such as a death.')
]
Paired = Annotated[
    bool | None,
    option("--paired/--unpaired", None, "Compare within groups, or not. Default: if shared."),
]
Formula = Annotated[
    str | None, option("--formula", "TERMS", 'Covariates, as in "dose + batch" or "seed * root".')
]
Clusters = Annotated[
    str | None, option("--clusters", "COLUMN", "Rows with equal values share a random intercept.")
]
Moderators = Annotated[
    str | None, option("--moderators", "TERMS", "Covariates of the odds ratio within groups.")
]
By = Annotated[
    list[str] | None,
    option("--by", "COLUMN,...", "The columns that tell the data sets apart. Repeatable."),
]
ByAnalysis = Annotated[
    list[str] | None, option("--by", "COLUMN,...", "One result for each value of these columns.")
]
Robust = Annotated[
    float, option("--robust", "W", "The weight of a uniform part in a prior from history, as 0.2.")
]
Baseline = Annotated[
    float | None,
    option("--baseline", "RATE", "For the risk ratio and difference. Default: the reference's."),
]
Margin = Annotated[
    float | None, option("--margin", "D", "The least difference of rates that matters, as in 0.05.")
]
Split = Annotated[
    str | None, option("--split", "50:50", "Check the arms' sizes against their planned shares.")
]
Against = Annotated[
    float | None, option("--against", "RATE", "Test each data set's rate against this, as 0.5.")
]
Concentration = Annotated[
    float | None,
    option("--concentration", "K", "How alike replicates are, where there are none to learn from."),
]
Shares = Annotated[
    list[str] | None,
    option("--shares", "MODEL=SHARE,...", "Hold the shares, as in pooled=0.9,hierarchical=0.1."),
]
OutputFormat = Annotated[Format, option("--format", None, "How to print the result.")]
Level = Annotated[float, option("--level", "P", "The intervals' probability. Default: 0.95.")]
Plot = Annotated[
    Path | None, option("--plot", "FILE", "Also draw the result, as .png, .svg or .pdf.")
]

_COLUMN_HELP = {
    "successes": ("COLUMN", "The column of successes; or each arm's, as A,B or '*_events'."),
    "trials": ("COLUMN|N", "The column of trials, or their number in every group."),
    "failures": ("COLUMN", "The column of failures."),
    "frequency": ("COLUMN", "The column of how many groups a row stands for."),
    "group": ("COLUMN", "The column of group labels."),
    "arm": ("COLUMN", "The column of arm labels."),
    "outcome": (
        "COLUMN",
        "With a row a trial: the column of 0/1 or yes/no; or each arm's, as A,B or '*'.",
    ),
    "success": ("VALUE,...", "The outcomes that are successes; all others are failures."),
    "proportion": ("COLUMN", "Successes as a share of the trials, from 0 to 1."),
    "percent": ("COLUMN", "Successes as a percentage of the trials."),
    "pool": ("COLUMN,...", "Take rows that differ in these columns as one data set."),
    "decimal": (".|,", "The decimal mark, where the file leaves it open."),
    "totals": ("drop|keep", "What to do with a row that may be a total."),
    "sheet": ("NAME", "The sheet of a workbook, or the list of records in a JSON object."),
    "names": ("NAME,...", "For a file with no header, its columns in order; - skips one."),
    "where": ("COLUMN=VALUE", "Just these rows; also != < <= > >=. Repeatable."),
    "nouns": ("A,B,C", "What to call successes, trials and groups, as deaths,patients,studies."),
    "samples": ("SHEET", "A table of the samples, with each one's arm and covariates."),
}


def reads_counts(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command an option for each field of `Columns`, in place of its `columns` parameter."""
    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.name != "columns"]
    for name, described in _COLUMN_HELP.items():
        flag, value = f"--{name}".replace("names", "columns"), list[str] if name == "where" else str
        annotation = Annotated[value | None, option(flag, *described)]  # type: ignore[valid-type]
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))

    @functools.wraps(command)
    def run(**given: Any) -> None:
        inputs = [*(given["files"] or []), *filter(None, [given["samples"]])]
        _check_outputs(inputs, given.get("out"), given.get("plot"))
        command(columns=Columns(**{name: given.pop(name) for name in _COLUMN_HELP}), **given)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _check_outputs(files: list[str], out: Path | None, plot: Path | None) -> None:
    """Before any work: refuse to write over the input, into it, or where no plot can go."""
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot write {plot}: end the name in .png, .svg or .pdf")
    if plot and not plot.expanduser().parent.is_dir():
        raise InputError(f"cannot write {plot}: there is no such folder")
    for path, file in product((path.expanduser() for path in (out, plot) if path), files):
        source = Path(file).expanduser()
        with suppress(OSError):
            if path.suffix == ".parquet" and source.resolve() in path.resolve().parents:
                raise InputError(f"cannot write {path}: it would become part of the input, {file}")
            if path.samefile(source):
                raise InputError(f"cannot write {path}: it is the input")


class Piped:
    """What came through a pipe, for a command that may read it twice."""

    def __init__(self, name: str) -> None:
        self._content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()

    def read(self) -> bytes:
        return self._content


def source_of(files: list[Any]) -> Any:
    return files[0] if len(files) == 1 else files


def load(
    files: list[str] | None,
    example: str | None,
    columns: Columns,
    formula: str | None = None,
    clusters: str | None = None,
    by: list[str] | None = None,
) -> Analyses:
    """With the covariates that a formula and the clusters name."""
    if bool(files) == (example is not None):
        raise InputError("give either a FILE or --example NAME (germination, drinkers or eczema)")
    if example is not None and (replace(columns, nouns=None) != Columns() or by):
        raise InputError("the options that name columns are for a FILE, not for --example")
    names = [clusters] if clusters else []
    if formula is not None:
        names += parse_formula(formula).columns
    each: dict[tuple[str, ...], Counts]
    if not files:
        each = {(): (data := jbb.datasets.load(str(example)))}
        data.nouns = data.nouns.replaced(columns.nouns)
    elif keys := split_names(by):
        found = jbb.read_by(source_of(files), keys, columns, covariates=names)
        each = {(key,) if isinstance(key, str) else key: data for key, data in found.items()}
    else:
        each = {(): jbb.read(source_of(files), columns, covariates=names)}
    if "arm" in names:  # then they are not analysed apart
        each = {key: _with_arm_as_covariate(data) for key, data in each.items()}
    return Analyses([*dict.fromkeys(split_names(by) or [])], each)


def _with_arm_as_covariate(data: Counts) -> Counts:
    if data.arms is None:
        return data
    known = {**(data.covariates or {}), "arm": data.arms}
    own = jbb.Counts(
        data.successes, data.trials, frequency=data.frequency, groups=data.groups, covariates=known
    )
    own.reading, own.nouns = data.reading, data.nouns
    return own


def arms_of(data: Counts) -> dict[str | None, Counts]:
    """Each arm's counts, or all of them under None where there is no arm column."""
    return dict(data.by_arm().items()) or {None: data}


def split_names(values: Sequence[str] | None) -> list[str] | None:
    """The names of a repeatable option whose values may hold commas."""
    return [name.strip() for value in values for name in value.split(",")] if values else None


def numbers(values: Sequence[str], flag: str) -> list[float]:
    try:
        return [*map(float, split_names(values) or [])]
    except ValueError:
        raise InputError(f"{flag} takes numbers, as in 1,5,100, not {','.join(values)!r}") from None


def named_numbers(values: Sequence[str] | None, flag: str) -> dict[str, float] | None:
    """From "pooled=3,hierarchical=1"."""
    numbers = {}
    for text in split_names(values) or []:
        name, _, number = text.partition("=")
        try:
            numbers[name.strip()] = float(number)
        except ValueError:
            raise InputError(f"{flag} takes MODEL=NUMBER, as in pooled=3, not {text!r}") from None
    return numbers or None


def named_priors(
    texts: Sequence[str] | None, data: Counts | None = None, arm: str | None = None
) -> dict[str, str]:
    """The `--prior` options that apply to an arm, by parameter. Those that name the arm win."""
    general, own = {}, {}
    for text in texts or []:
        match = re.fullmatch(r"\s*(?:(.+?)\s*[:.]\s*)?([A-Za-z_-]+)\s*[=~](.+)", text)
        if match is None:
            raise InputError(
                f'--prior takes NAME=PRIOR, as in "spread=HalfNormal(0.5)", not {text!r}'
            )
        name = match[2].replace("-", "_")
        if match[1] is None:
            general[name] = match[3].strip()
        elif data is None:
            raise InputError(f"--prior {text!r} names an arm, but this command has none")
        elif data.find_arm(match[1]) == arm:
            own[name] = match[3].strip()
    if own.keys() & {"rate", "mean"}:
        general = {name: prior for name, prior in general.items() if name not in ("rate", "mean")}
    return general | own


def models_for(
    names: Sequence[str] | None, priors: PriorSet, by_name: dict[str, str]
) -> dict[str, Model]:
    """The standard models with these names, or all five, under the priors of the options."""
    models = choose_models(names, {"priors": priors.value} | by_name)
    used = {name for model in models.values() for name in model.priors}
    if used & {"rate", "mean"}:
        used |= {"rate", "mean"}
    if unused := [name for name in by_name if name not in used]:
        raise InputError(f"--prior {unused[0]}: there is no such parameter in {', '.join(models)}")
    return models


def model_for(
    counts: Counts,
    name: str | None,
    formula: str | None,
    clusters: str | None,
    priors: PriorSet,
    by_name: dict[str, str],
) -> tuple[Model, str]:
    """The one model that the options ask for; and why, where the counts chose it."""
    why = "" if name or formula is not None or clusters else follows_trials(counts)
    formula = ON_TRIALS if why else "1" if clusters and formula is None else formula
    own = {n: by_name.pop(n) for n in ["coefficients"] if formula is not None and n in by_name}
    if formula is not None and not (name or clusters or by_name.keys() - {"rate"}):
        name = "pooled" if (cause := hides_variation(formula, counts)) else None
        why = cause or why
    name = name or ("logit_normal" if clusters else "hierarchical")
    (model,) = models_for([name], priors, by_name).values()
    if formula is None:
        return model, why
    regression = jbb.Regression(formula, model.core, clusters=clusters, **own)
    if model.core is model:
        return regression, why
    return jbb.ZeroInflated(regression, model.zero_share), why
