"""The handoff tax in tokens: what an agent's own compactions cost, or else what is known of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import Z
from handofftax.advice.recorded.rereading import Excess, excess_after_cuts
from handofftax.advice.recorded.results import Restart
from handofftax.advice.recorded.steps import Steps
from handofftax.advice.replay import REREAD_STEPS, Carryover, ForeignHandoff
from handofftax.core.estimates import Estimate
from handofftax.core.policy import DEFAULT_NOTE_TOKENS, Policy

ENOUGH_COMPACTIONS = 20
"""On public runs, about this many tell a user's own re-reading from none."""

_USERS_VARY = 0.5
"""A guess at the spread among users, as a share of the public figure."""
_CHANCE_STEPS = 0.5
"""On public runs, fake cuts seem to add up to 0.4 steps, and real ones no more."""


@dataclass(frozen=True, kw_only=True)
class Habits:
    """How an agent compacts, from its source or from public runs. Sizes are in tokens."""

    note: float = 1000
    """As in pi's public runs. Only those and Claude Code's have summaries that can be read."""
    note_varies: float = 3.0
    """A guess at the factor by which a user's may be longer or shorter."""
    carried: float = 0.0
    """What else it puts back: files, or the user's messages."""
    recent: Callable[[float, float], float] = lambda *_: 0.0
    """The latest history that it keeps as it is, given the threshold and the opening."""
    result_shown: int | None = None
    """It cuts each tool result to this for the summary."""
    reread: float = 5000
    regrowth: float = 11_000
    history: float = 120_000
    """That was dropped where those were measured. Shorter runs have less to carry and to lose."""
    handoff: ForeignHandoff = ForeignHandoff(eager=True)  # noqa: RUF009
    prefix_shown: float = 0.0
    """The share of the opening with which each summary's call begins."""


_OWN_REQUEST = ForeignHandoff(eager=True, opening_shown=0.0, note_hits=0.0)
_OWN_AND_LATE = replace(_OWN_REQUEST, late=True)
_UNKNOWN = Habits(note=DEFAULT_NOTE_TOKENS, note_varies=1.0, handoff=ForeignHandoff())
_HABITS = {
    "claude-code": Habits(
        note=3800,
        note_varies=1.75,
        carried=6000,
        reread=5800,
        handoff=ForeignHandoff(eager=True, opening_cached=0.55),
    ),
    # With a provider other than OpenAI's, its summary's call drops the tools and so misses the cache.
    "codex": Habits(
        carried=9500,
        reread=4200,
        regrowth=17_000,
        history=210_000,
        handoff=ForeignHandoff(eager=True, opening_cached=0.85, opening_shown=0.6, note_hits=0.0),
        prefix_shown=0.44,
    ),
    "opencode": Habits(
        recent=lambda size, _: min(max(size / 4, 2000), 15_000), result_shown=500, handoff=_OWN_AND_LATE
    ),
    "pi": Habits(recent=lambda *_: 20_000, result_shown=500, handoff=_OWN_REQUEST),
    "gemini-cli": Habits(recent=lambda size, opening: 0.3 * (size - opening), handoff=_OWN_REQUEST),
    "openhands": Habits(
        recent=lambda size, opening: size / 2 - opening, result_shown=125, handoff=_OWN_REQUEST
    ),
    "goose": Habits(handoff=_OWN_AND_LATE),
    "openai": Habits(),
}


