"""A slow reference for the evidence, sharing no code with jbb.

It works in extended precision with SciPy's densities, and integrates on even grids that zoom in
from a very wide range. Zero inflation is integrated exactly, by Gauss-Jacobi.
"""

import numpy as np
from scipy import special, stats

WIDE = np.longdouble


def log_rising(a, k):
    """log(a (a + 1) ... (a + k - 1)): twelve factors one by one, the rest by Stirling's series."""
    a, k = np.asarray(a, WIDE), np.asarray(k, WIDE)
    product = np.ones(np.broadcast_shapes(a.shape, k.shape), WIDE)
    for j in range(12):
        product *= np.where(j < k, a + j, 1)
    start, rest = a + 12, np.maximum(k - 12, 0)

    def series(x):
        v = 1 / (x * x)
        return (1 / WIDE(12) - v * (1 / WIDE(360) - v * (1 / 1260 - v * (1 / 1680 - v / 1188)))) / x

    stirling = (start - 0.5) * np.log1p(rest / start) + rest * (np.log(start + rest) - 1)
    return np.log(product) + stirling + series(start + rest) - series(start)


def log_ways(y, n):
    return log_rising(1, n) - log_rising(1, y) - log_rising(1, n - y)


def beta_binomial(alpha, beta, y, n):
    alpha, beta = alpha[..., None], beta[..., None]
    ratio = log_rising(alpha, y) + log_rising(beta, n - y) - log_rising(alpha + beta, n)
    return log_ways(y, n) + ratio


def log_sum(logs):
    top = logs.max(axis=-1)
    return top + np.log(np.exp(logs - top[..., None]).sum(axis=-1))


