"""Anthropic's messages protocol."""

from __future__ import annotations

from handofftax.core.calls import Fault, Reply, Request, WindowReached
from handofftax.core.errors import BadInput
from handofftax.models.dialect import (
    COUNTED_TWICE,
    Dialect,
    Finish,
    Json,
    count,
    estimate_prompt,
    make_reply,
    merged,
    model_name,
    part,
    text_of,
    thinking_of,
)
from handofftax.models.faults import Rejected

SMALLEST_THINKING_BUDGET = 1024
_FINISHES: dict[str, Finish] = {"max_tokens": "capped", "refusal": "refused"}
_NOTHING_SAID = "(no reply)"
"""Stands for an empty turn, which the protocol does not allow."""


class Anthropic(Dialect):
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
            "messages": [
                {"role": turn.role, "content": turn.content if turn.content.strip() else _NOTHING_SAID}
                for turn in request.messages
                if turn.role != "system"
            ],
            "cache_control": {"type": "ephemeral"},
        }
        if system := "\n\n".join(turn.content for turn in request.messages if turn.role == "system").strip():
            body["system"] = system
        if self.settings.temperature is not None:
            body["temperature"] = self.settings.temperature
        body |= self._thinking_fields(request)
        for name in self.settled:
            body.pop(name, None)
        return merged(body, self.settings.extra_body)

    def read(self, payload: Json, request: Request) -> Reply:
        reason, content, usage = payload.get("stop_reason"), payload.get("content"), part(payload, "usage")
        if not reason or reason == "pause_turn" or not isinstance(content, list):
            raise Fault("a reply that broke off")
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        fresh, cached = count(usage, "input_tokens") or 0, (read or 0) + (written or 0)
        twice = self._counts_twice(fresh, cached, estimate_prompt(request))
        reply = make_reply(
            request,
            text_of(content),
            finish=_FINISHES.get(str(reason), "stop"),
            prompt_tokens=fresh if twice else fresh + cached,
            output_tokens=count(usage, "output_tokens"),
            reasoned=any(
                isinstance(block, dict) and "thinking" in str(block.get("type")) for block in content
            ),
            flags=(COUNTED_TWICE,) if twice else (),
            cached_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=count(part(usage, "output_tokens_details"), "thinking_tokens"),
            served_by=text_of(payload.get("model")),
        )
        if reason == "model_context_window_exceeded":
            raise WindowReached(reply.usage.tokens, reply)
        return reply

    def concede(self, rejected: Rejected, body: Json, request: Request) -> tuple[str, str] | None:
        if "output_config" in body and "thinking" in body and rejected.names("adaptive"):
            return "thinking", "refused as adaptive by the server, so the effort is sent alone"
        if "output_config" in body and not request.thinking and rejected.names("effort"):
            return "output_config", "refused by the server, so no effort is set"
        return super().concede(rejected, body, request)

    def _counts_twice(self, fresh: int, cached: int, estimate: int) -> bool:
        """Some imitations count cached tokens in `input_tokens` too. The text's size tells which is meant."""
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
            return {"thinking": {"type": "disabled"}}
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
