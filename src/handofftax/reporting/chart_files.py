"""A chart as an SVG and a PNG file, through matplotlib."""

from __future__ import annotations

import io
import textwrap
from typing import TYPE_CHECKING

from handofftax.core.errors import import_extra
from handofftax.reporting.charts import PALETTE, PATTERNS, RADII, Chart, Dots
from handofftax.reporting.console import harmless

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = ("svg", "png")

_ALIGN = {"start": "left", "middle": "center", "end": "right"}
_LEGEND_CHARACTERS = 96
_PAPER = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
_STYLE = {
    "font.size": 10,
    "text.parse_math": False,  # a price has a dollar sign, and so may a user's text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "handofftax",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#9ca6b6",
    "grid.color": "#e6e8ed",
}


def require_matplotlib() -> None:
    import_extra("matplotlib", "figures")


def images(chart: Chart, footnote: str) -> dict[str, bytes]:
    """Draw a chart in each format.

    `footnote` says what was measured, since a file travels without its page.
    """
    require_matplotlib()
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    with style.context(["default", _STYLE]):
        height = 1.6 + 0.7 * chart.row_count if chart.row_count else 4.6
        figure = Figure(
            figsize=(7.2, height), dpi=200, layout=ConstrainedLayoutEngine(w_pad=0.12, h_pad=0.08)
        )
        axes = figure.add_subplot()
        _frame(axes, chart)
        _marks(axes, chart)
        figure.suptitle(harmless(chart.title), x=0.017, ha="left", weight="bold")
        # matplotlib's own wrapping reads dollar signs as mathematics, whatever the style says.
        figure.supxlabel(
            textwrap.fill(harmless(footnote), 110), x=0.017, ha="left", size=8, color=_colour("grey")
        )
        if names := axes.get_legend_handles_labels()[1]:
            columns = min(max(_LEGEND_CHARACTERS // (6 + max(map(len, names))), 1), 4)
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1.07), ncols=columns, frameon=False, fontsize=9)
        made = {}
        for kind in FORMATS:
            file = io.BytesIO()
            maker = {"Date": None, "Creator": "handofftax"} if kind == "svg" else {"Software": "handofftax"}
            figure.savefig(file, format=kind, metadata=maker)
            made[kind] = file.getvalue()
    return made


def _colour(tone: str) -> str:
    return PALETTE[tone][0]


def _frame(axes: Axes, chart: Chart) -> None:
    for drawn, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        drawn.set_ticks([axis.place(value) for value, _ in axis.ticks], [words for _, words in axis.ticks])
        drawn.set_label_text(axis.title)
    axes.set(xlim=(0, 1), ylim=(0, 1), axisbelow=True)
    axes.tick_params(length=0, pad=6)
    axes.grid(axis="x" if chart.row_count else "y")


def _marks(axes: Axes, chart: Chart) -> None:
    for zone in chart.zones:
        outline = zip(*chart.placed(zone.outline), strict=True)
        axes.fill(*outline, color=_colour(zone.tone), alpha=0.11, linewidth=0, label=harmless(zone.name))
    for number, line in enumerate(chart.lines):
        colour = _colour(line.tone)
        if line.band:
            axes.fill(*zip(*chart.placed(line.band), strict=True), color=colour, alpha=0.16, linewidth=0)
        width = 1.1 if line.dashed else 2.0
        points = zip(*chart.placed(line.points), strict=True)
        axes.plot(
            *points,
            linestyle=(0, [length / width for length in line.dashes]) if line.dashes else "-",
            color=colour,
            linewidth=width,
            zorder=2 - number / 100,
            label=harmless(line.name),
        )
    for rule in chart.rules:
        place = chart.x.place(rule.x)
        axes.axvline(place, color=_colour("grey"), linewidth=0.9, linestyle=":")
        axes.text(place, 1.015, rule.words, ha=_ALIGN[chart.anchor(rule)], size=9)
    for dots in chart.dots:
        _dots(axes, chart, dots)
    for label in chart.labels:
        x, y = chart.held(label.at)
        words, colour = harmless(label.words), _colour(label.tone)
        axes.text(x, y, words, ha=_ALIGN[label.anchor], va="center", size=9, color=colour, bbox=_PAPER)


def _dots(axes: Axes, chart: Chart, dots: Dots) -> None:
    colour, corners = _colour(dots.tone), PATTERNS[dots.tone].corners
    for dot in dots.dots:
        if dot.whisker:
            axes.plot(
                *zip(*map(chart.held, dot.whisker), strict=True), color=colour, linewidth=1.1, alpha=0.7
            )
    axes.plot(
        *zip(*(chart.held(dot.at) for dot in dots.dots), strict=True),
        linestyle="",
        marker=[*corners, corners[0]],
        color=colour,
        markersize=1.3 * RADII[dots.style] * max(abs(each) for corner in corners for each in corner),
        markerfacecolor="white" if dots.style == "hollow" else colour,
        markeredgewidth=0 if dots.style == "cloud" else 1.2,
        alpha=0.3 if dots.style == "cloud" else 1.0,
        clip_on=False,
        label=harmless(dots.name),
    )
