"""What is still at stake in the choice, and which runs would teach the most about it for their price.

Each draw says how many failures a run would meet at each stretch of its chunks, and how each option
compares with the one now chosen. Where the two move together across the draws, the run is informative.
A round is filled in slices, each given to the best run once the earlier slices have had their say.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.candidates import SURE, ChainLead
from handofftax.advice.goal import Goal
from handofftax.advice.planning import search
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import Designs
from handofftax.advice.planning.thresholds import ThresholdDesigns
from handofftax.advice.profile import Flags, Floats, Ints, Profile
from handofftax.routes.steps.calibrate.adaptive.pricing import CandidateRun, RunPricer

_HOPELESS = 0.02
_LEAST_SCALE = 0.2
"""A job that seldom succeeds is judged as if its best option did so this often, to keep its odds in view."""
_SLICES = 6
_STRETCHES = 5
_LAST_SHARE = 0.03
_VERDICT_WEIGHT = 0.1


@dataclass(frozen=True)
class ChoiceUncertainty:
    options: list[tuple[int, int | None]]
    """Chunk and note length; one agent has no note."""
    thresholds: list[int | None]
    """For each option, its threshold in tokens if it has one."""
    families: list[Designs]
    """The same options, as they were forecast."""
    worth: Floats
    """Draws by options, in shares of jobs or steps."""
    half_widths: Floats
    """Half the width of each option's 95% interval."""
    hopeless: bool
    open_gain: Floats | None
    """Draws of the best chain's lead over one agent, while they leave the verdict open."""

    @classmethod
    def of(cls, profile: Profile, pricer: RunPricer) -> ChoiceUncertainty | None:
        """Describe what is still uncertain about the choice, or return None if no design fits the window."""
        state = pricer.state
        measured = tuple(own.note_tokens for own in profile.handoffs if own.note_tokens in state.note_tokens)
        goal = Goal(depth=state.depth, objective=state.objective, chunks=state.chunks, note_tokens=measured)
        single = search.single(profile, goal)
        families = ([single] if single.fits[0] else []) + (search.chains(profile, goal) if measured else [])
        if not families:
            return None
        options = [option for designs in families for option in _options(designs, pricer)]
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
            lead = ChainLead(gain, float(np.mean(gain > 0)), worth[:, 1:].max(axis=1) - worth[:, 0])
            if lead.verdict((1 + SURE) / 2) == "undecided":
                open_gain = gain
        low, high = np.quantile(rates, (0.025, 0.975), axis=0)
        hopeless = float(np.quantile(rates.max(axis=1), SURE)) < 2 * _HOPELESS
        thresholds = [size for designs in families for size in _thresholds(designs)]
        return cls(options, thresholds, families, worth, (high - low) / 2, hopeless, open_gain)

    @property
    def by_threshold(self) -> Flags:
        return np.array([size is not None for size in self.thresholds])

    @property
    def is_chain(self) -> Flags:
        return np.array([note is not None for _, note in self.options])

    @property
    def choice(self) -> int:
        return int(self.worth.mean(axis=0).argmax())

    @property
    def expected_regret(self) -> float:
        """The amount that choosing now is expected to lose against knowing the truth."""
        return float(np.mean(self.worth.max(axis=1) - self.worth[:, self.choice]))

    def headlines(self) -> list[int]:
        """Return the options that a plan quotes first: one agent, and the best chain."""
        singles = [n for n, (_, note) in enumerate(self.options) if note is None]
        worth = self.worth[:, len(singles) :].mean(axis=0)
        return singles + ([len(singles) + int(worth.argmax())] if len(worth) else [])

    def chances(self) -> Floats:
        """Return each option's chance of being the best."""
        return np.bincount(self.worth.argmax(axis=1), minlength=len(self.options)) / len(self.worth)


def _options(designs: Designs, pricer: RunPricer) -> list[tuple[int, int | None]]:
    if designs.handoff is None:
        return [(designs.goal.depth, None)]
    note = designs.handoff.note_tokens
    if isinstance(designs, ThresholdDesigns) and not designs.counts_steps:
        return [(pricer.chunk_at(size or 0, note), note) for size in designs.thresholds]
    if isinstance(designs, ThresholdDesigns):
        return [(size or 0, note) for size in designs.thresholds]
    return [(chunk, note) for chunk in designs.chunks.tolist()]


def _thresholds(designs: Designs) -> list[int | None]:
    if isinstance(designs, ThresholdDesigns) and not designs.counts_steps:
        return list(designs.thresholds)
    return [None] * len(designs.chunks)


