"""Replay: what a handoff, or a longer context, changes in the actions of recorded runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.routes.transcripts.replay.cuts import Replayer
from handofftax.routes.transcripts.replay.design import FEWEST_RUNS, CutRequests, ReplayDesign
from handofftax.routes.transcripts.replay.estimate import clear_losers, findings_of
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.replay.outlay import RemainingBudget, calls_of
from handofftax.study.session import Session

JOB = "replay"

_MARGIN = 1.5
"""Pieces are begun together only if the budget holds this many times their estimate."""
_SHARP = 0.3
"""Replaying stops once every interval that still matters is this narrow: in actions, or as a share."""
_MANY_FAILED_NOTES = 0.1
_NOISY = 0.7


async def run_replay(
    session: Session, design: ReplayDesign, warnings: Sequence[Caveat] = ()
) -> ReplayFindings:
    """Replay the runs in rounds.

    Each follows from the stored replies, so a resumed replay makes the same choices.
    """
    settings, ceiling = session.executor.settings, session.ceiling
    caps = settings.max_output_tokens, settings.thinking_tokens
    replayer = Replayer(design, session.model, *caps, session.advance)
    ways, spent_out, findings = list(design.ways), False, None

    async def replay_run(pieces: list[CutRequests]) -> None:
        nonlocal spent_out
        # In rising order, so that each cut finds the one before it in the server's cache.
        for piece in pieces:
            try:
                await replayer.run(piece, ways)
            except BudgetSpent:
                # The rest of the round is still tried, since the study may hold it.
                spent_out = True

    for place, pieces in enumerate(design.rounds, 1):
        session.setup.progress.stage(f"Replaying round {place} of at most {len(design.rounds)}")
        calls = await calls_of(design, pieces, ways)
        while pieces:
            # Were all begun at once, a budget could run out with every one of them half done.
            room = RemainingBudget.of(ceiling.budget, ceiling.spent, ceiling.prices)
            count = max(1, room.holds(calls, margin=_MARGIN))
            by_run = defaultdict(list)
            for piece in pieces[:count]:
                by_run[piece.number].append(piece)
            await session.for_each(by_run.values(), replay_run)
            pieces, calls = pieces[count:], calls[count:]
        session.study.commit()
        if cuts := replayer.cuts:
            losers = clear_losers(cuts, ways)
            findings = findings_of(cuts, design.ways, set(design.ways) - set(ways))
            ways = [way for way in ways if way not in losers]
        if spent_out or (findings and _is_sharp(findings)):
            break
    if findings is None:
        if spent_out:
            raise BudgetSpent(
                f"The budget of {session.ceiling.budget} ran out before one cut was replayed. A larger "
                "--budget carries on from here, and --dry-run says what it buys."
            )
        raise BadInput(
            "Every cut of these runs is beyond the model's window. Give --window, or a larger model."
        )
    caveats = (*warnings, *_caveats(findings, design, spent_out))
    return replace(findings, spent=session.ceiling.spent, warnings=caveats)


def _is_sharp(findings: ReplayFindings) -> bool:
    live = [effect.changed for effect in findings.handoffs if not effect.dropped]
    widths = ((each.high or 0) - (each.low or 0) for each in (*live, *(at.changed for at in findings.loads)))
    return bool(live) and all(round(width, 6) <= _SHARP for width in widths)


def _caveats(findings: ReplayFindings, design: ReplayDesign, spent_out: bool) -> Iterator[Caveat]:
    if spent_out:
        cuts = sum(map(len, design.cuts.values()))
        when = f"after {findings.cuts} of {cuts} cuts" if findings.cuts < cuts else "in the padded calls"
        yield Caveat("budget", f"The budget ran out {when}. A larger one carries on.")
    if findings.runs < FEWEST_RUNS:
        yield Caveat(
            "few_runs",
            f"It takes {FEWEST_RUNS} runs to tell any effect from none, and the replay had {findings.runs}.",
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
            "failed_notes",
            "Many notes were empty, cut off or held nothing from the history. Those cuts are left out of "
            "their figures.",
        )
    if unused := len(design.ways) - len(findings.handoffs):
        yield Caveat(
            "no_handoff",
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
