"""What speeds a model's integrals up. No result depends on a hint, beyond its error."""

from jbb.models.hints import binomial, hierarchical, normal, regression, zero_inflated  # noqa: F401
from jbb.models.hints.base import Hints, hints_for

__all__ = ["Hints", "hints_for"]
