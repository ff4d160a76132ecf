"""A base for immutable objects that pass through jit, vmap and grad."""

from typing import Any, ClassVar, Self

import jax


class Pytree:
    """Subclasses are registered with JAX. `_fields` are traced and `_static` are not.

    JAX rebuilds an object without calling `__init__`, so checks there never see placeholders or
    gradients, which may well be negative.
    """

    _fields: ClassVar[tuple[str, ...]] = ()
    _static: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            state = node.__dict__
            return [state[name] for name in cls._fields], tuple(state[n] for n in cls._static)

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, static = flatten(node)
            keys = map(jax.tree_util.GetAttrKey, cls._fields)
            return list(zip(keys, children, strict=True)), static

        def unflatten(static: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            node.__dict__.update(zip(cls._fields + cls._static, (*children, *static), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def _replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, unchecked."""
        node = object.__new__(type(self))
        node.__dict__.update({n: self.__dict__[n] for n in self._fields + self._static}, **changes)
        return node
