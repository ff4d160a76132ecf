"""Which column serves as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import (
    ANALYSIS_NAMES,
    ARM_OR_GROUP_NAMES,
    DATE_NAMES,
    MODEL_NAMES,
    REPLICATE_NAMES,
    SCORE_NAMES,
    TASK_NAMES,
    UNIT_NAMES,
    USUAL_NAMES,
    Columns,
    find_column,
    find_columns,
    is_sex_split,
    plain,
    rank,
    words,
)
from jbb.io.header import is_unnamed
from jbb.io.pairs import Roles, matching_pairs, named_pairs, usual_pairs
from jbb.io.table import SAMPLE_ROWS
from jbb.text.wording import listed

DATES_ADVICE = (
    "A spreadsheet makes a date of a count like 3/10: format the column as text, and type it again"
)
_LISTED_ROLES = ("successes", "outcome", "trials", "failures")
_DATE_WORDS = {*DATE_NAMES, "time", "start", "end", "at", "on", "datum"}


@dataclass(frozen=True)
class Layout:
    """Where a table keeps its counts and labels.

    Attributes:
        parts: The roles of each arm that has columns of its own; else one entry, under None.
        trials: The number of trials of every row, where no column gives it.
        group: The column of group labels.
        more_groups: The further columns that were named for them.
        arm: The column of arm labels.
        spare: Other columns of text, which could label the rows; the likeliest first.
        pooled: The columns whose values may be mixed in one data set.
    """

    parts: dict[str | None, Roles]
    trials: int | None
    group: str | None
    arm: str | None
    spare: list[str]
    pooled: list[str]
    more_groups: list[str]

    @property
    def count_columns(self) -> list[str]:
        return list(dict.fromkeys(n for roles in self.parts.values() for n in roles.values()))

    def has(self, role: str) -> bool:
        return any(role in roles for roles in self.parts.values())

    def passed_over(self, names: list[str], used: Sequence[str | None]) -> list[str]:
        """The named columns that have no role and are not among those `used` as labels or keys."""
        taken = {*self.count_columns, *self.pooled, *self.more_groups, *used}
        return [
            name
            for name in names
            if name not in taken and (name in self.spare or not is_unnamed(name))
        ]

    def describe(self) -> str:
        if None not in self.parts:
            what = "outcomes" if self.has("outcome") else "counts"
            return f"an arm a column: {what} from {listed(self.count_columns, 6)}"
        roles = self.parts[None]
        found = [f"{role.replace('fraction', 'counts')} from {n!r}" for role, n in roles.items()]
        found += [f"{self.trials:,} trials each"] if self.trials is not None else []
        kind = "a frequency table" if "frequency" in roles else "one row a group"
        return f"{'one row a trial' if 'outcome' in roles else kind}: {', '.join(found)}"


def find_layout(sample: pa.RecordBatch, columns: Columns, keys: Sequence[str] = ()) -> Layout:
    """The layout that the options, the names and some rows imply; `keys` have no role."""
    search = _Search(sample, columns, keys)
    parts = search.counts()
    used = {name for roles in parts.values() for name in roles.values()}
    search.free = [name for name in search.free if name not in used]
    group, arm = search.labels(
        wide=None not in parts, one_row_a_trial=any("outcome" in own for own in parts.values())
    )
    spare = [name for name in search.free if name not in (group, arm) and search.is_label(name)]
    if len(spare) > 1:
        spare.sort(key=search.unlike_a_label)
    return Layout(parts, search.trials, group, arm, spare, search.pooled, search.more_groups)


class _Search:
    """No choice here depends on the order of the rows or of the columns."""

    def __init__(self, sample: pa.RecordBatch, columns: Columns, keys: Sequence[str]) -> None:
        self.sample, self.columns = sample, columns
        self.names = sample.schema.names
        self.tally = cache(self._tally)
        named = columns.named()
        self.trials = None
        if re.fullmatch(r"\d+(\.0)?", named.get("trials", "")):
            self.trials = int(float(named.pop("trials")))
        self.all_outcomes = named.get("outcome") == "*" and bool(named.pop("outcome"))
        counting = {role: named[role] for role in _LISTED_ROLES if role in named}
        self.pairs = named_pairs(counting, self.names)
        named = {role: n for role, n in named.items() if not (self.pairs and role in counting)}
        self.more_groups: list[str] = []
        if "group" in named:
            named["group"], *self.more_groups = find_columns(
                named["group"], self.names, "group"
            ).values()
        self.given = {role: find_column(name, self.names, role) for role, name in named.items()}
        for role, name in self.given.items():
            if (first := next(r for r, n in self.given.items() if n == name)) != role:
                raise InputError(f"--{first} and --{role} both name the column {name!r}")
        self.pooled = _pooled(columns.pool, self.names)
        taken = {*self.given.values(), *keys, *self.pooled, *self.more_groups}
        taken |= {n for n in self.names if is_sex_split(n) and self.share(n, cells.FRACTION)}
        self.free = [name for name in self.names if name not in taken]
        # R calls its row numbers X once it has read and written a file.
        if "X" in self.free and np.array_equal(self.numbers("X"), np.arange(len(sample)) + 1):
            self.free.remove("X")

    def _tally(self, name: str) -> tuple[pa.Array, np.ndarray]:
        """The cells that are not missing, as text, and for how many rows each stands."""
        column, counts = self.sample[name], np.ones(len(self.sample), np.int8)
        head = column[: 5 * SAMPLE_ROWS]
        is_long = len(column) > len(head) and not pa.types.is_nested(column.type)
        if is_long and 2 * len(head.unique()) < len(head):  # only for speed
            column, found = column.value_counts().flatten()
            counts = cells.to_numpy(found)
        present = ~cells.is_missing(column)
        return cells.as_text(column).filter(present), counts[present]

    def share(self, name: str, pattern: str) -> float:
        if pa.types.is_integer((column := self.sample[name]).type):  # only for speed
            return float(pattern == cells.NUMERIC and column.null_count < len(column))
        values, counts = self.tally(name)
        return float(counts[cells.matches(values, pattern)].sum() / max(counts.sum(), 1))

    def size(self, name: str) -> int:
        return int(self.tally(name)[1].sum())

    def distinct(self, name: str) -> int:
        return len(self.tally(name)[0].unique())

    def varies(self, name: str) -> bool:
        least, most = pc.min_max(cells.as_text(self.sample[name])).values()
        return bool(least != most)

    def numbers(self, name: str) -> np.ndarray:
        values, counts = self.tally(name)
        numbers = np.repeat(cells.read_counts(values, "."), counts)
        return np.sort(numbers[~np.isnan(numbers)])

    # Mostly, not wholly: a bad cell should get its own message, not change the layout.
    def is_numeric(self, name: str) -> bool:
        return self.share(name, cells.NUMERIC) >= 0.5

    def is_fraction(self, name: str) -> bool:
        is_label = (
            plain(name) in DATE_NAMES + USUAL_NAMES["group"] and name not in self.given.values()
        )
        return not is_label and self.share(name, cells.FRACTION) >= 0.5

    def is_outcome(self, name: str) -> bool:
        values, counts = self.tally(name)
        return 2 * counts[~np.isnan(cells.read_outcomes(values))].sum() >= max(counts.sum(), 1)

    def is_label(self, name: str) -> bool:
        return not self.is_numeric(name) and self.size(name) > 0

    def is_spoilt(self, name: str) -> bool:
        """Whether a column held counts like 3/10, of which most or all are now something else."""
        is_dated = _DATE_WORDS & {word.casefold() for word in words(name)}
        if is_dated or plain(name) in USUAL_NAMES["group"]:
            return False
        if self.share(name, cells.FRACTION) > 0:
            return True
        if self.share(name, cells.DATE) < 0.5:
            return False
        # 3/10 becomes a day of the current year, and 3/50 the first day of a month.
        dates = self.tally(name)[0]
        days = dates.filter(~cells.matches(dates, r"\d{4}-\d\d-01|(^|[./])0?1[./]"))
        (years,) = pc.extract_regex(days, r"(?P<year>\d{4})").flatten()
        return len(years.drop_null().unique()) <= 1

    def unlike_a_label(self, name: str) -> tuple[bool, bool, int, float, str]:
        """A key that puts full columns of many short labels first."""
        values, counts = self.tally(name)
        return (
            plain(name) in ANALYSIS_NAMES + MODEL_NAMES,
            plain(name) not in UNIT_NAMES + USUAL_NAMES["group"],
            -self.distinct(name),
            float(np.average(cells.to_numpy(pc.binary_length(values)), weights=counts)),
            name,
        )

    def usual(self, role: str, names: tuple[str, ...] | None = None) -> list[str]:
        if getattr(self.columns, role) is not None:
            return []
        return [name for name in self.free if plain(name) in (names or USUAL_NAMES[role])]

    def pick(self, role: str, names: tuple[str, ...] | None = None) -> Roles:
        """The column for a role, if there is one; refuses to choose between two."""
        if role in self.given:
            return {role: self.given[role]}
        found = self.usual(role, names)
        found = [name for name in found if plain(name) == role] or found
        if len(found) > 1:
            raise InputError(f"any of {listed(found)} could be the {role}; pick one with --{role}")
        return {role: found[0]} if found else {}

    def listed_parts(self) -> dict[str | None, Roles]:
        """The arms whose columns the options list."""
        parts: dict[str | None, Roles] = {}
        for arm, roles in self.pairs.items():
            if roles.keys() == {"successes"} and self.trials is None:
                if not self.is_fraction(roles["successes"]):
                    raise InputError("give --trials or --failures too, with a column for each arm")
                roles = {"fraction": roles["successes"]}
            parts[arm] = roles | self.pick("frequency")
        return parts if len(parts) > 1 else {None: next(iter(parts.values()))}

    def outcomes(self) -> list[str]:
        """The columns of outcomes with usual names."""
        found = [name for name in self.usual("outcome") if self.is_outcome(name)]
        return [name for name in found if plain(name) not in SCORE_NAMES] or found

    def models(self) -> list[str]:
        """The columns of outcomes, under any names but those of labels."""
        labels = TASK_NAMES + USUAL_NAMES["group"] + REPLICATE_NAMES
        own = [name for name in self.free if plain(name) not in labels and not is_unnamed(name)]
        return [name for name in own if self.is_outcome(name)]

    def tasks(self) -> list[str]:
        found = [name for name in self.free if plain(name) in TASK_NAMES]
        return sorted(found, key=lambda name: rank(name, TASK_NAMES))

    def counts(self) -> dict[str | None, Roles]:
        if self.pairs:
            return self.listed_parts()
        if self.all_outcomes:
            if not (models := self.models()):
                raise InputError("--outcome '*': no column holds 0/1, yes/no or true/false")
            self.pairs = {name: {"outcome": name} for name in models}
            return self.listed_parts()
        if "outcome" in self.given:
            return {None: self.one_row_a_trial(self.given["outcome"])}
        if "successes" in self.given and self.is_fraction(self.given["successes"]):
            return {None: {"fraction": self.given["successes"]} | self.pick("frequency")}
        unguided = self.trials is None and self.given.keys() <= {"group", "arm", "frequency"}
        tidy = {"successes", "trials"} <= {name.casefold() for name in self.free}
        if unguided and {"n", "N"} <= set(self.free) and not self.usual("successes"):
            return {None: {"successes": "n", "trials": "N"} | self.pick("frequency")}
        named = {
            role: n for role, n in self.given.items() if role not in ("group", "arm", "frequency")
        }
        # Naming one arm's columns does not drop the others, unless a column holds the arms.
        has_others = self.trials is None and self.columns.arm is None and not self.arm_column()
        if not tidy if unguided else has_others:
            candidates = [n for n in self.names if n in named.values()] + self.free
            if pairs := usual_pairs(
                sorted(candidates, key=self.sample.schema.get_field_index), named
            ):
                return {arm: roles | self.pick("frequency") for arm, roles in pairs.items()}
        fractions = [name for name in self.free if self.is_fraction(name)] if unguided else []
        plain_counts = set(self.usual("successes")) - set(fractions)
        if fractions and not (plain_counts and self.usual("trials") + self.usual("failures")):
            fractions = [name for name in self.free if name in fractions or self.is_spoilt(name)]
            arms = {n if len(fractions) > 1 else None: n for n in fractions}
            return {arm: {"fraction": n} | self.pick("frequency") for arm, n in arms.items()}
        if unguided and not self.usual("trials") + self.usual("failures"):
            if len(outcomes := self.outcomes()) > 1:
                raise InputError(f"any of {listed(outcomes)} could be the outcome; give --outcome")
            if outcomes:
                return {None: self.one_row_a_trial(outcomes[0])}
            is_by_task = self.tasks() or plain(self.given.get("group", "")) in TASK_NAMES
            if is_by_task and len(models := self.models()) > 1:
                return {name: {"outcome": name} for name in models}
        roles = self.one_row_a_group()
        if has_others and not (tidy and unguided):
            others = [
                n for n in self.free if n not in roles.values() and self.share(n, cells.NUMERIC)
            ]
            if pairs := matching_pairs(roles, others):
                weight = {role: name for role, name in roles.items() if role == "frequency"}
                return {arm: own | weight for arm, own in pairs.items()}
        return {None: roles}

    def one_row_a_trial(self, outcome: str) -> Roles:
        weight = self.pick("frequency", (*USUAL_NAMES["frequency"], "count"))
        if not weight and (doubtful := self.usual("frequency", ("n", "total"))):
            raise InputError(
                f"does {doubtful[0]!r} say how many trials a row stands for? If so, give "
                f"--frequency {doubtful[0]!r}; if not, --frequency ''"
            )
        return {"outcome": outcome} | weight

    def one_row_a_group(self) -> Roles:
        shares = {r: self.given[r] for r in ("proportion", "percent") if r in self.given}
        size: Roles = {r: self.given[r] for r in ("trials", "failures") if r in self.given}
        if not size and self.trials is None:
            size = self.pick("trials") | ({} if shares else self.pick("failures"))
        roles = shares or self.pick("successes")
        if not roles and "trials" in size and "failures" not in size:
            roles = self.pick("successes", ("count",))
        if not roles and "failures" not in size:
            roles = self.pick("percent") or self.pick("proportion")
        self.free = [name for name in self.free if name not in roles.values()]
        roles |= size | self.pick("frequency", (*USUAL_NAMES["frequency"], "count"))
        if self.trials is not None:
            roles = self.frequency_table(roles, self.trials)
        known = roles.keys() | ({"trials"} if self.trials is not None else set())
        if len(known - {"frequency"}) < 2:
            raise InputError(self.what_is_missing(known))
        return roles

    def frequency_table(self, roles: Roles, trials: int) -> Roles:
        """Read as one row a group, a frequency table would give a wrong answer and no error."""
        others = [
            name
            for name in self.free
            if name not in roles.values() and self.is_numeric(name) and not is_unnamed(name)
        ]
        if roles.keys() == {"frequency"} and len(others) == 1:
            return {"successes": others[0]} | roles
        if not roles and len(others) == 2 and self.columns.frequency is None:
            low, high = sorted(others, key=lambda name: self.numbers(name).max(initial=0))
            if self.is_tally(low) and self.numbers(high).max(initial=0) > trials:
                return {"successes": low, "frequency": high}
        others = [name for name in others if plain(name) not in (*USUAL_NAMES["group"], "id")]
        undecided = roles.keys() == {"successes"} and self.columns.frequency is None
        if undecided and others and self.is_tally(roles["successes"]):
            raise InputError(
                f"this looks like a frequency table. If so, give --frequency {others[0]!r}; if "
                "each row is one group, --frequency ''"
            )
        return roles

    def is_tally(self, name: str) -> bool:
        """Whether a column could be the counts 0, 1, 2, ... of a frequency table."""
        steps = np.diff(self.numbers(name))
        if len(steps) < 2 or not steps.all():
            return False
        if np.median(steps) == 1 or any(map(self.is_label, self.free)):
            return bool(np.median(steps) == 1)
        # Rows without labels have no order but their own.
        numbers = cells.read_counts(self.sample[name], ".")
        return len(set(np.sign(np.diff(numbers[~np.isnan(numbers)])))) == 1

    def arm_or_group(self) -> list[str]:
        found = [name for name in self.free if plain(name) in ARM_OR_GROUP_NAMES]
        return sorted(found, key=lambda n: (self.distinct(n) < 2, rank(n, ARM_OR_GROUP_NAMES)))

    def arm_column(self) -> str | None:
        """The column whose name and labels are those of arms."""
        repeating = (name for name in self.arm_or_group() if self.distinct(name) < self.size(name))
        return self.pick("arm").get("arm") or next(repeating, None)

    def labels(self, wide: bool, one_row_a_trial: bool) -> tuple[str | None, str | None]:
        if wide and "arm" in self.given:
            raise InputError(
                "the arms have columns of their own, so --arm cannot name another; to analyse the "
                f"values of {self.given['arm']!r} apart, give --by {self.given['arm']!r}"
            )
        filled = [
            name for name in self.usual("group") if not cells.is_blank(self.sample[name]).all()
        ]
        # One that `--where` has left with a single value labels nothing, if another does.
        filled = [name for name in filled if len(filled) > 1 and self.varies(name)] or filled
        groups = sorted(filled, key=lambda name: rank(name, USUAL_NAMES["group"]))
        if wide and one_row_a_trial and self.columns.group is None:
            groups = self.tasks()[:1] or groups
        if one_row_a_trial and len(groups) > 1 and plain(groups[0]) != "group":
            raise InputError(f"any of {listed(groups)} could be the group; pick one with --group")
        group = self.given.get("group") or next(iter(groups), None)
        arm = None if wide or self.columns.arm == "" else self.arm_column()
        either = self.arm_or_group()
        if arm in either and (group or not one_row_a_trial):
            return group, arm
        if either and group is None and self.columns.group is None:
            group = either[0]
        return group, None if arm in either else arm

    def what_is_missing(self, known: set[str]) -> str:
        if known & {"successes", "proportion", "percent"}:
            advice = "no column of trials was found: give --trials (a column or a number)"
            advice += " or --failures" if "successes" in known else ""
        elif known & {"trials", "failures"}:
            advice = "no column of successes was found: give --successes, --proportion or --percent"
            if outcomes := self.outcomes():
                advice += f", or --outcome {outcomes[0]!r} with --frequency for the rows' counts"
        else:
            advice = "no counts were found: give --successes with --trials or --failures (as A,B "
            advice += "where each arm has its own)"
            outcomes = [name for name in self.free if self.is_outcome(name)]
            if outcomes:
                advice += f", or, if a row is one trial, --outcome (perhaps {listed(outcomes)})"
            else:
                advice += ", or, if a row is one trial, --outcome and --success"
            if spoilt := [n for n in self.free if self.share(n, cells.DATE) and self.is_spoilt(n)]:
                advice += f". There are dates in {listed(spoilt)}. {DATES_ADVICE}"
        return f"{advice}. The columns are {listed(self.names)}"


def _pooled(option: str | None, names: list[str]) -> list[str]:
    """The columns that --pool names. "arm" also stands for arms with columns of their own."""
    if not option:
        return []
    asked = [option] if option in names else [name.strip() for name in option.split(",")]
    known = names if "arm" in map(str.casefold, names) else [*names, "arm"]
    return list(dict.fromkeys(find_column(name, known, "pool") for name in asked))
