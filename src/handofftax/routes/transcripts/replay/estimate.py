"""Replayed cuts into the tax and the curve, in actions. Every comparison is paired, and clustered by run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from handofftax.advice.rates.proportions import PairedGain, clustered_rate, paired_comparison
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.routes.transcripts.replay.findings import (
    ChangedAction,
    HandoffEffect,
    LoadEffect,
    ReplayFindings,
)

_CLEARLY = 0.005
_EXAMPLES = 4


@dataclass
class Continuation:
    """The actions that follow a cut, from one prompt. Each list has one entry an action."""

    load: int = 0
    differs: list[bool] = field(default_factory=list)
    reread: list[bool] = field(default_factory=list)
    leaked: list[bool] = field(default_factory=list)
    example: ChangedAction | None = None


@dataclass
class ReplayedCut:
    run: str
    full: Continuation
    handoffs: dict[Policy, Continuation] = field(default_factory=dict)
    failed_notes: set[Policy] = field(default_factory=set)
    padded: dict[int, Continuation] = field(default_factory=dict)
    """The continuations, by their tokens of padding."""


def findings_of(
    cuts: Sequence[ReplayedCut], ways: Sequence[Policy], dropped: Collection[Policy]
) -> ReplayFindings:
    runs, lookahead = _runs(cuts), len(cuts[0].full.differs)
    differing = np.bincount(runs, [sum(cut.full.differs) for cut in cuts])
    effects = [effect for way in ways if (effect := _handoff_effect(cuts, way, way in dropped))]
    effects.sort(key=lambda effect: (effect.dropped, effect.changed.value))
    for place, effect in enumerate(effects[1:], 1):
        if paired := difference(cuts, effect.policy, effects[0].policy):
            effects[place] = replace(effect, behind=paired.gain)
    examples = [
        [found for cut in cuts if (after := cut.handoffs.get(effect.policy)) and (found := after.example)]
        for effect in effects
    ]
    in_turn = [each[place] for place in range(_EXAMPLES) for each in examples if place < len(each)]
    return ReplayFindings(
        cuts=len(cuts),
        runs=len(differing),
        lookahead=lookahead,
        noise=clustered_rate(differing, np.bincount(runs) * lookahead).rate,
        handoffs=tuple(effects),
        loads=tuple(
            _load_effect(cuts, size) for size in sorted({size for cut in cuts for size in cut.padded})
        ),
        examples=tuple(in_turn[:_EXAMPLES]),
    )


def difference(cuts: Sequence[ReplayedCut], way: Policy, other: Policy) -> PairedGain | None:
    """Return how many more actions one way changes than another, at the cuts where both handed off."""
    both = [cut for cut in cuts if way in cut.handoffs and other in cut.handoffs]
    if not both:
        return None
    return _per_cut(both, [_changes(cut.handoffs[way]) - _changes(cut.handoffs[other]) for cut in both])


def clear_losers(cuts: Sequence[ReplayedCut], ways: Sequence[Policy]) -> set[Policy]:
    """Return the ways that change more than another way which sheds about as much, or more."""
    shed = {way: effect.tokens_shed for way in ways if (effect := _handoff_effect(cuts, way, False))}
    losers = set()
    for pair in combinations(shed, 2):
        if (found := difference(cuts, *pair)) and found.p_value < _CLEARLY:
            loser, winner = pair if found.gain.value > 0 else pair[::-1]
            if shed[winner] >= 0.8 * shed[loser]:
                losers.add(loser)
    return losers


def _handoff_effect(cuts: Sequence[ReplayedCut], way: Policy, dropped: bool) -> HandoffEffect | None:
    made = [cut for cut in cuts if way in cut.handoffs]
    if not made:
        return None
    pairs = [(cut.handoffs[way], cut.full) for cut in made]
    net = np.array([_changes(after) - _changes(full) for after, full in pairs])
    return HandoffEffect(
        policy=way,
        cuts=len(made),
        changed=_per_cut(made, net).gain,
        reread=_per_cut(made, [np.subtract(a.reread, b.reread, dtype=float) for a, b in pairs]).gain,
        leaked=float(np.mean([sum(after.leaked) for after, _ in pairs])),
        by_action=tuple(net.mean(axis=0).tolist()),
        tokens_shed=round(np.mean([full.load - after.load for after, full in pairs])),
        failed_notes=sum(way in cut.failed_notes for cut in cuts),
        dropped=dropped,
    )


def _load_effect(cuts: Sequence[ReplayedCut], padding: int) -> LoadEffect:
    asked = [cut for cut in cuts if padding in cut.padded]
    runs, lookahead = _runs(asked), len(asked[0].full.differs)
    more = np.bincount(runs, [sum(cut.padded[padding].differs) - sum(cut.full.differs) for cut in asked])
    return LoadEffect(
        load=round(np.mean([cut.padded[padding].load for cut in asked])),
        unpadded_load=round(np.mean([cut.full.load for cut in asked])),
        actions=lookahead * len(asked),
        changed=paired_comparison(more, np.bincount(runs) * lookahead).gain,
    )


def _changes(after: Continuation) -> np.typing.NDArray[np.float64]:
    return np.logical_or(after.differs, after.leaked).astype(float)


def _per_cut(cuts: Sequence[ReplayedCut], by_action: ArrayLike) -> PairedGain:
    """Estimate the mean of a cut's total, from an array of cuts by actions."""
    net, runs = np.asarray(by_action), _runs(cuts)
    lookahead = net.shape[1]
    gain, p_value = paired_comparison(np.bincount(runs, net.sum(axis=1)), np.bincount(runs) * lookahead)
    ends = (gain.value, gain.low or 0.0, gain.high or 0.0)
    return PairedGain(Estimate(*(end * lookahead for end in ends)), p_value)


def _runs(cuts: Sequence[ReplayedCut]) -> np.typing.NDArray[np.intp]:
    return np.unique([cut.run for cut in cuts], return_inverse=True)[1]
