"""What compaction needs to know of a message, in whichever framework's class it comes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from hashlib import blake2b
from itertools import compress
from typing import Any, NamedTuple, Protocol, TypeVar

from handofftax.core.handoff import MASK, QUOTATION, note_turns
from handofftax.core.handoff.media import PICTURE_TOKENS, is_data_url, media_tokens
from handofftax.core.messages import CHARACTERS_PER_TOKEN, Message, Role, weighted_length

M = TypeVar("M")

_FRAMING_TOKENS = 4
_MEDIA = ("image", "audio", "video", "document", "file", "binary")
# These differ between two sendings of one message, or are long without being text that the model reads.
_NOT_CONTENT = frozenset({"cache_control", "signature", "encrypted_content", "status", "role", "type"})
_NOTE_OPENING = note_turns("", user_speaks_next=False)[0].content.strip()
_REMINDER = re.compile(r"<system[-_]reminder>.*?</system[-_]reminder>", re.DOTALL)
_NOT_A_LETTER = re.compile(r"[\W\d]+")
_GIST_LETTERS = 16
_CLOCK = re.compile(r"\b(\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d(:\d\d(\.\d+)?)?(?!\d)")
_WRAPPING = (
    *(("type", name) for name in ("text", "input_text", "output_text", "message")),
    *(("status", name) for name in ("completed", "in_progress")),
)
"""The fields of a message or block that come and go when it is sent again."""


class Turn(NamedTuple):
    role: Role
    tokens: int
    """This size is an estimate."""
    digest: bytes
    """Identifies the message within its conversation. Checkpoints store these, so they never change."""
    is_note: bool
    words: str = ""
    """The user's own, if it holds any."""
    gist: int | None = None
    """Equal for instructions that open alike, and for repeated words that come with a result or picture."""
    has_media: bool = False
    text: str = ""
    """All the text of the message, with its tool calls."""
    fingerprint: bytes = b""
    """Tells conversations apart. Unlike `digest`, it covers system messages, field names and senders."""


_Piece = tuple[str, int, bool]
"""A text or a file: what identifies it in checkpoints, its weighted length, and whether it is text."""


class MessageFormat(Protocol[M]):
    """How one family of messages is read and written. No method changes the message it is given."""

    def read(self, message: M, /) -> Turn: ...

    def write(self, message: Message, /) -> M: ...

    def edit_result(self, message: M, edit: Callable[[str], str], /) -> M:
        """Return a tool result with other text, and without its pictures."""

    def without_thinking(self, message: M, /) -> M:
        """Return a message without its signed thinking, which Claude refuses once earlier messages change."""


class _OwnMessages:
    def read(self, message: Message) -> Turn:
        role, content = message.role, message.content
        tokens = _FRAMING_TOKENS + message.weighted_length // CHARACTERS_PER_TOKEN
        if role == "user":
            is_note = content.startswith(_NOTE_OPENING)
            words = "" if is_note or content == MASK else content or " "
            return Turn(role, tokens, message.digest, is_note, words, None, False, content)
        gist = _gist(content) if role == "system" else None
        text = message.shown if message.tool_calls else content
        return Turn(role, tokens, message.digest, False, "", gist, False, text)

    def write(self, message: Message) -> Message:
        return message

    def edit_result(self, message: Message, edit: Callable[[str], str]) -> Message:
        return replace(message, content=edit(message.content))

    def without_thinking(self, message: Message) -> Message:
        return message


OWN_MESSAGES: MessageFormat[Message] = _OwnMessages()


def make_turn(role: Role, *content: object, said: object = None, details: object = None) -> Turn:
    """Describe a message from its content.

    `said` is the part of the content that a user may have written, if that is not its first. `details` is
    whatever else the model may be shown, such as the sender's name. Only the fingerprint covers it.
    """
    names, lengths, are_text = [*zip(*_pieces(content), strict=True)] or ((), (), ())
    identity = "\0".join(filter(None, names))
    # A system prompt may change within a conversation, so the digest leaves its words out.
    named = f"{role}:{'' if role == 'system' else identity}"
    turn = Turn(
        role,
        _FRAMING_TOKENS + sum(lengths) // CHARACTERS_PER_TOKEN,
        blake2b(named.encode(errors="surrogatepass"), digest_size=16).digest(),
        role == "user" and identity.startswith(_NOTE_OPENING),
        "",
        _gist(identity) if role == "system" else None,
        not all(are_text),
        identity if all(are_text) else "\0".join(compress(names, are_text)),
        _fingerprint(role, (content, details)),
    )
    if turn.is_note or (role != "user" and not said):
        return turn
    text = _REMINDER.sub("", text_of(content[0] if said is None else said)).strip()
    words = "" if text.endswith(MASK) else text.removeprefix(QUOTATION)
    alone = role == "user" and not turn.has_media and words == text
    return turn._replace(words=words, gist=None if alone else hash(_NOT_A_LETTER.sub("", words)))


