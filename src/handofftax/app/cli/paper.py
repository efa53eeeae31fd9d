from importlib.util import find_spec
from pathlib import Path

from handofftax.app.cli import output
from handofftax.core.errors import BadInput

DEFAULT_FOLDER = Path("paper-figures")


def command(*, out: Path | None = None, no_figures: bool = False) -> None:
    """Recompute the paper's numbers beside the printed ones, and redraw Figures 2 to 6.

    Args:
        out: The folder for the figures. By default, ./paper-figures.
        no_figures: Only the numbers.
    """
    from handofftax.app.api.paper import paper

    if no_figures and out is not None:
        raise BadInput("Give --out or --no-figures, not both.")
    lacks_extra = not no_figures and out is None and find_spec("matplotlib") is None
    output.show(paper(out=None if no_figures or lacks_extra else out or DEFAULT_FOLDER))
    if lacks_extra:
        output.show_commands([("For the figures, in a clone of handofftax", "pip install '.[figures]'")])
