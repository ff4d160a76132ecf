"""Data sets whose groups vary around one rate."""

from collections.abc import Callable, Collection

import numpy as np
from scipy.special import expit

from jbb.data.tables import Table
from jbb.inference.lattice.likelihood import LogLikelihood, beta_binomial
from jbb.inference.lattice.windows import Outputs, Peak, Windows, blocks, integrated, joined, tails
from jbb.priors.batch_mixture import BatchMixture


def peak_under(prior: BatchMixture, table: Table) -> Peak:
    peak = Peak.of(table)
    return peak if len(prior.dispersions) > 1 else peak.without_variation()


def reach_of(prior: BatchMixture, depth: float) -> tuple[float, float]:
    """The log odds beyond which the prior's density is below e^-depth."""
    nodes = np.arange(prior.log_odds.min() - 40, prior.log_odds.max() + 40, 0.25)
    within = nodes[np.log(prior.density(nodes).sum(axis=1)) > -depth]
    return within[0], within[-1]


def relative(logs: np.ndarray, top: np.ndarray, tolerance: float) -> np.ndarray:
    """exp(logs - top), in single precision where that is enough, and never subnormal."""
    is_rough = tolerance > 1e-4
    logs = np.subtract(logs, top, out=np.empty(logs.shape, np.float32) if is_rough else logs)
    return np.exp(np.maximum(logs, -30 if is_rough else -300, out=logs), out=logs)


def one_rate(
    likelihood_on: Callable[[np.ndarray, Windows], LogLikelihood],
    peak: Peak,
    prior: BatchMixture,
    tolerance: float,
    parts: Collection[str] = (),
) -> Outputs:
    """`log_evidence` without the binomial coefficients, and the posterior means of the `rate` and
    any `spread`. Further `parts` are "weights", each component's evidence over the mixture's; and
    "moments", each dispersion's probability with the mean and sd of the log odds there."""

    def on(members: np.ndarray, axes: list[Windows]) -> Outputs:
        (windows,) = axes
        likelihood = likelihood_on(members, windows)
        kinds, kind = windows.distinct()
        density = prior.density(kinds.nodes).transpose(0, 2, 1).copy()
        rates, step = expit(kinds.nodes), windows.step

        def block(some: slice) -> Outputs:
            logs = likelihood(some)
            top = logs.reshape(len(logs), -1).max(axis=1)
            values = relative(logs, top[:, None, None], tolerance)
            masses = values * density[kind[some]]
            by_node = np.einsum("bcg->bg", masses)
            total = by_node.sum(axis=1)
            outputs = {
                "log_evidence": top + np.log(total * step[some]),
                "rate": np.vecdot(by_node, rates[kind[some]]) / total,
                "tails": tails(by_node.T)[None],
            }
            if prior.spreads.size:
                outputs["spread"] = np.vecdot(np.einsum("bcg->bc", masses), prior.spreads) / total
            if "weights" in parts:
                each = values @ prior.components(kinds.nodes[kind[some]]) / total[:, None, None]
                outputs["weights"] = np.moveaxis(each, 0, -1)
            if "moments" in parts:
                nodes, mass = kinds.nodes[kind[some], None], masses.sum(axis=2)
                mean = np.vecdot(masses, nodes) / mass
                variance = np.vecdot(masses, (nodes - mean[..., None]) ** 2) / mass
                outputs["moments"] = np.array([mass.T / total, mean.T, np.sqrt(variance).T])
            return outputs

        return joined([*map(block, blocks(len(members), density[0].size))])

    depth = -1.3 * np.log(tolerance)
    span = peak.span(depth, reach_of(prior, depth), peak.inflation)
    return integrated(on, span[None], peak.narrowest(), tolerance)


def one_arm(
    table: Table, prior: BatchMixture, tolerance: float, parts: Collection[str] = ()
) -> Outputs:
    def likelihood_on(members: np.ndarray, windows: Windows) -> LogLikelihood:
        return beta_binomial(table.take(members), windows, prior)

    return one_rate(likelihood_on, peak_under(prior, table), prior, tolerance, parts)