def _fingerprint(role: Role, content: object) -> bytes:
    """Hash a message.

    The time of day in a system prompt is left out, because it moves on within one conversation.
    """
    parts: list[str] = [role]
    _flatten(content, parts)
    whole = "\0".join(parts)
    whole = _CLOCK.sub("", whole) if role == "system" else whole
    return blake2b(whole.encode(errors="surrogatepass"), digest_size=16).digest()


def _flatten(value: Any, parts: list[str]) -> None:
    """Append every key and value. A string gives the same as a text block of it with a cache mark."""
    if isinstance(value, str):
        parts.append(value)
    elif isinstance(value, (list, tuple)):
        for part in value:
            _flatten(part, parts)
    elif isinstance(value, dict) or isinstance(value := as_data(value), Mapping):
        is_block = "type" in value or "role" in value
        for key, part in value.items():
            is_empty = part is None or (isinstance(part, (str, list)) and not part)
            is_wrapping = key == "cache_control" or (isinstance(part, str) and (key, part) in _WRAPPING)
            if is_block and (is_empty or is_wrapping):
                continue
            if not (is_block and key in ("text", "content")):
                parts.append(str(key))
            _flatten(part, parts)
    elif value is not None:
        parts.append(str(value))


def _gist(instruction: str) -> int:
    return hash(_NOT_A_LETTER.sub("", instruction[: 4 * _GIST_LETTERS])[:_GIST_LETTERS])


def rough_tokens(*content: object) -> int:
    return sum(length for _, length, _ in _pieces(content)) // CHARACTERS_PER_TOKEN


def text_of(content: object) -> str:
    """Return the words of a string, a list of content blocks or a structured value."""
    return "\n".join(text for text, _, is_text in _pieces(content) if is_text)


def is_media(block: Mapping[str, Any]) -> bool:
    if ("data" in block or "blob" in block) and ("mime_type" in block or "mimeType" in block):
        return True
    return str(block.get("type", "")).removeprefix("input_").startswith(_MEDIA)


def as_data(value: Any) -> Any:
    """Return an SDK's object as a dict, since users append replies to their lists as they come."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _pieces(value: Any) -> list[_Piece]:
    """Return each text and each file in a nested value."""
    pieces: list[_Piece] = []
    _collect(value, pieces)
    return pieces


def _collect(value: Any, pieces: list[_Piece]) -> None:
    if isinstance(value, str):
        if value.startswith("data:") and is_data_url(value):
            pieces.append((value, media_tokens(value) * CHARACTERS_PER_TOKEN, False))
        elif value:
            pieces.append((value, weighted_length(value), True))
    elif isinstance(value, (list, tuple)):
        for part in value:
            _collect(part, pieces)
    elif isinstance(value, dict) or isinstance(value := as_data(value), Mapping):
        if ("type" in value or "data" in value or "blob" in value) and is_media(value):
            pieces.append(
                _media({key: part for key, part in value.items() if key not in _NOT_CONTENT}, value)
            )
            return
        for key, part in value.items():
            if key == "images" and "role" in value:  # Ollama's are bare base64, bytes or paths.
                pieces += [
                    (name, PICTURE_TOKENS * CHARACTERS_PER_TOKEN, False) for name, _, _ in _pieces(part)
                ]
            elif key not in _NOT_CONTENT:
                _collect(part, pieces)
            elif key == "encrypted_content" and value.get("type") == "web_search_result":
                pieces.append(("", len(part or "") * 3 // 4, True))  # The page that Claude reads, in base64.
    elif isinstance(value, bytes) or str(getattr(value, "kind", "")).startswith(_MEDIA):
        pieces.append(_media(value, value))
    elif value is not None:
        _collect(value if isinstance(value, list) else str(value), pieces)


def _media(named: object, whole: object) -> _Piece:
    name = blake2b(repr(named).encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return name, media_tokens(whole) * CHARACTERS_PER_TOKEN, False
