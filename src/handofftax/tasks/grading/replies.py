"""Where in a reply its answer stands."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from handofftax.core.answers import EMPHASIS, LABEL
from handofftax.data.files import field_name, parse_cell

_OTHER_LABEL = re.compile(
    r"(?:\banswer|答案)[*_` \t]*(?:[是为為](?!否)[:：]?|[:：])(?:[*_]+(?=\s))?", re.IGNORECASE
)
_NO_LABEL = re.compile(r"(?<=[a-z] the answer)(?<! is the answer):(?=[*_]*\s*\n.+\n)")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_FENCE = re.compile(r"```\w*+\s*+(.*?)```", re.DOTALL)
_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{|\s+([^\s$]+))")
_HASHES = re.compile(r"(?:^|\s)####([^\n#]++)\s*+\Z")
_ANSWER_IS = re.compile(r"\b(?:answer|correct (?:option|choice)) (?:is|would be)\b[:\s]*(.+)", re.IGNORECASE)
_REMARK = re.compile(
    r"(?:^|_)(?:reason|reasoning|explanation|rationale|thought|thinking|justification|analysis|comment|"
    r"note|confidence|evidence|why)s?$"
)


def _rest(reply: str) -> str | None:
    labels = list(LABEL.finditer(reply))
    return reply[labels[-1].end() :].strip() if labels else None


# Each of a step's checks reads the same reply.
@lru_cache(maxsize=8)
def answer_line(reply: str) -> str | None:
    """Return what follows the last `ANSWER:`, up to the end of its line."""
    rest = _rest(reply)
    if rest is None:
        return None
    line = rest.partition("\n")[0].strip()
    if emphasised := EMPHASIS.fullmatch(line):
        return emphasised[2]
    # `**ANSWER: 3**` leaves its closing half behind.
    return line.removesuffix("**") if line.count("**") == 1 else line


def answer_in(reply: str) -> str:
    line = answer_line(reply)
    return reply.strip() if line is None else line


def ends_with_conclusion(reply: str) -> bool:
    """Return whether the reply marks one answer, and does so on its last line."""
    marked = conclusion(reply)
    is_last = marked is not None and marked == conclusion(reply.rstrip().rpartition("\n")[2])
    return is_last and len(LABEL.findall(reply)) <= 1


def relabelled(reply: str) -> str:
    """Return the reply with other spellings of the label, such as a full-width colon, as `ANSWER:`."""
    return _OTHER_LABEL.sub(" ANSWER:", reply)


def structure_in(reply: str) -> object:
    """Return the JSON value that the answer begins with, or None."""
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
    """Return a JSON value even if it has words before it or is written as Python writes it, or else None."""
    kind = dict if brackets == "{}" else list
    for text in (reply, _rest(relabelled(reply)) or ""):
        if isinstance(found := structure_in(text), kind):
            return found
    for text in (_rest(reply) or "", reply):
        if isinstance(found := parse_cell(text[text.find(brackets[0]) : text.rfind(brackets[1]) + 1]), kind):
            return found
    return None


def without_remarks(fields: Mapping[str, object]) -> Mapping[str, object]:
    """Return the fields, less those whose names say that they explain an answer."""
    return {name: value for name, value in fields.items() if not _REMARK.search(field_name(name))} or fields


def boxed(text: str) -> str | None:
    """Return what the last `\\boxed{}` holds."""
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
    """Return the answer that a reply or a worked solution marks as its own, in any of the usual ways."""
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
