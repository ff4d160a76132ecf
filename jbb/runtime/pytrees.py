"""A base for immutable objects that pass through jit, vmap and grad."""

from functools import cached_property
from typing import Any, ClassVar, Self

import jax

from jbb.runtime import digest


class Attributes:
    """Values of any kind as static data of a pytree, which JAX must be able to hash and compare."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self._digest = values, digest.of_values(values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attributes) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Attributes({self._digest})"


class Pytree:
    """Subclasses are registered with JAX. `_fields` are traced and `_static` are not. Any other
    attributes are dropped, unless the class `_keeps_attributes`, which makes them static too.

    JAX rebuilds an object without calling `__init__`, so checks there never see placeholders or
    gradients, which may well be negative.
    """

    _fields: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()
    _keeps_attributes: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            state = node.__dict__
            static = tuple(state[name] for name in cls._static)
            if cls._keeps_attributes:
                static += (Attributes(node._attributes()),)
            return [state[name] for name in cls._fields], static

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, static = flatten(node)
            keys = map(jax.tree_util.GetAttrKey, cls._fields)
            return list(zip(keys, children, strict=True)), static

        def unflatten(static: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            if cls._keeps_attributes:
                node.__dict__.update(static[-1].values)
                static = static[:-1]
            node.__dict__.update(zip(cls._fields + cls._static, (*children, *static), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _attributes(self) -> dict[str, Any]:
        """Those that are kept beside `_fields` and `_static`."""
        if not self._keeps_attributes:
            return {}
        return {
            name: value
            for name, value in self.__dict__.items()
            if name not in self._fields + self._static
            and not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        node = object.__new__(type(self))
        node.__dict__.update({n: self.__dict__[n] for n in self._fields + self._static})
        node.__dict__.update(self._attributes(), **changes)
        return node
