"""The warnings that the runs of an agent call for."""

from collections.abc import Iterator, Sequence

from handofftax.core.caveats import Caveat
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.details import TunedOption
from handofftax.routes.agent.estimate.costs import AgentPrices
from handofftax.routes.agent.estimate.runs import AgentRun, results_by_slot, results_of
from handofftax.routes.agent.estimate.scores import shares_of

_TOO_WEAK = 0.05
_FEW_CASES = 20
_UNSEEN_POINTS = 300
"""The rule of three: what is never seen in n cases may still strike 3 in n."""


def fault_caveats(runs: Sequence[AgentRun], tariff: AgentPrices) -> Iterator[Caveat]:
    """Say how the runs that reported no outcome, or no cost, count in the result and in the spend."""
    if faults := [run for run in runs if run.fault]:
        failures = sum(result.crashed for result in results_by_slot(runs).values())
        repeated = f" Where that repeated it counts as a failure, of which there are {failures:,}."
        yield Caveat(
            "faults",
            f"{len(faults):,} of {len(runs):,} runs gave no outcome.{repeated if failures else ''} "
            "The spend counts each of those runs as the costliest one seen. It may have cost more, so a "
            "budget holds back up to ten times that. "
            f"The last time, {faults[-1].fault}.",
        )
    bills = [tariff.usd(run.slot.policy, run.outcome) for run in runs if run.outcome]
    if 0 < (unpriced := bills.count(None)) < len(bills):
        yield Caveat(
            "no_price",
            f"{unpriced:,} of {len(runs):,} runs reported no cost. The spend counts each as the costliest "
            "one seen, and it may have cost more.",
        )


def cache_caveats(runs: Sequence[AgentRun], tariff: AgentPrices) -> Sequence[Caveat]:
    used_cache = any(run.outcome and run.outcome.usage and run.outcome.usage.cached_tokens for run in runs)
    return tariff.prices.cache_caveats if tariff.prices and used_cache else ()


def policy_caveats(
    known: Assessment, options: Sequence[TunedOption], single: TunedOption, prone: set[Policy], wanted: int
) -> Iterator[Caveat]:
    """Yield the warnings about the policies that were tried. `wanted` counts the candidates."""
    compacting = [option for option in options if option.policy.hands_off]
    if wanted == 1:
        yield Caveat(
            "no_handoff", "Runs are too short for a handoff to have room, so no threshold was tried."
        )
    elif compacting and not any(option.reached for option in compacting):
        yield Caveat("no_handoff", "No run handed off, so nothing was learnt about handoffs.")
    if compacting and not single.episodes:
        yield Caveat(
            "extrapolated", "One agent was never run. Its figures are extrapolated, and give no verdict."
        )
    for option in options:
        if option.policy in prone:
            name, when = option.policy.name, option.policy.compact_at_tokens or option.policy.chunk
            which = f'"{name}"' if name else f"A policy that hands off at {when:,}" if when else "A policy"
            yield Caveat(
                "fault_prone",
                f"{'One agent' if option.policy == ONE_AGENT else which} gave no outcome in "
                f"{option.faults} runs, far more than the rest, "
                "so it is not advised. If prompts overflowed the window, report that as a failure.",
            )


def run_caveats(
    known: Assessment, runs: Sequence[AgentRun], choice: int, margin: float | None
) -> Iterator[Caveat]:
    results, scores = known.results, known.scores
    if any(result.outcome.simulated for result in results):
        yield Caveat(
            "simulated", "The agent says that it is simulated. These figures describe no real model."
        )
    weak = not scores and known.posterior.rate[:, choice].mean() < _TOO_WEAK
    if weak or not shares_of(results, scores).any():
        how = "never scores" if scores else "almost never succeeds"
        yield Caveat("too_weak", f"The agent {how} under any policy, so none can be told from another.")
    if scores and not (scores.is_usual or known.search.score_range):
        yield Caveat(
            "score_range",
            f"Scores are taken to lie from {scores.low:g} to {scores.high:g}, since these runs' did. If they "
            "can go further, the intervals are too narrow: give --score-range.",
        )
    if left := len(results_of(runs)) - len(known.reported):
        yield Caveat("left_out", f"Runs with no {'score' if scores else 'success'} are left out: {left:,}.")
    if overflowed := sum(result.outcome.overflow for result in results):
        as_what = "the lowest score" if scores else "failures"
        message = f"{overflowed:,} of {len(results):,} runs overflowed the window, and count as {as_what}."
        yield Caveat("window", message)
    if failed := sum(result.outcome.failed_notes for result in results):
        made = sum(result.outcome.handoffs for result in results)
        if failed > made / 10:
            yield Caveat(
                "failed_notes", f"{failed:,} notes failed and {made:,} were used, so handoffs came late."
            )
    cases = len({result.case for result in results})
    if margin and choice != known.baseline and cases * margin < _UNSEEN_POINTS:
        yield Caveat(
            "few_cases",
            f"The claim is shown for these {cases} cases. A loss that only other cases would provoke cannot "
            f"be seen: to rule out {margin:g} points of that takes {_UNSEEN_POINTS / margin:,.0f} cases.",
        )
    elif cases < _FEW_CASES and len(results) > 4 * cases:
        yield Caveat(
            "few_cases", f"The runs repeat only {cases} cases. More cases would tell more than more runs."
        )
