"""Which arm the others are compared with. It follows from the arms' names, never their order."""

import re
from collections.abc import Sequence

# In order of precedence. These mark a reference wherever they stand in a name.
_WORDS = (
    *("control", "controls", "ctrl", "ctl", "cntrl", "ctr", "contr", "placebo", "pbo", "baseline"),
    *("reference", "comparator", "sham", "vehicle", "untreated", "unexposed", "unvaccinated"),
    *("usual care", "standard care", "standard of care", "no treatment", "wild type", "wildtype"),
    *("holdout", "original"),
)
# These do so only as a whole name, and against one other arm or, for a dose of 0, any number.
_NAMES = (
    *("0", "con", "cont", "ref", "soc", "tau", "standard", "wt", "mock", "normal", "healthy"),
    *("default", "current", "old", "before", "pre", "none", "no", "false", "off", "female"),
)
# Letters that mark the treated arm beside a control called "c".
_TREATED = ({"t"}, {"e"}, {"i"}, {"trt"}, {"exp"})


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+", spaced.casefold()))


def _in_natural_order(name: str) -> tuple[list[str], str]:
    """So that arm 10 follows arm 9."""
    return [word.zfill(30) if word.isdigit() else word for word in _words(name).split()], name


def reference_arm(names: Sequence[str], *, listed_last: bool = False) -> tuple[str, str]:
    """The reference arm, and the sentence that says so.

    Where no name marks it, it is the last in alphabetical order, or with `listed_last` as given.
    """
    words = {name: _words(name) for name in sorted(names, key=_in_natural_order)}
    advice = "--reference picks another"
    for word in _WORDS:
        if whole := [name for name, own in words.items() if own == word]:
            return whole[0], f"The reference arm is {whole[0]}."
    for word in _WORDS:
        marked = [
            name
            for name, own in words.items()
            if re.search(rf"(?<!\bnon )(?<!\bnot )\b{word}\b", own)
        ]
        if len(marked) == 1:
            return marked[0], f"The reference arm is {marked[0]}, for the word {word!r}; {advice}."
    beside_treated = {*words.values()} - {"c"} in _TREATED
    for usual in ("c",) * beside_treated + (_NAMES if len(names) == 2 else _NAMES[:1]):
        if whole := [name for name, own in words.items() if re.fullmatch(rf"{usual}(\.0)?", own)]:
            return whole[0], f"The reference arm is {whole[0]}, by its name; {advice}."
    name, why = (names[-1], "one listed") if listed_last else ([*words][-1], "in alphabetical order")
    return name, f"The reference arm is {name}, as the last {why}; {advice}."