def allocate(
    profile: Profile,
    uncertainty: ChoiceUncertainty,
    runs: list[CandidateRun],
    pricer: RunPricer,
    tokens: float,
) -> Counter[CandidateRun]:
    """Choose how many episodes of each run to buy, within `tokens`."""
    if pricer.state.objective == "step-accuracy":
        profile = replace(profile, before_errors=None)
    costs = np.array([pricer.cost(run) for run in runs])
    signals = _signals(profile, runs)
    questions = _questions(uncertainty)
    draws, identity = len(questions), np.eye(signals.shape[2])
    bought: Counter[CandidateRun] = Counter()
    left = tokens
    while left > _LAST_SHARE * tokens and (costs <= left).any():
        episodes = np.maximum(np.floor(min(tokens / _SLICES, left) / costs), 1)
        scaled = signals * np.sqrt(episodes / draws)[:, None, None]
        across = scaled.transpose(0, 2, 1)
        shared = across @ questions
        learnt = np.sum(shared * np.linalg.solve(across @ scaled + identity, shared), axis=(1, 2))
        best = int(np.where(costs <= left, learnt / (episodes * costs), -1).argmax())
        bought[runs[best]] += int(episodes[best])
        left -= episodes[best] * costs[best]
        # Shrink the draws' spread by what that slice is expected to reveal, as a square-root filter does.
        strengths, turn = np.linalg.eigh(across[best] @ scaled[best])
        axes, root = scaled[best] @ turn, np.sqrt(1 + strengths)
        removed = axes / (root * (1 + root))
        questions = questions - removed @ (axes.T @ questions)
        signals = signals - removed @ (axes.T @ signals)
    return bought


def _questions(uncertainty: ChoiceUncertainty) -> Floats:
    """Return each rival's lead over the choice, as draws by rivals, scaled so that its variance is what
    knowing it may be worth.
    """
    chances = uncertainty.chances()
    if uncertainty.open_gain is not None:
        chances[0] += _VERDICT_WEIGHT
    chances[uncertainty.choice] = 0
    rivals = np.flatnonzero(chances)
    lead = uncertainty.worth[:, rivals] - uncertainty.worth[:, [uncertainty.choice]]
    # How badly a rival may lose does not matter: only whether it wins, and by how much.
    upside = np.maximum(lead, 0).sum(axis=0) / np.maximum((lead > 0).sum(axis=0), 1) + 1e-4
    lead = np.maximum(lead, -upside)
    lead -= lead.mean(axis=0)
    return np.asarray(lead / (lead.std(axis=0) + 1e-12) * np.sqrt(chances[rivals] * upside))


def _signals(profile: Profile, runs: list[CandidateRun]) -> Floats:
    """Return an episode's expected failures in units of their noise, as runs by draws by stretches."""
    chunk, depth, note = np.array([(each.chunk, each.depth, each.note_tokens) for each in runs]).T
    second = np.minimum(chunk, depth - chunk)
    ends = np.hstack([_stretch_ends(chunk), chunk[:, None] + _stretch_ends(second), depth[:, None]])
    totals = np.empty((len(runs), profile.draws, ends.shape[1]))
    for allowance in set(note.tolist()):
        handoff = next((own for own in profile.handoffs if own.note_tokens == allowance), None)
        rows = note == allowance
        found = forecast.loss(profile, ends[rows].ravel(), chunk[rows].repeat(ends.shape[1]), handoff)
        totals[rows] = found.reshape(profile.draws, -1, ends.shape[1]).transpose(1, 0, 2)
    losses = np.diff(totals[..., :-1], prepend=0.0).clip(0)
    steps = np.diff(ends[:, None, :-1], prepend=0) * profile.scored_share
    # The second chunk stands for all the later ones.
    later = (totals[..., -1] - totals[..., _STRETCHES - 1]).clip(0)
    losses[..., _STRETCHES:] *= (later / (losses[..., _STRETCHES:].sum(axis=2) + 1e-12))[..., None]
    steps[..., _STRETCHES:] *= ((depth - chunk) / np.maximum(second, 1))[:, None, None]

    # Twice the root of a count has variance 1. The cap allows for steps that nearly all fail.
    counts = losses / (1 + losses / np.maximum(steps, 1e-9) / 2)
    signals = 2 * np.sqrt(counts)
    common = signals.mean(axis=1, keepdims=True) / 2
    signals -= 2 * common
    # An episode's difficulty moves all its stretches together, which blurs that one direction.
    size = np.sum(common**2, axis=2, keepdims=True) + 1e-12
    blur = 1 - 1 / np.sqrt(1 + np.median((profile.before_errors or profile).difficulty_variance) * size)
    return np.asarray(signals - signals @ common.transpose(0, 2, 1) * (blur / size * common))


def _stretch_ends(steps: Ints) -> Ints:
    """Divide steps into stretches: the first alone, where the tax often lands, and then ever longer ones.

    Some may be empty.
    """
    ends = 1 + (steps[:, None] - 1) * np.linspace(0, 1, _STRETCHES) ** 1.5
    return np.asarray(np.minimum(np.ceil(ends), steps[:, None]), dtype=np.int64)
