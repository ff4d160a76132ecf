"""The screen for data sets whose groups vary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from jbb.analysis.screen_sample import sample_of
from jbb.arguments import flag
from jbb.data.tables import Table
from jbb.errors import InputError
from jbb.inference.lattice.contrasts import Request
from jbb.io.gather import DataSets
from jbb.io.parts import Parts
from jbb.learning.empirical_bayes import best_share, learn
from jbb.learning.options import check_unordered, checked_shares, priors_by_name, rounded_shares
from jbb.learning.questions import Variation
from jbb.learning.screening import (
    null_of,
    prior_on_the_rate,
    screened,
    share_weights,
    spread_model_of,
    with_estimates,
    with_rate_prior,
)
from jbb.learning.shares import best_shares, discoveries, probabilities
from jbb.limits import FEWEST_TO_LEARN_FROM
from jbb.models.base import RATES, Model
from jbb.models.pooled import JEFFREYS
from jbb.models.standard import ONE_RATE_OR_MANY, Models, choose_models
from jbb.priors.batch_mixture import KEY, BatchMixture
from jbb.text.notes import uninformative
from jbb.text.screen import LEVEL, NO_MODEL_FITS, NOT_CONVERGED, OK, STATUSES

_ROUGH = 1e-3  # an error beyond which an evidence has not converged


def _should_learn(models: Mapping[str, Model], priors: Any, learn: bool | None) -> bool:
    rates = [prior for m in models.values() for name, prior in m.priors.items() if name in RATES]
    if learn is not None:
        return flag(learn, "learn_prior") and bool(rates)
    named = isinstance(priors, Mapping) and any(name in priors for name in RATES)
    return not named and bool(rates) and all(prior == JEFFREYS for prior in rates)


@dataclass
class VariationScreen:
    """The usual two models get a learnt `mixture` as their prior; any others are integrated as
    `evidence` does it."""

    models: dict[str, Model]
    shares: np.ndarray | None
    mixture: BatchMixture | None
    learns: bool
    is_small: bool = False
    learnt: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        models: Models | None,
        priors: Any,
        mixture: BatchMixture | None,
        shares: Any,
        learn_prior: bool | None,
    ) -> VariationScreen:
        chosen = choose_models(models, priors, ONE_RATE_OR_MANY)
        if len(chosen) < 2:
            raise InputError("screen needs two models or more, as in pooled,hierarchical")
        check_unordered(chosen)
        learns = mixture is None and _should_learn(chosen, priors, learn_prior)
        own = cls(chosen, checked_shares([*chosen], shares), mixture, learns)
        if mixture and not (own._are_usual and Variation().accepts(mixture)):
            raise InputError(f"this {KEY} was learnt for another question, or for other models")
        return own

    @property
    def _are_usual(self) -> bool:
        usual = choose_models(ONE_RATE_OR_MANY, None)
        return [*with_rate_prior(self.models, JEFFREYS).items()] == [*usual.items()]

    @property
    def computed(self) -> list[str]:
        return [*(f"log_evidence_{label}" for label in self.models), "mean", "spread", "error"]

    @property
    def names(self) -> list[str]:
        chances = (f"probability_{label}" for label in self.models)
        return [
            *self.computed[:-3],
            *chances,
            "mean",
            "spread",
            "local_fdr",
            "q_value",
            "error",
            "status",
        ]

    def arrange(self, sets: DataSets) -> DataSets:
        return sets

    def prepare(self, parts: Parts) -> None:
        if not self.learns:
            return
        sample = sample_of(parts, self.arrange, Variation())
        if len(sample.frequency) < FEWEST_TO_LEARN_FROM:
            self.is_small = True
            self.notes.append(
                f"Priors are learnt only from {FEWEST_TO_LEARN_FROM} data sets or more."
            )
            return
        learnt = learn(Variation(), *sample)
        self.learnt.append("prior")
        if self._are_usual:
            self.mixture = learnt.prior
        else:
            self.models = with_rate_prior(self.models, prior_on_the_rate(learnt))

    def analyse(self, table: Table) -> tuple[Sequence[np.ndarray], np.ndarray]:
        if self.mixture:
            found = Variation().evaluate(table, Request(self.mixture, 0.5, Variation.tolerance))
            logs, error = found["log_evidence"], found["error"]
            moments, converged = [found["mean"], found["spread"]], error <= _ROUGH
        else:
            each = [screened(model, table) for model in self.models.values()]
            own = each[place := spread_model_of(self.models)]
            if self.is_small:
                own = with_estimates([*self.models.values()][place], [table], own)
            logs, error = (
                np.array([e.log_evidence for e in each]),
                np.max([e.error for e in each], 0),
            )
            moments = [*np.where(np.isfinite(logs[place]), own.moments, np.nan)]
            converged = np.all([one.converged for one in each], axis=0)
        status = np.select(
            [np.isneginf(logs).all(axis=0), ~converged],
            [STATUSES.index(NO_MODEL_FITS), STATUSES.index(NOT_CONVERGED)],
            uninformative(table, self.models.values()),
        )
        return [*logs, *moments, error], status

    def finish(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Adds the columns that depend on the whole batch, and returns the result's attributes."""
        logs = np.array([columns[f"log_evidence_{label}"] for label in self.models])
        usable, null, shares = np.isfinite(logs.max(axis=0)), null_of(self.models), self.shares
        if shares is None:
            some = logs[:, slice(None) if usable.all() else usable]
            if self.mixture:
                share = best_share(some[1] - some[0], np.ones(some.shape[1]))
                shares = np.array([round(1 - share, 12), share])
            else:
                shares = rounded_shares(best_shares(some, share_weights(self.models)))
        chances = probabilities(logs, shares)[0]
        columns |= {f"probability_{n}": own for n, own in zip(self.models, chances, strict=True)}
        is_candidate = pc.equal(columns["status"], OK).to_numpy() & usable
        local = np.where(is_candidate, chances[null], np.where(usable, 1.0, np.nan))
        q = discoveries(local, is_candidate)
        # Where most of a batch varies, the shares alone would make discoveries of the rest.
        if (q[favours_null := chances[null] >= shares[null]] <= 2 * LEVEL).any():
            q[favours_null] = 1
        columns |= {"local_fdr": local, "q_value": q}
        return {
            "question": "variation",
            "priors": {KEY: repr(self.mixture)} if self.mixture else priors_by_name(self.models),
            "shares": dict(zip(self.models, shares.tolist(), strict=True)),
            "models": {n: n if self.mixture else repr(model) for n, model in self.models.items()},
            "learnt": self.learnt + ["shares"] * (self.shares is None),
            "notes": self.notes,
        }
