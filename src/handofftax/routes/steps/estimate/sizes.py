"""The sizes of a task, read from the server's own token counts. Both estimators share them."""

from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.core.errors import CannotFinish
from handofftax.study.observations import UNSCORED, Columns, Observations

UNEVEN = 0.25
"""Steps are uneven where the standard deviation of their sizes is this share of the mean."""

_SLIGHTLY_UNEVEN = 0.05
_MOST_EPISODES, _MOST_STEPS = 200, 12_000
_RATIO_WEIGHT = 1e4
"""How much steps must differ, in squared tokens, to say more of the tokenizer than whole prompts do."""


@dataclass(frozen=True)
class NoteSize:
    produced: float
    """The mean length of the notes that were used."""
    added: float
    """How much heavier a fresh agent's prompt is for its note."""


@dataclass(frozen=True, eq=False)
class Episodes:
    """A job's, whole, or a sample of them. Step t of one agent has its base, plus the sizes up to t."""

    ids: Ints
    bases: Floats
    sizes: list[Floats]


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasuredSizes:
    base_tokens: float
    step_tokens: float
    """Step t of the first agent has load `base_tokens + t * step_tokens`."""
    output_tokens: float
    scored_share: float
    measured_loads: tuple[float, float]
    notes: dict[int, NoteSize]
    """The size of each note that a scored step began from, by rising allowance. 0 is a plain reset."""
    own_sizes: Floats | None = None
    """What each observed step added to its prompt. None where steps are about equal."""
    episodes: Episodes | None = None
    """None where equal steps describe the job."""


def measure_sizes(observations: Observations) -> MeasuredSizes:
    steps = observations.steps
    if not (steps.failed != UNSCORED).any():
        raise CannotFinish(
            f"No step has been graded under the check '{observations.check}', so there is nothing to "
            "estimate from. Measure with a larger budget, on a task whose steps have targets.",
            "too_little_data",
        )
    continues, growth = _growth(steps)
    step_tokens = max(
        float((growth[continues] if continues.any() else steps.load / steps.position).mean()), 1
    )
    sizes = _with_starts(observations, steps.load - step_tokens * steps.position, step_tokens)
    if not continues.any():
        return sizes

    table = _StepTable(observations)
    spread, start = float(table.known.std() / table.known.mean()), steps.load - table.in_context(steps)
    if spread > UNEVEN and not observations.independent:
        sizes = _with_starts(observations, start, float(table.known.mean()))
    if spread > UNEVEN:
        added = np.interp(
            steps.note_tokens, [-1, *sizes.notes], [0, *(n.added for n in sizes.notes.values())]
        )
        first = steps.load - sizes.base_tokens - added * (steps.generation > 0)
        # Records are reordered on each lap, so no other run speaks for one.
        listed = table.sizes[table.rows] + (np.nan if observations.independent else 0)
        own = np.where(continues, growth, np.where(np.isnan(listed), first, listed))
        sizes = replace(sizes, own_sizes=np.maximum(own, 1.0))
    if observations.independent or (episodes := table.episodes(start, sizes.base_tokens)) is None:
        return sizes
    longest = max(base + each.sum() for base, each in zip(episodes.bases, episodes.sizes, strict=True))
    meets_window = spread > _SLIGHTLY_UNEVEN and longest > (observations.window or np.inf)
    differs = (
        spread > UNEVEN
        or meets_window
        or any(len(each) < observations.steps_in_job for each in episodes.sizes)
    )
    return replace(sizes, episodes=episodes if differs else None)


def _growth(steps: Columns) -> tuple[Flags, Floats]:
    """Return which steps follow another in one context, and by how much the load grew from the row before."""
    continues = (np.diff(steps.run) == 0) & (np.diff(steps.step) == 1) & (np.diff(steps.position) == 1)
    return np.append(False, continues), np.diff(steps.load, prepend=0).astype(float)


def _with_starts(observations: Observations, start: Floats, step_tokens: float) -> MeasuredSizes:
    """Return the measured sizes. `start` is, for each step, the load of its agent before any step."""
    steps, notes = observations.steps, observations.notes
    scored, later = steps.failed != UNSCORED, steps.generation > 0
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


