"""The sections of the page that show a forecast from a curve, whichever route measured it."""

from collections.abc import Iterator

from handofftax.advice.planning.joint import PROBES_ONLY
from handofftax.advice.probes import COMBINATIONS
from handofftax.advice.results import Advice
from handofftax.reporting.page.chunks import chunk_section, tax_section
from handofftax.reporting.page.curve import Graded, curve_section
from handofftax.reporting.page.depth import depth_section
from handofftax.reporting.page.parts import Section
from handofftax.reporting.page.regime import regime_section
from handofftax.reporting.page.votes import votes_section
from handofftax.reporting.page.width import width_section


def plan_sections(advice: Advice, graded: Graded) -> Iterator[Section]:
    profile, sections = advice.profile, [curve_section(advice, graded)]
    # The other charts are of equal steps, whose bill is not that of recorded runs.
    if advice.by_the_bill is None:
        if profile.method != PROBES_ONLY:
            sections += [
                width_section(advice),
                depth_section(advice),
                chunk_section(advice),
                tax_section(advice),
            ]
        sections.append(votes_section([probe for probe in profile.probes if probe.name != COMBINATIONS]))
        sections.append(regime_section(advice))
    return filter(None, sections)
