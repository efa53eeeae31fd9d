"""From a record to a step."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.data.files import field_name
from handofftax.data.files.cells import is_total
from handofftax.tasks import choices, columns, from_bfcl
from handofftax.tasks.base import Step
from handofftax.tasks.grader import AnyOf, Grader
from handofftax.tasks.grading import as_text
from handofftax.tasks.grading.own import graded_by
from handofftax.tasks.targets import TargetCounts, TargetReading, is_blank

Row = dict[str, Any]
Placed = tuple[str, Row]
"""A record, after where it stands in its file."""

SETTINGS: dict[str, tuple[str, ...]] = {
    "target": (),
    "records": (),
    "fields": (),
    "lists": ("any", "whole", "set"),
    "options": ("label", "text", "from-0", "from-1", "none"),
    "decimal_mark": ("comma", "point"),
    "dates": ("day-first", "month-first"),
}
"""What `--set` may say of a file, each with the values that it takes, if they are few."""

_OWN = (from_bfcl.ACCEPTED, "id", "system", "state", "branch", "call", "result", "column_1", "")
_ASK_FOR_A_LETTER = "End with 'ANSWER: <letter>'."
_MOST_NAMED = 12
_WRITTEN_BY_RUN = (
    '"answer" holds the replies of a model from an earlier run, so it is not the target. If a person has '
    "corrected them, give --set target=answer."
)


@contextmanager
def at(where: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{where}: {error.message}", error.code) from None


def checked_settings(given: Mapping[str, object]) -> dict[str, str]:
    said = {
        name: ",".join(map(str, v)) if isinstance(v, list | tuple) else str(v) for name, v in given.items()
    }
    for name, value in said.items():
        if name not in SETTINGS:
            raise BadInput(f"A task file has no option {name!r}. It has: {', '.join(SETTINGS)}.")
        if SETTINGS[name] and value not in SETTINGS[name]:
            raise BadInput(f"--set {name} takes {' or '.join(SETTINGS[name])}, not {value!r}.")
    return said


class RecordLayout(NamedTuple):
    """The columns that a record's step is made from."""

    input: str
    target: str
    passages: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class RecordParts(NamedTuple):
    layout: RecordLayout
    system: str
    question: str
    choices: choices.Choices | None