def zoom(log_f, lower, upper, coarse=48, step=0.2):
    """Nodes and log masses along the last axis, of an even grid over all that matters."""
    lower, upper = np.broadcast_arrays(np.asarray(lower, WIDE), np.asarray(upper, WIDE))
    while True:
        x = np.linspace(lower, upper, coarse, axis=-1)
        logs = log_f(x)
        matters = logs > logs.max(axis=-1, keepdims=True) - 27
        first = np.maximum(matters.argmax(axis=-1) - 1, 0)
        last = np.minimum(coarse - matters[..., ::-1].argmax(axis=-1), coarse - 1)
        lower, upper = (np.take_along_axis(x, i[..., None], -1)[..., 0] for i in (first, last))
        if np.all(last - first > coarse // 2):
            break
    size = max(2 * coarse, int(min(np.max(upper - lower), 100) / step))
    while True:
        x = np.linspace(lower, upper, size, axis=-1)
        logs = log_f(x) + np.log((upper - lower) / (size - 1))[..., None]
        # On one line, go on until even half of the nodes would nearly do.
        if logs.ndim > 1 or abs(log_sum(logs[::2]) - log_sum(logs[1::2])) < 1e-4:
            return x, logs
        size *= 2


def inflate(logs, y, weight, shapes):
    """The summed log probabilities, with a Beta share of structural zeros integrated out."""
    if shapes is None:
        return logs @ weight
    zero, others = y == 0, weight[y > 0].sum()
    a, b = shapes[0], shapes[1] + others
    nodes, weights = special.roots_jacobi(int(weight[zero].sum()) // 2 + 1, b - 1, a - 1)
    share = (1 + nodes[:, None]) / 2
    mixed = np.log(share + (1 - share) * np.exp(logs[..., None, zero])) @ weight[zero]
    constant = special.betaln(a, b) - special.betaln(*shapes)
    return (
        logs[..., ~zero] @ weight[~zero]
        + log_sum(mixed + np.log(weights / weights.sum()))
        + constant
    )


def beta_on_logit(u, a, b):
    return -a * np.logaddexp(0, -u) - b * np.logaddexp(0, u) - special.betaln(a, b)


def on_log(distribution):
    return lambda x: distribution.logpdf(np.exp(x).astype(float)) + x


def distinct(y, n):
    rows, weight = np.unique(np.c_[y, n][np.asarray(n) > 0], axis=0, return_counts=True)
    return rows[:, 0], rows[:, 1], weight


def pooled_evidence(y, n, rate=(0.5, 0.5), zero_share=None):
    y, n, weight = distinct(y, n)

    def log_f(u):
        logs = log_ways(y, n) - y * np.logaddexp(0, -u)[..., None]
        logs -= (n - y) * np.logaddexp(0, u)[..., None]
        return inflate(logs, y, weight, zero_share) + beta_on_logit(u, *rate)

    return float(log_sum(zoom(log_f, -150, 150, coarse=2000)[1]))


def hierarchical_grid(
    y, n, mean=(0.5, 0.5), spread=None, concentration=None, zero_share=None, step=0.2
):
    """The log spreads (or concentrations), the logit means at each, and the nodes' log masses."""
    y, n, weight = distinct(y, n)
    log_prior = on_log(concentration or spread or stats.halfnorm())

    def rows(x):
        def log_f(u):
            m, rest, outer = 1 / (1 + np.exp(-u)), 1 / (1 + np.exp(u)), np.exp(x)[:, None]
            total = outer if concentration else 1 / (outer**2 * m * rest)
            logs = beta_binomial(total * m, total * rest, y, n)
            return inflate(logs, y, weight, zero_share) + beta_on_logit(u, *mean)

        u, logs = zoom(log_f, np.full(len(x), -110), 110, 32, 1.75 * step)
        return u, logs + np.maximum(log_prior(x), -1e30)[:, None]

    x, _ = zoom(lambda x: log_sum(rows(x)[1]), -45, 55 if concentration else 30, 64, step)
    u, logs = rows(x)
    return x, u, logs + np.log(x[1] - x[0])


def hierarchical_evidence(y, n, **priors):
    return float(log_sum(hierarchical_grid(y, n, **priors)[2].ravel()))


def one_factor_evidence(successes, trials, levels):
    """Binomial regression on one factor under the default priors, however many its levels.

    Given the t prior's variance v, the levels' log odds are independent Normal(m, v / 2) with m
    flat, times the intercept's prior at their mean. That prior's Fourier transform is sech(pi t),
    which makes the whole a product over the levels.
    """
    y, n = (np.bincount(levels, counts) for counts in (successes, trials))
    theta, t = np.arange(-140, 140, 0.07), np.arange(0, 4.5, 0.06)
    logs = y[:, None] * special.log_expit(theta) + (n - y)[:, None] * special.log_expit(-theta)
    tops = logs.max(axis=1)
    matters = (logs > tops[:, None] - 40).any(axis=0)
    theta, logs = theta[matters], logs[:, matters]
    turns = np.exp(1j * np.outer(theta, t) / len(y))
    waves = np.exp(logs - tops[:, None]).T[..., None] * turns[:, None]
    transform = np.where(t, 2, 1) * 0.06 / np.cosh(np.pi * t) / (2 * np.pi)
    log_variances, each = np.arange(-3.6, 8.5, 0.35), []
    centre = np.log((y.sum() + 0.5) / ((n - y).sum() + 0.5))
    for variance in np.exp(log_variances):
        u = np.linspace(-1, 1, 161) * np.arcsinh(100 / (scale := 2 * (variance / len(y)) ** 0.5))
        m, steps = centre + scale * np.sinh(u), scale * np.cosh(u) * (u[1] - u[0])
        normal = 0.07 * stats.norm.pdf(theta, m[:, None], (variance / 2) ** 0.5)
        means = (normal @ waves.reshape(len(theta), -1).view(float)).view(complex)
        inner = means.reshape(len(m), len(y), -1).prod(axis=1).real @ transform @ steps
        each.append(inner * stats.invgamma.pdf(variance, 1.5, scale=1.5) * variance * 0.35)
    ways = stats.binom.logpmf(successes, trials, 0.5) + trials * np.log(2)
    return np.log(np.sum(each)) + tops.sum() + ways.sum()
