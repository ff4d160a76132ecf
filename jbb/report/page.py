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
from jbb.report.canvas import Panel
from jbb.report.svg import inline_svg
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

    @property
    def encoded(self) -> str:
        return b64encode(self.text.encode(errors="backslashreplace")).decode()


Item = Block | Pictures | Download


class Section(NamedTuple):
    id: str
    heading: str
    items: list[Item]


def _shown(value: Any) -> Any:
    return value if isinstance(value, Markup) else printable(value)


def render(title: str, subtitle: str, sections: list[Section]) -> str:
    environment = jinja2.Environment(
        autoescape=True, finalize=_shown, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    kinds = {"pictures": Pictures, "download": Download, "table": pd.DataFrame, "heading": Heading}
    for name, kind in kinds.items():
        environment.tests[name] = lambda item, kind=kind: isinstance(item, kind)
    numbers = count()
    environment.filters["svg"] = lambda panel: Markup(inline_svg(panel, str(next(numbers))))
    template = environment.from_string(files("jbb.report").joinpath("page.html").read_text("utf-8"))
    sections = [section for section in sections if section.items]
    return template.render(
        title=title, subtitle=subtitle, sections=sections, version=jbb.__version__
    )
