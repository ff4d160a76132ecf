"""Data sets with a log odds ratio: between two arms, within pairs, or against a given rate.

Each function gives `log_bayes_factor` for an effect, its `error`, and what the `Request` asks for.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, logit

from jbb.data.paired import cells_of
from jbb.data.tables import Table
from jbb.inference.lattice.effects import EffectPosterior, EffectPrior
from jbb.inference.lattice.likelihood import LogLikelihood, beta_binomial, conditional
from jbb.inference.lattice.one_rate import one_rate, peak_under, reach_of, relative
from jbb.inference.lattice.windows import Outputs, Peak, Windows, blocks, integrated, joined, tails
from jbb.numerics.hypergeometric import log_cross_ratio
from jbb.priors.batch_mixture import BatchMixture


class Request(NamedTuple):
    """What to compute, and under which prior.

    Attributes:
        share: The prior probability of an effect.
        parts: To learn from, in place of the posterior: for these of the prior's weights,
            each component's evidence over its mixture's.
    """

    prior: BatchMixture
    share: float
    tolerance: float
    level: float = 0.95
    parts: tuple[str, ...] = ()

    @property
    def depth(self) -> float:
        return -0.7 * np.log(self.tolerance)


def _null_probability(request: Request, log_bayes_factor: np.ndarray) -> np.ndarray:
    return expit(-log_bayes_factor - logit(request.share))


class _Arms:
    """The integrand of two arms on their windows. Blocks have the data sets on the last axis."""

    def __init__(self, tables: list[Table], axes: list[Windows], request: Request) -> None:
        (one, other), size, prior = axes, axes[0].size, request.prior
        self.request, self.size, self.offset = request, size, one.first - other.first
        self.arms = [beta_binomial(*own, prior) for own in zip(tables, axes, strict=True)]
        self.nodes = [(kinds.nodes, kind) for kinds, kind in map(Windows.distinct, axes)]
        sums, self.sum = Windows(one.level, one.first + other.first, 2 * size - 1).distinct()
        self.midpoints = sums.nodes / 2
        self.density = prior.given_effect.density(self.midpoints).T.astype(np.float32, order="C")
        self.null_density = prior.density(self.nodes[0][0]).T.astype(np.float32, order="C")
        self.gaps = Windows(one.level, self.offset - size + 1, 2 * size - 1)
        self.effects = EffectPrior(prior, self.gaps)

    def _likelihoods(self, some: slice) -> tuple[list[np.ndarray], np.ndarray]:
        """Each arm's, as dispersions by nodes by data sets; and the log of the scale of both."""
        logs = [arm(some) for arm in self.arms]
        tops = [own.reshape(len(own), -1).max(axis=1) for own in logs]
        values = (relative(own, top[:, None, None], 1) for own, top in zip(logs, tops, strict=True))
        return [own.transpose(1, 2, 0).copy() for own in values], tops[0] + tops[1]

    def _moved(self, values: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """From one arm's nodes to the other's, with nothing where the windows do not overlap."""
        moved = np.zeros_like(values)
        ends = [0, *np.flatnonzero(np.diff(offset)) + 1, len(offset)]
        for start, stop in pairwise(ends):  # neighbours mostly have the same windows
            if (shift := abs(offset[start])) < self.size:
                into, out_of = slice(self.size - shift), slice(shift, None)
                into, out_of = (into, out_of) if offset[start] > 0 else (out_of, into)
                moved[..., into, start:stop] = values[..., out_of, start:stop]
        return moved

    def block(self, some: slice) -> Outputs:
        request, size, offset = self.request, self.size, self.offset[some]
        (first, own_second), top = self._likelihoods(some)
        second = np.tensordot(request.prior.second_given_first.astype(np.float32), own_second, 1)
        prior = sliding_window_view(self.density.take(self.sum[some], axis=-1), size, axis=1)
        joint = np.einsum("cib,cjb,cibj->ijb", first, second, prior)
        by_gap = np.full((2 * size - 1, len(top)), 1e-36, joint.dtype)
        for node, row in enumerate(joint):
            by_gap[node : node + size] += row[::-1]
        posterior = EffectPosterior(self.effects, some, by_gap)
        null_prior = self.null_density.take(self.nodes[0][1][some], axis=-1)
        beside = self._moved(second, offset)
        same = np.einsum("cib,cib,cib->ib", first, beside, null_prior)
        at_zero = same.sum(axis=0, dtype=float) + 1e-300
        log_factor = posterior.log_evidence - np.log(at_zero)
        null = _null_probability(request, log_factor)
        # These turn the integrand into the posterior, with an effect and without.
        weights = posterior.coarse * (1 - null).astype(joint.dtype) / by_gap
        weights = sliding_window_view(weights, size, axis=0)[..., ::-1].transpose(0, 2, 1)
        null_weight = (null / at_zero).clip(max=1e36).astype(joint.dtype)
        joint *= weights
        same = same * null_weight
        marginals = [joint.sum(axis=1) + same, joint.sum(axis=0) + self._moved(same, -offset)]
        outputs = {"log_bayes_factor": log_factor, "tails": np.array([*map(tails, marginals)])}
        if not request.parts:
            pairs = zip(self.nodes, marginals, strict=True)
            rates = [np.einsum("bg,gb->b", expit(at)[kind[some]], m) for (at, kind), m in pairs]
            outputs["log_null"] = np.log(at_zero * self.gaps.step[some]) + top
            return outputs | {"rates": np.array(rates)} | posterior.summary(null, request.level)
        if "weights" in request.parts:
            by_sum = np.zeros((len(first), 2 * size - 1, len(top)), joint.dtype)
            for node in range(size):
                by_sum[:, node : node + size] += first[:, node, None] * (second * weights[node])
            sides = (
                (
                    first * beside * null_weight,
                    *(x[some] if x.ndim == 1 else x for x in self.nodes[0]),
                ),
                (by_sum, self.midpoints, self.sum[some]),
            )
            each = [
                values.transpose(2, 0, 1) @ request.prior.components(nodes)[kind]
                for values, nodes, kind in sides
            ]
            outputs["weights"] = np.moveaxis(np.array(each), 1, -1)
            rest = np.einsum("cib,cibj,ijb->cjb", first, prior, weights)
            rest = rest + self._moved(first * null_prior * null_weight, -offset)
            both = rest.transpose(2, 0, 1) @ own_second.transpose(2, 1, 0)
            outputs["shift_weights"] = np.tensordot(request.prior.shifts, both, ((1, 2), (1, 2)))
        return outputs | {"effect_weights": posterior.parts()}


def between_arms(treated: Table, reference: Table, request: Request) -> Outputs:
    """The arms' log odds lie half the effect above and below a midpoint, and their groups have one
    concentration. Both are on one lattice, so that their difference and their sum are on it too."""
    prior, tables = request.prior, (treated, reference)

    def on(members: np.ndarray, axes: list[Windows]) -> Outputs:
        arms = _Arms([table.take(members) for table in tables], axes, request)
        return joined([*map(arms.block, blocks(len(members), len(arms.density) * arms.size))])

    peaks = [peak_under(prior, table) for table in tables]
    together = peaks[0].beside(peaks[1])
    reach = reach_of(prior, 1.4 * request.depth)
    inflations = ((p.inflation + together.inflation) / 2 for p in peaks)
    spans = [p.span(request.depth, reach, own) for p, own in zip(peaks, inflations, strict=True)]
    least = np.minimum(*(peak.least_inflation for peak in peaks))
    outputs = integrated(on, np.array(spans), together.narrowest(least), request.tolerance)
    if request.parts:
        return outputs
    # An improbable null lies at the edge of the arms' windows, so it gets one of its own.
    log_null = outputs.pop("log_null")
    far = np.flatnonzero(_null_probability(request, outputs["log_bayes_factor"]) < 0.02)

    def at_one_rate(members: np.ndarray, windows: Windows) -> LogLikelihood:
        first, second = (beta_binomial(t.take(far[members]), windows, prior) for t in tables)

        def at(some: slice) -> np.ndarray:
            top = (logs := second(some)).max(axis=1, keepdims=True)
            return first(some) + top + np.log(prior.second_given_first @ relative(logs, top, 0))

        return at

    if len(far):
        peak = Peak(*(field[far] for field in together))
        exact = one_rate(at_one_rate, peak, prior, request.tolerance)["log_evidence"]
        outputs["log_bayes_factor"][far] += log_null[far] - exact
    return outputs


def _along_the_effect(
    likelihood_on: Callable[[np.ndarray, Windows], LogLikelihood],
    at_zero: Callable[[np.ndarray, Windows, np.ndarray], np.ndarray],
    rates_at: Callable[[np.ndarray, np.ndarray], np.ndarray],
    request: Request,
) -> Callable[[np.ndarray, list[Windows]], Outputs]:
    """The integrand where the effect is all that the rates depend on.

    Args:
        at_zero: From some data sets, their windows and their log likelihoods, to those at 0.
        rates_at: From some data sets and effects to both arms' rates, along a first axis.
    """
    shares = request.prior.dispersion_shares

    def on(members: np.ndarray, axes: list[Windows]) -> Outputs:
        (windows,) = axes
        likelihood, effects = likelihood_on(members, windows), EffectPrior(request.prior, windows)

        def block(some: slice) -> Outputs:
            logs, own = likelihood(some), members[some]
            without = at_zero(own, windows.take(some), logs)
            top, null_top = logs.max(axis=(1, 2)), without.max(axis=1)
            values = relative(logs, top[:, None, None], 0)
            without = relative(without, null_top[:, None], 0).T
            posterior = EffectPosterior(effects, some, by_node := (shares @ values).T)
            log_factor = posterior.log_evidence + top - null_top - np.log(shares @ without)
            null, coarse = _null_probability(request, log_factor), posterior.coarse
            outputs = {"log_bayes_factor": log_factor, "tails": (1 - null) * posterior.beyond[None]}
            if "effect_weights" in request.parts:
                outputs["effect_weights"] = posterior.parts()
            if "weights" in request.parts:
                varied = np.einsum("bcg,gb->cb", values, coarse / by_node.clip(min=1e-20))
                each = null * without / (shares @ without), (1 - null) * varied
                outputs["weights"] = np.array(each)[:, :, None]
            if request.parts:
                return outputs
            means = np.vecdot(posterior.masses.T, rates_at(own, posterior.fine.nodes))
            rates = null * rates_at(own, np.zeros((len(own), 1)))[..., 0] + (1 - null) * means
            return outputs | {"rates": rates} | posterior.summary(null, request.level)

        return joined([*map(block, blocks(len(members), len(shares) * windows.size))])

    return on


def against_rate(table: Table, rate: float, request: Request) -> Outputs:
    """The groups' mean has the log odds of that rate, plus the effect."""
    prior, origin = request.prior, float(logit(rate))
    zero = np.zeros(len(table.weight), int)
    null = beta_binomial(table, Windows(zero, zero, 1), prior, origin)(slice(0, len(zero)))[..., 0]
    on = _along_the_effect(
        lambda members, windows: beta_binomial(table.take(members), windows, prior, origin),
        lambda members, *_: null[members],
        lambda _, effect: expit(origin + np.stack([effect, 0 * effect])),
        request,
    )
    peak, reach = peak_under(prior, table), origin + 1.5 * prior.effects.max() * np.array([-1, 1])
    span = peak.span(request.depth, reach, peak.inflation) - origin
    return integrated(on, span[None], peak.narrowest(), request.tolerance)


def peak_of_pairs(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's raw log odds ratio, and Woolf's precision of it."""
    cells = cells_of(table.successes, table.failures, *table.columns) + 0.5
    return log_cross_ratio(cells), 1 / (1 / cells).sum(axis=0)


def within_pairs(table: Table, request: Request) -> Outputs:
    """The rates are conditioned away. Those that are given lie around the arms' own midpoint."""
    ratios, precisions = peak_of_pairs(table)
    a, b, c, d = map(table.total, cells_of(table.successes, table.failures, *table.columns))
    midpoint = (Peak(a, b, 0, 0).log_odds + Peak(c, d, 0, 0).log_odds) / 2
    on = _along_the_effect(
        lambda members, windows: conditional(table.take(members), windows, request.prior),
        lambda _, windows, logs: logs[np.arange(len(logs)), :, -windows.first],
        lambda members, effect: expit(midpoint[members, None] + np.stack([effect, -effect]) / 2),
        request,
    )
    reach = np.sqrt(3 * request.depth / precisions) + 3 * request.prior.spreads[:3].max()
    ends = np.where(table.weight > 0, [ratios - reach, ratios + reach], 0)
    narrowest = (table.total(precisions) + 8) ** -0.5
    span = [
        np.minimum(ends[0].min(axis=1), -3 * narrowest),
        np.maximum(ends[1].max(axis=1), 3 * narrowest),
    ]
    return integrated(on, np.array([span]), narrowest, request.tolerance)
