"""The reader's options, and the column names that need none."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any

from jbb.errors import InputError
from jbb.text.wording import listed

SKIPPED = "-"
ANY_ARM = "arm"  # as an option, whichever columns hold the arms


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a table. None leaves a choice to the reader; "" says there is no such column.

    Attributes:
        successes: The column of successes, or of cells like "20/23". Where arms or samples have
            columns of their own, this and the next two name each one's: "a,b", or "*_meth".
        trials: The column of trials, or one number of trials for every row.
        failures: The column of failures.
        frequency: The column that says how many groups (or, with `outcome`, trials) a row is.
        group: The column of the groups' labels, or several with commas between them.
        arm: The column of the arms' labels.
        outcome: The column of 0/1, yes/no or true/false, where a row is one trial. Several are an
            arm each, and "*" is all such columns.
        success: The outcomes that are successes, with commas between them; all others fail.
        proportion: The column of successes as a share of the trials, from 0 to 1.
        percent: The same, from 0 to 100.
        pool: Columns, with commas between them, whose values may be mixed in one data set.
        decimal: "." or ",": the decimal mark, which settles whether 1.234 is a thousand and more.
        totals: "drop" or "keep" the rows labelled as totals, whatever their sums.
        sheet: The sheet of a workbook, or the list of records in a JSON object.
        names: The columns' names in their order, for a table without a header; "-" skips one.
        where: Conditions like "dose=20" or "year>=2000" that pick rows; or values by column.
        samples: A table with a row for each sample, which gives its arm and covariates.
        nouns: What results call the successes, trials and groups, as in "deaths,patients,studies".
        covariates: Further columns to keep, as numbers or as levels.
    """

    successes: str | None = None
    trials: str | int | None = None
    failures: str | None = None
    frequency: str | None = None
    group: str | None = None
    arm: str | None = None
    outcome: str | None = None
    success: str | None = None
    proportion: str | None = None
    percent: str | None = None
    pool: str | None = None
    decimal: str | None = None
    totals: str | None = None
    sheet: str | None = None
    names: Sequence[str] = ()
    where: Any = ()
    samples: Any = None
    nouns: Any = None
    covariates: Sequence[str] = ()

    def __post_init__(self) -> None:
        tidy: dict[str, Any] = {
            role: ",".join(map(str, several))
            for role in (*USUAL_NAMES, "pool", "success")
            if isinstance(several := getattr(self, role), list | tuple)
        }
        if self.success is not None and "success" not in tidy:
            tidy["success"] = str(self.success)
        names = self.names.split(",") if isinstance(self.names, str) else _texts(self.names)
        tidy["names"] = tuple(name.strip() or SKIPPED for name in names)
        where = self.where
        if isinstance(where, Mapping):
            where = [f"{n}={value}" for n, values in where.items() for value in _texts(values)]
        tidy |= {"where": _texts(where), "covariates": _texts(self.covariates)}
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.totals not in (None, "drop", "keep"):
            raise InputError(f"--totals takes drop or keep, not {self.totals!r}")
        for roles in (
            ("successes", "outcome", "proportion", "percent"),
            ("outcome", "trials"),
            ("failures", "outcome", "proportion", "percent"),
        ):
            given = [f"--{role}" for role in roles if role in self.named()]
            if len(given) > 1:
                raise InputError(f"give either {given[0]} or {given[1]}, not both")

    def named(self) -> dict[str, str]:
        """The roles for which a column was named."""
        given = {role: getattr(self, role) for role in USUAL_NAMES}
        return {role: str(name) for role, name in given.items() if name not in (None, "")}

    def mentions(self, name: str) -> bool:
        """Whether any option names this column."""
        lists = [*self.named().values(), self.pool or ""]
        named = [*lists, *(own for text in lists for own in text.split(",")), *self.covariates]
        named += [re.split("[=!<>]", condition)[0] for condition in self.where]
        return name.casefold() in {own.strip().casefold() for own in named}


def with_options(columns: Columns | Sequence[str] | None, options: Mapping[str, Any]) -> Columns:
    """The reader's options, from those or the columns' names, and a call's keyword arguments."""
    known = [field.name for field in fields(Columns)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"there is no option {unknown[0]!r}; the reader's are {', '.join(known)}")
    if not isinstance(columns, Columns):
        columns = Columns(names=() if columns is None else columns)
    return replace(columns, **{name: value for name, value in options.items() if value is not None})


def _texts(values: Any) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [] if values is None else [values]
    return tuple(str(v).lower() if isinstance(v, bool) else str(v) for v in values)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Outcomes only where no column has a surer name, since scores need not be 0 or 1.
