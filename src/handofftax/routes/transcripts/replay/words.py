"""What a replay found, in words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from handofftax.core.blocks import GAP, Aside, Block, Paragraph, ResultTable
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.policy import Policy
from handofftax.reporting.numbers import amount, counted, percent, points, spending
from handofftax.reporting.words.policy import prompt_names
from handofftax.routes.transcripts.replay.findings import ReplayFindings


def _prompt_names(found: ReplayFindings) -> dict[str, str]:
    return prompt_names(replace(each.policy, chunk=1) for each in found.handoffs)


def way_name(way: Policy, found: ReplayFindings) -> str:
    """Return the words for how a policy hands off, leaving out when it does."""
    name = {"mask": "masking", "reset": "no note"}.get(way.handoff)
    if name is None:
        asked = _prompt_names(found).get(way.note_prompt or "")
        name = f"{way.note_tokens:,}-token note" + (f" by {way.note_model}" if way.note_model else "")
        name += f" ({asked})" if asked else ""
    return f"{name}, {counted(way.keep_recent, 'message')} kept" if way.keep_recent else name


def actions(count: Estimate) -> str:
    return f"{count.value:z.2f} ({count.low:z.2f} to {count.high:z.2f})"


def blocks(found: ReplayFindings, chosen: Policy | None = None) -> Iterator[Block]:
    """Describe a replay's findings. `chosen` is the policy whose way is marked."""
    chosen = chosen and replace(chosen, compact_at_tokens=None)
    if found.handoffs:
        yield Paragraph(f"What one handoff changes, of the {counted(found.lookahead, 'action')} after it:")
        rows = [
            [
                way_name(each.policy, found) + (" (dropped early)" if each.dropped else ""),
                actions(each.changed),
                actions(each.behind) if each.behind else "",
                f"{each.reread.value:z.2f}",
                amount(each.tokens_shed),
            ]
            for each in found.handoffs
        ]
        ways = [each.policy for each in found.handoffs]
        headers = [
            "Way of compacting",
            "Actions changed",
            "More than the best",
            "Fetch again",
            "Tokens freed",
        ]
        yield from (ResultTable(headers, rows, ways.index(chosen) if chosen in ways else None), GAP)
    for prompt, name in _prompt_names(found).items():
        if prompt not in NOTE_PROMPTS.values():
            yield Aside(f"{name.capitalize()}: {prompt}")
    for load in found.loads:
        yield Paragraph(
            f"Padded from {amount(load.unpadded_load)} tokens to {amount(load.load)}, the share of actions "
            f"that differ moved by {points(load.changed)}."
        )
    yield Aside(
        f"From {counted(found.cuts, 'cut')} in {counted(found.runs, 'run')}. With the full history "
        f"{percent(found.noise)} of actions differ from the recording, and these figures are net of that. "
        "'Fetch again' counts the changed actions that look something up a second time. "
        f"A loss that appears more than {counted(found.lookahead, 'action')} after a cut is not seen. "
        f"A changed action need not be a worse one. Spent: {spending(found.spent)}."
    )


@dataclass(frozen=True)
class ReplayAnalysis(Displayable):
    """The findings that `measure` returns for a replay."""

    replay: ReplayFindings

    def to_dict(self) -> dict[str, Any]:
        return {"basis": "replay", "replay": self.replay.to_dict()}

    def blocks(self) -> Iterator[Block]:
        return blocks(self.replay)
