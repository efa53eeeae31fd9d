"""The sections of the page that show a forecast from a curve, whichever route measured it."""

from collections.abc import Iterator

from handofftax.advice.planning.joint import PROBES_ONLY
from handofftax.advice.probes import COMBINATIONS
from handofftax.advice.results import Advice
from handofftax.reporting.page.answer import is_plain
from handofftax.reporting.page.chunks import chunk_section, tax_section
from handofftax.reporting.page.curve import GradedSteps, curve_section
from handofftax.reporting.page.depth import depth_section
from handofftax.reporting.page.designs import designs_section
from handofftax.reporting.page.parts import Section
from handofftax.reporting.page.regime import regime_section
from handofftax.reporting.page.votes import votes_section
from handofftax.reporting.page.width import width_section


def plan_sections(advice: Advice, graded: GradedSteps) -> Iterator[Section]:
    """Return the sections in the order of the story: the choice first, and then what led to it."""
    curve, profile = curve_section(advice, graded), advice.profile
    if advice.by_the_bill is not None:
        # The other charts are of equal steps, whose bill is not that of recorded runs.
        return filter(None, [curve])
    votes = votes_section([probe for probe in profile.probes if probe.name != COMBINATIONS], advice.policy)
    of_chains = [curve]
    if profile.method != PROBES_ONLY:
        of_chains += [each(advice) for each in (width_section, depth_section, chunk_section, tax_section)]
    of_chains.append(regime_section(advice))
    reasons = [*of_chains, votes] if is_plain(advice.choice) else [votes, *of_chains]
    return filter(None, [designs_section(advice), *reasons])
