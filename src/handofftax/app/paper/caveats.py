"""What a reader of either analysis must be told about the study behind it."""

from __future__ import annotations

from handofftax.core.caveats import Caveat
from handofftax.jobs.study import Study


def window_caveats(study: Study, config: str) -> list[Caveat]:
    overflows = study.oddities(config).get("window")
    if not overflows:
        return []
    message = (
        f"{overflows:,} calls did not fit the window. Their runs failed, and the curve stops short of them."
    )
    return [Caveat("window", message)]
