"""The default schedule: a small pilot, then growing rounds that spend where the choice is still open."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import tokens_to_settle
from handofftax.advice.planning.whole_runs import LEAST_CHAINS, LEAST_PAIRS, chains_like, missing_runs
from handofftax.advice.profile import WholeRuns
from handofftax.core.policy import Assignment
from handofftax.routes.steps.calibrate.adaptive.pricing import CandidateRun, RunPricer
from handofftax.routes.steps.calibrate.adaptive.uncertainty import ChoiceUncertainty, allocate
from handofftax.routes.steps.calibrate.schedule import CalibrationState
from handofftax.routes.steps.estimate import posterior
from handofftax.routes.steps.estimate.posterior.cells import repeat_weights
from handofftax.study.observations import UNSCORED, Observations

SMALL_REGRET = 0.003
"""Measuring stops once choosing now is expected to lose less than this share of jobs, or of steps."""

_DEAR_USD, _MOST_EASING = 60.0, 5.0
"""Past this spend, that bar rises in proportion to the spend, up to so many times."""
_DEAR_GROWTH = 1.35
"""Past that spend rounds also grow more slowly, so that the last does not buy far more than was needed."""
_SMALL_SHARE = 0.05
_LEAST_GROWTH, _MOST_GROWTH = 1.5, 2.2
_MOST_GROWTH_IN_RUNS = 10
_HEADROOM = 0.99
_LAST_SHARE = 0.05
_LEAST_STEPS = 300
_MOST_ROUNDS = 40
_VAGUE = 0.2
"""A choice is not settled while its own forecast is unsure by more than this each way."""
_ALWAYS = 0.99
_WORN_OUT = 0.25
"""A finite task is used up once its calls, being repeats, tell this share of what new ones would."""
_RIVALS = 8
_FINALISTS_SHARE = 0.45
_LONGEST_SHARE = 0.55
"""The part of the finalists' share that goes to the one that hands off last, while it may still win."""
_IN_THE_RUNNING = 0.03
_OUTSIDER_SHARE, _OUTSIDER_RUNS = 0.15, 12
"""Once it is not, it is still run so many times, within this share of the spend."""
_APART = 1.5
_LEAST_BY_A_RULE = 0.25
_BRANCHING_SHARE = 0.2
"""A chain branches from one agent's run if that spares it this share of its steps. It has to wait for it."""
_USUAL_STEPS = 150
"""Only the finalists run further than this."""
_SHARPENING_SHARE = 0.6
_PATIENCE = 3
"""A verdict that changes no choice is pursued for at most this many times the spend so far."""
_SHARPENING_AIM = 0.9
"""The share of the requested width to aim for, since the final fit has draws of its own."""
_LEAST_SHARPENING = 0.2
_PILOT_STEPS = 600
_PILOT_SHARE = 0.15
_PILOT_CHUNKS = (2, 4, 8, 16)
_MOST_PILOTS = 3


def next_round(observations: Observations, state: CalibrationState) -> list[Assignment]:
    pricer = RunPricer(observations, state)
    budget = pricer.spent + pricer.left
    if state.round >= _MOST_ROUNDS or (state.round and pricer.left < _LAST_SHARE * budget):
        return []
    rng = np.random.default_rng([state.seed % 2**64, state.round])
    if runs := list(pilot(observations, pricer).elements()):
        # Each on an episode of its own, to see the more of the job, and mixed, in case it is cut short.
        order = enumerate(rng.permutation(len(runs)).tolist(), state.next_episode)
        return [pricer.assignment(runs[place], episode) for episode, place in order]
    bought = _informed(observations, pricer, rng)
    return _paired(bought, pricer)


def _paired(bought: Counter[CandidateRun], pricer: RunPricer) -> list[Assignment]:
    """Assign episodes to the runs.

    Every design takes the round's episodes from the first on, until it has spent its share. Runs of one
    design to different depths would be one run, so those take different episodes.
    """
    placed: list[Assignment] = []
    taken: dict[object, int] = {}
    trunks, left = set(), pricer.left
    for run in sorted(bought, key=lambda run: (run.hands_off, -run.depth, -run.chunk, run)):
        design, share = pricer.assignment(run, 0).policy, bought[run] * pricer.cost(run)
        episode = taken.get(design, pricer.state.next_episode)
        for count in range(_MOST_GROWTH_IN_RUNS * bought[run]):
            cost = pricer.cost(run, episode)
            branched = (episode, run.depth) in trunks and run.chunk >= _BRANCHING_SHARE * run.depth
            if branched:
                cost -= pricer.cost(CandidateRun(run.chunk, run.chunk), episode)
            if count and cost > 2 * share:
                break
            if cost <= left:
                placed.append(structs.replace(pricer.assignment(run, episode), branched=branched))
                share, left = share - cost, left - cost
                trunks.update([] if run.hands_off else [(episode, run.depth)])
            episode = taken[design] = episode + 1
    return sorted(placed, key=lambda each: each.episode)


