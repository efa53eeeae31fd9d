"""What the runs with an agent for each branch lost beyond the curve, in the branches and at the merge.

Success is fitted to whether a run failed in its branches or only at its merge, and the share of steps right
to the steps. Neither rests on the other, so failures that come in bursts mislead neither.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.goal import Goal
from handofftax.advice.planning.branches import BranchDesigns, BranchJob, branch_designs
from handofftax.advice.planning.success import log_right
from handofftax.advice.profile import CurveDeviation, Flags, Floats, Ints, MeasuredBranches, Profile
from handofftax.routes.steps.estimate.posterior.cells import repeat_weights
from handofftax.study.observations import UNSCORED, BranchRuns, Observations

_MOST_LAYOUTS = 12
_LOG_SCALES = np.linspace(-3, 1.5, 91)
_ADDED = np.geomspace(0.003, 40, 120)
"""Nats that a whole job may lose beyond the curve."""
_CHANCE_OF_NONE, _CHANCE_OF_A_SCALE, _CHANCE_OF_MORE = 0.2, 0.45, 0.35
_SCALE_SPREADS = (0.3, 1.0)


@dataclass(frozen=True)
class _Counts:
    """The counts from one design's runs for one kind of trial, with what the curve expected of them."""

    expected: Floats
    """Draws of the nats that a trial loses."""
    exposure: Floats | float
    """How many times a trial pays an added loss."""
    right: float
    trials: float


@dataclass(frozen=True)
class _Tally:
    """The runs that ended, one entry each. Arrays of two rows are for the branches and then the merge."""

    numbers: Ints
    episode: Ints
    weight: Floats
    """How far a run is new evidence, and not a repeat."""
    scored: Floats
    failed: Floats
    spoilt: Flags
    """Whether a note failed its check or the run met the window, either of which fails the job."""
    scored_shares: tuple[float, float]
    result_tokens: float


def with_merge(profile: Profile, observations: Observations, seed: int = 0) -> Profile:
    """Return the profile with what its job's branch runs showed, or as it is if none has ended."""
    seen, depth = observations.branches, observations.steps_in_job
    if seen is None or profile.method != "posterior" or not (layouts := _whole_layouts(observations, seen)):
        return profile
    if (tally := _tally(seen, profile, depth)) is None:
        return profile
    unchanged = (CurveDeviation(np.ones(1), np.zeros(1)),) * 2
    measured = MeasuredBranches(
        depth=depth,
        layouts=layouts,
        result_tokens=tally.result_tokens,
        scored_shares=tally.scored_shares,
        plain=unchanged,
        chained=unchanged,
        merge=unchanged,
    )
    job, rng = BranchJob.of(layouts), np.random.default_rng([seed % 2**64, 1])
    groups = _by_design(replace(profile, branches=measured), Goal(depth=depth), job, seen, tally)
    kinds = [
        [each for each in groups if (each[0].handoff is not None) == chained] for chained in (False, True)
    ]
    plain, chained = (_fit(kind or groups, tally, rng, merging=False) for kind in kinds)
    measured = replace(measured, plain=plain, chained=chained)
    groups = _by_design(replace(profile, branches=measured), Goal(depth=depth), job, seen, tally)
    runs = [sum(int(own.sum()) for _, own in kind) for kind in kinds]
    merge = _fit(groups, tally, rng, merging=True)
    return replace(profile, branches=replace(measured, merge=merge, runs=(runs[0], runs[1])))


def _whole_layouts(observations: Observations, seen: BranchRuns) -> tuple[tuple[int, ...], ...]:
    """Return the layouts of some episodes that have been followed to their ends."""
    lengths = observations.lengths(np.array(list(seen.layouts), dtype=np.int64)).tolist()
    layouts = zip(seen.layouts.values(), lengths, strict=True)
    whole = sorted((layout[:length] for layout, length in layouts if len(layout) >= length), key=len)
    kept = np.linspace(0, len(whole) - 1, min(len(whole), _MOST_LAYOUTS)).round().astype(int)
    return tuple(whole[place] for place in kept)


def _tally(seen: BranchRuns, profile: Profile, depth: int) -> _Tally | None:
    ended = [run for run, (_, ending) in seen.runs.items() if ending]
    steps = seen.steps.where(np.isin(seen.steps.run, ended) & (seen.steps.step <= depth))
    if not (is_scored := steps.failed != UNSCORED).any():
        return None
    numbers, firsts, run = np.unique(steps.run, return_index=True, return_inverse=True)
    merges, result_tokens = np.zeros(len(steps), dtype=bool), []
    for first, count in zip(firsts.tolist(), np.bincount(run).tolist(), strict=True):
        layout = np.array(seen.layouts.get(int(steps.episode[first]), ())[:count], dtype=np.int64)
        merges[first : first + len(layout)] = merging = (layout == 0) & (np.cumsum(layout) > 0)
        if merging.any():
            before = layout[: merging.argmax()]
            own = profile.base_tokens + profile.step_tokens * (np.sum(before == 0) + 1)
            result_tokens.append((steps.load[first + len(before)] - own) / before.max())

    def by_run(rows: Flags) -> Floats:
        return np.array([np.bincount(run, rows & (merges == merging)) for merging in (False, True)])

    scored, taken = by_run(is_scored), by_run(np.ones(len(steps), dtype=bool))
    novelty = np.bincount(run[is_scored], repeat_weights(steps.where(is_scored)), len(numbers))
    broken = seen.notes.run[(seen.notes.failed == 1) & (seen.notes.capped == 0)]
    shares = scored.sum(axis=1) / np.maximum(taken.sum(axis=1), 1)
    return _Tally(
        numbers=numbers,
        episode=steps.episode[firsts],
        weight=novelty / np.maximum(scored.sum(axis=0), 1),
        scored=scored,
        failed=by_run(steps.failed == 1),
        spoilt=np.isin(numbers, broken) | [seen.runs[number][1] == "window" for number in numbers.tolist()],
        scored_shares=(float(shares[0]), float(shares[1])),
        result_tokens=float(np.mean(result_tokens)) if result_tokens else 0.0,
    )


