"""A few failed steps and a few notes, as the model wrote them."""

from collections.abc import Iterator

import numpy as np

from handofftax.reporting.numbers import counted
from handofftax.reporting.page.parts import Example, Section, clipped
from handofftax.reporting.words.checks import what_passes
from handofftax.study.observations import UNSCORED, Columns, Ints, Observations
from handofftax.study.store import Study


def example_sections(study: Study, config: str, observations: Observations, count: int) -> Iterator[Section]:
    steps, notes, check = observations.steps, observations.notes, observations.check
    failed = np.flatnonzero(steps.failed == 1)
    if len(failed) and count:
        picked = _spread(failed, steps.load, count)
        scored = int((steps.failed != UNSCORED).sum())
        yield Section(
            name="failures",
            title="Failed steps",
            finding=f"{len(failed):,} of {scored:,} graded steps failed.",
            explanation=[
                "These are spread from light loads to heavy ones. If a reply looks right to you, the grader "
                "may be at fault, and the curve with it.",
                *what_passes(check),
            ],
            blocks=[_step(study, config, steps, row, unfolded=row == picked[0]) for row in picked],
        )
    if len(notes) and count:
        broken = (notes.failed == 1) | (notes.capped == 1)
        bad = _spread(
            np.flatnonzero(broken), notes.output_tokens, min(1, count - 1) if not broken.all() else count
        )
        picked = [*_spread(np.flatnonzero(~broken), notes.output_tokens, count - len(bad)), *bad]
        written = f"{counted(len(notes), 'note')}, of {notes.output_tokens.mean():,.0f} tokens on average"
        yield Section(
            name="notes",
            title="Notes",
            finding=f"The model wrote {written}." + (f" {broken.sum():,} failed." if broken.any() else ""),
            explanation=[
                "A note is all that the next agent knows of the work so far, beside the instructions."
            ],
            blocks=[_note(study, config, notes, row, unfolded=row == picked[0]) for row in picked],
        )


def _spread(rows: Ints, by: Ints, count: int) -> list[int]:
    """Return the rows nearest to the middles of `count` equal parts of the range of `by`."""
    picked, left = [], rows
    parts = min(count, len(rows))
    for part in range(parts):
        middle = by[rows].min() + np.ptp(by[rows]) * (part + 0.5) / parts
        nearest = int(np.abs(by[left] - middle).argmin())
        picked.append(int(left[nearest]))
        left = np.delete(left, nearest)
    return sorted(picked, key=by.__getitem__)


def _step(study: Study, config: str, steps: Columns, row: int, *, unfolded: bool) -> Example:
    call, answer, expected = study.grades(config).call_at(int(steps.run[row]), "step", int(steps.step[row]))
    texts = [("Its answer was read as", answer), *([("Expected", expected)] if expected else [])]
    if call is not None:
        asked = next(message for message in reversed(study.prompt(call)) if message.role == "user")
        texts = [("Asked", asked.content), ("Replied", study.reply(call)), *texts]
    remarks = [f"load {steps.load[row]:,}"]
    if steps.generation[row]:
        remarks.append(f"after {counted(steps.generation[row], 'handoff')}")
    if steps.capped[row]:
        remarks.append("cut off")
    title = f"Episode {steps.episode[row]:,}, step {steps.step[row]:,}"
    return Example(title, ", ".join(remarks), [(name, clipped(text)) for name, text in texts], unfolded)


def _note(study: Study, config: str, notes: Columns, row: int, *, unfolded: bool) -> Example:
    _, note, _ = study.grades(config).call_at(int(notes.run[row]), "note", int(notes.step[row]))
    remark = f"{notes.output_tokens[row]:,} tokens of {notes.note_tokens[row]:,} allowed"
    if notes.capped[row]:
        remark += ", empty or cut off, and not used"
    elif notes.failed[row] == 1:
        remark += ", failed its check"
    title = f"Episode {notes.episode[row]:,}, after step {notes.step[row]:,}"
    return Example(title, remark, [("", clipped(note))], unfolded)
