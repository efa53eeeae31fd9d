"""What the three protocols have in common: their contract, and the rules for reading a reply."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any, ClassVar, Literal, Self

from handofftax.core.calls import ModelSettings, Reply, Request
from handofftax.core.errors import BadInput
from handofftax.core.messages import CHARACTERS_PER_TOKEN, estimate_tokens
from handofftax.core.usage import Usage
from handofftax.models.faults import Rejected

Json = dict[str, Any]
Finish = Literal["stop", "capped", "refused"]
Ask = Callable[[str, Json | None], Awaitable[Json]]
"""Sends a request that costs nothing (a GET when there is no body); gives {} if the server has no answer."""

BACKEND = "provider"
"""The field that holds a gateway to one backend."""

ESTIMATED_USAGE = "estimated_usage"
CAP_IGNORED = "cap_ignored"
COUNTED_TWICE = "cached_counted_twice"
FLAGS = {
    ESTIMATED_USAGE: "The server gave no believable token count, so loads and spend are estimates.",
    CAP_IGNORED: "The server wrote past the output cap. Such replies count as cut off.",
    "reasoning_used_cap": "Reasoning used up the output cap before any answer. Raise --max-output-tokens.",
    "answer_in_reasoning": "Replies had reasoning but no answer. Check the server's reasoning parser.",
    COUNTED_TWICE: "The server seems to count cached tokens twice. Loads count them once.",
    "repetition": "The server stopped a reply that repeated itself. Such replies count as cut off.",
}
"""What each of `Reply.flags` means, for a warning."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """What a server tells of itself for free."""

    flavour: str
    window: int | None = None
    slots: int | None = None
    prefill: bool = False


@dataclass
class Dialect:
    """One protocol, as one server speaks it. `settled` holds what that server has refused so far."""

    settings: ModelSettings
    server: Server
    settled: dict[str, str] = field(default_factory=dict)

    path: ClassVar[str]
    optional: ClassVar[tuple[str, ...]]
    """Fields that a call can do without."""
    thinking_fields: ClassVar[tuple[str, ...]]

    @classmethod
    def headers(cls, provider: str) -> dict[str, str]:
        return {}

    @classmethod
    async def discover(cls, settings: ModelSettings, provider: str, hosted: bool, ask: Ask) -> Server:
        return Server(flavour=provider)

    def body(self, request: Request) -> Json:
        raise NotImplementedError

    def read(self, payload: Json, request: Request) -> Reply:
        raise NotImplementedError

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        """The field that a rejection is about and what to do instead, if there is anything."""
        # A call that compares amounts of thinking would be wrong without it.
        spare = (*self.optional, *(() if request.thinking else self.thinking_fields))
        for name in spare:
            if name in body and name not in self.settings.extra_body and rejected.names(name):
                return name, "refused by the server, so left out: its own default applies"
        return None

    def learn(self, payload: Json, reply: Reply) -> tuple[str, str] | None:
        """A field to settle in the light of an answer."""
        return None

    def for_other_thinking(self) -> Self:
        """A copy that settles its fields afresh, on the same backend."""
        return replace(self, settled={name: self.settled[name] for name in {BACKEND} & set(self.settled)})


def model_name(settings: ModelSettings) -> str:
    return settings.name.partition("/")[2]


def thinking_of(request: Request, settings: ModelSettings) -> int | str | None:
    """A budget, an effort, `none`, or None for the model's default."""
    thinking = settings.thinking if request.thinking is None else request.thinking
    return "none" if thinking in (0, "off") else thinking


def no_thinking_budget(settings: ModelSettings) -> BadInput:
    return BadInput(
        f"{settings.name} takes no thinking budget in tokens. Give an effort, such as low or high.",
        "bad_thinking",
    )


def seed_of(request: Request, settings: ModelSettings) -> int:
    """Differs from call to call, or repeated samples would all be the same."""
    key = request.key
    text = f"{settings.seed}/{key.design}/{key.episode}/{key.step}/{key.kind}/{key.sample}"
    return int.from_bytes(blake2b(text.encode(), digest_size=4).digest()) >> 1


def turns(request: Request) -> list[Json]:
    messages = [{"role": message.role, "content": message.content} for message in request.messages]
    if request.prefix:
        messages.append({"role": "assistant", "content": request.prefix})
    return messages


def merged(body: Json, extra: Mapping[str, object]) -> Json:
    """The user's fields win, object by object; a null takes a field out."""
    for name, value in extra.items():
        if value is None:
            body.pop(name, None)
        elif isinstance(value, dict) and isinstance(body.get(name), dict):
            merged(body[name], value)
        else:
            body[name] = value
    return body


def part(payload: Json, name: str) -> Json:
    """A nested object, which servers leave out or set to null as they please."""
    value = payload.get(name)
    return value if isinstance(value, dict) else {}


def count(payload: Json, name: str) -> int | None:
    value = payload.get(name)
    return int(value) if isinstance(value, (int, float)) and 0 <= value < 1e12 else None


def text_of(content: object) -> str:
    """Content is a string, null, or a list of blocks."""
    if isinstance(content, list):
        blocks = (block for block in content if isinstance(block, dict) and block.get("type") == "text")
        return "".join(text_of(block.get("text")) for block in blocks)
    return content if isinstance(content, str) else ""


def estimate_prompt(request: Request) -> int:
    characters = sum([len(message.content) for message in request.messages]) + len(request.prefix)
    return characters // CHARACTERS_PER_TOKEN + 1


def make_reply(
    request: Request,
    content: str,
    *,
    finish: Finish,
    prompt_tokens: int | None,
    output_tokens: int | None,
    reasoned: bool = False,
    uncapped_tokens: int = 0,
    flags: tuple[str, ...] = (),
    served_by: str = "",
    **details: Any,
) -> Reply:
    """`uncapped_tokens` are billed as output, but the server does not count them against the cap."""
    text = content
    if "think>" in content:
        text = _after_reasoning(content)
        reasoned = reasoned or text != content
    if output_tokens is not None and finish == "stop" and output_tokens >= request.max_output_tokens:
        finish = "capped"
    if output_tokens is not None and output_tokens > request.max_output_tokens + 1:
        flags += (CAP_IGNORED,)
    if reasoned and finish != "refused" and not text.strip():
        flags += ("reasoning_used_cap" if finish == "capped" else "answer_in_reasoning",)
    if not prompt_tokens or (content and not output_tokens):
        flags += (ESTIMATED_USAGE,)
    return Reply(
        text=text if text.startswith(request.prefix) else request.prefix + text,
        usage=Usage(
            prompt_tokens or estimate_prompt(request),
            (output_tokens or min(estimate_tokens(content), request.max_output_tokens)) + uncapped_tokens,
            **details,
        ),
        finish=finish,
        flags=flags,
        served_by=served_by,
    )


def _after_reasoning(content: str) -> str:
    """What follows the last closing tag. Reasoning that never closes leaves no answer."""
    _, closed, answer = content.rpartition("</think>")
    if answer.lstrip().startswith("<think>"):
        return ""
    return answer.lstrip() if closed else answer
