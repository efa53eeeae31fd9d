"""What a reader of a tuned plan should be warned of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from handofftax.core.caveats import Caveat
from handofftax.core.policy import Policy
from handofftax.inference.estimate.outcomes.runs import AgentRun, results_of
from handofftax.jobs.tune.results import TunedOption

_TOO_WEAK = 0.05
_FEW_CASES = 20


def caveats(
    runs: Sequence[AgentRun],
    options: Sequence[TunedOption],
    choice: TunedOption,
    prone: set[Policy],
    wanted: int,
) -> Iterator[Caveat]:
    """`options` begins with one agent, and `wanted` counts the candidates."""
    results = results_of(runs)
    if any(result.outcome.simulated for result in results):
        yield Caveat(
            "simulated", "The agent says that it is simulated. These figures describe no real model."
        )
    if not any(result.outcome.success for result in results) or choice.success.value < _TOO_WEAK:
        yield Caveat(
            "too_weak", "The agent almost never succeeds under any policy, so none can be told from another."
        )
    if wanted == 1:
        yield Caveat("too_short", "Runs are too short for a handoff to have room, so no threshold was tried.")
    elif not any(option.reached for option in options):
        yield Caveat("never_reached", "No run handed off, so nothing was learnt about handoffs.")
    if not options[0].episodes:
        yield Caveat(
            "extrapolated", "One agent was never run. Its figures are extrapolated, and give no verdict."
        )
    if faults := [run for run in runs if run.fault and not run.void]:
        yield Caveat(
            "faults",
            f"{len(faults):,} of {len(faults) + len(results):,} runs gave no outcome, and count as neither "
            f"success nor failure. The last time, {faults[-1].fault}.",
        )
    for option in options:
        if option.policy in prone:
            when = option.policy.compact_at_tokens or option.policy.chunk
            yield Caveat(
                "fault_prone",
                f"{f'The policy that hands off at {when:,}' if when else 'One agent'} gave no outcome in "
                f"{option.faults} of {option.faults + option.episodes} runs, far more than the rest, "
                "so it is not advised. If prompts overflowed the window, report that as a failure.",
            )
    if failed := sum(result.outcome.failed_notes for result in results):
        made = sum(result.outcome.handoffs for result in results)
        if failed > made / 10:
            yield Caveat(
                "failed_notes", f"{failed:,} notes failed and {made:,} were used, so handoffs came late."
            )
    if (cases := len({result.case for result in results})) < _FEW_CASES and len(results) > 4 * cases:
        yield Caveat(
            "few_cases", f"The runs repeat only {cases} cases. More cases would tell more than more runs."
        )
