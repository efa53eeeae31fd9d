"""The sizes of a task, read from the server's own token counts. Both estimators share them."""

from dataclasses import dataclass

import numpy as np

from handofftax.core.errors import CannotFinish
from handofftax.inference.observations import UNSCORED, Columns, Observations


@dataclass(frozen=True)
class NoteSize:
    produced: float
    """The mean length of the notes that were used."""
    added: float
    """How much heavier a fresh agent's prompt is for its note."""


@dataclass(frozen=True, kw_only=True)
class MeasuredSizes:
    base_tokens: float
    step_tokens: float
    """Step t of the first agent has load `base_tokens + t * step_tokens`."""
    output_tokens: float
    scored_share: float
    measured_loads: tuple[float, float]
    notes: dict[int, NoteSize]
    """By rising allowance, for each that a scored step began from. 0 is a plain reset."""


def measure_sizes(observations: Observations) -> MeasuredSizes:
    steps, notes = observations.steps, observations.notes
    scored = steps.failed != UNSCORED
    if not scored.any():
        raise CannotFinish(
            f"No step has been graded under the check '{observations.check}', so there is nothing to "
            "estimate from. Measure with a larger budget, on a task whose steps have targets.",
            "too_little_data",
        )
    step_tokens = _step_tokens(steps)
    start = steps.load - step_tokens * steps.position
    later = steps.generation > 0
    base_tokens = max(float(start[~later].mean() if not later.all() else start.min()), 0.0)
    # Episodes may differ in size by more than a note weighs, so each is set against its own first agent.
    _, episode = np.unique(steps.episode, return_inverse=True)
    seen = np.bincount(episode, ~later)
    own_base = np.where(seen > 0, np.bincount(episode, start * ~later) / np.maximum(seen, 1), base_tokens)
    heavier = start - own_base[episode]
    sizes = {}
    for allowance in np.unique(steps.note_tokens[later & scored]).tolist():
        used = notes.output_tokens[(notes.note_tokens == allowance) & (notes.capped == 0)]
        added = float(heavier[later & (steps.note_tokens == allowance)].mean())
        produced = float(used.mean()) if len(used) else max(added, 0.0) * (allowance > 0)
        sizes[allowance] = NoteSize(produced, max(added, -base_tokens))
    return MeasuredSizes(
        base_tokens=base_tokens,
        step_tokens=step_tokens,
        output_tokens=float(steps.output_tokens.mean()),
        scored_share=float(scored.mean()),
        measured_loads=(float(steps.load[scored].min()), float(steps.load[scored].max())),
        notes=sizes,
    )


def _step_tokens(steps: Columns) -> float:
    """The mean growth from one step to the next within a context. With none seen, the whole first load."""
    continues = (np.diff(steps.run) == 0) & (np.diff(steps.step) == 1) & (np.diff(steps.position) == 1)
    growth = np.diff(steps.load)[continues] if continues.any() else steps.load / steps.position
    return max(float(growth.mean()), 1.0)
