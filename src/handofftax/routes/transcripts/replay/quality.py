"""A replay's findings joined to the bill: the actions that each threshold changes, and what they waste."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import Z
from handofftax.advice.recorded.experiments import SPOILED_SHARE
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.integrations.settings import AGENTS
from handofftax.routes.transcripts.replay.findings import HandoffEffect, ReplayFindings

_FLAT = Estimate(0.0, 0.0, 0.0)


@dataclass(frozen=True)
class ActionTax:
    """The actions that a handoff and a longer prompt change, for one agent."""

    found: ReplayFindings
    effect: HandoffEffect
    """The way whose figure is charged."""

    @classmethod
    def of_own_summaries(cls, found: ReplayFindings) -> ActionTax:
        """Return the tax of an agent's own summaries.

        They were not replayed, so the middle way stands in for them.
        """
        among = [each for each in found.handoffs if _is_plain_note(each.policy)] or found.handoffs
        return cls(found, among[len(among) // 2])

    @classmethod
    def of_best_note(cls, found: ReplayFindings, agent: str | None) -> ActionTax | None:
        """Return the least harmful plain note, if the agent can be told to write it."""
        notes = [each for each in found.handoffs if _is_plain_note(each.policy)]
        return cls(found, notes[0]) if notes and (agent is None or AGENTS[agent].takes_prompt) else None

    def changed(self, handoffs: Floats, prompt_tokens: Floats, deviations: Floats) -> Floats:
        """Return the actions changed, for each row of `deviations`.

        Those are the standard errors by which the tax and the slope are off.
        """
        tax, slope = (
            np.maximum(each.value + off * ((each.high or 0) - (each.low or 0)) / (2 * Z), 0)[:, None]
            for each, off in zip((self.effect.changed, self._slope), deviations.T, strict=True)
        )
        return np.asarray(tax * handoffs + slope * prompt_tokens)

    @property
    def is_clearly_harmful(self) -> bool:
        """Whether a handoff surely changes an action or more, beyond those that only fetch again."""
        return (self.effect.changed.low or 0) - max(self.effect.reread.value, 0) >= 1

    @property
    def spoiled_share(self) -> float:
        """A handoff that changes no action spoils no run, so a replay can only lower the usual share."""
        return SPOILED_SHARE * float(np.clip(self.effect.changed.high or 0, 0, 1))

    @property
    def _slope(self) -> Estimate:
        """The actions changed for each token sent, up to the heaviest padding that clearly changed any."""
        rising = [
            each
            for each in self.found.loads
            if (each.changed.low or 0) > 0 and each.load > each.unpadded_load
        ]
        if not rising:
            return _FLAT
        share, padding = rising[-1].changed, rising[-1].load - rising[-1].unpadded_load
        return Estimate(*((end or 0) / padding for end in (share.value, share.low, share.high)))

    def caveats(self, agent: str | None, *, applied: bool) -> Iterator[Caveat]:
        yield Caveat(
            "proxy",
            "Replay counts actions that differ from the recording. It does not measure success, so the "
            "saving holds only if the work does not suffer.",
        )
        if agent:
            title = AGENTS[agent].title
            words = (
                f"This setting replaces {title}'s own prompt for compacting. To compare that too, give it as "
                "a --note-prompt."
                if applied
                else f"{title} compacts in its own way, for which the middle way here stands in."
            )
            yield Caveat("not_applied", words)
        if self.effect is not self.found.handoffs[0] and not _is_plain_note(self.found.handoffs[0].policy):
            yield Caveat(
                "unbilled",
                "The least harmful way is not a plain note, so its bill is not forecast. `tune` can try it.",
            )


def _is_plain_note(way: Policy) -> bool:
    return way.handoff == "note" and not way.keep_recent and way.note_model is None
