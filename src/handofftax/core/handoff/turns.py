"""What compaction needs to know of a message, in whichever framework's class it comes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol, TypeVar

from handofftax.core.handoff import note_turns
from handofftax.core.messages import CHARACTERS_PER_TOKEN, Message, Role

M = TypeVar("M")

_FRAMING_TOKENS = 4
_MEDIA_TOKENS = 1000
_MEDIA = ("image", "audio", "video", "document", "file", "binary")
# These differ between two sendings of one message, or are long without being text that the model reads.
_NOT_CONTENT = frozenset({"cache_control", "signature", "encrypted_content", "status", "role", "type"})
_NOTE_OPENING = note_turns("", user_speaks_next=False)[0].content.strip()


class Turn(NamedTuple):
    role: Role
    tokens: int
    """An estimate."""
    digest: bytes
    is_note: bool


class MessageFormat(Protocol[M]):
    """How one family of messages is read and written. No method changes the message it is given."""

    def read(self, message: M, /) -> Turn: ...

    def write(self, message: Message, /) -> M: ...

    def edit_result(self, message: M, edit: Callable[[str], str], /) -> M:
        """A tool result with other text."""

    def without_thinking(self, message: M, /) -> M:
        """Signed thinking is refused by Claude once the messages before it have changed."""


class _OwnMessages:
    def read(self, message: Message) -> Turn:
        is_note = message.role == "user" and message.content.startswith(_NOTE_OPENING)
        tokens = _FRAMING_TOKENS + message.characters // CHARACTERS_PER_TOKEN
        return Turn(message.role, tokens, message.digest, is_note)

    def write(self, message: Message) -> Message:
        return message

    def edit_result(self, message: Message, edit: Callable[[str], str]) -> Message:
        return replace(message, content=edit(message.content))

    def without_thinking(self, message: Message) -> Message:
        return message


OWN_MESSAGES: MessageFormat[Message] = _OwnMessages()


def make_turn(role: Role, *content: object) -> Turn:
    pieces = list(_pieces(content))
    characters = sum(size for _, size in pieces)
    # A system prompt may carry the time of day, and is never compacted, so its words identify nothing.
    words = "" if role == "system" else "\0".join(text for text, _ in pieces)
    return Turn(
        role,
        _FRAMING_TOKENS + characters // CHARACTERS_PER_TOKEN,
        blake2b(f"{role}:{words}".encode(errors="surrogatepass"), digest_size=16).digest(),
        role == "user" and words.startswith(_NOTE_OPENING),
    )


def rough_tokens(*content: object) -> int:
    return sum(size for _, size in _pieces(content)) // CHARACTERS_PER_TOKEN


def text_of(content: object) -> str:
    """The words of a string, a list of content blocks or a structured value."""
    return "\n".join(text for text, size in _pieces(content) if size == len(text))


def as_data(value: Any) -> Any:
    """An SDK's object as a dict, since users append replies to their lists as they come."""
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _pieces(value: Any) -> Iterator[tuple[str, int]]:
    """Each text in a nested value, with the characters that it counts as."""
    value = as_data(value)
    if isinstance(value, str):
        if value:
            yield value, len(value)
    elif isinstance(value, Mapping):
        if str(value.get("type", "")).removeprefix("input_").startswith(_MEDIA):
            yield _media({key: part for key, part in value.items() if key not in _NOT_CONTENT})
        else:
            for key, part in value.items():
                if key not in _NOT_CONTENT:
                    yield from _pieces(part)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _pieces(part)
    elif isinstance(value, bytes) or str(getattr(value, "kind", "")).startswith(_MEDIA):
        yield _media(value)
    elif value is not None:
        yield from _pieces(str(value))


def _media(value: object) -> tuple[str, int]:
    # The length of its encoding says nothing about what a picture costs.
    name = blake2b(repr(value).encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return name, _MEDIA_TOKENS * CHARACTERS_PER_TOKEN