def _informed(
    observations: Observations, pricer: RunPricer, rng: np.random.Generator
) -> Counter[CandidateRun]:
    state, scored = pricer.state, observations.steps.where(observations.steps.failed != UNSCORED)
    if len(scored) == 0 or repeat_weights(scored).mean() < _WORN_OUT:
        return Counter()
    profile = posterior.estimate(observations, seed=int(rng.integers(2**32)), effort=posterior.QUICK)
    uncertainty = ChoiceUncertainty.of(profile, pricer)
    if uncertainty is None or profile.whole_runs is None:
        return Counter()
    # Rounds grow by one ratio, chosen so that the last of them ends at the budget.
    growth = 1 + _HEADROOM * pricer.left / pricer.spent
    tokens = pricer.spent * (growth ** (1 / math.ceil(math.log(growth, _MOST_GROWTH))) - 1)
    wanted = 0.0 if scored.failed.mean() >= _ALWAYS else _still_wanted(uncertainty, pricer)
    if len(scored) >= _LEAST_STEPS and not wanted:
        last = _sharpen(uncertainty, pricer, tokens) + _unproven(uncertainty, pricer, profile.whole_runs)
        if observations.compares_cuts and not uncertainty.hopeless:
            last |= _for_the_bound(uncertainty, pricer, profile.whole_runs, min(pricer.spent, pricer.left))
        if last or state.within is None:
            return last
        # The width asked for is promised of the plan's own draws.
        final = ChoiceUncertainty.of(posterior.estimate(observations, seed=state.seed), pricer)
        return _sharpen(final or uncertainty, pricer, tokens, aim=1.0)
    if len(scored) >= _LEAST_STEPS and state.within is None:
        tokens = min(tokens, pricer.spent * max(wanted, _LEAST_GROWTH - 1))
        if state.tariff and pricer.spent > _DEAR_USD:
            tokens = min(tokens, pricer.spent * (_DEAR_GROWTH - 1))
    bought = _sharpen(uncertainty, pricer, _SHARPENING_SHARE * tokens)
    rest = tokens - sum(count * pricer.cost(run) for run, count in bought.items())
    bought += _finalists(uncertainty, pricer, profile.whole_runs, rest, rng)
    bought |= _for_the_bound(uncertainty, pricer, profile.whole_runs, rest / 2)
    committed = sum(count * pricer.cost(run) for run, count in bought.items())
    runs = _candidates(uncertainty, pricer, tokens / 2)
    tokens = min(max(tokens, pricer.cost(runs[0])), pricer.left)
    return bought + _by_either_rule(
        allocate(profile, uncertainty, runs, pricer, tokens - committed), uncertainty, pricer, rng
    )


def _by_either_rule(
    bought: Counter[CandidateRun], uncertainty: ChoiceUncertainty, pricer: RunPricer, rng: np.random.Generator
) -> Counter[CandidateRun]:
    """Share chains between thresholds and numbers of steps, by each rule's chance of being the better."""
    by_threshold = uncertainty.by_threshold[uncertainty.is_chain]
    if not by_threshold.any():
        return bought
    chance = by_threshold[uncertainty.worth[:, uncertainty.is_chain].argmax(axis=1)].mean()
    share = 1.0 if by_threshold.all() else np.clip(chance, _LEAST_BY_A_RULE, 1 - _LEAST_BY_A_RULE)
    shared = Counter(bought)
    for run, count in bought.items():
        if run.hands_off:
            moved = int(count * share + rng.random())
            shared.update({run: -moved, pricer.by_threshold(run): moved})
    return +shared


def _still_wanted(uncertainty: ChoiceUncertainty, pricer: RunPricer) -> float:
    """Return the further spending that is wanted, as a multiple of that so far.

    It is 0 once little is left to gain, and the verdict is in or far off.
    """
    state, small = pricer.state, SMALL_REGRET * (3 if uncertainty.hopeless else 1)
    if state.objective == "step-accuracy":
        # Where one step in a hundred fails, the usual bar would be a third of all failures.
        small = float(
            np.clip(_SMALL_SHARE * (1 - uncertainty.worth[:, uncertainty.choice].mean()), small / 4, small)
        )
    if state.tariff and uncertainty.open_gain is None:
        # With the verdict in, the last fractions of a point are not worth hundreds of dollars.
        small *= float(np.clip(pricer.spent / _DEAR_USD, 1, _MOST_EASING))
    for_choice = uncertainty.expected_regret / small - 1
    for_forecast = (float(uncertainty.half_widths[uncertainty.choice]) / _VAGUE) ** 2 - 1
    # Which of two designs that both fail is the better is not worth a verdict.
    gain = None if uncertainty.hopeless else uncertainty.open_gain
    needed = None if gain is None else tokens_to_settle(gain, state.tokens_spent)
    in_reach = needed is not None and needed <= min(state.tokens_left, _PATIENCE * state.tokens_spent)
    return max(for_choice, for_forecast, needed / state.tokens_spent if needed and in_reach else 0.0)


