"""What the page is made of, below its first screen."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from handofftax.app.report.blocks import Aside, Block, Headline
from handofftax.app.report.charts import Chart, ends
from handofftax.core.estimates import Estimate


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

    @classmethod
    def of(cls, name: str, title: str, blocks: Iterable[Block]) -> Section:
        """A result's headlines are the finding, and its asides the explanation."""
        blocks = list(blocks)
        return cls(
            name=name,
            title=title,
            finding=" ".join(each.whole for each in blocks if isinstance(each, Headline)),
            explanation=[each.words for each in blocks if isinstance(each, Aside)],
            blocks=[each for each in blocks if not isinstance(each, Headline | Aside)],
        )


def extent(estimates: Sequence[Estimate]) -> list[float]:
    """What an axis must hold in order to show these."""
    return [value for estimate in estimates for value in (estimate.value, *ends(estimate))]
