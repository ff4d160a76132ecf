"""Numbers of things and lists of labels, as messages put them."""

from collections.abc import Sequence
from typing import Any


def plural(count: Any, one: str, many: str | None = None) -> str:
    return f"{count:,.0f} {one if count == 1 else many or one + 's'}"


def _first_few(shown: Sequence[str], count: int) -> str:
    return ", ".join(shown) + f" and {count - len(shown):,} more" * (count > len(shown))


def listed(names: Any, most: int = 12) -> str:
    """The first few names, each in quotes."""
    return _first_few([repr(name[:60]) for name in names[:most]], len(names))


def in_prose(labels: Any) -> str:
    """The first few labels, as they stand in a sentence."""
    return _first_few([str(label) for label in labels[:8]], len(labels))


def printable(text: Any) -> str:
    """With control characters spelt out, so that a label cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def spoken(name: str) -> str:
    """A model's or a parameter's name, as prose has it."""
    return name.replace("zero_inflated", "zero-inflated").replace("_", " ")
