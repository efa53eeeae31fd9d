"""The report: one HTML file that needs nothing beside it."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import jinja2
from markupsafe import Markup

from handofftax.reporting.charts import PALETTE, PATTERNS, RADII, Chart, Point
from handofftax.reporting.console import harmless
from handofftax.reporting.page.answer import Answer, Controls
from handofftax.reporting.page.parts import Section, without_paths

_INTERVAL = re.compile(r"(?<= )([(\[][-+\d][-+\d.,%e to]*[)\]])$")
_HYPHENATED = re.compile(r"(?<= )(--[a-z-]{1,24}|[\d,]{1,12}-token)\b")


@dataclass(frozen=True, kw_only=True)
class Page:
    subject: str
    answer: Answer
    controls: Controls | None = None
    basis: str = ""
    sections: Sequence[Section]

    @property
    def charts(self) -> list[Chart]:
        return [chart for section in self.sections for chart in section.charts]

    @property
    def kinds_of_dot(self) -> list[tuple[str, str]]:
        return sorted({(dots.tone, dots.style) for chart in self.charts for dots in chart.dots})

    @property
    def footnote(self) -> str:
        simulated = any(warning.code == "simulated" for warning in self.answer.warnings)
        return without_paths(self.subject) + (". Simulated." if simulated else "")

    def html(self) -> str:
        script = _asset("page.js")
        return _template().render(
            page=self,
            palette=PALETTE,
            patterns=PATTERNS,
            radii=RADII,
            style=_asset("page.css"),
            script=script,
            script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            version=version("handofftax"),
        )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    for own in (_percent, _outline, _verbatim, _kind, _quiet_interval, _unbroken):
        environment.filters[own.__name__.removeprefix("_")] = own
    return environment.get_template("page.html")


@cache
def _asset(name: str) -> Markup:
    return Markup((files(__name__) / "templates" / name).read_text(encoding="utf-8"))


def _shown(value: object) -> object:
    """Remove paths and control codes from a value.

    Everything that the page prints passes through here before it is escaped.
    """
    return harmless(without_paths(value)) if type(value) is str else value


def _wrapped(element: str, pattern: re.Pattern[str], text: str) -> Markup:
    """Return the text with each match of the pattern's one group put into `element`, at its braces."""
    parts = enumerate(pattern.split(str(_shown(text))))
    return Markup().join(Markup(element).format(part) if number % 2 else part for number, part in parts)


def _quiet_interval(cell: object) -> Markup:
    return _wrapped("<small>{}</small>", _INTERVAL, str(cell))


def _unbroken(text: str) -> Markup:
    """Return the text so that no line breaks at the hyphen of a flag, or of `300-token`."""
    return _wrapped('<span class="whole">{}</span>', _HYPHENATED, text)


def _percent(share: float) -> Markup:
    return Markup(f"{100 * share:z.2f}%")


def _outline(points: Sequence[Point]) -> Markup:
    """Return SVG points, in a box of 1000 by 1000 whose origin is its top left."""
    return Markup(" ".join(f"{1000 * x:z.1f},{1000 * (1 - y):z.1f}" for x, y in points))


def _verbatim(text: str) -> Markup:
    """Return a model's or a user's text, keeping any path that it holds."""
    return Markup.escape(harmless(text.replace("\r\n", "\n")))


def _kind(block: object) -> str:
    return type(block).__name__
