"""The handoff tax in tokens: what an agent's own compactions cost, or else what is known of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import Z
from handofftax.advice.recorded.experiments import ADDED_STEPS, Effect
from handofftax.advice.recorded.rereading import ExtraReading, excess_after_cuts
from handofftax.advice.recorded.results import Restart
from handofftax.advice.recorded.steps import Steps
from handofftax.advice.replay import REREAD_STEPS, Carryover, ForeignHandoff
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.integrations.settings import CLAUDE_CODE_OFFSET

ENOUGH_COMPACTIONS = 20
"""On public runs, about this many tell a user's own re-reading from none."""

_USERS_VARY = 0.5
"""A guess at the spread among users, as a share of the public figure."""
_CHANCE_STEPS = 0.5
"""On public runs, fake cuts seem to add up to 0.4 steps, and real ones no more."""
_MOST_ADDED = 1 / 3
"""No experiment saw a compaction add or remove more than this share of the steps between two."""
_WITH_HISTORY = 0.15
"""The power of the dropped history by which re-reading grows. It was set to suit all the experiments."""
_PRECOMPUTES_FROM = 200_000
"""With a window of this size or more, Claude Code writes its summary early and keeps all that comes later."""
_TOKENS_A_SECOND = 50
"""A guess at how fast a summary is written, for runs that have no timed compaction."""


@dataclass(frozen=True, kw_only=True)
class CompactionDefaults:
    """How an agent compacts, from its source or from public runs. Sizes are in tokens."""

    note: float = 1000
    """The default is as in pi's public runs. Only those and Claude Code's have summaries that can be read."""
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
    """The history that was dropped where those were measured. Shorter runs have less to carry and to lose."""
    handoff: ForeignHandoff = ForeignHandoff(eager=True)  # noqa: RUF009
    prefix_shown: float = 0.0
    """The share of the opening with which each summary's call begins."""


_OWN_REQUEST = ForeignHandoff(eager=True, opening_shown=0.0, note_hits=0.0)
_OWN_AND_LATE = replace(_OWN_REQUEST, late=True)
# Most agents ask for their summary in a request of its own, which misses the cache.
_UNKNOWN = CompactionDefaults(handoff=ForeignHandoff(note_hits=0.0))
_HABITS = {
    "claude-code": CompactionDefaults(
        note=3800,
        note_varies=1.75,
        carried=6000,
        reread=5800,
        handoff=ForeignHandoff(eager=True, opening_cached=0.55),
    ),
    # With a provider other than OpenAI's, its summary's call drops the tools and so misses the cache.
    "codex": CompactionDefaults(
        carried=9500,
        reread=4200,
        regrowth=17_000,
        history=210_000,
        handoff=ForeignHandoff(eager=True, opening_cached=0.85, opening_shown=0.6, note_hits=0.0),
        prefix_shown=0.44,
    ),
    "opencode": CompactionDefaults(
        recent=lambda size, _: min(max(size / 4, 2000), 15_000), result_shown=500, handoff=_OWN_AND_LATE
    ),
    "pi": CompactionDefaults(recent=lambda *_: 20_000, result_shown=500, handoff=_OWN_REQUEST),
    "gemini-cli": CompactionDefaults(
        recent=lambda size, opening: 0.3 * (size - opening), handoff=_OWN_REQUEST
    ),
    "openhands": CompactionDefaults(
        recent=lambda size, opening: size / 2 - opening, result_shown=125, handoff=_OWN_REQUEST
    ),
    "goose": CompactionDefaults(handoff=_OWN_AND_LATE),
    "openai": CompactionDefaults(),
}


@dataclass(frozen=True)
class StatedTax:
    """The costs of a compaction that the user states, in place of those that the transcripts show."""

    restart_tokens: int | None = None
    reread_tokens: int | None = None
    note_tokens: int | None = None
    added_steps: Effect = ADDED_STEPS
    """What to expect where the runs do not show it. A benchmark leaves its own experiment out of this."""


