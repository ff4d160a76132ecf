"""Paragraphs, tables and pictures as one HTML page that needs nothing else."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup

import jbb
from jbb.data.nouns import Nouns
from jbb.report.canvas import Panel
from jbb.report.prose import in_own_terms, readable
from jbb.report.svg import drawn, inline_svg
from jbb.text.display import Block, Heading
from jbb.text.wording import printable


class Pictures(list[tuple[Panel, str]]):
    """Panels with their captions, side by side where they fit, and text to fill their last row."""

    beside: Sequence[Block] = ()


class Download(NamedTuple):
    """A CSV file inside the page."""

    name: str
    text: str
    what: str


Item = Block | Pictures | Download


class Section(NamedTuple):
    id: str
    heading: str
    items: list[Item]


def opening(sections: list[Section]) -> str:
    """The page's first paragraph."""
    return next(item for item in sections[0].items if type(item) is str)


def _shown(value: Any) -> Any:
    return value if isinstance(value, Markup) else printable(value)


def _encoded(content: str | bytes) -> str:
    own = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return b64encode(own).decode()


def render(title: str, subtitle: str, sections: list[Section], nouns: Nouns) -> str:
    environment = jinja2.Environment(
        autoescape=True, finalize=_shown, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    kinds = {"pictures": Pictures, "download": Download, "table": pd.DataFrame, "heading": Heading}
    for name, kind in kinds.items():
        environment.tests[name] = lambda item, kind=kind: isinstance(item, kind)
    names = map(str, count())
    environment.filters |= {
        "svg": lambda panel: inline_svg(panel, next(names)),
        "drawn": lambda panel: drawn(panel, next(names)),
        "encoded": _encoded,
        "readable": readable,
        "in_own_terms": lambda table: in_own_terms(table, nouns),
    }
    template = environment.from_string(files("jbb.report").joinpath("page.html").read_text("utf-8"))
    sections = [section for section in sections if section.items]
    return template.render(
        title=title, subtitle=subtitle, sections=sections, version=jbb.__version__
    )
