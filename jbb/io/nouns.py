"""The nouns that a table's column names give."""

from jbb.data.nouns import Nouns, plural_of
from jbb.io.columns import TASK_NAMES, plain, words
from jbb.io.layout import Layout


def _spelt(text: str) -> dict[str, str]:
    """From "a b,c=d", in which a and b stand for themselves."""
    entries = (entry.rpartition("=") for entry in text.replace("_", "\0").split())
    return {
        key: noun.replace("\0", " ")
        for keys, _, noun in entries
        for key in (keys or noun).split(",")
    }


_SUCCESSES = _spelt(
    "deaths cases clicks hits wins responders positives infections complications relapses cures "
    "event,events,ai,xi,ee,tpos=events conversions,converted=conversions clicked=clicks "
    "responses,response,responded=responses died,dead=deaths improved=improvements "
    "passed,passes,pass,correct,solved,resolved,reward,score,acc=passes "
    "methylated,meth=methylated_reads refcount=reference_reads"
)
_TRIALS = _spelt(
    "patients participants subjects visitors visits users sessions impressions attempts operations "
    "coverage,cov,depth,totalcount=reads"
)
_GROUPS = _spelt("author,trial,study=studies date,day=days doc=documents qid=questions")
_GROUPS |= {
    noun: plural_of(noun)
    for noun in (
        *TASK_NAMES,
        "site",
        "centre",
        "center",
        "hospital",
        "clinic",
        "sample",
        "district",
    )
    + ("segment", "device", "week", "country", "region", "herd", "litter", "school", "provider")
    if noun not in _GROUPS
}


def _noun(name: str | None, known: dict[str, str], usual: str) -> str:
    spelt = [plain(name), *map(str.casefold, words(name))] if name else []
    return next((known[word] for word in spelt if word in known), usual)


def nouns_of(layout: Layout, groups: list[str]) -> Nouns:
    """Only words that are known to be such nouns, since a wrong one is worse than a plain one."""
    roles = next(iter(layout.parts.values()))
    counted = roles.get("successes") or roles.get("outcome") or roles.get("fraction")
    group = _noun(groups[0] if groups else None, _GROUPS, "groups")
    if len(groups) > 1 and group != "studies":  # as of a day and a device together
        group = "segments" if group in ("days", "devices", "segments") else "groups"
    successes = "passes" if Nouns(groups=group).field == "tasks" else "successes"
    trials = {"studies": "participants"}.get(
        group, "attempts" if successes == "passes" else "trials"
    )
    return Nouns(
        _noun(counted, _SUCCESSES, successes), _noun(roles.get("trials"), _TRIALS, trials), group
    )
