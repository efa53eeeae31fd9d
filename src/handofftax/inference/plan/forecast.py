"""What a profile says of a design: its chance of success and its share of steps right, draw by draw.

`depth` and `chunks` broadcast against each other, and every result is draws by designs. A chunk at or
above its depth is one agent. The `first` agent may take more steps, as it does under a threshold.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from handofftax.inference.plan.choice import NEVER
from handofftax.inference.profile import BAND_STARTS, Floats, HandoffCost, Ints, Profile, steps_by_band
from handofftax.inference.workload import Layout, Replay

_CERTAIN_FAILURE = 800.0  # exp(-800) is 0, and a finite loss keeps differences of sums finite
_EXACT_TERMS = 2_000_000
_EXACT_STEPS = 200
_GRID_RATIO = 1.02


def log_success(
    profile: Profile,
    depth: ArrayLike,
    chunks: ArrayLike,
    handoff: HandoffCost | None,
    first: int | None = None,
) -> Floats:
    """The log of the chance that every step is right. It still ranks designs where success underflows."""
    difficulty = (profile.before_errors or profile).difficulty_variance
    return _log_right(loss(profile, depth, chunks, handoff, first), difficulty)


def success(profile: Profile, depth: ArrayLike, chunks: ArrayLike, handoff: HandoffCost | None) -> Floats:
    return np.exp(log_success(profile, depth, chunks, handoff))


def loss(
    profile: Profile,
    depth: ArrayLike,
    chunks: ArrayLike,
    handoff: HandoffCost | None,
    first: int | None = None,
) -> Floats:
    """Nats lost in an episode of mean difficulty: Equations 4 and 5."""
    profile, handoff = _before_errors(profile, handoff)
    layout = _layout(depth, chunks, handoff, first)
    total = _running_total(profile, _step_losses(profile, 0.0), layout.first)
    if handoff is not None:
        later = _step_losses(profile, handoff.added_tokens)
        full, last = np.hsplit(_running_total(profile, later, np.append(layout.chunk, layout.rest)), 2)
        total = total + layout.full * full + last
    if profile.by_step is not None:
        total = total + _running_total(profile, profile.by_step, layout.depth)
    total = profile.scored_share * total
    if handoff is not None:
        total = total + _tax_paid(handoff, layout)
    return np.broadcast_to(np.maximum(total, 0.0), (profile.draws, len(layout.chunk)))


def tax(profile: Profile, depth: ArrayLike, chunks: ArrayLike, handoff: HandoffCost) -> Floats:
    """What a handoff before a full chunk costs, in nats, on average over the job's handoffs."""
    _, matching = _before_errors(profile, handoff)
    assert matching is not None
    layout = _layout(depth, chunks, matching)
    handoffs = np.maximum(layout.handoffs, 1)
    even = Layout.of(layout.chunk * (handoffs + 1), layout.chunk)
    return np.asarray(_tax_paid(matching, even) / handoffs)


def step_accuracy(
    profile: Profile,
    depth: ArrayLike,
    chunks: ArrayLike,
    handoff: HandoffCost | None,
    first: int | None = None,
) -> Floats:
    """The share of scored steps that are right."""
    layout = _layout(depth, chunks, handoff, first)
    variance = profile.difficulty_variance

    def right(added_tokens: float) -> Callable[[Floats], Floats]:
        losses = _step_losses(profile, added_tokens)
        return lambda steps: np.exp(_log_right(losses(steps), variance))

    total = _running_total(profile, right(0.0), layout.first)
    if handoff is not None:
        later = right(handoff.added_tokens)
        total = total + layout.full * _right_after_note(profile, handoff, layout, later, layout.chunk)
        total = total + _right_after_note(profile, handoff, layout, later, layout.rest)
    accuracy = total / layout.depth
    if profile.by_step is not None:
        # Which loads meet which step numbers differs between designs only in the second order.
        by_step, typical = profile.by_step, _loss_at(accuracy.mean(axis=1, keepdims=True), variance)
        shifted = _running_total(
            profile, lambda steps: np.exp(_log_right(typical + by_step(steps), variance)), layout.depth
        )
        accuracy = accuracy * shifted / layout.depth / np.exp(_log_right(typical, variance))
    return np.asarray(np.clip(accuracy, 0.0, 1.0))


def over_runs(profile: Profile, replay: Replay, taxes: Floats, window: float) -> tuple[Floats, Floats]:
    """Runs by draws, the log of success on the recorded runs; and draws of the share of steps right.

    `taxes` are draws of what one handoff costs. A run that meets the window fails.
    """
    clean, depths = profile.before_errors or profile, replay.workload.depths
    assert profile.recorded is not None and clean.recorded is not None
    curve = clean.recorded.curve
    losses = curve.loss @ replay.steps_at(curve.knots).T
    if clean.by_step is not None:
        losses = losses + _running_total(clean, clean.by_step, depths)
    losses = clean.scored_share * losses + taxes[:, None] * replay.handoffs_by_run
    logs = np.where(replay.longest_by_run <= window, _log_right(losses, clean.difficulty_variance), NEVER)
    curve = profile.recorded.curve
    right = np.exp(_log_right(curve.loss, profile.difficulty_variance)) @ replay.steps_at(curve.knots).sum(0)
    kept = np.mean(replay.loads <= window) + np.expm1(-taxes) * replay.handoffs.mean()
    return logs.T, np.clip(kept * right / len(replay.loads), 0.0, 1.0)


