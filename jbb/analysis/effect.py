"""Two arms that share their groups, compared within each group."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jbb.analysis.choice import default_names, distinct_names
from jbb.analysis.compare import prior_probabilities
from jbb.analysis.matching import Matched, match
from jbb.arguments import flag
from jbb.data.counts import Counts, one_arm
from jbb.distributions.scalar import Distribution, Mixture, Point, tail_of
from jbb.errors import InputError
from jbb.inference.evidence import warn_if_short
from jbb.inference.group_effects import group_effects
from jbb.inference.marginals import marginal
from jbb.inference.paired import PairedGrid
from jbb.models.effects import MEAN, SPREAD, effect_models
from jbb.models.pairs import Pairs
from jbb.numerics.arrays import Array
from jbb.numerics.roots import normal_score
from jbb.numerics.special import log_sum_exp
from jbb.text import effect as effect_text
from jbb.text.display import Block, Result

ESTIMATES = ("common", "varying", "averaged", "new_group")
_GROUPS_A_PASS = 2048


def _odds_ratios(logs: Distribution, level: float) -> dict[str, Array]:
    with np.errstate(over="ignore"):
        median, lower, upper = np.exp([logs.median, *logs.interval(level)])
    return {
        "median": median,
        "lower": lower,
        "upper": upper,
        "probability_greater": logs.probability_above(0.0),
        "log_mean": logs.mean,
        "log_sd": logs.sd,
    }


class Effect(Result):
    """What `effect` found. An odds ratio is the first arm's odds of success over the second's.

    `effect["common"]`, `["varying"]`, `["averaged"]` and `["new_group"]` are the distributions of
    the *log* odds ratio in the rows of `summary`; `effect["spread"]` is that of its standard
    deviation between groups, under `varying`.

    Attributes:
        table: A row for each model: log_evidence, error, converged, log_bayes_factor against
            `none`, prior_probability and probability.
        names: The two arms' names; the second is the reference.
        unmatched: By arm, the groups that the other arm lacks, which are left out.
    """

    def __init__(
        self,
        matched: Matched,
        names: tuple[str, ...],
        priors: Mapping[str, Any],
        prior_odds: Mapping[str, float] | Sequence[float] | None,
        lower_is_better: bool,
        level: float,
    ) -> None:
        self.matched, self.unmatched, self.names = matched, matched.alone, names
        self.lower_is_better, self.level = flag(lower_is_better, "lower_is_better"), level
        self.pairs = Pairs(matched.cells, matched.frequency)
        self.models = effect_models(self.pairs, priors)
        prior = prior_probabilities(list(self.models), prior_odds).to_numpy()
        self._grids = {name: PairedGrid(model) for name, model in self.models.items()}
        for grid in self._grids.values():
            warn_if_short(grid.model, grid.evidence)
        evidence = [grid.evidence for grid in self._grids.values()]
        logs, error, converged = map(np.array, zip(*evidence, strict=True))
        joint = logs + np.log(prior)
        self._joint = dict(zip(self.models, joint - log_sum_exp(joint), strict=True))
        columns = {"log_evidence": logs, "error": error, "converged": converged}
        columns |= {"log_bayes_factor": logs - logs[0], "prior_probability": prior}
        columns |= {"probability": np.exp(list(self._joint.values()))}
        self.table = pd.DataFrame(columns, index=pd.Index(self.models, name="model"))
        self._found: dict[str, Distribution] = {}

    def log_evidence_at(self, **scales: float) -> dict[str, float] | None:
        """The four models' log evidence with some priors scaled, as in `spread=4`; None where one
        of those has no scale."""
        given = self.models["varying"]
        try:
            scaled = {
                name: given.priors[name].scaled(scale)
                for name, scale in scales.items()
                if scale != 1 and name in given.free
            }
        except InputError:
            return None
        found = dict(self.table["log_evidence"])
        for label, model in self.models.items():
            if own := {name: scaled[name] for name in model.free if name in scaled}:
                found[label] = PairedGrid(model.with_priors(**own)).evidence.log_evidence
        return found

    @property
    def probability_differ(self) -> float:
        """P(the arms differ in these groups): that of any model but `none`."""
        return min(self.table["probability"].drop("none").sum(), 1.0)

    @property
    def probability_effect(self) -> float:
        """P(the average log odds ratio is not zero): that of `common` or `varying`."""
        return min(self.table["probability"][["common", "varying"]].sum(), 1.0)

    @property
    def probability_varies(self) -> float:
        """P(the odds ratio varies between groups): that of `varying` or `varying_around_zero`."""
        return min(self.table["probability"][["varying", "varying_around_zero"]].sum(), 1.0)

    @property
    def probability_greater(self) -> float:
        """P(odds ratio > 1), averaged over `common` and `varying`."""
        return float(self["averaged"].probability_above(0.0))

    def __getitem__(self, name: str) -> Distribution:
        if name not in (*ESTIMATES, SPREAD):
            raise InputError(f"an effect has no {name!r}; it has {', '.join(ESTIMATES)}, {SPREAD}")
        if name not in self._found:
            self._found[name] = self._distribution(name)
        return self._found[name]

    __iter__ = None

    def _distribution(self, name: str) -> Distribution:
        if name == SPREAD:
            return marginal(self._grids["varying"], SPREAD)
        if name == "new_group":
            return group_effects(self._grids["varying"], np.array(0))
        if name != "averaged":
            return marginal(self._grids[name], MEAN)
        parts, joint = zip(*((self[n], self._joint[n]) for n in ESTIMATES[:2]), strict=True)
        if isinstance(parts[0], Point):
            return parts[0]
        return Mixture(parts, np.exp(joint - log_sum_exp(np.array(joint))))

    def summary(self, level: float | None = None) -> pd.DataFrame:
        """The odds ratio under `common`, under `varying`, `averaged` over the two, and in a
        `new_group`: its median and interval, P(it is above 1), and its log's mean and sd."""
        level = self.level if level is None else level
        rows = [_odds_ratios(self[name], level) for name in ESTIMATES]
        return pd.DataFrame(rows, index=pd.Index(ESTIMATES, name="odds_ratio"), dtype=float)

    @property
    def uninformative(self) -> list[Any]:
        """The groups with no success, no failure or an empty arm, which tell nothing."""
        return self.matched.labels[(self.pairs.place == 0) & (self.matched.frequency > 0)].tolist()

    def groups(self, level: float | None = None, *, first: int | None = None) -> pd.DataFrame:
        """A row for each group, or for the `first` so many: both arms' counts, the `raw` odds ratio
        with Woolf's interval, and the shrunken one under `varying`, as in `summary`.

        With a zero cell the raw odds ratio is 0, inf or NaN, and its interval is NaN.
        """
        level, rows = self.level if level is None else level, slice(first)
        a, b, c, d = cells = self.matched.cells[:, rows]
        counts = {"successes": a, "trials": a + b}
        counts |= {"reference_successes": c, "reference_trials": c + d}
        if (self.matched.frequency != 1).any():
            counts["frequency"] = self.matched.frequency[rows]
        with np.errstate(all="ignore"):
            raw = a * d / (b * c)
            reach = np.exp(-normal_score(tail_of(level)) * np.sqrt((1 / cells).sum(axis=0)))
        reach[np.isinf(reach)] = np.nan
        # A row of frequency 0 is no group of the data, so it is described as a new one.
        members = (self.pairs.place * (self.matched.frequency > 0))[rows]
        distinct, place = np.unique(members, return_inverse=True)
        parts = np.array_split(distinct, len(distinct) // _GROUPS_A_PASS + 1)
        shrunken = [_odds_ratios(group_effects(self._grids["varying"], p), level) for p in parts]
        return pd.DataFrame(
            {name: column.astype(np.int64) for name, column in counts.items()}
            | {"informative": members > 0, "raw": raw}
            | {"raw_lower": raw / reach, "raw_upper": raw * reach}
            | {name: np.hstack([part[name] for part in shrunken])[place] for name in shrunken[0]},
            index=pd.Index(self.matched.labels[rows], name="group"),
        )

    @cached_property
    def findings(self) -> list[str]:
        """The answer in words."""
        return effect_text.findings(self)

    @property
    def notes(self) -> list[str]:
        """What was left out or added up, and whether the arms' totals would mislead."""
        return effect_text.notes(self)

    def blocks(self) -> list[Block]:
        return [*self.findings, *effect_text.details(self)]

    def records(self) -> pd.DataFrame:
        """The results as one flat table; `quantity` says what each row holds."""
        spread = {name: [float(x)] for name, x in self[SPREAD].describe(self.level).items()}
        estimates = self.summary().rename_axis("model").reset_index()
        frames = {
            "evidence": self.table.reset_index(),
            "arms_differ": pd.DataFrame({"probability": [self.probability_differ]}),
            "effect_exists": pd.DataFrame({"probability": [self.probability_effect]}),
            "effect_varies": pd.DataFrame({"probability": [self.probability_varies]}),
            "odds_ratio": estimates[:-1],
            "new_group_odds_ratio": estimates[-1:].assign(model="varying"),
            "spread": pd.DataFrame(spread).assign(model="varying"),
            "group_odds_ratio": self.groups()
            .rename(index=str)
            .reset_index()
            .assign(model="varying"),
        }
        whole = {"i": "Int64", "b": "boolean"}
        frame = pd.concat(
            f.astype({c: whole[t.kind] for c, t in f.dtypes.items() if t.kind in whole}).assign(
                quantity=name, arm=self.names[0], reference=self.names[1]
            )
            for name, f in frames.items()
        )
        first = ["quantity", "arm", "reference", "model", "group"]
        return frame[[*first, *frame.columns.drop(first)]].reset_index(drop=True)


def effect(
    treatment: Counts,
    control: Counts,
    *,
    priors: Mapping[str, Any] | None = None,
    prior_odds: Mapping[str, float] | Sequence[float] | None = None,
    names: Sequence[str] | None = None,
    lower_is_better: bool = False,
    paired: bool = False,
    level: float = 0.95,
) -> Effect:
    """The odds ratio between two arms within their shared groups, and whether it varies.

    The likelihood is conditional on each group's total of successes (Fisher's noncentral
    hypergeometric), so the groups' own rates drop out and zero cells need no correction.

    Args:
        treatment, control: Groups are matched by label, or by position if an arm has no labels.
        priors: By name; the defaults are `log_odds_ratio` ~ StudentT(3, 0, 1) and, for its
            standard deviation between groups, `spread` ~ HalfNormal(0.5).
        prior_odds: The four models' relative prior probabilities; equal by default.
        names: The two arms' names; by default those in their data.
        lower_is_better: Whether a "success" is a bad event. It changes the words, not the numbers.
        paired: Whether the rows of a label that repeats are pairs, in the order given. By default
            each arm's are added up, so that the order of the rows changes nothing.

    >>> import jbb
    >>> data = jbb.datasets.eczema()
    >>> result = jbb.effect(data.arm("treatment"), data.arm("control"))
    >>> print(f"{result.table.loc['common', 'log_evidence']:.4f} {result['common'].mean:.4f}")
    -13.6221 1.1756
    """
    tail_of(level)
    arms = [one_arm(arm, "effect", batch=False) for arm in (treatment, control)]
    if not isinstance(priors or {}, Mapping):
        raise InputError(f"priors= takes a dict with {MEAN!r}, {SPREAD!r} or both, not {priors!r}")
    both = distinct_names(names or default_names(arms, ("treatment", "control")), 2)
    matched = match(arms[0], arms[1], both, flag(paired, "paired"))
    return Effect(matched, both, priors or {}, prior_odds, lower_is_better, level)