def _run_of(
    uncertainty: ChoiceUncertainty, pricer: RunPricer, option: int, most: float = math.inf
) -> CandidateRun | None:
    """Return the option as it would be deployed, to the end of the job or as far as `most` pays for."""
    chunk, note = uncertainty.options[option]
    run = pricer.single(most) if note is None else pricer.chain(chunk, note, most)
    return run and replace(run, threshold=uncertainty.thresholds[option] or 0)


def _for_the_bound(
    uncertainty: ChoiceUncertainty, pricer: RunPricer, seen: WholeRuns, most: float
) -> Counter[CandidateRun]:
    """Return the whole runs that a bound on regret still needs, if `most` pays for all of them."""
    missing = missing_runs(seen, uncertainty.families, uncertainty.worth.mean(axis=0), uncertainty.choice)
    wanted: Counter[CandidateRun] = Counter()
    for option, count in missing.items():
        if (run := _run_of(uncertainty, pricer, option)) is not None and run.depth == pricer.longest_run:
            wanted[run] = count
    return wanted if sum(count * pricer.cost(run) for run, count in wanted.items()) <= most else Counter()


def _finalists(
    uncertainty: ChoiceUncertainty,
    pricer: RunPricer,
    seen: WholeRuns,
    tokens: float,
    rng: np.random.Generator,
) -> Counter[CandidateRun]:
    """Return whole runs of the option that hands off last or never, of the best chain, and of a rival.

    The rest of a round trusts the model to carry what one design shows over to another. These runs do not.
    """
    chunks, chances = np.array([chunk for chunk, _ in uncertainty.options]), uncertainty.chances()
    best, latest = uncertainty.headlines()[-1], int(chunks.argmax())
    bought: Counter[CandidateRun] = Counter()
    share, left = _FINALISTS_SHARE * tokens, tokens
    if (longest := _run_of(uncertainty, pricer, latest)) is not None:
        cost, like_it = pricer.cost(longest), chunks > chunks[latest] / _APART
        if uncertainty.open_gain is not None or chances[like_it].sum() >= _IN_THE_RUNNING:
            count = max(int(_LONGEST_SHARE * share / cost), cost <= _LONGEST_SHARE * tokens)
        else:
            done = np.count_nonzero(seen.agents < _APART * pricer.longest_run / longest.chunk)
            due = min(int(_OUTSIDER_SHARE * (pricer.spent + tokens) / cost), _OUTSIDER_RUNS)
            count = max(min(due - int(done), int(_LONGEST_SHARE * tokens / cost)), 0)
        bought[longest], left = count, left - count * cost
        share = max(share - count * cost, (1 - _LONGEST_SHARE) * share)

    # A rival is drawn by its chance of being the best. Where none has any, it is the one halfway.
    apart = (np.abs(np.log(chunks[:, None] / chunks[[best, latest]])) >= np.log(_APART)).all(axis=1)
    halfway = np.abs(np.log(chunks**2 / chunks[best] / chunks[latest]))
    # Where steps are uneven, a chain whose cuts fall by the other rule is a rival at any length.
    apart |= (uncertainty.by_threshold != uncertainty.by_threshold[best]) & uncertainty.is_chain
    odds = apart * (chances + _IN_THE_RUNNING * (halfway == halfway.min()))
    rivals = [int(rng.choice(len(odds), p=odds / odds.sum()))] if odds.any() else []
    for option, part in zip([best, *rivals], (0.6, 0.4) if rivals else (1.0,), strict=True):
        if (run := _run_of(uncertainty, pricer, option)) is not None and pricer.cost(run) <= left / 2:
            bought[run] += (count := max(int(part * share / pricer.cost(run)), option == best))
            left -= count * pricer.cost(run)
    return +bought