@dataclass(frozen=True, kw_only=True)
class RecordReader:
    """Makes a step of each row."""

    grader: Grader
    system: str | None = None
    template: columns.Template | None = None
    stated: tuple[tuple[str, str], ...] = ()
    """What `--set` says."""
    empty: frozenset[str] = frozenset()
    """Columns that are named like a target but are not one: they are empty, or `run` wrote them."""
    own_instructions: bool = False
    """The records' chats differ in their system messages, so each keeps its own before its question."""
    reading: TargetReading = TargetReading()  # noqa: RUF009 - it is frozen

    def parts(self, row: Row, *, after_call: bool = False) -> RecordParts:
        """Return the parts of a row.

        A step `after_call` may have no input, since it answers the tool's result.
        """
        names = tuple(name for name in row if name not in self.empty) if self.empty else tuple(row)
        layout = _layout(names, self.template, self.stated)
        system = "" if is_blank(row.get("system")) else str(row["system"])
        text = self.template.fill(row) if self.template else row.get(layout.input)
        if isinstance(text, list) and (chat := columns.spoken(text)):
            system = system or chat[0]
            text = "\n\n".join(filter(None, chat)) if self.own_instructions else chat[1]
        if is_blank(text) and "instruction" in layout.passages:
            text = row["instruction"]
        if after_call and not text:
            return RecordParts(layout, system, "", None)
        if text is None or not str(text).strip():
            found = f" It has: {', '.join(row)}. Say which to ask with --prompt '{{COLUMN}}'."
            found += " Results and traces are for `handofftax fit`."
            raise BadInput(
                f'"{layout.input}" is missing or empty.{found if row and layout.input not in row else ""}'
            )
        if isinstance(text, dict | list):
            raise BadInput(f'"{layout.input}" must be text. --prompt can build it from its parts.')
        passages = [as_text(row[name], ascii=False) for name in layout.passages if not is_blank(row[name])]
        question = "\n\n".join([*(each for each in passages if each not in str(text)), str(text)])
        return RecordParts(layout, system, question, choices.choices_in(row, layout.options))

    def step(self, row: Row, *, after_call: bool = False) -> Step:
        layout, system, question, listed = self.parts(row, after_call=after_call)
        cell = row.get(layout.target)
        options: tuple[str, ...] = ()
        if listed is None:
            if len(layout.options) == 1 and row[layout.options[0]] not in (None, "", [], "[]"):
                raise BadInput(
                    f'"{layout.options[0]}" is not a list of 2 to 26 options with one that is right. '
                    "If it holds no options, give --set options=none."
                )
            target = self.reading.target(cell)
            options = choices.options_in_text(question) if _is_letter(target) else ()
        else:
            question, target, options = self._multiple_choice(question, listed, cell, system)
        state, branch = (
            None if row.get(key) in (None, "") else as_text(row[key]) for key in ("state", "branch")
        )
        call = row.get("call") or None
        is_remark = target is not None and not isinstance(call, Mapping)
        tool: dict[str, Any] = {"call": None if is_remark else call}
        if row.get("result") is not None:
            tool["result"] = as_text(row["result"], ascii=False)
        step = Step(question, target, state=state, branch=branch, options=options, grader=self.grader, **tool)
        if step.call and isinstance(accepted := row.get(from_bfcl.ACCEPTED), Mapping):
            step = replace(step, grade=partial(from_bfcl.call_checks, step.call["name"], accepted))
        return graded_by(self.grader, step, row) if self.grader.function else step

    def _multiple_choice(
        self, question: str, listed: choices.Choices, cell: object, system: str
    ) -> tuple[str, object, tuple[str, ...]]:
        """Return the question with its options, the target, and the options in the order shown."""
        way, options, shown = self.reading.option_way or "", listed.texts, choices.options_in_text(question)
        named = None if listed.right or is_blank(cell) else listed.named_by(cell).get(way)
        right: list[object] = [*listed.right, *filter(None, [named])]
        if shown != options and sorted(shown) == sorted(options):
            relettered = {
                ord(LETTERS[place]): LETTERS[shown.index(text)] for place, text in enumerate(options)
            }
            right, options = ["".join(sorted(str(each).translate(relettered))) for each in right], shown
        elif self.template is None and shown != options:
            question += f"\n\n{listed.listed}" + (
                f"\n\n{_ASK_FOR_A_LETTER}" if not (self.system or system) else ""
            )
        elif listed.right and shown != options and listed.listed not in question:
            # The letters of a shuffle that the prompt does not show would mean nothing.
            right, options = [options[LETTERS.index(letter)] for letter in listed.right], ()
        elif named and way.startswith("from") and listed.listed not in question:
            # The prompt numbers the options in its own way, which is likely the file's.
            right.append(cell)
        return question, AnyOf(right) if len(right) > 1 else next(iter(right), None), options

    def surveyed(
        self,
        records: Callable[[], Iterable[Placed]],
        header: Mapping[str, str],
        separator: str,
        *,
        flat: bool,
    ) -> tuple["RecordReader", list[str], list[Caveat]]:
        """Survey every record, and return the settled reader, how it reads, and any warnings."""
        is_open = not self.empty and "target" not in dict(self.stated)
        written = (
            columns.written_by_run(header, (row for _, row in records())) if is_open else frozenset[str]()
        )
        if is_open and (empty := written | _empty(records(), header.keys() - written)):
            return replace(self, empty=empty).surveyed(records, header, separator, flat=flat)
        stated, count = dict(self.stated), 0
        survey, layouts, system, question = TargetCounts(stated), dict[RecordLayout, None](), "", ""
        for where, row in records():
            with at(where):
                layout, system, question, listed = self.parts(row, after_call=not flat)
            layouts[layout], count = None, count + 1
            survey.see(row.get(layout.target), question, listed, where)
        layout = next((each for each in layouts if each.target in header), next(iter(layouts)))
        if wrong := self._misjudged(layout, survey, count):
            return replace(self, stated=(*self.stated, wrong)).surveyed(records, header, separator, flat=flat)
        exact, instructions = self.grader.name == "exact", self.system or system
        reading = survey.reading(layout.target, separator, exact=exact, instructions=instructions)
        fields = [name.strip().casefold() for name in stated.get("fields", "").split(",") if name.strip()]
        are_objects = survey.counts["objects"] == survey.counts["targets"]
        voted_on = tuple(fields or (survey.fields if are_objects else ()))
        voted_on = voted_on if voted_on or survey.counts["targets"] else self.grader.fields
        grader = replace(
            self.grader,
            decimal_mark=reading.decimal_mark,
            fields=voted_on,
            labels=survey.labels(),
            lists_are_ordered=stated.get("lists") == "whole",
        )
        unused = self._unused(layouts, header)
        sentences = [
            self._columns_in_words(layout, header, survey.counts["targets"] > 0),
            *_left_out(unused),
            *([_WRITTEN_BY_RUN] if "correct" in self.empty and "answer" in self.empty else []),
            *survey.sentences(reading),
        ]
        if survey.counts["targets"] or (grader.function and not grader.needs_target):
            sentences.append(f"The grader is '{grader.name}'.")
        elif voted_on:
            sentences.append(f"A vote is on {', '.join(voted_on)}.")
        records_graded = count if flat else 0
        warnings = survey.warnings(reading, header.get(layout.target, ""), records_graded, grader.name)
        if flat and is_total(question):
            warnings.append(Caveat("column_assumed", f"The last row, {question}, is asked like any other."))
        return replace(self, grader=grader, reading=reading), sentences, warnings

    def _misjudged(self, layout: RecordLayout, survey: TargetCounts, records: int) -> tuple[str, str] | None:
        """Return a column whose cells belie the name that it was chosen by, as `--set` would name it."""
        counts, stated = survey.counts, dict(self.stated)
        if layout.options and "options" not in stated:
            by_letter = counts["targets"] and "label" in survey.ways
            is_doubtful = choices.may_be_data(layout.options) and (len(layout.options) < 3 or not survey.ways)
            if counts["with options"] == counts["names none at all"] or (is_doubtful and not by_letter):
                return "options", "none"
        if layout.target == "solution" and "target" not in stated and 2 * counts["worked"] <= records:
            return "target", ""
        return None

    def _columns_in_words(self, layout: RecordLayout, header: Mapping[str, str], labelled: bool) -> str:
        asked = [header[name] for name in (*layout.passages, layout.input, *layout.options) if name in header]
        made = "built by --prompt" if self.template else f"made of {', '.join(asked)}"
        made = f'"{asked[0]}"' if len(asked) == 1 and not self.template else made
        if not labelled:
            return f"The input is {made}, and there is no target."
        target = f'"{header[layout.target]}"' if layout.target in header else "the option that scores highest"
        return f"The input is {made}, and the target is {target}."

    def _unused(self, layouts: Iterable[RecordLayout], header: Mapping[str, str]) -> str:
        used = {*_OWN, *self.empty, *(each.target for each in layouts)}
        if self.template:
            used |= self.template.columns
        else:
            used |= {name for each in layouts for name in (each.input, *each.passages, *each.options)}
        unused = [spelled for name, spelled in header.items() if name not in used]
        return ", ".join(unused[:_MOST_NAMED]) + (", ..." if len(unused) > _MOST_NAMED else "")


