"""What is printed in a terminal, made fit for a page that others will read."""

import re

import pandas as pd

from jbb.data.nouns import Nouns
from jbb.text.wording import spoken

_CODE_NAMES = re.compile(
    r"\b(zero_inflated\w*|zero_share|varying_around_zero|logit_normal|(log_)?odds_ratio"
    r"|(pooled|hierarchical|logit_normal)_regression)\b"
)
_ADVICE = re.compile(
    r"--(reference|(un)?paired|model|format|lower-is-better|concentration)\b"
    r"|\b(groups|summary|rates_by)\(\)"
)


def readable(text: str) -> str:
    """Without names from code, and without advice on what to type."""
    sentences = re.split(r"(?<=[.?]) (?=[A-Z-])", text) if _ADVICE.search(text) else [text]
    kept = []
    for sentence in sentences:
        if not (found := _ADVICE.search(sentence)):
            kept.append(sentence)
        elif start := sentence[: found.start()].rpartition("; ")[0]:
            kept.append(f"{start}.")
    return _CODE_NAMES.sub(lambda name: spoken(name[0]), " ".join(kept))


def in_own_terms(table: pd.DataFrame, nouns: Nouns) -> pd.DataFrame:
    own = {name: nouns.say(name) for name in ("successes", "trials", "groups", "group")}
    table = table.rename(columns=own).rename_axis([own.get(n, n) for n in table.index.names])
    is_of_code = table.index.names[0] in ("model", "quantity", "parameter")
    return table.rename(index=readable) if is_of_code else table
