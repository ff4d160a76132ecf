"""A screen's result in a few lines."""

import pandas as pd

from jbb.learning.misfit import LEVEL
from jbb.learning.options import as_options
from jbb.text.display import Block, Verbatim, formatted, number, probability
from jbb.text.notes import REASONS
from jbb.text.wording import plural

OK, NOT_CONVERGED, UNINFORMATIVE = "ok", "not converged", "uninformative"
NO_MODEL_FITS = "impossible under every model"
STATUSES = [OK, *(f"{UNINFORMATIVE}: {why}" for why in REASONS[1:]), NOT_CONVERGED, NO_MODEL_FITS]
_MOST_LISTED = 10


def _keys(result: pd.DataFrame) -> list[str]:
    own = f"log_evidence_{next(iter(result.attrs['models']))}"
    return list(result.columns[: result.columns.get_loc(own)])


def strongest(result: pd.DataFrame) -> list[Block]:
    """The data sets most likely to vary."""
    top = (
        result.nsmallest(2 * _MOST_LISTED, "local_fdr")
        .dropna(subset="local_fdr")
        .set_index(_keys(result))
    )
    columns = {
        "mean": ("mean", number),
        "spread": ("spread", lambda spread: number(spread, 3)),
        "local_fdr": ("local FDR", probability),
        "q_value": ("q-value", probability),
    }
    more = f"... and {len(result) - len(top):,} more; -o FILE writes every row and column."
    return [formatted(top, columns)] * bool(len(top)) + [more] * (len(result) > len(top))


def _problems(result: pd.DataFrame) -> list[Block]:
    rows = result.loc[result["status"] != OK, [*_keys(result), "status"]]
    dull = rows["status"].str.startswith(UNINFORMATIVE)
    lines: list[Block] = [
        f"{plural(count, 'data set')} cannot tell the models apart: {status.partition(': ')[2]}."
        for status, count in rows.loc[dull, "status"].value_counts().items()
    ]
    if len(failed := rows[~dull]):
        lines.append(f"{plural(len(failed), 'data set')} could not be screened; see `status`:")
        for *key, status in failed.head(_MOST_LISTED).itertuples(index=False):
            label = ", ".join("(blank)" if pd.isna(part) else str(part) for part in key)
            lines.append(f"{label}: {status}")
        lines += [f"... and {len(failed) - _MOST_LISTED:,} more."] * (len(failed) > _MOST_LISTED)
    return lines


def summary(result: pd.DataFrame) -> list[Block]:
    discoveries, attrs = int((result["q_value"] <= LEVEL).sum()), result.attrs
    shares = ", ".join(f"{label} {number(share, 3)}" for label, share in attrs["shares"].items())
    learnt = {"prior": "the prior on the rate", "shares": "the shares"}
    origin = " and ".join(learnt[name] for name in attrs["learnt"]) or "nothing"
    return [
        f"Screened {plural(len(result), 'data set')}: "
        f"{plural(discoveries, 'discovery', 'discoveries')} at a false discovery rate of {LEVEL}. "
        f"Shares of the batch: {shares}.",
        *_problems(result),
        *(f"Note: {note}" for note in attrs["notes"]),
        f"Learnt from the batch: {origin}. To use the same priors and shares on other data:",
        Verbatim(as_options(attrs["priors"], attrs["shares"])),
    ]
