"""What the page is made of, below its first screen, and how it writes a path."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from handofftax.core.blocks import Aside, Block, Headline
from handofftax.core.estimates import Estimate
from handofftax.reporting.charts import Axis, Chart, Dot, Dots, Label, ends, rows

LONGEST_TEXT = 1200

# A report is sent to others, so a path in it keeps only its last part.
_ROOT = r"(?:~?/|[A-Za-z]:[\\/]|\\\\)"
# A model is `provider/PATH`, and an option may be `name=PATH`. A URL's second slash is not a root.
_VALUE = re.compile(rf"(?P<before>(?:[\w-]+=)?(?:[\w-]+/)??){_ROOT}(?:[^\n]*[\\/])?(?P<last>[^\\/\n]+)[\\/]?")
_IN_PROSE = re.compile(
    rf"(?<![^\s'\"(=`])(?P<before>(?:[\w-]+/)??){_ROOT}(?:[^\s'\"\\/]+[\\/]+)+(?P<last>[^\s'\"\\/]*)"
)
_UPWARDS = re.compile(r"\.\.[\\/].*[\\/]")


@dataclass(frozen=True)
class Example:
    """Something that the model wrote. `texts` are labelled, and shown as they are."""

    title: str
    remark: str
    texts: Sequence[tuple[str, str]]
    unfolded: bool = False


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    purpose: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Section:
    """The finding and its explanation stand beside the charts, and the blocks below the charts."""

    name: str
    title: str
    finding: str = ""
    explanation: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    blocks: Sequence[Block | Example | Facts | Code] = ()
    for_the_first_screen: Sequence[str] = ()
    """Sentences that the reader must meet beside the answer."""

    @classmethod
    def of(cls, name: str, title: str, blocks: Iterable[Block]) -> Section:
        """Build a section from a result's words.

        Its headlines are the finding, and its asides the explanation.
        """
        blocks = list(blocks)
        return cls(
            name=name,
            title=title,
            finding=" ".join(each.whole for each in blocks if isinstance(each, Headline)),
            explanation=[each.words for each in blocks if isinstance(each, Aside)],
            blocks=[each for each in blocks if not isinstance(each, Headline | Aside)],
        )


def extent(estimates: Sequence[Estimate]) -> list[float]:
    """Return what an axis must hold in order to show these."""
    return [value for estimate in estimates for value in (estimate.value, *ends(estimate))]


def listing(name: str, title: str, x: Axis, entries: Sequence[tuple[str, str, Estimate, str]]) -> Chart:
    """Return a chart with one row for each entry: its label, tone, estimate and tip."""
    dots, labels = [], []
    for row, (words, tone, estimate, tip) in enumerate(entries):
        dots.append(Dots("", tone, [Dot.level(estimate, row + 0.68, f"{words}: {tip}")]))
        labels.append(Label((x.low, row + 0.28), words))
    return Chart(name=name, title=title, x=x, y=rows(len(entries)), dots=dots, labels=labels)


def last_part(value: object) -> str:
    """Shorten a whole value, which may hold spaces, to its last part if it is a path outside the project."""
    found = _VALUE.fullmatch(text := str(value))
    if found:
        return found["before"] + found["last"]
    return _UPWARDS.sub("", text) if text.startswith("..") else text


def without_paths(text: str) -> str:
    """Shorten the paths in a sentence, where a path is taken to end at a space."""
    return _IN_PROSE.sub(r"\g<before>\g<last>", text)


def _with_placeholder(value: str) -> str:
    if found := _VALUE.fullmatch(value):
        return f"{found['before']}PATH/TO/{found['last']}"
    return _UPWARDS.sub("PATH/TO/", value) if value.startswith("..") else value


def short_command(command: str, *, to_run: bool = False) -> str:
    """Shorten a command's paths. In one that the reader is to run, a placeholder stands for what was cut."""
    try:
        return shlex.join(map(_with_placeholder if to_run else last_part, shlex.split(command)))
    except ValueError:
        return without_paths(command)


def clipped(text: str) -> str:
    """Shorten a long text, keeping both ends, since a question or an answer is usually at one of them."""
    if len(text) <= LONGEST_TEXT + 100:
        return text
    half = LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"
