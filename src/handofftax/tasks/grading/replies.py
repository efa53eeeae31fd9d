"""Where in a reply its answer stands."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from handofftax.data.files import field_name, parse_cell

_LABEL = re.compile(r"^[ \t>#*_`-]*answer[*_` \t]*:(?:[*_]+(?=\s))?|\bANSWER:", re.MULTILINE | re.IGNORECASE)
_CAPITAL_LABEL = re.compile(r"\bANSWER[*_` \t]*+[:：](?:[*_]++(?=\s))?")
_OTHER_LABEL = re.compile(
    r"(?:\banswer|答案)[*_` \t]*(?:[是为為](?!否)[:：]?|[:：])(?:[*_]+(?=\s))?", re.IGNORECASE
)
_NO_LABEL = re.compile(r"(?<=[a-z] the answer)(?<! is the answer):(?=[*_]*\s*\n.+\n)")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_FENCE = re.compile(r"```\w*+\s*+(.*?)```", re.DOTALL)
_EMPHASIS = re.compile(r"(\*\*|`)(.+)\1")
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+([^\s$]+))")
_HASHES = re.compile(r"(?:^|\s)####([^\n#]++)\s*+\Z")
_ANSWER_IS = re.compile(r"\b(?:answer|correct (?:option|choice)) (?:is|would be)\b[:\s]*(.+)", re.IGNORECASE)
_REMARK = re.compile(
    r"(?:^|_)(?:reason|reasoning|explanation|rationale|thought|thinking|justification|analysis|comment|"
    r"note|confidence|evidence|why)s?$"
)


def _rest(reply: str) -> str | None:
    labels = list(_LABEL.finditer(reply))
    return reply[labels[-1].end() :].strip() if labels else None


# Each of a step's checks reads the same reply.
@lru_cache(maxsize=8)
def answer_line(reply: str) -> str | None:
    """What follows the last `ANSWER:`, up to the end of its line."""
    rest = _rest(reply)
    if rest is None:
        return None
    line = rest.partition("\n")[0].strip()
    if emphasised := _EMPHASIS.fullmatch(line):
        return emphasised[2]
    # `**ANSWER: 3**` leaves its closing half behind.
    return line.removesuffix("**") if line.count("**") == 1 else line


def answer_in(reply: str) -> str:
    line = answer_line(reply)
    return reply.strip() if line is None else line


def after_label(reply: str, *, any_case: bool) -> str | None:
    """Return all that follows the last `ANSWER:`, over any number of lines, or None if there is no label.

    Without `any_case`, an "Answer:" is part of the text, unless it is the only one and opens the reply.
    """
    labels = list(_LABEL.finditer(reply.replace("ANSWER：", "ANSWER:")))
    if not any_case and (len(labels) != 1 or reply[: labels[0].start()].strip()):
        labels = list(_CAPITAL_LABEL.finditer(reply))
    if not labels:
        return None
    first, newline, rest = reply[labels[-1].end() :].rstrip().partition("\n")
    if not first.strip() and "\n" in rest.strip():
        return rest.lstrip("\r\n")  # The first line of a block keeps its indentation.
    text = (first + newline + rest).strip()
    if (emphasised := _EMPHASIS.fullmatch(text)) and emphasised[1] not in emphasised[2]:
        return emphasised[2]
    # `**ANSWER: 3**` leaves its closing half behind.
    is_in_bold = reply[: labels[-1].end()].rpartition("\n")[2].count("**") % 2
    return text.replace("**", "", 1).strip() if is_in_bold else text


def whole_answer(reply: str, *, any_case: bool) -> str:
    """Return all that follows the label, or else the whole reply."""
    labelled = after_label(reply, any_case=any_case)
    return reply.strip() if labelled is None else labelled


def ends_with_conclusion(reply: str) -> bool:
    """Return whether the reply marks one answer, and does so on its last line."""
    marked = conclusion(reply)
    is_last = marked is not None and marked == conclusion(reply.rstrip().rpartition("\n")[2])
    return is_last and len(_LABEL.findall(reply)) <= 1


def relabelled(reply: str) -> str:
    """With other spellings of the label, such as a full-width colon, as `ANSWER:`."""
    return _OTHER_LABEL.sub(" ANSWER:", reply)


def structure_in(reply: str) -> object:
    """The JSON value that the answer begins with, or None."""
    text = _rest(reply) or reply
    if fenced := _FENCE.search(text):
        text = fenced[1]
    try:
        return json.JSONDecoder().raw_decode(text.strip().lstrip("`*"))[0]
    except (ValueError, RecursionError):
        return None


def is_one_structure(text: str) -> bool:
    """Return whether the text is one JSON value and nothing else, with or without a code fence."""
    fenced = _FENCE.fullmatch(text)
    try:
        json.loads(fenced[1] if fenced else text.strip("`*"))
    except (ValueError, RecursionError):
        return False
    return True


def structure_near(reply: str, brackets: str = "{}") -> object:
    """Also one that has words before it, or is written as Python writes it. None if there is none."""
    kind = dict if brackets == "{}" else list
    for text in (reply, _rest(relabelled(reply)) or ""):
        if isinstance(found := structure_in(text), kind):
            return found
    for text in (_rest(reply) or "", reply):
        if isinstance(found := parse_cell(text[text.find(brackets[0]) : text.rfind(brackets[1]) + 1]), kind):
            return found
    return None


def without_remarks(fields: Mapping[str, object]) -> Mapping[str, object]:
    """Less the fields whose names say that they explain an answer."""
    return {name: value for name, value in fields.items() if not _REMARK.search(field_name(name))} or fields


def boxed(text: str) -> str | None:
    """What the last `\\boxed{}` holds."""
    if not (boxes := list(_BOX.finditer(text))):
        return None
    if boxes[-1][1]:
        return boxes[-1][1]
    depth, rest = 1, text[boxes[-1].end() :]
    for brace in re.finditer(r"\\.|[{}]", rest):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return rest[: brace.start()].strip()
    return None


def conclusion(text: str) -> str | None:
    """The answer that a reply or a worked solution marks as its own, in any of the usual ways."""
    if tagged := _TAGGED.findall(text):
        return conclusion(tagged[-1]) or tagged[-1].strip()
    # "To find the answer:" opens a working.
    text = relabelled(_NO_LABEL.sub(".", text))
    if (line := answer_line(text)) is not None:
        return boxed(_rest(text) or "") or line
    if hashes := _HASHES.search(text):
        return hashes[1].strip()
    said = _ANSWER_IS.findall(text)
    return boxed(text) or (said[-1].strip() if said else None)


def as_text(value: object, *, ascii: bool = True) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        return json.dumps(value, default=str, ensure_ascii=ascii)
    return str(value)
