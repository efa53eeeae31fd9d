"""Charts, described once. The report draws them in its page, and matplotlib draws them into files."""

from handofftax.app.report.figures.axes import Axis, linear, logarithmic, rows, share_axis
from handofftax.app.report.figures.chart import PALETTE, Chart, Dot, Dots, Label, Line, Marker, Zone, tone

__all__ = [
    "PALETTE",
    "Axis",
    "Chart",
    "Dot",
    "Dots",
    "Label",
    "Line",
    "Marker",
    "Zone",
    "linear",
    "logarithmic",
    "rows",
    "share_axis",
    "tone",
]
