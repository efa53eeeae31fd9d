"""The paper's schedule: whole single-agent runs for the curve, and forked pairs for the tax."""

import itertools

from msgspec.structs import replace

from handofftax.core.policy import Assignment
from handofftax.routes.steps.calibrate.schedule import GUESSED_OUTPUT_TOKENS, CalibrationState
from handofftax.study.observations import Observations

HISTORY_STEPS = 12
PAIRED_STEPS = 5
"""Section 10 runs twelve steps once, and the next five both from their history and from a note."""

_FEWEST_EPISODES = 4
_FIRST_ROUND_SHARE = 0.25
_HEADROOM = 0.95


def next_round(observations: Observations, state: CalibrationState) -> list[Assignment]:
    """Spend the whole budget, half on the curve and half on the tax; this design never stops early.

    A small first round learns what a step really costs, so that the later ones fit.
    """
    depth = _affordable_depth(observations, state)
    history, paired = _fork(depth)
    run_cost = _run_cost(observations, state, depth)
    pair_cost = _pair_cost(observations, state, history, paired)
    pairs_per_run = max(1, round(run_cost / pair_cost)) if history + paired < depth else 0
    # When the job is hardly longer than a pair, the pairs' own histories give the whole curve.
    block_cost = run_cost + pairs_per_run * pair_cost if pairs_per_run else pair_cost

    blocks = int(_HEADROOM * state.tokens_left / block_cost)
    if state.round == 0:
        blocks = max(1, int(blocks * _FIRST_ROUND_SHARE))
    assignments: list[Assignment] = []
    episodes = itertools.count(state.next_episode)
    for _ in range(blocks):
        for _ in range(pairs_per_run or 1):
            assignments += _pair(state, next(episodes), history, paired)
        if pairs_per_run:
            assignments.append(Assignment(episode=next(episodes), depth=depth))
    # Once no whole run fits, what is left goes on pairs.
    for _ in range(0 if blocks else int(_HEADROOM * state.tokens_left / pair_cost)):
        assignments += _pair(state, next(episodes), history, paired)
    return assignments


def _pair(state: CalibrationState, episode: int, history: int, paired: int) -> list[Assignment]:
    depth = history + paired
    forks = [
        Assignment(
            episode=episode,
            depth=depth,
            policy=replace(state.template, chunk=history, note_tokens=note_tokens),
            forked=True,
        )
        for note_tokens in (state.note_tokens if history else ())
    ]
    return [Assignment(episode=episode, depth=depth), *forks]


def _fork(depth: int) -> tuple[int, int]:
    """Return the steps before the note and after it: the paper's twelve and five, shrunk for a short job."""
    whole = HISTORY_STEPS + PAIRED_STEPS
    if depth >= whole:
        return HISTORY_STEPS, PAIRED_STEPS
    paired = max(1, round(depth * PAIRED_STEPS / whole))
    return depth - paired, paired


def _affordable_depth(observations: Observations, state: CalibrationState) -> int:
    """Return the job's depth, or less if the task, window or budget would not allow a few such runs."""
    base, step, _ = _sizes(observations, state)
    depth = min(state.depth, state.max_depth or state.depth)
    if observations.window is not None and step > 0:
        depth = max(1, min(depth, int((observations.window - base) / step)))
    allowance = (state.tokens_spent + state.tokens_left) / 2 / _FEWEST_EPISODES
    while depth > 2 and _run_cost(observations, state, depth) > allowance:
        depth -= max(1, depth // 20)
    return depth


def _sizes(observations: Observations, state: CalibrationState) -> tuple[float, float, float]:
    """Return the base, step and output tokens as seen so far, or as guessed before the first round."""
    steps = observations.steps
    first = steps.where(steps.generation == 0)
    if not len(first) or first.step.min() == first.step.max():
        return state.base_tokens, state.step_tokens, GUESSED_OUTPUT_TOKENS
    centred = first.step - first.step.mean()
    step = max(0.0, float(centred @ first.load / (centred @ centred)))
    return float(first.load.mean() - step * first.step.mean()), step, float(steps.output_tokens.mean())


def _run_cost(observations: Observations, state: CalibrationState, steps: int, carried: int = 0) -> float:
    """Return the tokens of one agent's run, which starts with `carried` tokens of note."""
    base, step, output = _sizes(observations, state)
    read = steps * (base + carried) + step * steps * (steps + 1) / 2
    new = base + carried + step * steps
    return max(1.0, read - state.prefix_reuse * (read - new) + steps * output)


def _pair_cost(observations: Observations, state: CalibrationState, history: int, paired: int) -> float:
    base, step, _ = _sizes(observations, state)
    reread = (base + step * history) * (1 - state.prefix_reuse)
    forks = sum(
        (reread + note_tokens if note_tokens else 0) + _run_cost(observations, state, paired, note_tokens)
        for note_tokens in state.note_tokens
    )
    return _run_cost(observations, state, history + paired) + forks
