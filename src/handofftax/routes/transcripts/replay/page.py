"""What a replay found, and a few actions that a handoff changed."""

from collections.abc import Iterator
from dataclasses import replace

from handofftax.core.policy import Policy
from handofftax.reporting.page.parts import Example, Section, clipped
from handofftax.routes.transcripts.replay import words
from handofftax.routes.transcripts.replay.findings import ChangedAction, ReplayFindings


def replay_sections(found: ReplayFindings, chosen: Policy | None, examples: int) -> Iterator[Section]:
    section = Section.of("replay", "What a handoff changes", words.blocks(found, chosen))
    if found.handoffs:
        way, changed = words.way_name(found.handoffs[0].policy, found), found.handoffs[0].changed
        finding = f"The least harmful way is {way}, at {words.actions(changed)}."
        section = replace(section, finding=finding)
    yield section
    if shown := found.examples[:examples]:
        yield Section(
            name="changed",
            title="Changed actions",
            finding="With its full history, the model took the recorded action at each of these steps.",
            explanation=["If the new action looks as good to you, the figures above overstate the harm."],
            blocks=[_example(each, found, unfolded=not place) for place, each in enumerate(shown)],
        )


def _example(changed: ChangedAction, found: ReplayFindings, *, unfolded: bool) -> Example:
    texts = {"Recorded": changed.recorded, "After the handoff": changed.action, "The note": changed.note}
    quoted = [(name, clipped(text)) for name, text in texts.items() if text]
    return Example(f"After {words.way_name(changed.policy, found)}", "", quoted, unfolded)
