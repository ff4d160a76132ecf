"""A model that adds one parameter to another."""

from typing import Any, ClassVar, Self

from jbb.data.tables import Table
from jbb.models.base import Model
from jbb.priors.base import Prior
from jbb.priors.supports import Support


class Wrapper(Model):
    """The inner model's parameters come first."""

    _fields: ClassVar[tuple[str, ...]] = ("inner", "_priors")
    inner: Model

    @property
    def priors(self) -> dict[str, Prior]:
        return self.inner.priors | {self._parameters[0][0]: self._priors[0]}

    @property
    def supports(self) -> dict[str, Support]:
        return self.inner.supports | super().supports

    @property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.inner.parameter_shapes | super().parameter_shapes

    def with_priors(self, **priors: Any) -> Self:
        name = self._parameters[0][0]
        changed = super().with_priors(**{name: priors.pop(name, self._priors[0])})
        return changed._replace(inner=self.inner.with_priors(**priors)) if priors else changed

    def pinned(self, *, afresh: bool = False) -> Self:
        inner = self.inner.pinned(afresh=afresh)
        own = super().pinned(afresh=afresh)
        return own if inner is self.inner else own._replace(inner=inner)

    def for_estimates(self, table: Table) -> Model:
        return self._replace(inner=self.inner.for_estimates(table))

    def with_wider_spread(self, factor: float) -> Model:
        return self._replace(inner=self.inner.with_wider_spread(factor))

    def reparametrisations(self) -> list[Model]:
        return [self._replace(inner=inner) for inner in self.inner.reparametrisations()]

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) and self.inner == other.inner  # type: ignore[attr-defined]

    __hash__ = Model.__hash__
