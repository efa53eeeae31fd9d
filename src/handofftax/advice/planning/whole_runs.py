"""Whether the runs that went to the end bear a verdict out. They are compared directly, with no model."""

from collections.abc import Sequence

import numpy as np

from handofftax.advice.goal import Goal
from handofftax.advice.planning.designs import Designs
from handofftax.advice.profile import Flags, Floats, Profile, WholeRuns
from handofftax.advice.results import Verdict
from handofftax.core.caveats import Caveat

LEAST_CHAINS = 2
"""Whole runs, before a chain may be called ahead."""
LEAST_PAIRS = 4

_FLAWLESS_RUNS = 15
_NEAR = 2.0
"""Chains with up to this many times more agents, or fewer, speak for the one in question."""
_APART = 1.5
"""Chains are rivals if the agents of one take this many times the steps of the other's."""
_FEW_AGENTS = 2.5
"""One agent is set against chains of about so many or more. Those with fewer hardly differ from it."""
_AGAINST = {"chain": 0.0, "single": 1.0}
"""Standard errors. `single` claims only that a chain gains little, so it takes more to contradict it."""
_ONE_OR_TWO_HANDOFFS, _SHOWN = 1.5, 1.645


def of_this_job(profile: Profile, goal: Goal) -> WholeRuns | None:
    """Return the profile's whole runs, unless the goal asks about another depth than theirs."""
    runs = profile.whole_runs
    return runs if runs is not None and runs.depth == goal.depth else None


def chains_like(runs: WholeRuns, by_threshold: bool) -> Flags:
    """Return the runs that handed off by the same kind of rule: a threshold, or a number of steps.

    Where steps are uneven the two cut in different places, so a run of one kind does not speak for the other.
    """
    handed_off = runs.agents > 1
    return handed_off if runs.by_threshold is None else handed_off & (runs.by_threshold == by_threshold)


def objection(profile: Profile, goal: Goal, verdict: Verdict, chain: Designs) -> Caveat | None:
    """Return why the fit's verdict on this chain cannot be given, or None if it can."""
    if (runs := of_this_job(profile, goal)) is None or verdict == "undecided":
        return None
    ahead = "a chain" if verdict == "chain" else "one agent"
    # To call one agent enough is a claim about chains of both kinds.
    chains = chains_like(runs, bool(chain.by_threshold[0])) if verdict == "chain" else runs.agents > 1
    if chains.sum() < LEAST_CHAINS if verdict == "chain" else chains.all():
        return Caveat(
            "not_run_whole",
            f"The fit puts {ahead} ahead, but the budget hardly let one run to the end of the job, where "
            "it may do worse. So there is no verdict yet.",
        )
    if goal.objective == "cost-per-success":
        return None
    by_success = profile.before_errors is not None and not goal.counts_steps
    if verdict == "single" and (profile.before_errors or profile).late_losses.max() > 0.5:
        # How such a loss grows with the handoffs is a guess, so many of them say little of one.
        losses = -_paired_gains(runs, chains, _ONE_OR_TWO_HANDOFFS, by_success=by_success)
        if len(losses) < LEAST_PAIRS or losses.mean() <= _SHOWN * _error(losses):
            return Caveat(
                "not_run_whole",
                "The fit puts one agent ahead, but mostly on what many handoffs lose. Too few runs with one "
                "or two have gone to the end to show that those are worse. So there is no verdict yet.",
            )
    agents = np.maximum(runs.steps / chain.chunks[0], 1 if verdict == "chain" else _FEW_AGENTS)
    gains = _paired_gains(runs, chains, agents, by_success=by_success)
    if len(gains) < (LEAST_CHAINS if verdict == "chain" else LEAST_PAIRS):
        return None
    if (gains.mean() if verdict == "chain" else -gains.mean()) >= -_AGAINST[verdict] * _error(gains):
        return None
    return Caveat(
        "runs_disagree",
        f"The fit puts {ahead} ahead, but it did worse on the {len(gains)} episodes that both ran to the "
        "end. So there is no verdict yet.",
    )


def missing_runs(runs: WholeRuns, families: Sequence[Designs], worth: Floats, choice: int) -> dict[int, int]:
    """Return the whole runs that are still needed, by design, before the choice's regret can be bounded.

    The choice, its nearest rival and one agent must all have run to the end. `families` hold the designs
    that fit the window, which `worth` and `choice` count end to end. The rival is the best chain whose agents
    are clearly longer or shorter than those of the choice, or which cuts by the other kind of rule.
    """
    size = np.log(np.concatenate([designs.longest_agent for designs in families]))
    is_chain, by_threshold = np.isfinite(size), np.concatenate([each.by_threshold for each in families])

    def distance(design: int) -> Floats:
        apart = np.abs(np.log(runs.steps / runs.agents) - size[design])
        return np.where(chains_like(runs, by_threshold[design]), apart, np.inf)

    # A chain that hands off only near the end is no rival to one agent.
    size = np.where(is_chain, size, np.log(np.median(runs.steps)) if len(runs.steps) else np.inf)
    from_choice = distance(choice) if is_chain[choice] else np.inf
    needed = {int(each): 1 - np.sum(runs.agents == 1) for each in np.flatnonzero(~is_chain)}
    if is_chain[choice]:
        needed[choice] = LEAST_CHAINS - np.sum(from_choice <= np.log(_APART))
    chains = np.flatnonzero(is_chain)
    differs = np.abs(size[chains] - size[choice]) >= np.log(_APART)
    differs |= is_chain[choice] & (by_threshold[chains] != by_threshold[choice])
    if len(rivals := chains[differs]):
        rival = int(rivals[worth[rivals].argmax()])
        needed[rival] = LEAST_CHAINS - np.sum(distance(rival) <= np.minimum(from_choice, np.log(_NEAR)))
    return {design: int(count) for design, count in needed.items() if count > 0}


def _error(gains: Floats) -> float:
    return float(gains.std(ddof=1) / np.sqrt(len(gains)))


def _paired_gains(runs: WholeRuns, chains: Flags, agents: Floats | float, *, by_success: bool) -> Floats:
    """Return the failures that chains saved, in each episode that ran both ways.

    Each step's own difficulty cancels.

    Where errors breed errors, only a run's first counts.
    """
    episode, failures = runs.episode.astype(int), np.minimum(runs.failures, 1 if by_success else np.inf)
    near = chains & (np.abs(np.log(runs.agents / agents)) <= np.log(_NEAR))
    counts, sums = (
        [np.bincount(episode, each * side) for side in (runs.agents == 1, near)] for each in (1, failures)
    )
    both = (counts[0] > 0) & (counts[1] > 0)
    return np.asarray(sums[0][both] / counts[0][both] - sums[1][both] / counts[1][both])


def tells_nothing(profile: Profile, goal: Goal) -> bool:
    """Return whether one agent never failed a whole run, so that no chain can be shown to beat it.

    If a chain has failed, the job is not trivially easy, and one agent needs more runs to rule out luck.
    """
    if (runs := of_this_job(profile, goal)) is None or runs.failures[runs.agents == 1].any():
        return False
    return int(np.sum(runs.agents == 1)) >= (_FLAWLESS_RUNS if runs.failures.any() else LEAST_PAIRS)
