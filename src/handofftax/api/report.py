"""`report`: a study as one HTML file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from handofftax.api.options import ReportOptions
from handofftax.api.page import EXAMPLES, PAGE_NAME, page_of_ranking, page_of_study
from handofftax.api.plan import named_source, ranking_of
from handofftax.api.public import public
from handofftax.api.writing import is_page, require_writable, write_figures, write_page
from handofftax.core.blocks import Block, Verbatim
from handofftax.core.display import Displayable
from handofftax.core.errors import BadInput
from handofftax.options.shared import PlanOptions
from handofftax.reporting import chart_files
from handofftax.study.store import Study

_OF_SEVERAL = "comparison.html"


@dataclass(frozen=True, kw_only=True)
class Report(Displayable):
    """A study's page, from `report`. It can stand for its path, and a notebook shows the page itself.

    Attributes:
        path: The HTML file.
        figures: Each chart as SVG and as PNG, where they were asked for.
        html: The file's text.
    """

    path: Path
    figures: tuple[Path, ...] = ()
    html: str = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {"report": str(self.path), "figures": [str(path) for path in self.figures]}

    def blocks(self) -> Iterator[Block]:
        yield Verbatim(f"The report: {self.path}")
        if self.figures:
            yield Verbatim(f"Its {len(self.figures) // 2} charts, as SVG and PNG: {self.figures[0].parent}")

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook, and the sandbox keeps its script out too.
        return (
            f'<iframe title="handofftax report" sandbox="allow-scripts" srcdoc="{escape(self.html)}" '
            'style="width:100%;height:820px;border:1px solid #8884;border-radius:8px"></iframe>'
        )


def report_with(options: ReportOptions) -> Report:
    """Write the page to `out`, or into the study, and each chart as SVG and PNG into the folder `figures`.

    `examples` is how many failed steps and notes it quotes. The other options are those of `plan`.
    Several studies are set side by side on one page, where `NAME=FOLDER` gives one of them a name.
    """
    out, figures = options.out, options.figures
    quoted = EXAMPLES if options.examples is None else options.examples
    if figures is not None:
        chart_files.require_matplotlib()
        if figures.is_file():
            raise BadInput(f"{figures} is a file. Name a folder for the figures.")
    folders, shaping = [*options.study, *options.more], PlanOptions.of(options)
    with Study.open(named_source(folders[0])[1] if folders[1:] else folders[0]) as opened:
        target = require_writable(out or opened.folder / (_OF_SEVERAL if folders[1:] else PAGE_NAME), is_page)
        if folders[1:]:
            page = page_of_ranking(ranking_of(folders, shaping), folders, shaping)
        else:
            page = page_of_study(opened, shaping, quoted)
    html = page.html()
    drawn: tuple[Path, ...] = ()
    if figures is not None:
        images = (
            (f"{chart.name}.{kind}", image)
            for chart in page.charts
            for kind, image in chart_files.images(chart, page.footnote).items()
        )
        drawn = write_figures(figures, images)
    write_page(target, html)
    return Report(path=target, figures=drawn, html=html)


report = public("report", report_with)