@dataclass(frozen=True)
class StatedTax:
    """What the user gives in place of what the transcripts show."""

    restart_tokens: int | None = None
    reread_tokens: int | None = None
    note_tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class TokenTax:
    restart: Restart
    opening: float
    note: Estimate
    added: Estimate
    """To the opening at a restart, besides the recent history."""
    recent: Callable[[float], float]
    handoff: ForeignHandoff
    hits: Estimate
    taken_out: float
    """The growth that each recorded compaction caused, whatever the user says of future ones."""
    steps_taken_out: float

    def restart_at(self, threshold: int) -> float:
        return self.opening + self.added.value + self.recent(threshold)

    def restart_under(self, threshold: int | None) -> Restart:
        """Where none was seen, what an agent would keep may depend on its threshold."""
        if self.restart.compactions or threshold is None:
            return self.restart
        return structs.replace(self.restart, tokens=round(self.restart_at(threshold)))

    def with_note(self, tokens: int) -> TokenTax:
        """Return this tax for a summary of another length. Nothing else about a compaction changes."""
        ends = (self.added.low, self.added.high), (self.note.low, self.note.high)
        low, high = ((added or 0) - (note or 0) + tokens for added, note in zip(*ends, strict=True))
        longer = tokens - self.note.value
        restart = structs.replace(
            self.restart, note_tokens=tokens, tokens=round(self.restart.tokens + longer)
        )
        return replace(
            self, restart=restart, note=_exactly(tokens), added=Estimate(self.added.value + longer, low, high)
        )

    def carryover(self, threshold: int, end: str = "value") -> Carryover:
        """`end` is `value`, or `low` or `high` for the cheap and the expensive end of every interval."""
        hits = getattr(self.hits, {"low": "high", "high": "low"}.get(end, end))
        reread = getattr(self.restart.regrowth_tokens, end)
        tail = 0.0 if self.handoff.note_hits else self.recent(threshold)
        foreign = replace(self.handoff, reread=reread, note_hits=hits, tail=tail)
        note = getattr(self.added, end) + self.recent(threshold)
        usual = Carryover.of(Policy(note_tokens=round(getattr(self.note, end))), note=note)
        return replace(usual, foreign=foreign)


def measure_tax(steps: Steps, agent: str, stated: StatedTax) -> TokenTax:
    habits, cuts = _HABITS.get(agent, _UNKNOWN), steps.cuts
    scale = min(steps.long_history / habits.history, 1.0)
    lean = scale * _public_runs_apply(steps, agent, stated)

    def recent(threshold: float) -> float:
        """It keeps whole steps, and a restart that was stated includes them."""
        kept = habits.recent(threshold, steps.usual_opening) - steps.mean_growth / 2
        return 0.0 if stated.restart_tokens else max(kept, 0.0)

    seen_notes = np.concatenate([steps.summaries.output, steps.runs.note_tokens[cuts]])
    seen_notes = seen_notes[seen_notes > 0]
    note = float(np.mean(seen_notes)) if len(seen_notes) else habits.note
    note = note if stated.note_tokens is None else stated.note_tokens
    varies = habits.note_varies if stated.note_tokens is None and not len(seen_notes) else 1.0
    shortest, longest = note / varies, note * varies
    opening = steps.usual_opening
    if stated.restart_tokens:
        added = _exactly(stated.restart_tokens - opening)
    elif len(cuts):
        kept = np.array([recent(load) for load in steps.runs.load[cuts - 1]])
        added = _mean(steps.runs.load[cuts] - steps.openings[steps.run[cuts]] - kept)
    else:
        carried, spread = lean * habits.carried, Z * _USERS_VARY * scale * habits.carried
        added = Estimate(note + carried, shortest + max(carried - spread, 0), longest + carried + spread)

    reread, regrowth, added_steps = _rereading(steps, habits, scale, lean)
    taken_out = regrowth.value
    if stated.reread_tokens is not None:
        reread = regrowth = _exactly(stated.reread_tokens)
    handoff, hits = _summary_call(steps, habits, agent, recent)
    first_load = np.median(steps.runs.load[cuts]) if len(cuts) else opening + added.value
    restart = Restart(
        tokens=stated.restart_tokens or round(first_load + (0 if len(cuts) else recent(steps.peak))),
        note_tokens=round(note),
        reread_tokens=reread,
        regrowth_tokens=regrowth,
        reread_steps=added_steps if stated.reread_tokens is None else 0.0,
        summary_hits_cache=hits.value,
        compactions=len(cuts),
    )
    return TokenTax(
        restart=restart,
        opening=opening,
        note=Estimate(note, shortest, longest),
        added=added,
        recent=recent,
        handoff=handoff,
        hits=hits,
        taken_out=taken_out,
        steps_taken_out=added_steps,
    )


def _public_runs_apply(steps: Steps, agent: str, stated: StatedTax) -> bool:
    """Where they do not, their figures only widen the intervals."""
    if stated.note_tokens is not None and not len(steps.cuts):
        return False  # With no compaction to go by, a stated note is the whole of a handoff.
    results = steps.runs.results
    # What fetches nothing has nothing to fetch again.
    return bool(results.reads.any()) if len(results.call) else agent in _HABITS


def _exactly(value: float) -> Estimate:
    return Estimate(value, value, value)


