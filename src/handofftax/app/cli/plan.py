from typing import Unpack

from handofftax.app.api.plan_options import PlanOptions
from handofftax.app.cli import output
from handofftax.app.cli.next_steps import show_advice


def command(source: str, /, *more: str, **options: Unpack[PlanOptions]) -> None:
    """Forecast every design and choose one, with no model call.

    Args:
        source: A study folder, or a profile file.
        more: Others, to set side by side.
    """
    from handofftax.app.api.plan import plan

    if more:
        output.show(plan(source, more[0], *more[1:], **options))
    else:
        show_advice(plan(source, **options), options)
