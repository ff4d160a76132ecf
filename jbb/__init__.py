"""Bayesian analysis of successes out of trials, counted in groups."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import jbb` and `jbb --help` do not wait for JAX.
_HOMES = {
    "data.counts": ["Counts"],
    "errors": ["ConvergenceWarning", "InputError"],
    "priors.families": [
        "Beta",
        "Exponential",
        "Gamma",
        "HalfCauchy",
        "HalfNormal",
        "LogNormal",
        "Normal",
        "Pareto",
        "StudentT",
    ],
    "priors.beta_mixture": ["BetaMixture"],
    "models.base": ["Model", "Rates"],
    "models.pooled": ["Pooled"],
    "models.separate": ["Separate"],
    "models.hierarchical": ["Hierarchical"],
    "models.zero_inflated": ["ZeroInflated"],
    "io.read": ["read"],
    "models.standard": ["standard_models"],
    "numerics.arrays": ["xp"],
    "priors.supports": ["POSITIVE", "REAL", "UNIT"],
    "inference.evidence": ["evidence"],
    "inference.traceable": ["log_evidence", "log_joint", "log_likelihood"],
    "inference.laplace": ["laplace"],
    "inference.simulation": ["simulate"],
    "inference.sampling": ["numpyro_model", "sample"],
    "analysis.compare": ["compare"],
    "analysis.fit": ["fit"],
    "analysis.mle": ["mle"],
    "analysis.contrast": ["contrast"],
    "analysis.rank": ["rank"],
    "analysis.effect": ["effect"],
    "analysis.screen": ["screen"],
    "analysis.tune": ["tune"],
    "analysis.sensitivity": ["sensitivity"],
    "report.plots": ["plot"],
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
__all__ = sorted([*_MODULE_OF, "datasets"])


def __getattr__(name: str) -> Any:
    if name == "datasets":
        return import_module("jbb.datasets")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jbb' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"jbb.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