@dataclass(frozen=True, kw_only=True)
class TokenTax:
    restart: Restart
    opening: float
    note: Estimate
    added: Estimate
    """The tokens that a restart adds to the opening, besides the recent history."""
    recent: Callable[[float], float]
    handoff: ForeignHandoff
    hits: Estimate
    taken_out: float
    """The growth that each recorded compaction caused, whatever the user says of future ones."""
    steps_taken_out: float
    added_steps: Estimate
    step_tokens: float
    kept: float
    """The recent history that the recorded restarts held."""
    full_history: float | None
    """The history that a guess at re-reading is for, if it is a guess. Dropping less brings less of it."""
    seconds: float
    """How long the agent waits for a summary."""

    def restart_at(self, threshold: int) -> float:
        return self.opening + self.added.value + self.recent(threshold)

    def restart_under(self, threshold: int | None) -> Restart:
        """Return the restart at this threshold, on which what an agent keeps may depend."""
        if threshold is None:
            return self.restart
        measured = self.restart.tokens + self.recent(threshold) - self.kept
        return structs.replace(
            self.restart, tokens=round(measured if self.restart.compactions else self.restart_at(threshold))
        )

    def steps_at(self, threshold: int, end: str = "value") -> float:
        """Return the steps that one compaction adds at this threshold."""
        between = max(threshold - self.restart_at(threshold), 0) / max(self.step_tokens, 1)
        most = max(_MOST_ADDED * between, self.steps_taken_out)
        return float(np.clip(getattr(self.added_steps, end), -most, most))

    def regrowth_at(self, threshold: int, end: str = "value") -> float:
        """Return the extra growth after a compaction.

        Added steps and reading again describe the same extra work, so only the larger of the two counts.
        """
        by_steps = self.steps_at(threshold, end) * self.step_tokens * (not self.steps_taken_out)
        dropped = max(threshold - self.opening, 0) / self.full_history if self.full_history else 1.0
        return max(getattr(self.restart.regrowth_tokens, end) * min(dropped, 1.0) ** _WITH_HISTORY, by_steps)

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
        """Return what a compaction adds at this threshold.

        `end` is `value`, or `low` or `high` for the cheap and the expensive end of every interval.
        """
        hits = getattr(self.hits, {"low": "high", "high": "low"}.get(end, end))
        reread = self.regrowth_at(threshold, end)
        tail = 0.0 if self.handoff.note_hits else self.recent(threshold)
        foreign = replace(self.handoff, reread=reread, note_hits=hits, tail=tail)
        note = getattr(self.added, end) + self.recent(threshold)
        usual = Carryover.of(Policy(note_tokens=round(getattr(self.note, end))), note=note)
        return replace(usual, foreign=foreign)


def _habits(agent: str, steps: Steps) -> CompactionDefaults:
    runs = steps.runs
    if agent == "opencode" and runs.extends_to_summarise[np.nan_to_num(runs.time).argmax()]:
        # Version 2 keeps recent history only from a later message of the user's.
        has_later_messages = (runs.after_user & ~runs.starts).any()
        return CompactionDefaults(recent=lambda *_: 15_000 * float(has_later_messages))
    return _HABITS.get(agent, _UNKNOWN)


