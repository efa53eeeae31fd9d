"""Anthropic's messages protocol."""

from dataclasses import dataclass, field
from itertools import accumulate

from msgspec.structs import replace

from handofftax.core.calls import Reply, Request, WindowReached
from handofftax.core.errors import BadInput
from handofftax.core.wire import anthropic as codec
from handofftax.core.wire.content import BROKEN_OFF, WINDOW_FULL, Json, part
from handofftax.core.wire.usage import as_count
from handofftax.models.api import COUNTED_TWICE, ModelApi, judged, merged, model_name, thinking_of
from handofftax.models.faults import BrokenOff, Rejected

SMALLEST_THINKING_BUDGET = 1024
_WAY_OFF = "thinking.type"
_LOOK_BACK = 9
"""Claude finds a cached prompt up to about 20 blocks back. A message is a block or two."""


@dataclass
class AnthropicApi(ModelApi):
    _answered: set[int] = field(default_factory=set)
    """The hash of each prompt that was answered. The server's cache has an entry where each one ended."""

    path = "/v1/messages"
    optional = ("temperature", "cache_control")
    thinking_fields = ("output_config", "thinking")
    _tokens_per_estimate = 1.0

    @classmethod
    def headers(cls, provider: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"}

    def body(self, request: Request) -> Json:
        body: Json = {
            "model": model_name(self.settings),
            "max_tokens": request.max_output_tokens,
            "messages": codec.encode_messages(request.messages),
            "cache_control": {"type": "ephemeral"},
        }
        if system := codec.encode_system(request.messages):
            body["system"] = system
        if request.tools:
            body["tools"] = codec.encode_tools(request.tools)
        if self.settings.temperature is not None:
            body["temperature"] = self.settings.temperature
        if "cache_control" not in (*self.settled, *self.settings.extra_body):
            self._mark_earlier_prompt(request, body["messages"])
        body |= self._thinking_fields(request)
        for name in self.settled:
            body.pop(name, None)
        return merged(body, self.settings.extra_body)

    def read(self, payload: Json, request: Request) -> Reply:
        reason = payload.get("stop_reason")
        if (
            not reason
            or reason in ("pause_turn", *BROKEN_OFF)
            or not isinstance(payload.get("content"), list)
        ):
            raise BrokenOff("a reply that broke off")
        reply = codec.decode_reply(payload)
        self._answered.add(_prefixes(request)[-1])
        fresh = as_count(part(payload, "usage").get("input_tokens")) or 0
        if self._counts_twice(fresh, reply.usage.prompt_tokens - fresh, request.estimated_load):
            usage = replace(reply.usage, prompt_tokens=fresh)
            reply = replace(reply, usage=usage, flags=(*reply.flags, COUNTED_TWICE))
        reply = judged(reply, request)
        if WINDOW_FULL in reply.flags:
            raise WindowReached(reply.usage.tokens, reply)
        return reply

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        if "output_config" in body and "thinking" in body and rejected.names("adaptive"):
            return "thinking", "refused as adaptive by the server, so the effort is sent alone"
        if "output_config" in body and not request.thinking and rejected.names("effort"):
            return "output_config", "refused by the server, so no effort is set"
        is_off = (
            part(body, "thinking").get("type") == "disabled" and "thinking" not in self.settings.extra_body
        )
        if is_off and rejected.names("thinking"):
            return _WAY_OFF, "refused as disabled, so sent as between_tools, which also turns thinking off"
        return super().concede(rejected, body, request)

    def _mark_earlier_prompt(self, request: Request, turns: list[Json]) -> None:
        """Point the cache to the longest earlier prompt that this one extends, if it lies too far back."""
        ends = (n for n, prefix in enumerate(_prefixes(request)) if prefix in self._answered)
        if 0 < (end := max(ends, default=0)) < len(request.messages) - _LOOK_BACK:
            earlier = codec.encode_messages(request.messages[:end])
            turn, blocks = turns[len(earlier) - 1], earlier[-1]["content"]
            if isinstance(blocks, str):
                blocks = turn["content"] = [{"type": "text", "text": blocks}]
            turn["content"][len(blocks) - 1]["cache_control"] = {"type": "ephemeral"}

    def _counts_twice(self, fresh: int, cached: int, estimate: int) -> bool:
        """Return whether a server counts cached tokens in `input_tokens` too, as some imitations do.

        The text's size tells which is meant.
        """
        if not fresh / 3 < cached <= fresh:
            if fresh or cached:
                self._tokens_per_estimate = (fresh + cached) / estimate
            return False
        return fresh * (fresh + cached) > (self._tokens_per_estimate * estimate) ** 2

    def _thinking_fields(self, request: Request) -> Json:
        thinking = thinking_of(request, self.settings)
        if thinking is None:
            return {}
        if thinking == "none":
            return {"thinking": {"type": "between_tools" if _WAY_OFF in self.settled else "disabled"}}
        if isinstance(thinking, str):
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": thinking}}
        if not SMALLEST_THINKING_BUDGET <= thinking < request.max_output_tokens:
            raise BadInput(
                f"Anthropic takes a thinking budget of {SMALLEST_THINKING_BUDGET:,} or more that is below "
                f"the output cap; here they are {thinking:,} and {request.max_output_tokens:,}. "
                "Change --thinking or --max-output-tokens.",
                "bad_thinking",
            )
        return {"thinking": {"type": "enabled", "budget_tokens": thinking}}


def _prefixes(request: Request) -> list[int]:
    """Return a hash of the prompt's first messages, for each number of them from none to all."""
    return list(accumulate(request.messages, lambda start, last: hash((start, last.digest)), initial=0))
