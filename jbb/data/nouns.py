"""What the counts are of, in the words of whoever counted them."""

import re
from typing import Any, NamedTuple

from jbb.errors import InputError

_GOOD = "successes conversions clicks responders responses improvements passes wins hits cures"
_OF_TRAFFIC = "conversions clicks visitors visits users sessions impressions segments days devices"
_OF_TASKS = "tasks questions problems items prompts examples instances documents"


def singular(noun: str) -> str:
    return re.sub(r"ies$|(?<=ss|ch|sh)es$|(?<!s)s$", lambda end: "y" * (end[0] == "ies"), noun)


def plural_of(noun: str) -> str:
    ending = "es" if re.search("(s|x|ch|sh)$", noun) else "s"
    return re.sub("(?<![aeiou])y$", "ie", noun) + ending


class Nouns(NamedTuple):
    """In the plural, as in deaths, patients, studies."""

    successes: str = "successes"
    trials: str = "trials"
    groups: str = "groups"

    def replaced(self, given: Any) -> Nouns:
        """By "deaths,patients,studies" or a list; a blank or missing one stays."""
        words = given.split(",") if isinstance(given, str) else [*map(str, given or ())]
        if len(words) > 3:
            raise InputError(
                f"give at most three nouns, as in deaths,patients,studies, not {given!r}"
            )
        return self._replace(
            **{n: w.strip() for n, w in zip(self._fields, words, strict=False) if w.strip()}
        )

    def say(self, text: str) -> str:
        """jbb's own words in these. The text must hold none of the user's."""
        plurals = dict(zip(self._fields, self, strict=True))
        words = plurals | {singular(ours): singular(own) for ours, own in plurals.items()}
        text = re.sub(rf"\b({'|'.join(words)})\b", lambda found: words[found[0]], text)
        return re.sub(r"\b([Aa]) (?=[aeio])", r"\1n ", text)

    def counted(self, count: float, kind: str) -> str:
        noun = getattr(self, kind)
        return f"{count:,.0f} {singular(noun) if count == 1 else noun}"

    @property
    def are_good(self) -> bool:
        """Whether more of these successes is plainly better."""
        return self.successes in _GOOD.split()

    @property
    def field(self) -> str:
        """ "tasks", "traffic" or "studies", which each have their usual measure of an effect."""
        if self.groups in _OF_TASKS.split():
            return "tasks"
        return "traffic" if {*self} & {*_OF_TRAFFIC.split()} else "studies"
