"""The answer that a reply gives, in a form that is equal for equal answers. Graders and votes share it."""

import json
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from functools import lru_cache

from handofftax.core.messages import ToolCall
from handofftax.core.wire.content import encode_arguments

LABEL = re.compile(r"^[ \t>#*_`-]*answer[*_` \t]*:(?:[*_]+(?=\s))?|\bANSWER:", re.MULTILINE | re.IGNORECASE)
_CAPITAL_LABEL = re.compile(r"\bANSWER[*_` \t]*+[:：](?:[*_]++(?=\s))?")
EMPHASIS = re.compile(r"(\*\*|`)(.+)\1")
_NUMBER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:e[-+]?\d{1,4})?", re.ASCII)


def after_label(reply: str, *, any_case: bool) -> str | None:
    """Return all that follows the last `ANSWER:`, over any number of lines, or None if there is no label.

    Without `any_case`, an "Answer:" is part of the text, unless it is the only one and opens the reply.
    """
    labels = list(LABEL.finditer(reply.replace("ANSWER：", "ANSWER:")))
    if not any_case and (len(labels) != 1 or reply[: labels[0].start()].strip()):
        labels = list(_CAPITAL_LABEL.finditer(reply))
    if not labels:
        return None
    first, newline, rest = reply[labels[-1].end() :].rstrip().partition("\n")
    if not first.strip() and "\n" in rest.strip():
        return rest.lstrip("\r\n")  # The first line of a block keeps its indentation.
    text = (first + newline + rest).strip()
    if (emphasised := EMPHASIS.fullmatch(text)) and emphasised[1] not in emphasised[2]:
        return emphasised[2]
    # `**ANSWER: 3**` leaves its closing half behind.
    is_in_bold = reply[: labels[-1].end()].rpartition("\n")[2].count("**") % 2
    return text.replace("**", "", 1).strip() if is_in_bold else text


def whole_answer(reply: str, *, any_case: bool) -> str:
    """Return all that follows the label, or else the whole reply."""
    labelled = after_label(reply, any_case=any_case)
    return reply.strip() if labelled is None else labelled


def as_text(value: object, *, ascii: bool = True) -> str:
    if value is None or isinstance(value, Mapping | list | tuple):
        return json.dumps(value, default=str, ensure_ascii=ascii)
    return str(value)


@lru_cache(maxsize=8)
def as_number(text: str) -> Decimal | None:
    text = text.strip().lower().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        return None
    try:
        return Decimal(text.replace(",", ""))
    except InvalidOperation:
        return None


def comparable(value: object) -> Decimal | str:
    text = as_text(value)
    number = as_number(text)
    return text.strip().casefold() if number is None else number


def calls_as_answer(calls: Iterable[ToolCall]) -> str:
    """Return a text that does not depend on the calls' ids, their order or the order of their arguments."""
    shown = (
        f"{call.name} {json.dumps(encode_arguments(call), sort_keys=True, ensure_ascii=False)}"
        for call in calls
    )
    return "\n".join(sorted(shown))
