"""Whether two actions are the same one, and whether an action only fetches something again."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from handofftax.core.messages import Message, Tool
from handofftax.core.wire.content import encode_arguments

_COMMAND_IN_TEXT = re.compile(r"```(?:\w*(?:bash|sh|shell)\w*)?[ \t]*\n(.*?)```", re.DOTALL)
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Japanese, Chinese and Korean, in which no space need part an id from the words around it."""
_LETTER = rf"[^\W{_UNSPACED}]"
_SPACED_WORD = rf"(?:(?<!{_LETTER})-(?=\d))?{_LETTER}(?:[./@:-]*{_LETTER})*"
_WORD = re.compile(rf"{_SPACED_WORD}|[{_UNSPACED}]")
_WORD_OR_SO = re.compile(rf"{_SPACED_WORD}|[{_UNSPACED}]{{1,3}}")
_OPERATOR = re.compile(r"[-+*%<>=]")
_LIST_NUMBER = re.compile(r"^\s*\d+[.)]\s", re.MULTILINE)
_LITERAL = re.compile(r"(?=-?\w.{2})\S*(?:\d|\w[./_]\w)")
_COMMENTARY = frozenset({"description", "explanation", "justification", "reason", "summary", "thought"})
_FETCHES = re.compile(
    r"(?<![a-z])(?:read|view|get|find|search|list|look|fetch|open|show|query|glob|grep|rg|cat|ls|nl|head|tail"
    r"|sed -n|git (?:diff|log|status))",
    re.IGNORECASE,
)
_COMMANDS = ("command", "cmd")
_FEW_WORDS = 3


class _Act(NamedTuple):
    tool: str
    arguments: dict[str, Any]


def literals(message: Message) -> set[str]:
    """Return the ids, paths and numbers that a message acts on, or failing that mentions."""
    acts = _acts(message)
    return _literals([act.arguments for act in acts] if acts else message.content)


def agrees(action: Message, recorded: Message, tools: Iterable[Tool] = ()) -> bool:
    """Return whether an action agrees with the recorded one.

    Calls agree in any order. Words agree with words that keep half of their ids, paths and numbers.
    """
    required = {tool.name: tool.parameters.get("required") or () for tool in tools}
    # A required argument that is left out was not known, so it is compared as a blank.
    ours = [_Act(tool, dict.fromkeys(required.get(tool, ()), "") | given) for tool, given in _acts(action)]
    theirs = _acts(recorded)
    if ours or theirs:
        return all(any(_same(one, other) for other in theirs) for one in ours) and all(
            any(_same(one, other) for one in ours) for other in theirs
        )
    said = _words(action.content)
    if _is_short(recorded.content):
        return _words(recorded.content) <= said
    words = _words(_LIST_NUMBER.sub("", recorded.content))
    wanted = literals(recorded) or {word for word in words if word[-1].isdigit()}
    return bool(action.content.strip()) and 2 * len(wanted & said) >= len(wanted)


def fetches_again(action: Message, history: Iterable[Message]) -> bool:
    """Return whether an action looks up what an earlier one had already looked up or named."""
    earlier = [act for message in history if message.role == "assistant" for act in _acts(message)]
    return any(
        _same(act, old) or _literals(act.arguments) & _literals(old.arguments)
        for act in filter(_fetches, _acts(action))
        for old in earlier
    )


def _acts(message: Message) -> list[_Act]:
    """Return a message's tool calls, or the command that an agent without tools gives in a fenced block."""
    if not message.tool_calls:
        return [_Act("bash", {"command": text}) for text in _COMMAND_IN_TEXT.findall(message.content)[-1:]]
    return [
        _Act(
            call.name, {key: value for key, value in encode_arguments(call).items() if key not in _COMMENTARY}
        )
        for call in message.tool_calls
    ]


def _fetches(act: _Act) -> bool:
    commands = [_flat(act.arguments[key]) for key in _COMMANDS if key in act.arguments]
    writes = any(re.search(r"(?<![0-9&])>|<<|sed -i", command) for command in commands)
    return not writes and any(_FETCHES.search(text) for text in (act.tool, *commands))


def _same(one: _Act, other: _Act) -> bool:
    """Return whether two acts are the same.

    An argument that only one of them gives is taken to be optional.
    """
    shared = one.arguments.keys() & other.arguments.keys()
    if one.tool != other.tool or (not shared and one.arguments and other.arguments):
        return False
    return all(_alike(one.arguments[key], other.arguments[key]) for key in shared)


def _alike(one: object, other: object) -> bool:
    """Return whether two arguments are alike.

    Short values must be equal. Long ones, such as code, must share half their words and their literals.
    """
    if isinstance(one, dict) and isinstance(other, dict):
        return _same(_Act("", one), _Act("", other))
    if isinstance(one, list) and isinstance(other, list) and any(isinstance(each, dict) for each in one):
        return len(one) == len(other) and all(map(_alike, one, other))
    texts = _flat(one), _flat(other)
    ours, theirs = map(_words, texts)
    if all(map(_is_short, texts)):
        return ours == theirs and set(_OPERATOR.findall(texts[0])) == set(_OPERATOR.findall(texts[1]))
    named = _literals(one), _literals(other)
    return 2 * len(ours & theirs) >= len(ours | theirs) and 2 * len(named[0] & named[1]) >= len(
        named[0] | named[1]
    )


def _flat(value: object) -> str:
    if isinstance(value, dict | list):
        return " ".join(map(_flat, value.values() if isinstance(value, dict) else value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_short(text: str) -> bool:
    return len(set(_WORD_OR_SO.findall(text.casefold()))) <= _FEW_WORDS


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _literals(value: object) -> set[str]:
    return {word for word in _words(_flat(value)) if _LITERAL.match(word)}