def _layout(
    depth: ArrayLike, chunks: ArrayLike, handoff: HandoffCost | None, first: int | None = None
) -> Layout:
    layout = Layout.of(depth, chunks, first)
    if handoff is None and layout.handoffs.any():
        raise ValueError("A chunk below the depth needs a handoff.")
    return layout


def _before_errors(profile: Profile, handoff: HandoffCost | None) -> tuple[Profile, HandoffCost | None]:
    clean = profile.before_errors
    if clean is None or handoff is None:
        return clean or profile, handoff
    return clean, next((own for own in clean.handoffs if own.note_tokens == handoff.note_tokens), handoff)


def _log_right(losses: Floats, variance: Floats) -> Floats:
    """`ln E[exp(-z·loss)]` over the gamma difficulty z."""
    spread = np.maximum(variance, 1e-100)[:, None]
    return np.asarray(-np.log1p(spread * np.maximum(losses, 0.0)) / spread)


def _loss_at(right: Floats, variance: Floats) -> Floats:
    spread = np.maximum(variance, 1e-100)[:, None]
    return np.asarray(np.expm1(-spread * np.log(np.clip(right, 1e-12, 1.0))) / spread)


def _step_losses(profile: Profile, added_tokens: float) -> Callable[[Floats], Floats]:
    def losses(steps: Floats) -> Floats:
        loads = profile.base_tokens + added_tokens + profile.step_tokens * steps
        return np.atleast_2d(np.minimum(profile.curve(loads), _CERTAIN_FAILURE))

    return losses


def _running_total(profile: Profile, term: Callable[[Floats], Floats], upto: Ints) -> Floats:
    """Draws by `upto`: the sum of `term` over steps 1 to each.

    It is exact unless draws times steps run into millions. Then late steps are summed on a geometric grid.
    """
    last = max(int(upto.max(initial=0)), 1)
    if last <= _EXACT_STEPS or (profile.draws == 1 and last <= _EXACT_TERMS):
        totals = term(np.arange(1.0, last + 1)).cumsum(axis=1)
        return np.where(upto > 0, totals[:, upto - 1], 0.0)
    late = np.geomspace(_EXACT_STEPS, last, int(np.log(last / _EXACT_STEPS) / np.log(_GRID_RATIO)) + 2)
    grid = np.unique(np.concatenate([np.arange(1.0, _EXACT_STEPS), late.round(), upto[upto > 0]]))
    values, gaps = term(grid.astype(float)), np.diff(grid)
    between = values[:, :-1] * (gaps - 1) / 2 + values[:, 1:] * (gaps + 1) / 2
    totals = np.concatenate([values[:, :1], between], axis=1).cumsum(axis=1)
    return np.where(upto > 0, totals[:, np.searchsorted(grid, upto)], 0.0)


def _tax_paid(handoff: HandoffCost, layout: Layout) -> Floats:
    on_steps, shape = handoff.tax[:, None], handoff.shape
    on_notes = 0.0 if handoff.note_loss is None else handoff.note_loss[:, None]
    if shape is None:
        return np.asarray((on_steps + on_notes) * layout.handoffs)
    before_full, before_all = shape.generation_total(layout.full), shape.generation_total(layout.handoffs)
    weight = before_full * (shape.weights @ steps_by_band(layout.chunk))
    weight = weight + (before_all - before_full) * (shape.weights @ steps_by_band(layout.rest))
    paid = on_steps * shape.share(layout.chunk) * weight + on_notes * before_all
    return np.asarray(paid * shape.chunk_growth(layout.chunk))


def _right_after_note(
    profile: Profile, handoff: HandoffCost, layout: Layout, right: Callable[[Floats], Floats], steps: Ints
) -> Floats:
    """How many of a later agent's first `steps` steps are right. Each band is taxed at its mean loss."""
    variance, shape = profile.difficulty_variance, handoff.shape
    per_step = handoff.tax[:, None] / profile.scored_share
    if shape is None:
        first = right(np.ones(1))
        taxed = np.exp(_log_right(_loss_at(first, variance) + per_step, variance))
        return np.asarray(_running_total(profile, right, steps) + (steps > 0) * (taxed - first))
    handoffs = np.maximum(layout.handoffs, 1)
    per_step = per_step * shape.share(layout.chunk) * shape.chunk_growth(layout.chunk)
    per_step = per_step * shape.generation_total(handoffs) / handoffs
    counts = steps_by_band(steps)
    ends = _running_total(profile, right, counts.cumsum(axis=0).astype(np.int64).ravel())
    untaxed = np.diff(ends.reshape(len(ends), len(BAND_STARTS), -1), axis=1, prepend=0.0)
    total = np.zeros((profile.draws, len(steps)))
    for band, count in enumerate(counts):
        typical = _loss_at(untaxed[:, band] / np.maximum(count, 1), variance)
        total += count * np.exp(_log_right(typical + per_step * shape.weights[:, band, None], variance))
    return total