def _left_out(unused: str) -> list[str]:
    return [f"That leaves out {unused.removesuffix('.')}."] if unused else []


def _empty(records: Iterable[Placed], header: Collection[str]) -> frozenset[str]:
    rivals = {"target", *columns.USUAL_NAMES["target"], *columns.RARER_NAMES["target"]} & set(header)
    empty = set(rivals) if len(rivals) > 1 else set()
    for _, row in records:
        if not (empty := {name for name in empty if is_blank(row.get(name))}):
            break
    return frozenset(() if empty == rivals else empty)


def _is_letter(target: object) -> bool:
    return isinstance(target, str) and len(letter := target.strip("() ")) == 1 and letter.isupper()


@lru_cache(maxsize=256)
def _layout(
    names: tuple[str, ...],
    template: columns.Template | None,
    stated: tuple[tuple[str, str], ...],
) -> RecordLayout:
    said = dict(stated)
    target = field_name(said.get("target", ""))
    if template and target in template.columns and "correct_answer" not in choices.option_columns(names):
        raise BadInput(f'--prompt shows the model "{said["target"]}", which is the target.')
    # The right answer may stand among the wrong ones, since they are shuffled.
    others = tuple(name for name in names if name != target)
    options = choices.option_columns(names if target == "correct_answer" else others)
    options = options if said.get("options") != "none" else ()
    question = "--prompt" if template else columns.name_of("input", others)
    if question == target:
        raise BadInput(f'"{target}" cannot be both the input and the target. Say which to ask with --prompt.')
    shown = template.columns if template else {question}
    if "target" not in said:
        # A column that is shown to the model cannot also be what it must find.
        target = columns.name_of("target", [name for name in names if name not in shown])
        target = "" if target in shown or (target == "correct" and not options) else target
    if question in ("input", "messages") and "messages" in names and not {"input", target} & set(names):
        raise BadInput(
            '"messages" is a transcript, and does not say which replies are right. Give each episode as '
            '{"steps": [{"input": ..., "target": ...}]}, or give the messages a "target".'
        )
    doubtful = [name for name in columns.DOUBTFUL_TARGETS if name in names and name not in shown]
    if doubtful and target not in names and "target" not in said:
        raise BadInput(
            f'there is "{doubtful[0]}" but no "target". If it is the right answer, give --set '
            f"target={doubtful[0]}, and otherwise --set target=none."
        )
    passages = tuple(
        name for name in columns.PASSAGES if not template and name in others and name != question
    )
    return RecordLayout(question, target, passages, options)