SCORE_NAMES = _names("iscorrect pass solved resolved reward score acc accuracy exactmatch")
# Where several columns could label the rows, the name that comes earlier in its list wins.
USUAL_NAMES = {
    "successes": _names(
        "successes success events event conversions converted y r k x hits responders responses"
        " cases deaths died clicks positives positive passed passes correct wins methylated"
        " xi numerator refcount numcs meth"
    ),
    "trials": _names(
        "trials total totals n visitors visits users sessions impressions attempts size samplesize"
        " patients participants subjects tested coverage depth atbats denominator ni totalcount cov"
        " operations"
    ),
    "failures": _names(
        "failures failure fails failed nonevents misses nonresponders negatives negative incorrect"
        " losses unmethylated altcount numts unmeth"
    ),
    "frequency": _names("frequency frequencies freq"),
    "group": _names(
        "group study site centre center hospital clinic sample task label name cluster district"
    ),
    "arm": _names("arm"),
    "outcome": _names(
        "outcome success converted response responded event y result passed correct clicked"
    )
    + SCORE_NAMES,
    "proportion": _names("proportion prop rate fraction share successrate conversionrate"),
    "percent": _names("percent percentage pct % freqc"),
}
# Arms where they divide groups, but the groups themselves where nothing else labels the rows.
ARM_OR_GROUP_NAMES = _names("treatment trt variant condition")
ARM_NAMES = USUAL_NAMES["arm"] + ARM_OR_GROUP_NAMES
# The rows of one group that differ in such a column are not to be added up or mixed.
MODEL_NAMES = tuple(
    name + ending
    for name in ARM_NAMES
    + _names(
        "model llm system agent method algorithm checkpoint temperature version template shots"
        " promptversion promptvariant prompttemplate systemprompt drug medication vaccine"
        " intervention therapy regimen dose dosage"
    )
    for ending in ("", "arm", "group", "type", "level", "version")
)
# Nor are any rows that differ in one of these.
DATA_SET_NAMES = _names("dataset datasets")
ANALYSIS_NAMES = DATA_SET_NAMES + _names(
    "analysis analyses analysisgroup comparison outcome outcomes outcometype outcomemeasure"
    " endpoint timepoint metric modification"
)
REPLICATE_NAMES = _names(
    "replicate replication rep repeat repetition run seed epoch attempt try iteration generation"
    " rollout completion draw sampleindex sampleidx"
)
# What a row may be about, though the name alone does not make its column the groups.
UNIT_NAMES = _names(
    "author trial id qid uid question problem item instance doc document example subject patient"
    " participant user"
)
# Beside one of these, columns of 0 and 1 are the models that tried it.
TASK_NAMES = _names("task question problem item prompt example instance doc qid")
YEAR_NAMES = _names("year yr studyyear pubyear publicationyear yearpublication")
DATE_NAMES = _names("date day week month year")
STRATUM_NAMES = _names("trial stratum segment block batch period wave round") + DATE_NAMES
# These divide an experiment's traffic, so their rows are never the same trials counted twice.
SEGMENT_NAMES = _names("device devicetype platform browser os country region market channel")
_SEX = "(m|males?|men|boys|f|females?|w|women|girls)"
_FILLERS = _names("n no nr num number of total count id name")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+|%", unicodedata.normalize("NFKC", name))


@lru_cache(maxsize=1 << 16)
def plain(name: str) -> str:
    """A column's name as the lists above spell it: "No. of Events" becomes "events"."""
    name = re.sub(r"(?<=\S)\s*[(\[](?!%)[^)\]]*[)\]]$", "", name)  # a remark in brackets
    parts = [word.casefold() for word in words(name)]
    if "%" in parts:
        return "%"
    return "".join([word for word in parts if word not in _FILLERS] or parts[:1])


def is_sex_split(name: str) -> bool:
    """Whether a name says that a cell like 12/18 is men beside women, not a part of a whole.

    A stroke alone does not: arms have names like "5 mg/kg" and "lopinavir/ritonavir".
    """
    both = re.search(rf"(?i)(?<![a-z]){_SEX} *[/:] *{_SEX}(?![a-z])", name)
    return bool(both) or plain(name) in ("sex", "gender", "sexratio")


def is_known(name: str, columns: Columns) -> bool:
    """Whether a cell is a name that an option gives or that the reader knows."""
    if name.casefold() in {given.casefold() for given in columns.named().values()}:
        return not name.isdigit()
    # A lone Y or N is as likely an outcome, and "25%" is a value.
    usual = any(plain(name) in names for names in USUAL_NAMES.values())
    return usual and len(name) > 1 and not re.search(r"\d", name)


def find_column(name: str, names: list[str], option: str | None) -> str:
    """The column that an option means, in any letter case."""
    matches = [n for n in names if n == name] or [
        n for n in names if n.casefold() == name.strip().casefold()
    ]
    if len(matches) != 1:
        asked = f"--{option}" if option else "covariates"
        raise InputError(f"{asked}: there is no column {name!r}; the columns are {listed(names)}")
    return matches[0]


def find_keys(asked: Sequence[str], names: list[str]) -> list[str]:
    """The columns that --by names."""
    if not asked:
        raise InputError("give --by with the column that tells the data sets apart")
    return [*dict.fromkeys(find_column(name, names, "by") for name in asked)]


def find_columns(option: str, names: list[str], role: str) -> dict[str, str]:
    """The columns that a name, a list like "a,b" or a pattern like "*_meth" means; each under the
    part of its name that tells it from the others."""
    if option.strip().casefold() in map(str.casefold, names) or not {"*", ","} & {*option}:
        return {"": find_column(option, names, role)}
    if "," not in option:
        start, _, end = option.partition("*")
        pattern = re.compile(f"{re.escape(start)}(.+){re.escape(end)}", re.IGNORECASE)
        if not (found := {m[1]: name for name in names if (m := pattern.fullmatch(name))}):
            raise InputError(f"--{role}: no column is like {option!r}; they are {listed(names)}")
        return found
    own = [find_column(name.strip(), names, role) for name in option.split(",")]
    if len({*own}) < len(own):
        raise InputError(f"--{role} names a column twice")
    parts = [re.split(r"(?<=[\W_])|(?=[\W_])", name) for name in own]
    for side in (0, -1) if role != "outcome" else ():
        while min(map(len, parts)) > 1 and len({pieces[side] for pieces in parts}) == 1:
            parts = [pieces[:-1] if side else pieces[1:] for pieces in parts]
    return dict(zip(map("".join, parts), own, strict=True))


def rank(name: str, names: tuple[str, ...]) -> tuple[int, str]:
    """Sorts columns by their names' places in a list, whatever their order in the table."""
    return (*names, plain(name)).index(plain(name)), name
