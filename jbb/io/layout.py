"""Which column serves as what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import (
    ARM_OR_GROUP_NAMES,
    DATE_NAMES,
    USUAL_NAMES,
    Columns,
    find_column,
    listed,
    plain,
    words,
)
from jbb.io.header import is_unnamed

# The column for each role. Beside the options' roles there is "fraction", for cells like "20/23".
Roles = dict[str, str]


@dataclass(frozen=True)
class Layout:
    """Where a table keeps its counts and labels.

    Attributes:
        parts: The roles of each arm that has columns of its own; else one entry, under None.
        trials: The number of trials of every row, where no column gives it.
        group: The column of group labels.
        arm: The column of arm labels.
        spare: Other columns of text, which could label the rows.
    """

    parts: dict[str | None, Roles]
    trials: int | None
    group: str | None
    arm: str | None
    spare: list[str]

    @property
    def count_columns(self) -> list[str]:
        return list(dict.fromkeys(n for roles in self.parts.values() for n in roles.values()))

    def has(self, role: str) -> bool:
        return any(role in roles for roles in self.parts.values())

    def describe(self) -> str:
        if None not in self.parts:
            return f"an arm a column: counts from {listed(self.count_columns)}"
        roles = self.parts[None]
        found = [f"{role.replace('fraction', 'counts')} from {n!r}" for role, n in roles.items()]
        found += [f"{self.trials:,} trials each"] if self.trials is not None else []
        kind = "a frequency table" if "frequency" in roles else "one row a group"
        return f"{'one row a trial' if 'outcome' in roles else kind}: {', '.join(found)}"


def find_layout(sample: pa.RecordBatch, columns: Columns, keys: Sequence[str] = ()) -> Layout:
    """The layout that the options, the names and the first rows imply; `keys` have no role."""
    search = _Search(sample, columns, keys)
    parts = search.counts()
    used = {name for roles in parts.values() for name in roles.values()}
    search.free = [name for name in search.free if name not in used]
    group, arm = search.labels(
        wide=None not in parts, one_row_a_trial="outcome" in parts.get(None, {})
    )
    spare = [name for name in search.free if name not in (group, arm) and search.is_label(name)]
    return Layout(parts, search.trials, group, arm, spare)


class _Search:
    def __init__(self, sample: pa.RecordBatch, columns: Columns, keys: Sequence[str]) -> None:
        self.sample, self.columns = sample, columns
        self.names = sample.schema.names
        named = columns.named()
        self.trials = None
        if re.fullmatch(r"\d+(\.0)?", named.get("trials", "")):
            self.trials = int(float(named.pop("trials")))
        self.given = {role: find_column(name, self.names, role) for role, name in named.items()}
        for role, name in self.given.items():
            if (first := next(r for r, n in self.given.items() if n == name)) != role:
                raise InputError(f"--{first} and --{role} both name the column {name!r}")
        self.free = [n for n in self.names if n not in self.given.values() and n not in keys]
        # R calls its row numbers X once it has read and written a file.
        if "X" in self.free and np.array_equal(self.numbers("X"), np.arange(len(sample)) + 1):
            self.free.remove("X")

    def values(self, name: str) -> pa.Array:
        return cells.as_text(self.sample[name]).filter(~cells.is_missing(self.sample[name]))

    def numbers(self, name: str) -> np.ndarray:
        numbers = cells.read_counts(self.values(name), ".")
        return numbers[~np.isnan(numbers)]

    # Mostly, not wholly: a bad cell should get its own message, not change the layout.
    def is_numeric(self, name: str) -> bool:
        return _mostly(cells.matches(self.values(name), r"^[+-]?[\d.,][\d.,eE+\-%'\pZ]*$"))

    def is_fraction(self, name: str) -> bool:
        is_date = plain(name) in DATE_NAMES and name not in self.given.values()
        return not is_date and _mostly(cells.matches(self.values(name), cells.FRACTION))

    def is_outcome(self, name: str) -> bool:
        return _mostly(~np.isnan(cells.read_outcomes(self.values(name))))

    def is_label(self, name: str) -> bool:
        return len(self.values(name)) > 0 and not self.is_numeric(name)

    def usual(self, role: str, names: frozenset[str] | None = None) -> list[str]:
        if getattr(self.columns, role) is not None:
            return []
        return [name for name in self.free if plain(name) in (names or USUAL_NAMES[role])]

    def pick(self, role: str, names: frozenset[str] | None = None) -> Roles:
        """The column for a role, if there is one; refuses to choose between two."""
        if role in self.given:
            return {role: self.given[role]}
        found = self.usual(role, names)
        found = [name for name in found if plain(name) == role] or found
        if len(found) > 1:
            raise InputError(f"any of {listed(found)} could be the {role}; pick one with --{role}")
        return {role: found[0]} if found else {}

    def counts(self) -> dict[str | None, Roles]:
        if "outcome" in self.given:
            return {None: self.one_row_a_trial(self.given["outcome"])}
        if "successes" in self.given and self.is_fraction(self.given["successes"]):
            return {None: {"fraction": self.given["successes"]} | self.pick("frequency")}
        unguided = self.trials is None and self.given.keys() <= {"group", "arm", "frequency"}
        tidy = {"successes", "trials"} <= {name.casefold() for name in self.free}
        if unguided and {"n", "N"} <= set(self.free) and not self.usual("successes"):
            return {None: {"successes": "n", "trials": "N"} | self.pick("frequency")}
        if unguided and not tidy and len(pairs := self.column_pairs()) > 1:
            return {arm: roles | self.pick("frequency") for arm, roles in pairs.items()}
        fractions = [name for name in self.free if self.is_fraction(name)] if unguided else []
        plain_counts = set(self.usual("successes")) - set(fractions)
        if fractions and not (plain_counts and self.usual("trials") + self.usual("failures")):
            arms = {n if len(fractions) > 1 else None: n for n in fractions}
            return {arm: {"fraction": n} | self.pick("frequency") for arm, n in arms.items()}
        outcomes = [name for name in self.usual("outcome") if self.is_outcome(name)]
        if unguided and outcomes and not self.usual("trials") + self.usual("failures"):
            if len(outcomes) > 1:
                raise InputError(f"any of {listed(outcomes)} could be the outcome; give --outcome")
            return {None: self.one_row_a_trial(outcomes[0])}
        return {None: self.one_row_a_group()}

    def one_row_a_trial(self, outcome: str) -> Roles:
        weight = self.pick("frequency", USUAL_NAMES["frequency"] | {"count"})
        if not weight and (doubtful := self.usual("frequency", frozenset({"n", "total"}))):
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
            roles = self.pick("successes", frozenset({"count"}))
        if not roles and "failures" not in size:
            roles = self.pick("percent") or self.pick("proportion")
        self.free = [name for name in self.free if name not in roles.values()]
        roles |= size | self.pick("frequency", USUAL_NAMES["frequency"] | {"count"})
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
            if _in_order(self.numbers(low)) and self.numbers(high).max(initial=0) > trials:
                return {"successes": low, "frequency": high}
        others = [name for name in others if plain(name) not in USUAL_NAMES["group"] | {"id"}]
        undecided = roles.keys() == {"successes"} and self.columns.frequency is None
        if undecided and others and _in_order(self.numbers(roles["successes"])):
            raise InputError(
                f"this looks like a frequency table. If so, give --frequency {others[0]!r}; if "
                "each row is one group, --frequency ''"
            )
        return roles

    def column_pairs(self) -> dict[str, Roles]:
        """Arms named within column names, as in events_control and total_control."""
        arms: dict[str, Roles] = {}
        spelling: dict[str, str] = {}
        for name in self.free:
            parts = words(name)
            for word, rest in [(parts[0], parts[1:]), (parts[-1], parts[:-1])] if parts[1:] else []:
                for role in ("successes", "trials", "failures"):
                    if word.casefold() in USUAL_NAMES[role] and "%" not in rest:
                        arm = spelling.setdefault(" ".join(rest).casefold(), " ".join(rest))
                        arms.setdefault(arm, {}).setdefault(role, name)
        return {
            arm: roles for arm, roles in arms.items() if "successes" in roles and len(roles) > 1
        }

    def labels(self, wide: bool, one_row_a_trial: bool) -> tuple[str | None, str | None]:
        if wide and "arm" in self.given:
            raise InputError("the arms have columns of their own; with --arm, give --successes too")
        groups = sorted(self.usual("group"), key=lambda name: plain(name) != "group")
        if one_row_a_trial and len(groups) > 1 and plain(groups[0]) != "group":
            raise InputError(f"any of {listed(groups)} could be the group; pick one with --group")
        group = self.given.get("group") or next(iter(groups), None)
        arm = None if wide else self.pick("arm").get("arm")
        either = [name for name in self.free if plain(name) in ARM_OR_GROUP_NAMES]
        if either and not wide and arm is None and self.columns.arm is None:
            values = self.values(either[0])
            repeats = len(values.unique()) < len(values)
            if repeats and (group or not one_row_a_trial):
                return group, either[0]
        if either and group is None and self.columns.group is None:
            group = either[0]
        return group, arm

    def what_is_missing(self, known: set[str]) -> str:
        if known & {"successes", "proportion", "percent"}:
            advice = "no column of trials was found: give --trials (a column or a number)"
            advice += " or --failures" if "successes" in known else ""
        elif known & {"trials", "failures"}:
            advice = "no column of successes was found: give --successes, --proportion or --percent"
            if outcomes := [name for name in self.usual("outcome") if self.is_outcome(name)]:
                advice += f", or --outcome {outcomes[0]!r} with --frequency for the rows' counts"
        else:
            advice = "no counts were found: give --successes with --trials or --failures"
            outcomes = [name for name in self.free if self.is_outcome(name)]
            if outcomes:
                advice += f", or, if a row is one trial, --outcome (perhaps {listed(outcomes)})"
        return f"{advice}. The columns are {listed(self.names)}"


def _mostly(flags: np.ndarray) -> bool:
    return bool(flags.any() and 2 * flags.sum() >= len(flags))


def _in_order(numbers: np.ndarray) -> bool:
    """Whether these could be the counts 0, 1, 2, ... of a frequency table, in either direction."""
    steps = np.diff(numbers)
    return len(numbers) > 2 and bool((steps > 0).all() or (steps < 0).all())
