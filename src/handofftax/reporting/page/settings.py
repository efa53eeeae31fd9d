"""The section of the page that says what the advice holds for."""

from collections.abc import Iterable
from textwrap import shorten

from handofftax.reporting.page.parts import Code, Facts, Section

_LONGEST_FACT = 400


def settings_section(facts: Iterable[tuple[str, object]], commands: Iterable[Code] = ()) -> Section:
    known = [(name, shorten(str(value), _LONGEST_FACT)) for name, value in facts if value not in (None, "")]
    return Section(
        name="settings",
        title="Settings",
        finding="The advice holds for these settings.",
        explanation=[
            "Another model, prompt or temperature has another curve. Paths are cut to their last part."
        ],
        blocks=[Facts(known), *commands],
    )
