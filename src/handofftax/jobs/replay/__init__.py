"""Replay: what a handoff, or a longer context, changes in the actions of recorded runs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from handofftax.core.calls import WindowReached
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.inference.estimate.replays import ReplayedCut, clear_losers, findings_of
from handofftax.inference.replayed import ReplayFindings
from handofftax.jobs.replay.cuts import CutReplay
from handofftax.jobs.replay.design import ReplayDesign
from handofftax.jobs.session import Session

JOB = "replay"

_RUNS_PER_ROUND = 8
_SHARP = 0.3
"""Actions. Replaying stops once every interval that still matters is this narrow."""
_MANY_FAILED_NOTES = 0.1
_NOISY = 0.7
_FEW_RUNS = 6


async def run_replay(
    session: Session, design: ReplayDesign, warnings: Sequence[Caveat] = ()
) -> ReplayFindings:
    """In rounds of runs. Each follows from the stored replies, so a resumed replay makes the same choices."""
    settings, numbers = session.executor.settings, list(design.cuts)
    done: dict[tuple[int, int], ReplayedCut] = {}
    ways, spent_out = list(design.ways), False

    async def replay_run(number: int) -> None:
        nonlocal spent_out
        # In rising order, so that each cut finds the one before it in the server's cache.
        for cut in design.cuts[number] if not spent_out else ():
            caps = settings.max_output_tokens, settings.thinking_tokens
            try:
                done[number, cut] = await CutReplay(
                    design, number, cut, session.model, *caps, session.advance
                ).run(ways)
            except WindowReached:
                return
            except BudgetSpent:
                spent_out = True
                return

    findings = None
    for first in range(0, len(numbers), _RUNS_PER_ROUND):
        session.setup.progress.stage(
            f"Replaying runs {first + 1} to {min(first + _RUNS_PER_ROUND, len(numbers))}"
        )
        await session.for_each(numbers[first : first + _RUNS_PER_ROUND], replay_run)
        session.study.commit()
        if cuts := [done[key] for key in sorted(done)]:
            losers = clear_losers(cuts, ways)
            findings = findings_of(cuts, design.ways, set(design.ways) - set(ways))
            ways = [way for way in ways if way not in losers]
        if spent_out or (findings and _is_sharp(findings)):
            break
    if findings is None:
        if spent_out:
            raise BudgetSpent(
                f"The budget of {session.ceiling.budget} ran out before one cut was replayed. A larger "
                "--budget carries on from here, and --dry-run says what a cut costs."
            )
        raise BadInput(
            "Every cut of these runs is beyond the model's window. Give --window, or a larger model."
        )
    caveats = (*warnings, *_caveats(findings, design, spent_out))
    return replace(findings, spent=session.ceiling.spent, warnings=caveats)


def _is_sharp(findings: ReplayFindings) -> bool:
    live = [effect.changed for effect in findings.handoffs if not effect.dropped]
    return bool(live) and all((each.high or 0) - (each.low or 0) <= _SHARP for each in live)


def _caveats(findings: ReplayFindings, design: ReplayDesign, spent_out: bool) -> Iterator[Caveat]:
    if spent_out:
        cuts = sum(map(len, design.cuts.values()))
        yield Caveat(
            "budget", f"The budget ran out after {findings.cuts} of {cuts} cuts. A larger one carries on."
        )
    if findings.runs < _FEW_RUNS:
        yield Caveat(
            "few_runs",
            f"Only {findings.runs} runs were replayed. It takes {_FEW_RUNS} to tell any effect from none.",
        )
    if findings.noise.value > _NOISY:
        yield Caveat(
            "noisy_replay",
            f"Even with the full history, {findings.noise.value:.0%} of actions differ from the recording, "
            "so a handoff has few left to change. Replay to the model that made these runs, with its system "
            "prompt (--system) and tools (--tools).",
        )
    if any(each.failed_notes > _MANY_FAILED_NOTES * each.cuts for each in findings.handoffs):
        yield Caveat(
            "failed_notes", "Many notes were empty or cut off. Those cuts are left out of their figures."
        )
    if unused := len(design.ways) - len(findings.handoffs):
        yield Caveat(
            "never_reached",
            f"{unused} of the ways never handed off: its notes all failed, or it had nothing to drop.",
        )
    last = [
        each.by_action[-1] / each.changed.value for each in findings.handoffs if (each.changed.low or 0) > 0
    ]
    if any(share * findings.lookahead > 0.5 for share in last):
        yield Caveat(
            "beyond_lookahead",
            f"Actions were still changing {findings.lookahead} steps after a cut, so the whole loss is "
            "larger. A longer --lookahead sees more of it.",
        )