def _unproven(uncertainty: ChoiceUncertainty, pricer: RunPricer, seen: WholeRuns) -> Counter[CandidateRun]:
    """Return the whole runs that a verdict needs. One agent's run also finds the window."""
    wanted: Counter[CandidateRun] = Counter()
    # Where every run fails, or none does, the answer is one agent, so that has to be seen.
    singles = 1 if seen.failures.any() else LEAST_PAIRS
    for option in uncertainty.headlines():
        if (run := _run_of(uncertainty, pricer, option)) is not None and run.depth == pricer.longest_run:
            done = np.sum(chains_like(seen, bool(run.threshold)) if run.hands_off else seen.agents == 1)
            matters = run.hands_off or option == uncertainty.choice or uncertainty.hopeless or singles > 1
            worth = _PATIENCE if matters else _OUTSIDER_SHARE
            count = int((LEAST_CHAINS if run.hands_off else singles) - done)
            wanted[run] = count * (count * pricer.cost(run) <= min(worth * pricer.spent, pricer.left))
    return +wanted


def _candidates(uncertainty: ChoiceUncertainty, pricer: RunPricer, most: float) -> list[CandidateRun]:
    """Return runs for a ladder of chunk sizes and the likeliest options, cheapest first."""
    chances = uncertainty.chances()
    likely = [uncertainty.options[n] for n in np.argsort(-chances, kind="stable")[:_RIVALS] if chances[n]]
    notes = {note for _, note in uncertainty.options if note is not None}
    ladder = pricer.ladder(1.6)
    wanted = {*likely, *((chunk, note) for chunk in ladder for note in notes)}
    chains = {pricer.chain(chunk, note, most, _USUAL_STEPS) for chunk, note in wanted if note is not None}
    singles = {
        pricer.single(most, steps)
        for steps in (*ladder[len(ladder) // 2 :], pricer.longest_run * 3 // 4, None)
    }
    return sorted(filter(None, chains | singles), key=lambda run: (pricer.cost(run), run))


def _sharpen(
    uncertainty: ChoiceUncertainty, pricer: RunPricer, most: float, aim: float = _SHARPENING_AIM
) -> Counter[CandidateRun]:
    """Buy runs of each headline design for `--within`, by how far its variance is above the one wanted."""
    if (within := pricer.state.within) is None:
        return Counter()
    excess = {
        option: ratio**2 - 1
        for option in uncertainty.headlines()
        if (ratio := float(uncertainty.half_widths[option]) / (aim * within)) > 1
    }
    total = sum(excess.values())
    tokens = min(most, pricer.spent * max(total, _LEAST_SHARPENING))
    bought: Counter[CandidateRun] = Counter()
    for option, over in excess.items():
        run = _run_of(uncertainty, pricer, option, most)
        if run and (cost := pricer.cost(run)) <= most:
            bought[run] += max(int(tokens * over / total / cost), 1)
    return bought


def pilot(observations: Observations, pricer: RunPricer) -> Counter[CandidateRun]:
    """Return chains for each note length not yet tried, or plain runs if no chain can be run.

    It is empty once the pilot is done.
    """
    state, steps = pricer.state, observations.steps
    graded = (steps.failed != UNSCORED).any()
    tried = {*observations.notes.note_tokens.tolist(), *steps.note_tokens[steps.generation > 0].tolist()}
    untried = [allowance for allowance in state.note_tokens if allowance not in tried]
    # Episodes may end before any handoff is due, and then no pilot will ever try one.
    if graded and not tried and state.round >= _MOST_PILOTS:
        return Counter()
    # A small budget gives the pilot a larger share, or it would see nothing.
    tokens = max(_PILOT_SHARE * pricer.left, min(0.5 * pricer.left, 10 * pricer.cost(CandidateRun(4, 4))))
    bought: Counter[CandidateRun] = Counter()
    for allowance in untried:
        chains = _pilot_chains(pricer, allowance, tokens / len(untried), pricer.left / len(untried))
        for chain in chains:
            part = 1 / len(untried) / len(chains)
            count = min(part * _PILOT_STEPS / pricer.steps(chain), part * tokens // pricer.cost(chain))
            bought[chain] = max(1, round(count))
    if not bought and not graded and pricer.cost(single := pricer.single(tokens)) <= pricer.left:
        bought[single] = max(1, int(min(_PILOT_STEPS / pricer.steps(single), tokens / pricer.cost(single))))
    return bought


def _pilot_chains(pricer: RunPricer, allowance: int, tokens: float, most: float) -> list[CandidateRun]:
    """Return the chains that `tokens` pays for together, or else the smallest if `most` covers it."""
    named = sorted(set(pricer.state.chunks or ()))
    longest = min(pricer.longest_chunk(allowance), -(-pricer.longest_run // 2))
    chunks = named[: len(_PILOT_CHUNKS)] or sorted({min(chunk, longest) for chunk in _PILOT_CHUNKS})
    chains = [
        chain
        for chunk in chunks
        if (chain := pricer.chain(chunk, allowance, tokens / len(chunks), _USUAL_STEPS))
    ]
    smallest = pricer.chain(min(named or [1]), allowance, most, _USUAL_STEPS)
    return chains or ([smallest] if smallest else [])