def measure_tax(steps: Steps, agent: str, stated: StatedTax) -> TokenTax:
    habits, cuts = _habits(agent, steps), steps.cuts
    scale = min(steps.long_history / habits.history, 1.0)
    lean, precomputes = scale * _may_read_again(steps), agent == "claude-code" and _precomputes(steps)

    def recent(threshold: float) -> float:
        """Return the tokens of the whole recent steps that are kept. A stated restart includes them."""
        kept = habits.recent(threshold, steps.usual_opening) - steps.mean_growth / 2
        kept = _precomputed_tail(threshold) if precomputes else kept
        return 0.0 if stated.restart_tokens else max(kept, 0.0)

    seen_notes = np.concatenate([steps.summaries.output, steps.runs.note_tokens[cuts]])
    seen_notes = seen_notes[seen_notes > 0]
    note = float(np.mean(seen_notes)) if len(seen_notes) else habits.note
    note = note if stated.note_tokens is None else stated.note_tokens
    varies = habits.note_varies if stated.note_tokens is None and not len(seen_notes) else 1.0
    shortest, longest = note / varies, note * varies
    opening, kept = steps.usual_opening, np.array([recent(load) for load in steps.runs.load[cuts - 1]])
    if agent == "claude-code":
        fired = np.fmax(steps.runs.fired_at[cuts], steps.runs.load[cuts - 1])
        kept = np.array([_precomputed_tail(load) for load in fired]) * steps.runs.precomputed[cuts]
    if stated.restart_tokens:
        added = _exactly(stated.restart_tokens - opening)
    elif len(cuts):
        added = _mean(steps.runs.load[cuts] - steps.openings[steps.run[cuts]] - kept)
    else:
        carried, spread = lean * habits.carried, Z * _USERS_VARY * scale * habits.carried
        if stated.reread_tokens is not None:  # What an agent puts back by itself is part of what was stated.
            carried = spread = 0.0
        added = Estimate(note + carried, shortest + max(carried - spread, 0), longest + carried + spread)

    reread, regrowth, seen_steps, added_steps = _extra_work(steps, habits, scale, lean, stated.added_steps)
    taken_out = regrowth.value
    if stated.reread_tokens is not None:
        reread, regrowth, added_steps = (
            _exactly(stated.reread_tokens),
            _exactly(stated.reread_tokens),
            _exactly(0.0),
        )
    handoff, hits = _summary_call(steps, habits, agent, recent)
    first_load = np.median(steps.runs.load[cuts]) if len(cuts) else opening + added.value
    restart = Restart(
        tokens=stated.restart_tokens or round(first_load + (0 if len(cuts) else recent(steps.peak))),
        note_tokens=round(note),
        reread_tokens=reread,
        regrowth_tokens=regrowth,
        reread_steps=round(added_steps.value, 1),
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
        steps_taken_out=seen_steps,
        added_steps=added_steps,
        step_tokens=steps.mean_growth,
        kept=float(np.median(kept)) if len(cuts) and not stated.restart_tokens else 0.0,
        full_history=None
        if len(cuts) or agent in _HABITS or stated.reread_tokens is not None
        else min(steps.long_history, habits.history),
        seconds=_waiting(steps, note),
    )


def _may_read_again(steps: Steps) -> bool:
    """Return whether the agent may fetch something again, which only one that fetches nothing cannot.

    For such an agent the public figures only widen the interval.
    """
    results = steps.runs.results
    return bool(results.reads.any()) or not len(results.call)


def _precomputed_tail(threshold: float) -> float:
    """Return the tokens that Claude Code keeps across a compaction.

    It writes its summary at 80% of its window less 20,000 tokens, and keeps what comes after.
    """
    window = threshold + CLAUDE_CODE_OFFSET
    return threshold - 0.8 * (window - 20_000) if window >= _PRECOMPUTES_FROM else 0.0


def _precomputes(steps: Steps) -> bool:
    """Return whether Claude Code writes its summary early.

    It does by default, so only compactions in a large window that kept no tail show that it does not.
    """
    runs, cuts = steps.runs, steps.cuts[~steps.runs.manual[steps.cuts]]
    large = np.fmax(runs.fired_at[cuts], runs.load[cuts - 1]) + CLAUDE_CODE_OFFSET >= 0.9 * _PRECOMPUTES_FROM
    return bool(runs.precomputed.any()) or not large.any()


def _waiting(steps: Steps, note: float) -> float:
    cuts = steps.cuts[~steps.runs.manual[steps.cuts]]
    waits = steps.runs.time[cuts] - steps.runs.time[cuts - 1] - steps.seconds_a_step
    return float(np.median(timed)) if len(timed := waits[waits > 0]) else note / _TOKENS_A_SECOND


def _exactly(value: float) -> Estimate:
    return Estimate(value, value, value)


