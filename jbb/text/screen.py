"""A screen's result in a few lines."""

import numpy as np
import pandas as pd

from jbb.learning.options import as_options
from jbb.text.display import Block, Verbatim, formatted, number, odds_ratios, probability
from jbb.text.notes import REASONS
from jbb.text.wording import plural

LEVEL = 0.05  # the false discovery rate of a summary
OK, NOT_CONVERGED, UNINFORMATIVE = "ok", "not converged", "uninformative"
NO_MODEL_FITS = "impossible under every model"
NO_TRIALS = f"{UNINFORMATIVE}: {REASONS[1]}"
NO_ARM = f"{UNINFORMATIVE}: an arm has no trials"
NO_PAIR = f"{UNINFORMATIVE}: no group has trials in both arms"
STATUSES = [OK, *(f"{UNINFORMATIVE}: {why}" for why in REASONS[1:])]
STATUSES += [NOT_CONVERGED, NO_MODEL_FITS, NO_ARM, NO_PAIR]
_MOST_LISTED = 10


def _keys(result: pd.DataFrame) -> list[str]:
    return result.attrs["keys"]


def strongest(result: pd.DataFrame, advice: str = "") -> list[Block]:
    """The data sets that are least likely to be null."""
    order = np.argsort(result["local_fdr"].to_numpy(), kind="stable")[: 2 * _MOST_LISTED]
    top = result.iloc[order].dropna(subset=["local_fdr", "error"]).set_index(_keys(result))
    rates = {
        n: (n.replace("rate_", "rate in "), lambda x: number(x, 3)) for n in top if n[:4] == "rate"
    }
    if "log_odds_ratio" in top:
        spelt = [odds_ratios(*row) for row in top[["log_odds_ratio", "lower", "upper"]].to_numpy()]
        top = top.assign(ratio=[ratio for ratio, _, _ in spelt])
        top = top.assign(interval=[f"{lower} to {upper}" for _, lower, upper in spelt])
    columns: dict = rates | {
        "ratio": ("odds ratio", str),
        "interval": (f"{result.attrs.get('level', 0):.0%} interval", str),
        "mean": ("mean", number),
        "spread": ("spread", lambda spread: number(spread, 3)),
        "local_fdr": ("local FDR", probability),
        "q_value": ("q-value", probability),
    }
    more = f"... and {len(result) - len(top):,} more{advice}."
    return [formatted(top, columns)] * bool(len(top)) + [more] * (len(result) > len(top))


def findings(result: pd.DataFrame) -> list[str]:
    """The answer."""
    attrs, found = result.attrs, result["q_value"].to_numpy() <= LEVEL
    count, (null, *_) = int(found.sum()), attrs["shares"].values()
    said = (
        f"Of {plural(len(result), 'data set')}, {count:,}"
        if count
        else f"None of {plural(len(result), 'data set')}"
    )
    rate = f"at a false discovery rate of {LEVEL:.0%}"
    if attrs["question"] == "variation":
        shares = ", ".join(f"{n} {number(share, 3)}" for n, share in attrs["shares"].items())
        are = "is a discovery" if count < 2 else "are discoveries"
        return [f"{said} {are} {rate}. Shares of the batch: {shares}."]
    higher = int((result["log_odds_ratio"].to_numpy()[found] > 0).sum())
    if "arms" in attrs:
        arm, reference = attrs["arms"]
        what, sides = f"between {arm} and {reference}", (f"higher in {arm}", "lower")
    else:
        what, sides = f"from a rate of {attrs['against']:g}", ("above it", "below")
    said = f"{said} {'differs' if count < 2 else 'differ'} {what}, {rate}"
    said += f": {higher:,} {sides[0]}, and {count - higher:,} {sides[1]}." if count else "."
    if "shares" in attrs["learnt"] and count:
        said += (
            f" In all, about {number(100 * (1 - null), 2)}% of them have an effect of a size "
            "that these counts can show."
        )
    return [said]


def problems(result: pd.DataFrame) -> list[Block]:
    rows = result.loc[result["status"] != OK, [*_keys(result), "status"]]
    dull = rows["status"].str.startswith(UNINFORMATIVE)
    lines: list[Block] = [
        f"{plural(count, 'data set')} cannot answer the question: {status.partition(': ')[2]}."
        for status, count in rows.loc[dull, "status"].value_counts().items()
    ]
    if len(failed := rows[~dull]):
        each = []
        for *key, status in failed.head(_MOST_LISTED).itertuples(index=False):
            label = ", ".join("(blank)" if pd.isna(part) else str(part) for part in key)
            each.append(f"{label}: {status}")
        each += [f"and {len(failed) - _MOST_LISTED:,} more"] * (len(failed) > _MOST_LISTED)
        lines.append(f"{plural(len(failed), 'data set')} could not be screened. {'; '.join(each)}.")
    return lines


def closing(result: pd.DataFrame) -> list[Block]:
    attrs, learnt = result.attrs, {"prior": "the priors", "shares": "the shares"}
    origin = " and ".join(learnt[name] for name in attrs["learnt"]) or "nothing"
    return [
        *problems(result),
        *attrs["notes"],
        f"Learnt from the batch: {origin}. To use the same priors and shares on other data:",
        Verbatim(as_options(attrs["priors"], attrs["shares"])),
    ]
