"""Which arm the others are compared with. It follows from the arms' names, never their order."""

import re
from collections.abc import Sequence
from typing import Any

from jbb.errors import InputError
from jbb.text.wording import listed

# In order of precedence. These mark a reference wherever they stand in a name.
_WORDS = (
    *("control", "controls", "ctrl", "ctl", "cntrl", "ctr", "contr", "placebo", "pbo", "baseline"),
    *("reference", "comparator", "sham", "vehicle", "untreated", "unexposed", "unvaccinated"),
    *("usual care", "standard care", "standard of care", "no treatment", "wild type", "wildtype"),
    *("holdout", "original", "not treated", "non treated", "conventional", "standard"),
)
# These do so only as a whole name, and against one other arm or, for a dose of 0, any number.
_NAMES = (
    r"(dose )?0(\.0+)?( (mg|mcg|ug|μg|g|ml|iu|ppm|nm|μm|um|mm)\b.*)?",
    *("con", "cont", "ref", "soc", "tau", "wt", "mock", "normal", "healthy"),
    *("default", "current", "old", "before", "pre", "none", "no", "false", "off", "female"),
)
# Letters that mark the treated arm beside a control called "c".
_TREATED = ({"t"}, {"e"}, {"i"}, {"trt"}, {"exp"})


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", spaced.casefold()))


def in_natural_order(name: str) -> tuple[list[str], str]:
    """So that arm 10 follows arm 9."""
    return [word.zfill(30) if word.isdigit() else word for word in _words(name).split()], name


def _marked(words: dict[str, str]) -> tuple[str, str] | None:
    """The arm whose name, given as its words, marks it as the reference; and by what."""
    for word in _WORDS:
        if whole := [name for name, own in words.items() if own == word]:
            return whole[0], ""
    for word in _WORDS:
        pattern = rf"(?<!\bnon )(?<!\bnot )\b{word}\b"
        if len(within := [name for name, own in words.items() if re.search(pattern, own)]) == 1:
            return within[0], f", for the word {word!r}"
    beside_treated = {*words.values()} - {"c"} in _TREATED
    for usual in ("c",) * beside_treated + (_NAMES if len(words) == 2 else _NAMES[:1]):
        if whole := [name for name, own in words.items() if re.fullmatch(usual, own)]:
            return whole[0], ", by its name"
    return None


def find_label(name: Any, names: Sequence[str]) -> str:
    """An arm's full label, from that label, or else from its first word in any letter case."""
    if (wanted := str(name)) in names:
        return wanted
    close = [n for n in names if f"{n.casefold()} ".startswith(f"{wanted.casefold()} ")]
    if len(close) != 1:
        known = f"the arms are {listed(names)}" if names else "the data have no arms"
        raise InputError(f"there is no arm {name!r}; {known}")
    return close[0]


def reference_arm(
    names: Sequence[str], asked: str | None, *, listed_last: bool = False
) -> tuple[str, str, bool]:
    """The reference arm, the sentence that says so, and whether the user or its name chose it.

    Otherwise it is the last in alphabetical order, or with `listed_last` as given.
    """
    words = {name: _words(name) for name in sorted(names, key=in_natural_order)}
    chosen = _marked(words) if asked is None else (asked, "")
    last = ([*words][-1], ", as the last in alphabetical order")
    name, why = chosen or ((names[-1], ", as the last one listed") if listed_last else last)
    advice = "; --reference picks another" * bool(why)
    return name, f"The reference arm is {name}{why}{advice}.", chosen is not None