def _mean(sizes: Floats) -> Estimate:
    """Estimate the mean of a few sizes.

    One more size, a quarter off, stands for the spread that so few cannot show.
    """
    mean, count = float(sizes.mean()), len(sizes)
    error = Z * float(np.sqrt((((sizes - mean) ** 2).sum() + (mean / 4) ** 2) / count / count))
    return Estimate(mean, mean - error, mean + error)


def _extra_work(
    steps: Steps, habits: CompactionDefaults, scale: float, lean: float, usual_steps: Effect
) -> tuple[Estimate, Estimate, float, Estimate]:
    """Return what is fetched again, all extra growth, the steps seen to be added, and those to expect."""
    fetched, grown, idle = excess_after_cuts(steps)
    seen = round(idle.mean, 1) if idle and idle.mean - Z * idle.variance**0.5 > _CHANCE_STEPS else 0.0
    if grown:  # Added steps push as many steps of work out of those watched.
        grown = replace(grown, mean=grown.mean + seen * steps.mean_growth)
    regrowth = _in_tokens(
        _leaning(grown, Effect(lean * habits.regrowth, _USERS_VARY * scale * habits.regrowth))
    )
    if not steps.runs.results.reads.any():
        return regrowth, regrowth, seen, _leaning(None, usual_steps)
    reread = _in_tokens(_leaning(fetched, Effect(lean * habits.reread, _USERS_VARY * scale * habits.reread)))
    # Transcripts show only the added steps that fetch again, so few compactions say little of the rest.
    weight = min(idle.cuts / ENOUGH_COMPACTIONS, 1.0) if idle else 0.0
    expected = Effect(weight * seen + (1 - weight) * usual_steps.mean, (1 - weight) * usual_steps.spread)
    return reread, regrowth, seen, _leaning(None, expected)


def _leaning(own: ExtraReading | None, usual: Effect) -> Estimate:
    """Weigh the user's own figure and the usual one by their precision. Enough compactions stand alone."""
    mean, variance = usual.mean, usual.spread**2
    if own is not None:
        alone = own.cuts >= ENOUGH_COMPACTIONS or not own.variance
        weight = 1.0 if alone else variance / (variance + own.variance)
        mean, variance = mean + weight * (own.mean - mean), weight * own.variance
    return Estimate(mean, mean - Z * variance**0.5, mean + Z * variance**0.5)


def _in_tokens(size: Estimate) -> Estimate:
    return Estimate(*(float(round(max(end or 0.0, 0.0))) for end in (size.value, size.low, size.high)))


def _summary_call(
    steps: Steps, habits: CompactionDefaults, agent: str, recent: Callable[[float], float]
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
    on_server = agent == "openai" or (agent == "codex" and (len(cuts) or runs.server_compacts.any()))
    if on_server and not len(summaries.load):
        # A server's call has the tools and the whole history, but no source shows that it hits the cache.
        return replace(handoff, opening_shown=1.0), Estimate(0.5, 0.0, 1.0)
    if not len(summaries.load):
        is_known = agent in _HABITS and (agent != "codex" or bool(runs.program.holds(bool).any()))
        return handoff, Estimate(handoff.note_hits, handoff.note_hits, handoff.note_hits if is_known else 1.0)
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
    """Return each step's growth, less its share of what the recorded compactions caused.

    It comes first out of the steps into which a replay puts it back, and then out of the other watched ones.
    """
    caused = tokens * np.minimum(steps.steps_after[steps.cuts] / REREAD_STEPS, 1).sum()
    growth, places = steps.growth, np.arange(len(steps.growth))
    is_soon = places - np.maximum.accumulate(np.where(steps.plain, 0, places)) <= REREAD_STEPS
    for own in (is_soon, ~is_soon):
        grown = np.maximum(steps.growth, 0) * (steps.after_a_cut & own)
        taken = min(caused, grown.sum())
        growth, caused = growth - grown * taken / max(grown.sum(), 1), caused - taken
    return growth