class _StepTable:
    """The size of every step that was run or outlined, episode after episode, in the server's tokens.

    One that was never seen to add to a prompt has the size that its text suggests, or else NaN.
    """

    def __init__(self, observations: Observations) -> None:
        self._observations, steps, outlines = observations, observations.steps, observations.outlines
        self._ids = np.union1d(steps.episode, np.fromiter(outlines, np.int64))
        self._member = np.searchsorted(self._ids, steps.episode)
        outlined = np.searchsorted(self._ids, list(outlines))
        widths, self._openings = np.zeros(len(self._ids), np.int64), np.full(len(self._ids), np.nan)
        widths[outlined] = [len(outline.inputs) for outline in outlines.values()]
        np.maximum.at(widths, self._member, steps.step)
        self._firsts = np.append(0, widths.cumsum())
        self.rows: Ints = self._firsts[self._member] + steps.step - 1

        text = np.full(self._firsts[-1], np.nan)
        for place, outline in zip(outlined, outlines.values(), strict=True):
            if outline.inputs:
                text[self._firsts[place] :][: len(outline.inputs)] = outline.inputs
                self._openings[place] = outline.opening
        continues, growth = _growth(steps)
        seen = np.bincount(self.rows, continues, len(text))
        grown = np.bincount(self.rows, growth * continues, len(text)) / np.where(seen, seen, np.nan)
        self._ratio, extra = self._tokenizer(text, grown)
        self.sizes = np.maximum(np.where(seen, grown, self._ratio * text + extra), 1.0)
        self.known = self.sizes[~np.isnan(self.sizes)]

    def _tokenizer(self, text: Floats, grown: Floats) -> tuple[float, float]:
        """Return the server's tokens for each that is guessed from a step's text, and what a step adds beside
        it.
        """
        steps, both = self._observations.steps, ~np.isnan(text + grown)
        ratios = (steps.load / np.maximum(self._openings[self._member] + text[self.rows], 1))[steps.step == 1]
        if not both.any() or np.isnan(ratios).all():
            return 1.0, 0.0
        centred = text[both] - text[both].mean()
        ratio = (centred @ grown[both] + _RATIO_WEIGHT * np.nanmedian(ratios)) / (
            centred @ centred + _RATIO_WEIGHT
        )
        return float(ratio), float(np.mean(grown[both] - ratio * text[both]))

    def in_context(self, steps: Columns) -> Floats:
        """Return for each step the total size of those that its agent has taken."""
        totals = np.append(0.0, np.nan_to_num(self.sizes, nan=self.known.mean()).cumsum())
        return np.asarray(totals[self.rows + 1] - totals[self.rows + 1 - steps.position])

    def episodes(self, start: Floats, base_tokens: float) -> Episodes | None:
        """Return the episodes to replay, or None for a job that is too long or deeper than any."""
        outlines, depth = self._observations.outlines, self._observations.steps_in_job
        listed = [outline.steps for outline in outlines.values() if outline.inputs]
        if depth > min(_MOST_STEPS, max(listed, default=depth)):
            return None
        ids = np.array(sorted(outlines)) if outlines else self._ids
        lengths, rng = self._observations.lengths(ids), np.random.default_rng(0)
        kept = np.sort(rng.permutation(len(ids))[: min(_MOST_EPISODES, int(_MOST_STEPS / lengths.mean()))])
        places, sizes = np.searchsorted(self._ids, ids[kept]), []
        for place, length in zip(places, lengths[kept], strict=True):
            own = self.sizes[self._firsts[place] : self._firsts[place + 1]][:length]
            own = np.append(own, np.full(length - len(own), np.nan))
            sizes.append(np.where(np.isnan(own), rng.choice(self.known, length), own))

        first = self._observations.steps.generation == 0
        seen = np.bincount(self._member, first, len(self._ids))
        measured = np.bincount(self._member, start * first, len(self._ids)) / np.maximum(seen, 1)
        usual = np.nan_to_num(self._openings) @ seen / max(seen.sum(), 1)
        guessed = base_tokens + self._ratio * np.nan_to_num(self._openings - usual)
        return Episodes(ids[kept], np.maximum(np.where(seen, measured, guessed), 0.0)[places], sizes)