def _by_design(
    profile: Profile, goal: Goal, job: BranchJob, seen: BranchRuns, tally: _Tally
) -> list[tuple[BranchDesigns, Flags]]:
    """Return each design that ran, with which of the runs were its own."""
    policies = [seen.runs[number][0] for number in tally.numbers.tolist()]
    handoffs = {each.note_tokens: each for each in profile.handoffs}
    return [
        (
            branch_designs(profile, goal, job, policy.chunk, handoffs.get(policy.note_tokens)),
            np.array([each == policy for each in policies]),
        )
        for policy in dict.fromkeys(policies)
    ]


def _fit(
    groups: Sequence[tuple[BranchDesigns, Flags]], tally: _Tally, rng: np.random.Generator, *, merging: bool
) -> tuple[CurveDeviation, CurveDeviation]:
    """Return how success, and how the share of steps right, depart from the curve."""
    profile, job = groups[0][0].profile, groups[0][0].job
    variance = (profile.before_errors or profile).difficulty_variance
    times = groups[0][0].exposure(merging=merging)
    branches_right = (tally.failed[0] == 0) & ~tally.spoilt
    whole, by_step = [], []
    for designs, own in groups:
        expected = designs.on_the_curve(merging=merging)
        tried = tally.weight * own * (branches_right if merging else 1)
        right = tried @ (tally.failed[1] == 0 if merging else branches_right)
        # An episode whose branches were all right is likely to be an easy one.
        ease = 1 / (1 + variance * designs.losses[0].in_all[:, 0]) if merging else 1.0
        whole.append(_Counts(expected.in_all[:, 0] * ease, times * ease, right, tried.sum()))
        scored, failed = (each[int(merging)] * tally.weight * own for each in (tally.scored, tally.failed))
        worth = 1 / _bunching(failed, scored, tally.episode)
        each_step = times / (job.steps(merging=merging) or 1)
        by_step.append(
            _Counts(
                expected.each_step[:, 0], each_step, worth * (scored - failed).sum(), worth * scored.sum()
            )
        )
    added = _ADDED / (times or 1)
    if merging and not tally.scored_shares[1]:
        added = 0 * added  # A merge that is never graded cannot be seen to fail.
    return _departure(whole, added, variance, rng), _departure(
        by_step, added, profile.difficulty_variance, rng
    )


def _bunching(failed: Floats, scored: Floats, episode: Ints) -> float:
    """Return how many steps are worth one independent step, since an episode's steps fail together."""
    member = np.unique(episode, return_inverse=True)[1]
    failures, steps = np.bincount(member, failed), np.bincount(member, scored)
    rate = failures.sum() / max(steps.sum(), 1e-9)
    if not 0 < rate < 1:
        return 1.0
    return max(float(np.sum((failures - rate * steps) ** 2) / (steps.sum() * rate * (1 - rate))), 1.0)


def _departure(
    counts: Sequence[_Counts], added: Floats, variance: Floats, rng: np.random.Generator
) -> CurveDeviation:
    """Draw a departure for each draw of the curve: none, a multiple of its loss, or an `added` loss."""
    scales = np.concatenate([[1.0], np.exp(_LOG_SCALES), np.ones(len(added))])
    extra = np.concatenate([np.zeros(1 + len(_LOG_SCALES)), added])
    bell = sum(np.exp(-((_LOG_SCALES / spread) ** 2) / 2) / spread for spread in _SCALE_SPREADS)
    prior = np.concatenate(
        [
            [_CHANCE_OF_NONE],
            _CHANCE_OF_A_SCALE * bell / np.sum(bell),
            np.full(len(added), _CHANCE_OF_MORE / len(added)),
        ]
    )
    logs = np.broadcast_to(np.log(prior), (len(variance), len(prior)))
    for each in counts:
        losses = each.expected[:, None] * scales + np.reshape(each.exposure, (-1, 1)) * extra
        right = np.minimum(log_right(losses, variance), -1e-12)
        logs = logs + each.right * right + (each.trials - each.right) * np.log(-np.expm1(right))
    drawn = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
    return CurveDeviation(scales[drawn], extra[drawn])
