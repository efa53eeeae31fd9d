"""Which probes would teach the most about the choice, for their price.

Each draw says how many failures a probe would meet at each stretch of its chunks, and how each option
compares with the one now chosen. Where the two move together across the draws, the probe is informative.
A round is filled in slices, each given to the best probe once the earlier slices have had their say.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from handofftax.experiments.adaptive.probes import Market, Probe
from handofftax.experiments.adaptive.stakes import Stakes
from handofftax.planning import forecast
from handofftax.profile import Floats, Ints, Profile

_SLICES = 8
_STRETCHES = 6
MODE = "info"
FLOOR = 1.0
SINGLE = 0.0


def allocate(
    profile: Profile, stakes: Stakes, probes: list[Probe], market: Market, tokens: float
) -> Counter[Probe]:
    """Episodes for each probe, within `tokens`."""
    if market.state.objective == "step-accuracy":
        profile = replace(profile, before_errors=None)
    costs = np.array([market.cost(probe) for probe in probes])
    signals = np.stack([_signal(profile, probe) for probe in probes])
    questions = _questions(stakes)
    draws, identity = len(questions), np.eye(signals.shape[2])
    bought: Counter[Probe] = Counter()
    left = tokens
    while (costs <= left).any():
        episodes = np.maximum(np.floor(min(tokens / _SLICES, left) / costs), 1)
        scaled = signals * np.sqrt(episodes / draws)[:, None, None]
        across = scaled.transpose(0, 2, 1)
        shared = across @ questions
        learnt = np.sum(shared * np.linalg.solve(across @ scaled + identity, shared), axis=(1, 2))
        best = int(np.where(costs <= left, learnt / (episodes * costs), -1).argmax())
        bought[probes[best]] += int(episodes[best])
        left -= episodes[best] * costs[best]
        # Shrink the draws' spread by what that slice is expected to reveal, as a square-root filter does.
        axes, strengths, _ = np.linalg.svd(scaled[best], full_matrices=False)
        removed = axes * (1 - 1 / np.sqrt(1 + strengths**2))
        questions = questions - removed @ (axes.T @ questions)
        signals = signals - removed @ (axes.T @ signals)
    return bought


def _questions(stakes: Stakes) -> Floats:
    """Draws by rivals: each one's lead over the choice, scaled so that its variance is what it may be worth."""
    chances = stakes.chances()
    if stakes.verdict_open:
        chances[0] += 0.1
    chances[stakes.choice] = 0
    rivals = np.flatnonzero(chances)
    lead = stakes.worth[:, rivals] - stakes.worth[:, [stakes.choice]]
    # How badly a rival may lose does not matter: only whether it wins, and by how much.
    upside = np.maximum(lead, 0).sum(axis=0) / np.maximum((lead > 0).sum(axis=0), 1) + 1e-4
    lead = np.maximum(lead, -FLOOR * upside)
    lead -= lead.mean(axis=0)
    return np.asarray(lead / (lead.std(axis=0) + 1e-12) * np.sqrt(chances[rivals] * upside))


def _signal(profile: Profile, probe: Probe) -> Floats:
    """Draws by stretches: one episode's expected failures, on a scale where their noise has variance 1."""
    handoff = next((own for own in profile.handoffs if own.note_tokens == probe.note_tokens), None)
    chunk, later = probe.chunk, probe.depth - probe.chunk
    first, second = _stretch_ends(chunk), _stretch_ends(min(chunk, later))
    ends = np.concatenate([[0], first, chunk + second])
    totals = forecast.loss(profile, np.append(np.maximum(ends[1:], 1), probe.depth), chunk, handoff)
    losses = np.diff(totals[:, :-1], axis=1, prepend=0.0).clip(0)
    steps = np.diff(ends) * profile.scored_share
    if later:
        # The second chunk stands for all the later ones.
        after = losses[:, _STRETCHES:]
        after *= ((totals[:, -1] - totals[:, _STRETCHES - 1]).clip(0) / (after.sum(axis=1) + 1e-12))[:, None]
        steps[_STRETCHES:] *= later / min(chunk, later)
    failure = -np.expm1(-losses / np.maximum(steps, 1e-9))
    signal = 2 * np.sqrt(steps) * np.arcsin(np.sqrt(failure))
    signal -= signal.mean(axis=0)
    # An episode's difficulty moves all its stretches together, which blurs that one direction.
    common = np.sqrt(steps * np.median(failure, axis=0))
    size = float(common @ common) + 1e-12
    blur = 1 - 1 / np.sqrt(
        1 + float(np.median((profile.before_errors or profile).difficulty_variance)) * size
    )
    return np.asarray(signal - blur / size * np.outer(signal @ common, common))


def _stretch_ends(steps: int) -> Ints:
    """The first step alone, where the tax often lands, and then ever longer stretches. Some may be empty."""
    ends = 1 + (steps - 1) * np.linspace(0, 1, _STRETCHES) ** 1.5
    return np.asarray(np.minimum(np.ceil(ends), steps), dtype=np.int64)