def _mean(sizes: Floats) -> Estimate:
    """One more size, a quarter off, stands for the spread that so few cannot show."""
    mean, count = float(sizes.mean()), len(sizes)
    error = Z * float(np.sqrt((((sizes - mean) ** 2).sum() + (mean / 4) ** 2) / count / count))
    return Estimate(mean, mean - error, mean + error)


def _rereading(steps: Steps, habits: Habits, scale: float, lean: float) -> tuple[Estimate, Estimate, float]:
    """What is fetched again, all extra growth, and the steps added."""
    fetched, grown, idle = excess_after_cuts(steps)
    added = round(idle.mean, 1) if idle and idle.mean - Z * idle.variance**0.5 > _CHANCE_STEPS else 0.0
    if grown:  # Added steps push as many steps of work out of those watched.
        grown = replace(grown, mean=grown.mean + added * steps.mean_growth)
    regrowth = _leaning(grown, lean * habits.regrowth, scale * habits.regrowth)
    if not steps.runs.results.reads.any():
        return regrowth, regrowth, added
    return _leaning(fetched, lean * habits.reread, scale * habits.reread), regrowth, added


def _leaning(own: Excess | None, usual: float, size: float) -> Estimate:
    """The user's own figure and the usual one, each by its precision. Enough compactions stand alone."""
    mean, variance = usual, (_USERS_VARY * size) ** 2
    if own is not None:
        alone = own.cuts >= ENOUGH_COMPACTIONS or not own.variance
        weight = 1.0 if alone else variance / (variance + own.variance)
        mean, variance = mean + weight * (own.mean - mean), weight * own.variance
    error = Z * variance**0.5
    return Estimate(*(float(round(max(end, 0.0))) for end in (mean, mean - error, mean + error)))


def _summary_call(
    steps: Steps, habits: Habits, agent: str, recent: Callable[[float], float]
) -> tuple[ForeignHandoff, Estimate]:
    runs, cuts, summaries = steps.runs, steps.cuts, steps.summaries
    handoff = replace(habits.handoff, note_prefix=habits.prefix_shown * steps.usual_opening)
    if habits.result_shown and len(runs.results.call):
        cut_off = np.maximum(runs.results.tokens - habits.result_shown, 0).sum()
        shown = 1 - cut_off / max(np.maximum(steps.growth, 0).sum(), 1)
        handoff = replace(handoff, history_shown=float(np.clip(shown, 0.05, 1)))
    if len(warm := cuts[runs.cached[cuts] > 0]):
        share = np.minimum(runs.cached[warm] / steps.openings[steps.run[warm]], 1)
        handoff = replace(handoff, opening_cached=float(share.mean()))
    if agent == "codex" and len(cuts) and not len(summaries.load):
        # Its server compacted. That call has the tools, and is not logged.
        return replace(handoff, opening_shown=1.0), Estimate(1.0, 0.5, 1.0)
    if not len(summaries.load):
        # Until Codex compacts, nothing says whether its server would do it, and so hit the cache.
        return handoff, Estimate(
            handoff.note_hits, handoff.note_hits, max(handoff.note_hits, agent == "codex")
        )
    opening = steps.openings[steps.run[summaries.before]]
    dropped = np.array([load - recent(load) for load in runs.load[summaries.before]])
    history = np.maximum(dropped + steps.mean_growth - opening, 1)
    cached = np.nan_to_num(summaries.cached)
    hit = cached >= 0.75 * summaries.load
    if hit.mean() > 0.5:  # The rest are the cache's expiry, which each step's own luck already brings.
        return replace(handoff, opening_shown=1.0, history_shown=1.0, note_hits=1.0), _exactly(1.0)
    shown = (summaries.load - handoff.opening_shown * opening).sum() / history.sum()
    prefix = float(np.median(cached[~hit]))
    return replace(handoff, history_shown=max(float(shown), 0.0), note_prefix=prefix), _exactly(0.0)


def without_rereading(steps: Steps, tokens: float) -> Floats:
    """Each step's growth, less its share of what the recorded compactions caused."""
    after = steps.after_a_cut
    caused = tokens * np.minimum(steps.steps_after[steps.cuts] / REREAD_STEPS, 1).sum()
    grown = np.maximum(steps.growth, 0) * after
    return np.asarray(steps.growth - grown * min(caused / max(grown.sum(), 1), 1))
