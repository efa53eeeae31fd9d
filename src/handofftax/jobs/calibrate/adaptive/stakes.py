"""What is still at stake in the choice: each option's worth, draw by draw."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from handofftax.inference.plan import search
from handofftax.inference.plan.choice import SURE, Lead
from handofftax.inference.plan.designs import Designs
from handofftax.inference.plan.goal import Goal
from handofftax.inference.profile import Floats, Profile
from handofftax.jobs.calibrate.schedule import CalibrationState

_HOPELESS = 0.02
_LEAST_SCALE = 0.2
"""A job that seldom succeeds is judged as if its best option did so this often, to keep its odds in view."""


@dataclass(frozen=True)
class Stakes:
    options: list[tuple[int, int | None]]
    """Chunk and note length; one agent has no note."""
    worth: Floats
    """Draws by options, in shares of jobs or steps."""
    half_widths: Floats
    """Of each option's 95% interval."""
    hopeless: bool
    open_gain: Floats | None
    """Draws of the best chain's lead over one agent, while they leave the verdict open."""

    @classmethod
    def of(cls, profile: Profile, state: CalibrationState) -> Stakes | None:
        """None if no design fits the window."""
        measured = tuple(own.note_tokens for own in profile.handoffs if own.note_tokens in state.note_tokens)
        goal = Goal(depth=state.depth, objective=state.objective, chunks=state.chunks, note_tokens=measured)
        single = Designs.single(profile, goal)
        families = [single] * bool(single.fits[0]) + (search.chains(profile, goal) if measured else [])
        if not families:
            return None
        options = [
            (chunk, designs.handoff.note_tokens if designs.handoff else None)
            for designs in families
            for chunk in designs.chunks.tolist()
        ]
        log_worth = np.hstack([designs.log_worth for designs in families])
        rates = np.hstack([designs.rate for designs in families])
        best_rate = float(rates.mean(axis=0).max())
        if best_rate < _HOPELESS:
            # Success is all but nil, and a few lucky draws would decide. Rank by the nats lost.
            worth = log_worth / max(-float(np.median(log_worth.max(axis=1))), 1.0) * _LEAST_SCALE
            worth = np.maximum(worth - worth.max(axis=1, keepdims=True), -_LEAST_SCALE)
        else:
            worth = np.exp(log_worth - log_worth.max())
            worth *= max(best_rate, _LEAST_SCALE) / worth.mean(axis=0).max()
        open_gain = None
        if options[0][1] is None and len(options) > 1:
            gain = worth[:, 1 + worth[:, 1:].mean(axis=0).argmax()] - worth[:, 0]
            # Surer than a verdict needs, since the final fit has draws of its own.
            if Lead(gain, float(np.mean(gain > 0))).verdict((1 + SURE) / 2) == "undecided":
                open_gain = gain
        low, high = np.quantile(rates, (0.025, 0.975), axis=0)
        hopeless = float(np.quantile(rates.max(axis=1), SURE)) < 2 * _HOPELESS
        return cls(options, worth, (high - low) / 2, hopeless, open_gain)

    @property
    def choice(self) -> int:
        return int(self.worth.mean(axis=0).argmax())

    @property
    def expected_regret(self) -> float:
        """What choosing now is expected to lose against knowing the truth."""
        return float(np.mean(self.worth.max(axis=1) - self.worth[:, self.choice]))

    def headlines(self) -> list[int]:
        """The options that a plan quotes first: one agent, and the best chain."""
        singles = [n for n, (_, note) in enumerate(self.options) if note is None]
        worth = self.worth[:, len(singles) :].mean(axis=0)
        return singles + ([len(singles) + int(worth.argmax())] if len(worth) else [])

    def chances(self) -> Floats:
        """Of each option being the best."""
        return np.bincount(self.worth.argmax(axis=1), minlength=len(self.options)) / len(self.worth)
