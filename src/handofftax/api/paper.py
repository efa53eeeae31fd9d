"""`paper`: the paper's numbers and figures, recomputed."""

from pathlib import Path

from handofftax.api.options import PaperOptions
from handofftax.api.public import public
from handofftax.api.writing import write_figures
from handofftax.core.errors import BadInput, import_extra
from handofftax.reproduction.results import Reproduction, reproduce


def paper_with(options: PaperOptions) -> Reproduction:
    """Recompute the paper's numbers. With `out`, also draw Figures 2 to 6 into that folder."""
    if options.no_figures and options.out:
        raise BadInput("Give --out or --no-figures, not both.")
    return reproduce(_draw(options.out) if options.out else ())


paper = public("paper", paper_with)


def _draw(folder: Path) -> tuple[Path, ...]:
    import_extra("matplotlib", "figures")
    from handofftax.reproduction.figures import pictures

    return write_figures(folder, pictures())
