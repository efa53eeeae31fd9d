"""Charts, described once. The report draws them in its page, and matplotlib draws them into files."""

from handofftax.reporting.figures.axes import Axis, linear, logarithmic, rows, share_axis
from handofftax.reporting.figures.chart import PALETTE, Chart, Dot, Dots, Label, Line, Rule, Zone, tone

__all__ = [
    "PALETTE",
    "Axis",
    "Chart",
    "Dot",
    "Dots",
    "Label",
    "Line",
    "Rule",
    "Zone",
    "linear",
    "logarithmic",
    "rows",
    "share_axis",
    "tone",
]
