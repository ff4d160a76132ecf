"""Arms that have columns of their own, as in events_control and total_control."""

import re
from itertools import takewhile

from jbb.errors import InputError
from jbb.io.columns import USUAL_NAMES, find_columns, words
from jbb.text.wording import listed

# The column for each role. Beside the options' roles there is "fraction", for cells like "20/23".
Roles = dict[str, str]

_COUNTS = ("successes", "trials", "failures")
# The names of metafor and of meta, in which no word tells the role or the arm.
_METAFOR = {
    name: (arm, role)
    for arm, spellings in {
        "treatment": ("ai x1i tpos", "n1i", "bi tneg"),
        "control": ("ci x2i cpos", "n2i", "di cneg"),
        "e": ("ee", "ne", ""),
        "c": ("ec", "nc", ""),
    }.items()
    for role, names in zip(_COUNTS, spellings, strict=True)
    for name in names.split()
}
# Where the arms' columns have unusual names, one of these shows that they are arms.
_ARM = re.compile(r"(?i).|.*\b(control|ctrl|ctl|con|placebo|sham|baseline|treat\w*|trt)\b.*")
# In ref_count and alt_count, or deaths_rate, such a word is no arm.
_UNIT = re.compile(r"(?i)\b(counts?|reads|n|num|depth|rate|pct|percent)\b|%")


def named_pairs(options: dict[str, str], names: list[str]) -> dict[str, Roles]:
    """The arms whose columns the options list; none unless one of them lists several."""
    found = {role: find_columns(option, names, role) for role, option in options.items()}
    several = {role: own for role, own in found.items() if "" not in own}
    if not several:
        return {}
    first, arms = next(iter(several.items()))
    if first not in ("successes", "outcome"):
        raise InputError(f"--{first} names several columns, so --successes must name as many")
    parts: dict[str, Roles] = {arm: {} for arm in arms}
    for role, own in found.items():
        if "" in own and role == "trials":  # one column for all arms
            own = dict.fromkeys(arms, own[""])
        elif "*" not in options[role] and len(own) == len(arms):
            own = dict(zip(arms, own.values(), strict=True))
        if own.keys() != arms.keys():
            raise InputError(
                f"--{first} has columns for {listed([*arms], 6)}, and --{role} has "
                f"{listed([*own.values()], 6)}; each arm needs one of both"
            )
        for arm, name in own.items():
            parts[arm][role] = name
    return parts


def usual_pairs(names: list[str], given: Roles) -> dict[str, Roles]:
    """The arms whose columns have usual names; none unless there are two, with `given` in one."""
    by_arm: dict[str, dict[str, list[str]]] = {}
    spelling: dict[str, str] = {}
    for name in names:
        for arm, role in _meanings(name):
            key = arm.casefold()
            spelling[key] = min(arm, spelling.get(key, arm))
            by_arm.setdefault(key, {}).setdefault(role, []).append(name)
    arms = {spelling[k]: own for k, own in by_arm.items() if "successes" in own and len(own) > 1}
    if len(arms) < 2 or not any(
        all(name in own.get(role, ()) for role, name in given.items()) for own in arms.values()
    ):
        return {}
    for arm, own in sorted(arms.items()):
        for role, rivals in own.items():
            if len(rivals) > 1 and given:
                return {}
            if len(rivals) > 1:
                raise InputError(
                    f"any of {listed(rivals)} could be the {role} of the arm {arm!r}; name every "
                    "arm's columns, as in --successes A,B --trials C,D"
                )
    sizes = given.keys() - {"successes"} or set(_COUNTS)
    return {
        arm: {r: own[r][0] for r in own if r == "successes" or r in sizes or len(own) == 2}
        for arm, own in arms.items()
    }


def _meanings(name: str) -> list[tuple[str, str]]:
    """Each arm and role that a column's name could stand for."""
    if name.casefold() in _METAFOR:
        return [_METAFOR[name.casefold()]]
    parts = words(name)
    return [
        (" ".join(rest), role)
        for word, rest in ([(parts[0], parts[1:]), (parts[-1], parts[:-1])] if parts[1:] else [])
        for role in _COUNTS
        if word.casefold() in USUAL_NAMES[role] and "%" not in rest
    ]


def matching_pairs(roles: Roles, others: list[str]) -> dict[str, Roles]:
    """One arm's columns and those named like them, as Ec, Nc beside Ee, Ne; none if it is alone."""
    own = {role: roles[role] for role in _COUNTS if role in roles}
    if len(own) < 2:
        return {}
    for at_end in (True, False):
        named, arms = _by_arm(own, others, at_end)
        whole = {arm: pair for arm, pair in arms.items() if len(pair) == len(own)}
        if _UNIT.search(named):
            continue
        if whole and named and all(whole) and any(map(_ARM.fullmatch, [named, *whole])):
            return {named: own} | whole
        # The successes of an arm whose trials are spelt in another way.
        halves = {arm: pair for arm, pair in arms.items() if "successes" in pair and named}
        if doubtful := whole or {a: pair for a, pair in halves.items() if _ARM.fullmatch(a)}:
            raise _unmatched(own, [name for pair in doubtful.values() for name in pair.values()])
    metafor = [name for name in others if name in _METAFOR]
    if metafor and set(own.values()) <= _METAFOR.keys():
        arms_named = {_METAFOR[name][0] for name in (*own.values(), *metafor)}
        if len(arms_named) > 1:
            raise _unmatched(own, metafor)
    return {}


def _by_arm(own: Roles, others: list[str], at_end: bool) -> tuple[str, dict[str, Roles]]:
    """The arm that ends (or starts) the names in `own`; and the `others` that differ only there."""
    step = -1 if at_end else 1
    letters = zip(*(name[::step] for name in own.values()), strict=False)
    shared = "".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, letters))
    # In deaths_t and patients_t, the s is no part of the arm.
    shared = word[0] if (word := re.match(r".*[\W_]", shared)) else shared
    named = " ".join(words(shared[::step]))
    arms: dict[str, Roles] = {}
    for role, model in own.items():
        stem = model[::step][len(shared) :].casefold()
        for name in others:
            if stem and name[::step].casefold().endswith(stem):
                arm = " ".join(words(name[::step][: -len(stem)][::step]))
                arms.setdefault(arm, {})[role] = name
    return named, {a: pair for a, pair in arms.items() if a != named and not _UNIT.search(a)}


def _unmatched(roles: Roles, others: list[str]) -> InputError:
    return InputError(
        f"beside {listed(list(roles.values()))}, another arm seems to be in {listed(others)}. Name "
        "every arm's columns, as in --successes A,B --trials C,D; to read one arm alone, name its "
        "columns and give --arm ''"
    )
