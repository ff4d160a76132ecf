"""Panels as SVG to put inside a page."""

import io
import re
import warnings
from typing import Any

import matplotlib

from jbb.report.canvas import Panel, new_figure

# Text stays text, so that the browser's fonts draw any script and a reader can search it.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.image_inline": True, "text.usetex": False}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def inline_svg(panel: Panel, name: str) -> str:
    """The same for everyone, whatever their matplotlib style. `name` keeps its ids apart."""
    stream = io.StringIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS | {"svg.hashsalt": name})
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        new_figure([panel]).savefig(
            stream, format="svg", dpi=160, transparent=True, metadata=_NO_METADATA
        )
    text = stream.getvalue()
    box = re.findall(r'viewBox="[^"]*"', text)[0]
    body = text[text.index("</defs>") + len("</defs>") :]  # past a style that would reach the page
    return f'<svg {box} aria-hidden="true">' + re.sub(r"<[^>]*>\s*", _slimmed, body)


def _slimmed(match: re.Match[str]) -> str:
    """One tag; labels lie between tags, and are left alone."""
    tag = re.sub(r"\s+", " ", match[0].rstrip())
    tag = re.sub(r'^<g id="[^"]*"', "<g", tag)
    tag = re.sub(r"(font: [^;\"]*?px) [^;\"]*", r"\1 var(--face)", tag)
    tag = re.sub(r"font-family: [^;\"]*", "font-family: inherit", tag)
    return tag if "matrix" in tag else re.sub(r"(\d\.\d\d)\d+(?=[ \")])", r"\1", tag)
