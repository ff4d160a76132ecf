"""Estimates and priors as they are printed."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jbb.models.base import Model
from jbb.text.display import Block, abridged, decimals, factor, formatted, number, probability
from jbb.text.wording import spoken


def _moment(value: float) -> str:
    return "infinite" if np.isinf(value) else "unknown" if np.isnan(value) else number(value)


def show_summary(frame: pd.DataFrame, level: float = 0.95) -> pd.DataFrame:
    """A table of estimates as text. The median leads, since it exists where a mean may not."""
    tail = 50 * (1 - level)
    columns = {
        "successes": ("successes", "{:,}".format),
        "trials": ("trials", "{:,}".format),
        "frequency": ("groups", "{:,}".format),
        "raw": ("raw", number),
        "median": ("median", number),
        "lower": (f"{tail:g}%", number),
        "upper": (f"{100 - tail:g}%", number),
        "mean": ("mean", _moment),
        "sd": ("sd", _moment),
        "structural_zero": ("structural", lambda p: probability(p) if p else "0"),
        "r_hat": ("R-hat", "{:.3f}".format),
        "ess": ("effective draws", "{:,.0f}".format),
    }
    return formatted(frame, columns)


def rank_cells(rows: pd.DataFrame) -> list[str]:
    ranks = rows[["rank", "rank_lower", "rank_upper"]].to_numpy()
    return ["-" if np.isnan(r[0]) else "{:,.0f} ({:,.0f} to {:,.0f})".format(*r) for r in ranks]


def describe_priors(models: Mapping[str, Model]) -> str:
    users: dict[tuple[str, str], list[str]] = {}
    for label, model in models.items():
        for name, prior in model.priors.items():
            users.setdefault(
                (name, f"{name} {'~' if name in model.free else '='} {prior}"), []
            ).append(label)
    names = [name for name, _ in users]
    return "; ".join(
        text + (f" in {' and '.join(labels)}" if names.count(name) > 1 else "")
        for (name, text), labels in users.items()
    )


_EVIDENCE_COLUMNS = {
    "log_evidence": ("log evidence", decimals(6)),
    "error": ("error", "{:.0e}".format),
    "laplace_gap": ("Laplace gap", decimals(2)),
    "log_bayes_factor": ("Bayes factor", factor),
    "probability": ("probability", probability),
}


def show_evidence(table: pd.DataFrame) -> pd.DataFrame:
    return formatted(table, _EVIDENCE_COLUMNS)


def unconverged(table: pd.DataFrame) -> str:
    """A sentence to append, if any model's evidence has fallen short."""
    names = table.index[~table["converged"]]
    return f" Not converged: {', '.join(map(spoken, names))}." * bool(len(names))


def priors_and_odds(models: Mapping[str, Model], table: pd.DataFrame) -> str:
    odds = table["prior_probability"]
    each = "equal" if odds.nunique() == 1 else ", ".join(f"{n} {p:.3g}" for n, p in odds.items())
    return f"Priors: {describe_priors(models)}. Prior model odds: {each}."


def show_estimates(frame: pd.DataFrame, level: float, advice: str) -> list[Block]:
    """As `show_summary`, but for a table of any length."""
    return abridged(frame, lambda rows: show_summary(rows, level), advice)
