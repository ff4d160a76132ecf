"""The reader's options, and the column names that need none."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from jbb.errors import InputError
from jbb.text.wording import listed


@dataclass(frozen=True, kw_only=True)
class Columns:
    """How to read a table. None leaves a choice to the reader; "" says there is no such column.

    Attributes:
        successes: The column of successes, or of cells like "20/23".
        trials: The column of trials, or one number of trials for every row.
        failures: The column of failures.
        frequency: The column that says how many groups (or, with `outcome`, trials) a row is.
        group: The column of the groups' labels.
        arm: The column of the arms' labels.
        outcome: The column of 0/1, yes/no or true/false, where a row is one trial.
        proportion: The column of successes as a share of the trials, from 0 to 1.
        percent: The same, from 0 to 100.
        pool: Columns, with commas between them, whose values may be mixed in one data set.
        decimal: "." or ",": the decimal mark, which settles whether 1.234 is a thousand and more.
        totals: "drop" or "keep" the rows labelled as totals, whatever their sums.
        sheet: The sheet of an Excel workbook.
        covariates: Further columns to keep, as numbers or as levels.
    """

    successes: str | None = None
    trials: str | int | None = None
    failures: str | None = None
    frequency: str | None = None
    group: str | None = None
    arm: str | None = None
    outcome: str | None = None
    proportion: str | None = None
    percent: str | None = None
    pool: str | None = None
    decimal: str | None = None
    totals: str | None = None
    sheet: str | None = None
    covariates: Sequence[str] = ()

    def __post_init__(self) -> None:
        own = self.covariates
        object.__setattr__(
            self, "covariates", (own,) if isinstance(own, str) else (*map(str, own),)
        )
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


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Where several columns could label the rows, the name that comes earlier in its list wins.
USUAL_NAMES = {
    "successes": _names(
        "successes success events event conversions converted y r k x hits responders responses"
        " cases deaths clicks positives positive passed passes correct wins methylated"
    ),
    "trials": _names(
        "trials total totals n visitors visits users sessions impressions attempts size samplesize"
        " patients participants subjects tested coverage depth atbats denominator"
    ),
    "failures": _names(
        "failures failure fails failed nonevents misses nonresponders negatives negative incorrect"
        " losses unmethylated"
    ),
    "frequency": _names("frequency frequencies freq"),
    "group": _names(
        "group study site centre center hospital clinic sample task label name cluster district"
    ),
    "arm": _names("arm"),
    "outcome": _names(
        "outcome success converted response responded event y result passed correct clicked"
    ),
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
    " endpoint timepoint metric"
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


def rank(name: str, names: tuple[str, ...]) -> tuple[int, str]:
    """Sorts columns by their names' places in a list, whatever their order in the table."""
    return (*names, plain(name)).index(plain(name)), name
