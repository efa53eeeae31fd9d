"""What a result is made of when it is shown. The terminal, the notebook and the page each render these."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from handofftax.core.caveats import Caveat


@dataclass(frozen=True)
class Prose:
    words: str


class Paragraph(Prose):
    """A block of ordinary sentences."""


@dataclass(frozen=True)
class Headline(Prose):
    """A finding, or what to do."""

    grounds: str = ""
    """A sentence that follows it at once. The page sets it below its title."""

    @property
    def whole(self) -> str:
        return f"{self.words} {self.grounds}" if self.grounds else self.words


class Heading(Prose):
    """The title of what follows."""


class Aside(Prose):
    """How the result was reached, and what it rests on."""


class Caution(Prose):
    """A block that holds a warning's message."""


class Verbatim(Prose):
    """A block of code, or a path. It is never wrapped, so that it can be copied."""


@dataclass(frozen=True)
class Command(Verbatim):
    """A command to type next."""

    purpose: str


@dataclass(frozen=True)
class ResultTable:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    marked: int | None = None
    """The row to look at first."""
    word_columns: int = 1
    """The columns after these hold figures."""
    pointer: bool = False
    """Whether a terminal, which may show no bold, also points at the marked row."""
    colours: Mapping[str, str] = field(default_factory=dict)
    """The colour of any cell that holds just these words."""


class Gap:
    """An empty line, where there are no margins to part the blocks."""


GAP = Gap()

Block = Prose | ResultTable | Gap


def cautions(warnings: Iterable[Caveat]) -> list[Block]:
    return [Caution(warning.message) for warning in warnings]


def spaced(*groups: Iterable[Block]) -> list[Block]:
    """Join groups of blocks, with a gap between those that hold anything."""
    return [block for group in map(list, groups) if group for block in (GAP, *group)][1:]
