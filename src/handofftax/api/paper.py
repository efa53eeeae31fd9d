"""`paper`: the paper's numbers and figures, recomputed."""

from pathlib import Path

from handofftax.api.writing import write_figures
from handofftax.core.errors import import_extra
from handofftax.options.declaring import public
from handofftax.options.shared import PaperOptions
from handofftax.paper.results import Reproduction, reproduce


def paper_with(options: PaperOptions) -> Reproduction:
    """Recompute the paper's numbers. With `out`, also draw Figures 2 to 6 into that folder."""
    return reproduce(_draw(options.out) if options.out else ())


paper = public(PaperOptions, paper_with)


def _draw(folder: Path) -> tuple[Path, ...]:
    import_extra("matplotlib", "figures")
    from handofftax.paper.figures import pictures

    return write_figures(folder, pictures())
